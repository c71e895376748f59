"""A fit's summary in words and rows, for the terminal and the page alike."""

from __future__ import annotations

from typing import Any

Summary = dict[str, Any]

METHOD_MEANINGS = {
    "augmented": "log and trial, allowing for confounding",
    "no-obs": "the trial alone",
    "naive": "log and trial pooled, as if nothing were hidden",
}
SOURCE = "These are the fitted models' own estimates, not measurements, and a model can flatter its own policy."
_MAX_EFFECTS = 15


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}" if abs(value) < 100 else f"{value:.1f}"


def what_was_read(summary: Summary) -> str:
    data = summary["data"]
    observed, acted = (
        ", ".join(f"{name} ({kind})" for name, kind in data[role].items()) for role in ("observations", "actions")
    )
    return (
        f"Read {data['log_episodes']:,} confounded and {data['trial_episodes']:,} unconfounded episodes "
        f"({data['steps']:,} decisions). "
        f"Observed: {observed or 'nothing'}. Action: {acted}. Reward: {data['reward'] or 'none'}."
    )


def answer(summary: Summary) -> str:
    best = max(summary["actions"], key=lambda name: summary["actions"][name]["estimate"])
    span = "decision" if summary["horizon"] == 1 else f"episode of {summary['horizon']} decisions"
    return (
        f"By the {summary['method']} model, the policy earns {number(summary['policy']['estimate'])} per {span}. "
        f"The best single action is {best}, which earns {number(summary['actions'][best]['estimate'])}."
    )


def side_by_side(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """Return the methods, and a row for each estimate: its name, then its value by each method."""
    methods = {summary["method"]: summary, **summary["baselines"]}
    rows = [["the policy", *(_value(each["policy"]) for each in methods.values())]]
    for name in summary["actions"]:
        rows.append([f"always {name}", *(_value(each["actions"][name]) for each in methods.values())])
    if len(summary["effects"]) <= _MAX_EFFECTS:
        for at, effect in enumerate(summary["effects"]):
            name = f"{effect['action']} minus {effect['versus']}"
            rows.append([name, *(_value(each["effects"][at]) for each in methods.values())])
    return list(methods), rows


def _value(value: dict[str, float]) -> str:
    return number(value["estimate"])


EDGE_SCORES = (
    "Strength is the share of the effect's otherwise unexplained variance that the cause explains, on held-out data. "
    "Stability is the share of resamples of the episodes in which the edge stays."
)


def edge_rows(summary: Summary) -> list[list[str]]:
    return [
        [edge["cause"], edge["effect"], f"{edge['strength']:.2f}", f"{edge['stability']:.2f}"]
        for edge in summary["edge_details"]
    ]


def error_rows(summary: Summary) -> list[list[str]]:
    errors = summary["heldout_error"].items()
    return [[name, number(error["model"]), number(error["nothing_changes"])] for name, error in errors]


def structural_answer(summary: Summary) -> str:
    return (
        f"Inside the model, the policy earns {number(summary['policy']['estimate'])} per episode of "
        f"{summary['horizon']} decisions, and random actions earn {number(summary['random_return'])}. "
        "These figures rest on the model."
    )


def warm_start(summary: Summary) -> str:
    report = summary["warm_start"]
    warm, scratch = report["steps_to_goal"]["warm start"], report["steps_to_goal"]["from scratch"]
    needed = "never got there" if warm is None else f"needed {warm:,}"
    return (
        f"In the true task, training from scratch needed {scratch:,} steps to reach {number(report['goal'])}, "
        f"nearly its best. The warm start {needed}, and its best score was {number(report['return'])}."
    )
