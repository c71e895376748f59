"""The `rayca` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from typing import Annotated, Any, ParamSpec, TypeVar

from typer import Argument, Exit, Option, Typer

from rayca import api
from rayca.cli.options import (
    Address,
    Domains,
    FollowUp,
    Horizon,
    Json,
    Log,
    Seed,
    Settings,
    Trial,
    Unconfounded,
    Wait,
    Workers,
    parse_settings,
    with_column_flags,
)
from rayca.core.garbage import collect_seldom
from rayca.core.registry import METHODS
from rayca.errors import InputError

app = Typer(
    help="Turn logged decisions into a policy that works in the real system.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _aside(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Standard output is for the result, so what Ray or a plug-in prints goes to standard error."""

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with redirect_stdout(sys.stderr):
            return function(*arguments, **options)

    return call


@app.command()
def collect(
    task: Annotated[
        str, Argument(help="A built-in task, a .pomdp file, a Gymnasium id or module:function(key=value).")
    ],
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file, or a folder that ends in /.")],
    episodes: Annotated[int | None, Option(help="How many episodes.")] = None,
    steps: Annotated[int | None, Option(help="Or how many decisions.")] = None,
    expert: Annotated[str | None, Option(help="Who acts, seeing the hidden state. Without it, chance does.")] = None,
    policy: Annotated[str | None, Option(metavar="DIR", help="Or the policy of a fit or of a plan.")] = None,
    domain: Domains = None,
    horizon: Horizon = None,
    seed: Seed = 0,
    workers: Workers = None,
    address: Address = None,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Write a trial or a log from a task."""
    from rayca.cli import printing

    frame = _aside(api.collect)(
        task,
        episodes=episodes,
        steps=steps,
        expert=expert,
        policy=policy,
        horizon=horizon,
        domain=domain,
        seed=seed,
        out=out,
        workers=workers,
        address=address,
        wait=wait,
    )
    sizes = (
        (frame["rows"].sum(), frame["episodes"].sum()) if "file" in frame else (len(frame), frame["episode"].nunique())
    )
    printing.print_written(int(sizes[0]), int(sizes[1]), [], out, json)


@app.command()
@with_column_flags
def check(
    columns: dict[str, Any],
    log: Log = None,
    trial: Trial = None,
    unconfounded: Unconfounded = False,
    follow_up: FollowUp = None,
    workers: Workers = None,
    address: Address = None,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Look a log and a trial over, before any fit."""
    from rayca.cli import printing

    result = _aside(api.check)(
        log,
        trial,
        unconfounded=unconfounded,
        follow_up=follow_up,
        workers=workers,
        address=address,
        wait=wait,
        **columns,
    )
    (printing.print_json if json else printing.print_check)(result)


@app.command()
@with_column_flags
def fit(
    columns: dict[str, Any],
    out: Annotated[str, Option(metavar="DIR", help="Where the model, the policy and the report go.")],
    log: Log = None,
    trial: Trial = None,
    unconfounded: Unconfounded = False,
    method: Annotated[str | None, Option(help=f"{', '.join(METHODS.built_in)}; or a plug-in as module:object.")] = None,
    minimise: Annotated[bool, Option("--minimise", help="A lower total reward is better, as with a cost.")] = False,
    level: Annotated[float | None, Option(help="How sure every interval is; 0.9 by default.")] = None,
    cost: Annotated[list[str] | None, Option(metavar="ACTION=AMOUNT", help="What an action costs each time.")] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="'ACTION: FORMULA'", help="Take an action only where a formula holds.")
    ] = None,
    reference: Annotated[str | None, Option(metavar="ACTION", help="The arm that others are compared with.")] = None,
    budget: Annotated[
        float | None, Option(metavar="SHARE", help="At most this share gets anything but the reference.")
    ] = None,
    tree: Annotated[int | None, Option(metavar="DEPTH", help="Make the policy a tree of this depth.")] = None,
    follow_up: FollowUp = None,
    reward_formula: Annotated[
        str | None, Option(metavar="F", help="The reward of a step, as '-abs(heat - 40)'.")
    ] = None,
    terminate_when: Annotated[str | None, Option(metavar="F", help="When an episode ends, as 'heat > 90'.")] = None,
    action_range: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LOW:HIGH", help="An actuator's limits; it makes the action continuous."),
    ] = None,
    keep_within: Annotated[
        list[str] | None, Option(metavar="COLUMN=LOW:HIGH", help="A range that the policy must keep a measurement in.")
    ] = None,
    lags: Annotated[int | None, Option(help="How many past steps the model sees, if the data are not to say.")] = None,
    stride: Annotated[int | None, Option(help="How many rows make one step.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
    workers: Workers = None,
    address: Address = None,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Fit a model and a policy to a log and a trial."""
    from rayca.cli import printing

    flags = {"method": method, "minimise": minimise or None, "level": level, "cost": cost, "allow": allow}
    flags |= {"reward_formula": reward_formula, "terminate_when": terminate_when, "action_range": action_range}
    flags |= {"lags": lags, "stride": stride, "reference": reference, "budget": budget, "tree": tree}
    flags |= {"follow_up": follow_up, "keep_within": keep_within}
    options = (
        columns | parse_settings(settings, api.fit) | {key: value for key, value in flags.items() if value is not None}
    )
    fitted = _aside(api.fit)(
        log,
        trial,
        unconfounded=unconfounded,
        seed=seed,
        out=out,
        workers=workers,
        address=address,
        wait=wait,
        **options,
    )
    if json:
        printing.print_json(fitted.summary)
    else:
        printing.print_fit(fitted, out)


@app.command()
@with_column_flags
def predict(
    columns: dict[str, Any],
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a fit of one decision.")],
    file: Annotated[str, Argument(help="The cases to decide, with the columns that the fit had in --obs.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file, or a folder that ends in /.")],
    workers: Workers = None,
    address: Address = None,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Add the recommended action, and each action's value, to a file."""
    from rayca.cli import printing
    from rayca.core.store import names_a_folder

    frame = _aside(api.predict)(folder, file, out=out, workers=workers, address=address, wait=wait, **columns)
    rows = int(frame["rows"].sum()) if names_a_folder(out) else len(frame)
    printing.print_written(rows, rows, frame.attrs["warnings"], out, json)


@app.command()
@with_column_flags
def assess(
    columns: dict[str, Any],
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a fit.")],
    policy: Annotated[
        str | None,
        Option(help="Another fit, a module:function, a rule such as 'drug: age > 60; none', or a column."),
    ] = None,
    trial: Annotated[
        list[str] | None, Option(metavar="FILE", help="A trial that the fit never saw; may be repeated.")
    ] = None,
    log: Annotated[str | None, Option(metavar="FILE", help="Today's practice, if not the fit's own log.")] = None,
    follow_up: FollowUp = None,
    out: Annotated[str | None, Option(metavar="FILE.html", help="Where to draw the page of a roll-out.")] = None,
    seed: Seed = 0,
    workers: Workers = None,
    address: Address = None,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Value a policy, and say whether it beats today's practice."""
    from rayca.cli import printing

    columns |= {"workers": workers, "address": address, "wait": wait}
    result = _aside(api.assess)(
        folder, policy=policy, trial=trial, log=log, follow_up=follow_up, seed=seed, out=out, **columns
    )
    (printing.print_json if json else printing.print_assessment)(result)


@app.command()
def plan(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a fit.")],
    out: Annotated[str, Option(metavar="DIR", help="Where the trial's policy goes.")],
    roll_out: Annotated[
        bool, Option("--roll-out", help="Give each episode to the policy or to today's practice, and look at any time.")
    ] = False,
    policy: Annotated[
        str | None, Option(metavar="DIR", help="Roll out another fit's policy, or rllib:CHECKPOINT.")
    ] = None,
    episodes: Annotated[int | None, Option(help="The trial's size, if not what would settle the advice.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Design the next trial."""
    from rayca.cli import printing

    planned = _aside(api.plan)(folder, roll_out=roll_out, policy=policy, episodes=episodes, seed=seed, out=out)
    if json:
        printing.print_json(planned.summary)
    else:
        printing.print_plan(planned, out)


@app.command()
@with_column_flags
def discover(
    columns: dict[str, Any],
    file: Annotated[str, Argument(help="A table of measurements and actions over time.")],
    lags: Annotated[int, Option(help="How many past steps a cause may lie back.")] = 1,
    stride: Annotated[int, Option(help="How many rows make one step.")] = 1,
    forbid: Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help="An edge that cannot exist.")] = None,
    require: Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help="An edge that must exist.")] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Where to draw the graph.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Find what drives what."""
    from rayca.cli import printing
    from rayca.protocols.findings import Findings

    edges: dict[str, Any] = {"forbid": forbid, "require": require}
    options = edges | columns | parse_settings(settings, api.discover)
    graph = api.discover(file, lags=lags, stride=stride, seed=seed, out=out, **options)
    if json:
        printing.print_json(graph.summary)
    else:
        printing.print_edges(Findings(**graph.summary))
        printing.warn(graph.warnings)
        printing.say(f"graph.png and graph.html are in {out}" if out else "Add --out DIR to draw the graph.")


@app.command()
@with_column_flags
def augment(
    columns: dict[str, Any],
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a structural fit.")],
    file: Annotated[str, Argument(help="The factual rows.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file, or minari:ID.")],
    ratio: Annotated[float, Option(help="Counterfactuals for each factual decision.")] = 1.0,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write what would have happened under other actions."""
    from rayca.cli import printing

    frame = api.augment(folder, file, ratio=ratio, seed=seed, out=out, **columns)
    printing.print_written(len(frame), len(frame) // 2, frame.attrs["warnings"], out, json)


@app.command()
@with_column_flags
def transfer(
    columns: dict[str, Any],
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a structural or sequence fit.")],
    out: Annotated[str, Option(metavar="DIR", help="Where the adapted fit goes.")],
    data: Annotated[str | None, Option(metavar="FILE", help="A small unconfounded file from the new site.")] = None,
    task: Annotated[str | None, Option(help="Or a true task to go on training in.")] = None,
    target: Annotated[str | None, Option(help="The task's domain to train in.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Adapt a fit to a new site."""
    from rayca.cli import printing

    options = columns | parse_settings(settings, api.transfer)
    fitted = _aside(api.transfer)(folder, data, task=task, target=target, seed=seed, out=out, **options)
    if json:
        printing.print_json(fitted.summary)
    else:
        printing.print_fit(fitted, out)


@app.command()
def evaluate(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a fit, or a policy as module:function.")],
    task: Annotated[str, Option(help="The true task to act in.")],
    episodes: Annotated[int, Option(help="How many episodes to average.")] = 1000,
    domain: Domains = None,
    horizon: Horizon = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Score a fit in the true task."""
    from rayca.cli import printing

    metrics = _aside(api.evaluate)(folder, task, domain=domain, episodes=episodes, horizon=horizon, seed=seed)
    if json:
        printing.print_json(metrics)
    else:
        printing.print_table(
            ["metric", f"in the true {task}"], [(name, f"{value:.4g}") for name, value in metrics.items()]
        )


@app.command()
def solve(
    file: Annotated[str, Argument(metavar="FILE.pomdp", help="A model in Cassandra's format.")],
    beliefs: Annotated[int, Option(help="At how many beliefs to plan.")] = 400,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Plan in a .pomdp file."""
    from rayca.cli import printing

    (printing.print_json if json else printing.print_solution)(api.solve(file, beliefs=beliefs, seed=seed))


@app.command()
def export(
    folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a fit.")],
    out: Annotated[str, Option(metavar="FILE", help="policy.onnx for the policy, or model.pomdp for a latent model.")],
    discount: Annotated[float, Option(help="The discount that a .pomdp file states.")] = 0.95,
) -> None:
    """Write a policy as ONNX, or a latent model as a .pomdp file."""
    from rayca.cli import printing

    api.export(folder, out, discount=discount)
    printing.say(f"Wrote {out}")


@app.command()
def sweep(
    config: Annotated[str, Argument(help="A YAML file; see tune_configs/.")],
    out: Annotated[str, Option(metavar="DIR", help="Where results go. Runs that are already there are kept.")],
    address: Address = None,
    wait: Wait = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the runs, and estimate their cost.")] = False,
    serial: Annotated[bool, Option("--serial", help="Run in this process, without Ray.")] = False,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Run a grid of experiments, or a search, with Ray Tune."""
    from rayca.cli import printing
    from rayca.cli.progress import ProgressBar

    with closing(ProgressBar()) as bar:
        result = _aside(api.sweep)(
            config,
            out,
            address=address,
            wait=wait,
            serial=serial,
            dry_run=dry_run,
            observer=bar,
            **parse_settings(settings, api.sweep),
        )
    if json:
        printing.print_json(result)
    elif dry_run:
        printing.print_estimate(result)
    else:
        printing.print_sweep(result, out)
    if result["failed"]:
        raise Exit(1)


@app.command()
def report(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="The --out folders of sweeps.")],
    out: Annotated[str | None, Option(metavar="FILE", help="The page, if not report.html in the first folder.")] = None,
    by: Annotated[list[str] | None, Option(metavar="KEY", help="A setting to compare, beside the method.")] = None,
    json: Json = False,
) -> None:
    """Write learning curves and paired tests as one HTML page, with figures and tables beside it."""
    from rayca.cli import printing

    result = api.write_report(*folders, out=out, by=by)
    if json:
        printing.print_json(result)
    else:
        printing.print_comparisons(result)


@app.command()
def compact(folder: Annotated[str, Argument(metavar="DIR", help="The --out folder of a finished sweep.")]) -> None:
    """Merge a sweep's rows into one small file."""
    from rayca.cli import printing

    printing.say(f"{api.compact(folder):,} runs are now in one file.")


def main() -> None:
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may hold what the terminal cannot show
    try:
        app(prog_name="rayca")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
