"""What the commands print. Users' text is never read as markup."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from rayca.errors import printable
from rayca.protocols.findings import Bounds, DataRead, Findings
from rayca.report import wording
from rayca.report.sections import sections
from rayca.workflows.fitted import Fit

_MAX_TESTS, _MAX_ROWS = 60, 12


def say(text: str) -> None:
    print(printable(text))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the others numbers."""
    table = Table(box=None, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(printable(name), justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_written(rows: int, episodes: int, warnings: list[str], out: str, as_json: bool) -> None:
    if as_json:
        print_json({"rows": rows, "episodes": episodes, "warnings": warnings})
    else:
        warn(warnings)
        say(f"Wrote {episodes:,} episodes ({rows:,} rows) to {out}")


def print_edges(found: Findings) -> None:
    if found.edge_details:
        print_table(["cause", "effect at the next step", "strength", "stability"], wording.edge_rows(found), left=2)
        say(wording.EDGE_SCORES)
    else:
        say("This method uses no graph." if found.edges else "No edges were found.")


def print_fit(fitted: Fit, out: str) -> None:
    """Print each part of the findings that is there."""
    found = fitted.findings
    assert found.data
    if advice := wording.advice(found):
        for line in advice:
            say(line)
        say("")
    say(wording.what_was_read(found.data))
    say(f"Method: {found.method}")
    say("")
    if found.edges is not None:
        print_edges(found)
        say("")
    if found.heldout_error:
        print_table(["held-out error (RMS)", "the model", "nothing changes"], wording.error_rows(found))
        for line in wording.about_the_model(found):
            say(line)
        say("")
    if found.actions:
        _print_estimates(found)
    if found.bounds and not found.data.trial_episodes:
        _print_bounds(found.bounds)
    for section in sections(found):
        say(f"{section.title}. {' '.join(section.lines)}")
        for header, rows in section.tables:
            print_table(header, rows[:_MAX_ROWS])
        say("")
    if len(found.subgroups or ()) > 1:
        print_table(*wording.subgroup_table(found), left=2)
        say("")
    elif found.horizon == 1 and len(found.policy_table or ()) > 1 and not found.rule:
        print_table(["when", "do"], wording.policy_rows(found), left=2)
        say("")
    for line in wording.who_benefits(found):
        say(line)
    warn(wording.further_warnings(found))
    if answer := wording.answer(found):
        say(" ".join(answer))
    if found.warm_start:
        say(wording.warm_start(found.warm_start))
    say(f"The model{', the policy' if fitted.policy else ''} and report.html are in {out}")


def print_assessment(result: dict[str, Any]) -> None:
    warn(result["warnings"])
    for line in wording.assessment(result):
        say(line)


def print_plan(planned: Fit, out: str) -> None:
    for line in wording.next_trial(planned.summary):
        say(line)
    what = "each episode's arm" if planned.summary.get("roll_out") else "each action's propensity"
    say(f"The trial's policy is in {out}. Record {what}, and give the file to rayca assess {shlex.quote(out)} --trial.")


def _print_estimates(found: Findings) -> None:
    methods, rows = wording.side_by_side(found)
    print_table([f"total {found.data and found.data.reward}", *methods], rows)
    say("")
    for name, each in methods.items():
        if each.meaning:
            say(f"{name}: {each.meaning}")
    say(found.source or "")
    say("")


def _print_bounds(bounds: dict[str, Bounds]) -> None:
    print_table(["by the log alone", "at least", "at most"], wording.bound_rows(bounds))
    say("")


def print_check(result: dict[str, Any]) -> None:
    say(wording.what_was_read(DataRead(**result["data"])))
    for file, roles in result["columns"].items():
        say(f"{file}: " + "; ".join(f"{role} = {', '.join(names)}" for role, names in roles.items()))
    say(f"The longest episode has {result['horizon']:,} decisions, and {result['terminated']:,} ended by themselves.")
    say("")
    rows = [(row["column"], row["action"], f"{row['log']:,}", f"{row['trial']:,}") for row in result["coverage"]]
    print_table(["column", "action", "confounded", "unconfounded"], rows, left=2)
    say("")
    if "bounds" in result:
        _print_bounds({name: Bounds(**each) for name, each in result["bounds"].items()})
    warn(result["warnings"])
    for line in wording.agreement(result):
        say(line)
    say(f"rayca fit would use the method {result['method']}.")


def print_solution(result: dict[str, Any]) -> None:
    say("Read {states:,} states, {actions:,} actions and {observations:,} observations.".format(**result))
    bound = "at most" if result["values"] == "cost" else "at least"
    say(f"At the start, the best discounted {result['values']} is {bound} {result['value']:.6g}.")
    say(f"The policy that reaches it begins with {result['first_action']}.")


def print_estimate(result: dict[str, Any]) -> None:
    search = f"A search of {result['search_trials']:,} trials, and then " if result["search_trials"] else ""
    seconds = result["estimated_cpu_seconds"]
    cost = f"{seconds / 3600:.1f} CPU hours" if seconds > 7200 else f"{seconds / 60:.1f} CPU minutes"
    warn(result["warnings"])
    say(f"{search}{result['runs']:,} runs, of which {result['reused']:,} are done.")
    say(f"The rest would take about {cost}, going by {result['estimate_from']}.")


def print_sweep(result: dict[str, Any], out: str) -> None:
    warn([*result["warnings"], *(f"{name} failed: {error}" for name, error in result["errors"].items())])
    if search := result.get("search"):
        winner = ", ".join(f"{key} = {value}" for key, value in search["winner"].items())
        say("Of {trials} trials, {stopped_early} were stopped early and {failed} failed.".format(**search))
        say(f"The best on validation data: {winner}")
        scores = search["fresh_seeds"]
        rows = [
            [name, *(f"{arm.get(name, float('nan')):.4g}" for arm in scores.values())] for name in scores["default"]
        ]
        print_table(["mean on fresh seeds", *scores], rows)
    say("{done} of {runs} runs are done ({reused} reused, {failed} failed).".format(**result))
    say(f"Next: rayca report {shlex.quote(out)}")


def print_comparisons(result: dict[str, Any]) -> None:
    from rayca.report.study import cell_name

    rows = [
        [
            *(test["metric"], cell_name(test["cell"]), test["method"], test["baseline"], test["outcome"]),
            *(str(test["n"]), wording.number(test["mean_difference"]), f"{test['p_holm']:.2g}"),
        ]
        for test in result["comparisons"][:_MAX_TESTS]
    ]
    if rows:
        print_table(
            ["metric", "cell", "method", "baseline", "outcome", "pairs", "difference", "p (Holm)"], rows, left=5
        )
    if (more := len(result["comparisons"]) - _MAX_TESTS) > 0:
        say(f"The page holds {more:,} more tests.")
    warn(result["warnings"])
    say(f"Report: {result['report']}")
    say(f"Figures and tables: {result['files']}")
