"""The flags that several commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from rayca.errors import InputError, quoted

Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Log = Annotated[str | None, Option(metavar="FILE", help="Decisions that may rest on more than the file holds.")]
Trial = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Decisions made at random, or from the file's columns; may be repeated."),
]
Unconfounded = Annotated[bool, Option("--unconfounded", help="The log's decisions rest on its columns alone.")]
Domains = Annotated[str | None, Option(metavar="D,...", help="Which of the task's domains, if not its sources.")]
Workers = Annotated[int | None, Option(help="Spread the work over so many Ray actors.")]
Address = Annotated[str | None, Option(help="A Ray cluster to join, in place of the embedded one.")]
Wait = Annotated[int | None, Option(help="Seconds to wait for the cluster to add a node with room; 900 by default.")]
Horizon = Annotated[int | None, Option(help="Decisions in an episode, if not the task's own number.")]
FollowUp = Annotated[float | None, Option(metavar="T", help="With --event, values are mean times up to this.")]

_COLUMN_FLAGS = {
    "episode": "Column that groups rows into episodes.",
    "time": "Column that orders an episode's rows; or DATE,TIME.",
    "obs": "Columns seen before each decision, as A,B.",
    "action": "Columns of what was done, as A,B.",
    "reward": "Column of the reward that followed.",
    "terminated": "Column that marks an episode's natural end.",
    "truncated": "Column that marks an episode being cut off.",
    "domain": "Column that names the site.",
    "propensity": "Column of the known chance of the action taken.",
    "cluster": "Column of the unit that was assigned, or whose rows move together.",
    "count": "Column of how many identical cases a row stands for.",
    "weight": "Column of how much of the population a case stands for.",
    "event": "Column that says whether the reward, a time, ended in the event; or COLUMN=VALUE.",
    "received": "Column of what was really taken, where --action is what was assigned.",
    "assigned_by": "The --obs columns that a trial's chances depended on, as A,B.",
    "ignore": "Unused columns, or sheets, that do not matter, as A,B.",
    "sheet": "The sheet of a workbook to read, if not the first.",
    "action_kind": "discrete or continuous, in place of the inferred kind.",
    "encoding": "Text encoding of the files, if not UTF-8.",
    "decimal": "Decimal mark of the files: . or ,",
    "missing": "Codes for a missing value, besides NA and the full stop, as -999,age=99.",
    "time_format": "How times are written, as '%d/%m/%Y %H:%M'.",
}
_SWITCHES = {
    "one_step": "Take each row as an episode.",
    "drop_incomplete": "Leave out the episodes that lack an outcome, and count them by arm.",
    "keep_gaps": "The times only put the rows in order, so a long step is no gap.",
}


def with_column_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `columns` parameter by the column flags."""
    flags: dict[str, tuple[Any, Any]] = {
        name: (Annotated[str | None, Option(help=text)], None) for name, text in _COLUMN_FLAGS.items()
    }
    stage = "With a row for each case: a stage's action, and the columns known just before it. Repeat it in order."
    flags["stage"] = Annotated[list[str] | None, Option(metavar="'ACTION: A,B'", help=stage)], None
    for name, text in _SWITCHES.items():
        flags[name] = Annotated[bool, Option(f"--{name.replace('_', '-')}", help=text)], False

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: value for name in flags if (value := arguments.pop(name)) not in (None, False)}
        command(columns=given, **arguments)

    kept = [each for name, each in inspect.signature(command, eval_str=True).parameters.items() if name != "columns"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in flags.items()
    ]
    wrapper.__signature__ = inspect.Signature([*kept, *added])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in (*kept, *added)}
    return wrapper


def parse_settings(pairs: list[str] | None, function: Callable[..., Any]) -> dict[str, Any]:
    """Read each value as YAML, as a config file would. `function` is the one that will take them."""
    from rayca.experiment.yaml_file import parse

    settings = {}
    for pair in pairs or ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise InputError(f"--set {quoted(pair)}: this is not KEY=VALUE.\nWrite it like --set states=16.")
        if key in inspect.signature(function).parameters and key not in ("forbid", "require"):
            raise InputError(f"--set {quoted(pair)}: {quoted(key)} is not a setting.\nSee --help for its own flag.")
        settings[key] = parse(value, f"--set {quoted(key)}")
    return settings
