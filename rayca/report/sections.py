"""What one kind of study adds to a fit's report, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rayca.protocols.findings import Findings, Sensitivity, Stage
from rayca.report.wording import number, policy_rows, stated

_MOST_NAMED = 5
_ADVICE = {"adopt": "to adopt the policy", "keep": "to keep what you do", "test": "to test first"}


class Section(NamedTuple):
    title: str
    lines: Sequence[str]
    tables: Sequence[tuple[list[str], list[list[str]]]] = ()
    figure: str = ""  # its key in `study_figures`


def sections(found: Findings) -> Iterator[Section]:
    if found.rule:
        lines = ["Each case gets the action of the first line that holds. A question about a missing value does not."]
        if found.rule_gives_up:
            lines.append(
                f"Against a policy that may use every column freely, it gives up {stated(found.rule_gives_up)}."
            )
        yield Section("The rule", lines, [(["when", "do"], policy_rows(found))])
    if found.survival:
        lines = [
            f"Each value is a mean time before the event, counted up to {found.follow_up:g}: the area under a curve.",
            "It allows for the cases that were followed for less.",
        ]
        yield Section("Time to the event", lines, figure="survival")
    if effect := found.compliers:
        change = stated(effect)
        lines = [
            "Every other figure is that of assigning an action, whatever is then taken.",
            f"The share of the cases that take just what they are assigned is {stated(found.complier_share)}.",
            f'For them, taking "{effect.action}" in place of "{effect.versus}" changes the outcome by {change}.',
        ]
        yield Section("Those who comply", lines)
    if curve := found.gain_curve:
        rows = [[f"{it.budget:.0%}", f"{it.share:.0%}", stated(it)] for it in curve if not round(it.budget * 100) % 10]
        lines = ["The cases that gain most are treated first. A gain is per case, over giving everyone the reference."]
        yield Section("What a budget buys", lines, [(["budget", "treated", "gain"], rows[1:])], "gain")
    if points := found.response_curve:
        lines = [
            "This is the mean outcome if everyone got one dose.",
            "The policy chooses a dose for each case, among those that like cases have had.",
        ]
        rows = [[number(each.dose), stated(each)] for each in points]
        yield Section("The response to the dose", lines, [(["dose", "outcome"], rows)], "response")
    for at, stage in enumerate(found.stages or (), 1):
        yield _stage(at, stage, at == len(found.stages or ()))
    if found.sensitivity:
        yield _hidden_bias(found.sensitivity)
    if found.overlap:
        gaps = [[each.column, f"{each.before:.2f}", f"{each.after:.2f}"] for each in found.balance or ()]
        arms = [
            [it.action, f"{it.cases:,}", f"{it.effective:,.0f}", " / ".join(f"{each:.2f}" for each in it.chances)]
            for it in found.overlap
        ]
        lines = [
            "Each action's cases are weighted to stand for everyone, which leaves fewer effective ones.",
            "A gap is the largest difference between two actions' cases, in the column's standard deviations.",
        ]
        tables = [(["action", "cases", "effective", "propensity: 5% / median / 95%"], arms)]
        yield Section("Balance and overlap", lines, tables + [(["column", "gap", "once weighted"], gaps)] * bool(gaps))


def _stage(at: int, stage: Stage, is_last: bool) -> Section:
    gives = ", ".join(f'"{name}" to {share:.0%}' for name, share in stage.shares.items())
    lines = [f"{stage.cases:,} cases reached it. The policy gives {gives}."]
    lines += [f"The effect changes with {', '.join(stage.modifiers)}."] * bool(stage.modifiers)
    effects = [[f"{each.action} minus {each.versus}", stated(each)] for each in stage.effects]
    tables = [
        (["among those who could get either", "effect" + ", with the policy afterwards" * (not is_last)], effects)
    ]
    rules = [[row.when, row.action] for row in stage.policy_table]
    return Section(f"Stage {at}", lines, tables * bool(effects) + [(["when", "do"], rules)] * (len(rules) > 1))


def _hidden_bias(found: Sensitivity) -> Section:
    lines = [f"If nothing unrecorded drove the actions, the figures say {_ADVICE[found.if_nothing_is_hidden]}."]
    if found.if_nothing_is_hidden != "test":
        lines.append(f"That changes if something multiplies the odds of an action by {found.flips_at:.3g} or more.")
    if strongest := list(found.columns.items())[:_MOST_NAMED]:
        named = ", ".join(f"{name} by {odds:.3g}" for name, odds in strongest)
        lines.append(f"For comparison, the strongest recorded columns multiply them: {named}.")
    rows = [
        [f"{it.odds:g}", *(" to ".join(map(number, ends)) for ends in ((it.least, it.most), it.limits or ()))]
        for it in found.bounds
    ]
    header = ["hidden odds ratio", "the improvement", "with its sampling error"]
    return Section("Hidden bias", lines, [(header, rows)], "bias")
