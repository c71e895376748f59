"""Which of a table's columns play which role."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from rayca.errors import InputError, choices, quoted

_DEFAULT_NAMES = {
    "episode": "episode",
    "time": "t",
    "obs": r"obs|obs_.*",
    "action": r"action|action_\d+",
    "reward": "reward",
    "terminated": "terminated",
    "truncated": "truncated",
    "domain": "domain",
    "propensity": "propensity",
    "cluster": "(?!)",  # none
    "count": "(?!)",
    "weight": "(?!)",
    "event": "(?!)",
    "received": "(?!)",
}


class Columns(BaseModel):
    """How to read a table. A role left unset takes the column with its default name, where there is one.

    Several names are a list, or one text with commas. An empty text means that no column has the role.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    episode: str | None = None
    time: str | tuple[str, ...] | None = None  # or a date and a time of day
    obs: str | tuple[str, ...] | None = None
    action: str | tuple[str, ...] | None = None
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    domain: str | None = None
    propensity: str | None = None
    cluster: str | None = None
    count: str | None = None
    weight: str | None = None
    event: str | None = None  # COLUMN, or COLUMN=VALUE
    received: str | None = None
    stage: str | tuple[str, ...] | None = None  # each is ACTION, or ACTION: COLUMN,...
    assigned_by: str | tuple[str, ...] | None = None
    ignore: str | tuple[str, ...] | None = None
    sheet: str | None = None
    one_step: bool = False
    action_kind: Literal["discrete", "continuous"] | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    missing: str | tuple[str, ...] | None = None
    drop_incomplete: bool = False
    time_format: str | None = None
    keep_gaps: bool = False

    optional: ClassVar[tuple[str, ...]] = ()  # roles whose named columns may be absent
    keeps_all: ClassVar[bool] = False
    needs_action: ClassVar[bool] = True

    def missing_codes(self, column: str) -> list[str]:
        """A code holds in every column, unless it is written as COLUMN=CODE."""
        pairs = [each.rpartition("=") for each in _listed(self.missing)]
        return [code.strip() for name, _, code in pairs if code.strip() and plain(name) in ("", plain(column))]

    def has_no_codes(self, column: str) -> bool:
        """`--missing ""` says so of every column, and `--missing COLUMN=` of one."""
        return self.missing == "" or _names(self.missing, f"{column}=")

    def ignores(self, name: str) -> bool:
        return _names(self.ignore, name)

    def was_assigned_by(self, name: str) -> bool:
        return _names(self.assigned_by, name)

    @property
    def stages(self) -> list[tuple[str, list[str]]]:
        """Each stage's action, and the columns that became known just before it."""
        parts = [each.partition(":") for each in ([self.stage] if isinstance(self.stage, str) else self.stage or ())]
        return [(action.strip(), [*filter(None, map(str.strip, seen.split(",")))]) for action, _, seen in parts]

    def for_files(self, count: int) -> Columns:
        return OneOfTwo.model_validate(dict(self), extra="ignore") if count > 1 else self

    def is_header(self, cells: Sequence[str]) -> bool:
        """Tell a header from a title above it."""
        wanted = _wanted(self, "action" if self.needs_action else "obs", cells)
        return not set(map(plain, wanted)).isdisjoint(map(plain, cells))


class OneOfTwo(Columns):
    """For a log and a trial, of which one may have columns that the other lacks."""

    optional = ("obs", "propensity", "cluster", "count", "weight", "received")


class ToScore(Columns):
    """For a table of cases that are yet to be decided. Its other columns are kept as they are written."""

    keeps_all, needs_action = True, False


class ToDiscover(Columns):
    """For a series of measurements, in which nothing need have been done."""

    needs_action = False


@dataclass(frozen=True)
class Roles:
    """The names, as one table spells them, of the columns in each role."""

    episode: tuple[str, ...]
    time: tuple[str, ...]
    obs: tuple[str, ...]
    action: tuple[str, ...]
    reward: tuple[str, ...]
    terminated: tuple[str, ...]
    truncated: tuple[str, ...]
    domain: tuple[str, ...]
    propensity: tuple[str, ...]
    cluster: tuple[str, ...]
    count: tuple[str, ...]
    weight: tuple[str, ...]
    event: tuple[str, ...]
    received: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in vars(self).values() for name in names))


def find_roles(columns: Columns, header: Sequence[str], file: str) -> Roles:
    """Match the roles to a header, ignoring letter case and spaces around names."""
    present = set(map(plain, header))
    named = {
        role: tuple(
            _find(name, role, header, file)
            for name in _wanted(columns, role, header)
            if role not in columns.optional or plain(name) in present
        )
        for role in _DEFAULT_NAMES
        if getattr(columns, role) is not None or (columns.stage and role in ("obs", "action"))
    }
    taken = [name for role, names in named.items() if role not in ("domain", "time", "cluster") for name in names]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise InputError(f"{file}, column {quoted(twice[0])}: it is named twice.\nGive each column one role.")
    free = [name for name in header if name not in taken and not columns.ignores(name)]
    for role in _DEFAULT_NAMES.keys() - named.keys():
        named[role] = tuple(_find(name, role, header, file) for name in _wanted(columns, role, free))
    if named["time"][2:]:
        raise InputError(f"{file}: --time names {len(named['time'])} columns.\nName one, or a date and a time of day.")
    if columns.needs_action and not named["action"]:
        raise InputError(f'{file}: there is no column "action".\nName one with --action. {choices("action", header)}')
    if not (named["action"] or named["obs"] or columns.keeps_all):
        raise InputError(
            f'{file}: there is no column "obs".\nName the measurements with --obs. {choices("obs", header)}'
        )
    return Roles(**named)


def check_named(columns: Columns, header: Sequence[str], file: str) -> None:
    """Refuse a name that no file has. `header` has the columns of them all, and their other sheets."""
    for role in columns.optional:
        for name in _wanted(columns, role, header):
            if plain(name) not in map(plain, header):
                _find(name, role, header, file)
    present = set(map(plain, header))
    named = {"missing": [each.rpartition("=")[0] for each in _listed(columns.missing)]}
    for flag, given in (("ignore", columns.ignore), ("assigned-by", columns.assigned_by)):
        named[flag] = [] if isinstance(given, str) and plain(given) in present else _listed(given)
    for flag, names in named.items():
        for name in names:
            if name.strip() and plain(name) not in present:
                _find(name, flag, header, file)


def _listed(given: str | tuple[str, ...] | None) -> list[str]:
    return given.split(",") if isinstance(given, str) else list(given or ())


def _names(given: str | tuple[str, ...] | None, name: str) -> bool:
    """A name may itself hold commas."""
    return plain(name) in map(plain, [*_listed(given), *([given] if isinstance(given, str) else [])])


def _wanted(columns: Columns, role: str, header: Sequence[str]) -> list[str]:
    given = getattr(columns, role)
    if columns.stage and role == "action":
        return [action for action, _ in columns.stages]
    if columns.stage and role == "obs":
        first = _wanted(columns.model_copy(update={"stage": None}), role, header) if given else []
        return list(dict.fromkeys([*first, *(name for _, seen in columns.stages for name in seen)]))
    if role == "event" and given and plain(given) not in map(plain, header):
        given = given.rpartition("=")[0] or given
    if given is None:
        matches = [name for name in header if re.fullmatch(_DEFAULT_NAMES[role], plain(name), re.DOTALL)]
        return sorted(matches, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), plain(name)))
    if isinstance(given, str):
        whole = role not in ("obs", "action", "time") or plain(given) in map(plain, header)
        given = [given] if whole else given.split(",")
    return [name for name in given if name.strip()]


def _find(name: str, role: str, header: Sequence[str], file: str) -> str:
    matches = [each for each in header if each == name] or [each for each in header if plain(each) == plain(name)]
    if not matches:
        raise InputError(f"{file}: there is no column {quoted(name)} for --{role}.\n{choices(name, header)}")
    if len(matches) > 1:
        raise InputError(f"{file}: {len(matches)} columns are called {quoted(name)}.\nRename all but one.")
    return matches[0]


def plain(name: str) -> str:
    return " ".join(name.split()).casefold()
