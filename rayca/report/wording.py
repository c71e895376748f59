"""A fit's summary in words and rows, for the terminal and the page alike."""

from __future__ import annotations

from typing import Any

Summary = dict[str, Any]

METHOD_MEANINGS = {
    "augmented": "log and trial, allowing for confounding",
    "no-obs": "the trial alone",
    "naive": "log and trial pooled, as if nothing were hidden",
}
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


def source(summary: Summary) -> str:
    if "verdict" not in summary:
        return "These are one model's own estimates, not measurements, and a model can flatter its own policy."
    where = "an exact posterior" if "contexts" in summary["chosen"] else "fits that the policy was not planned in"
    return f"Brackets hold 90% intervals. They come from {where}, and are not measurements."


def answer(summary: Summary) -> list[str]:
    """Return the headline, and then the sentences that support it."""
    span = "decision" if summary["horizon"] == 1 else f"episode of {summary['horizon']} decisions"
    table, value = summary.get("policy_table", []), summary["policy"]
    fixed = len(table) == 1 and summary["horizon"] == 1
    what = f'always choosing "{table[0]["action"]}"' if fixed else "following the policy"
    earns = (
        f"{what[0].upper()}{what[1:]} should give {number(value['estimate'])} ({summary['data']['reward']} per {span})"
    )
    earns += f", probably between {number(value['low'])} and {number(value['high'])}." if "low" in value else "."
    others = {name: each for name, each in summary["actions"].items() if not fixed or name != table[0]["action"]}
    support = [earns]
    if others:
        best = max(others, key=lambda name: others[name]["estimate"])
        support.append(f'The best {"other" if fixed else "single"} action, "{best}", gives {_value(others[best])}.')
    if "verdict" not in summary:
        return ["One plain fit, with no verdict.", *support]
    if "more_trial_episodes" in summary:
        more, trial = summary["more_trial_episodes"], summary["data"]["trial_episodes"]
        support.append(f"About {more:,} {'more ' * bool(trial)}trial episodes would settle which is better.")
    if summary["verdict"] == "mismatch":
        return [
            "Mismatch: the log and the trial cannot come from one system.",
            "This answer uses the trial alone.",
            *support,
        ]
    if summary["verdict"] == "recommend":
        return [f"We recommend {what}.", *support]
    if not summary["data"]["trial_episodes"]:
        return [
            "Undecided: a log alone cannot say what to do.",
            "Its bounds leave room for any action to be the best.",
            *support,
        ]
    return [f"Undecided: the data lean towards {what}, but do not settle it.", *support]


def bound_rows(summary: Summary) -> list[list[str]]:
    return [[f"always {name}", number(each["low"]), number(each["high"])] for name, each in summary["bounds"].items()]


def agreement(result: Summary) -> list[str]:
    """Say what `check` found about the log and the trial together."""
    if "compatible" not in result:
        return []
    found, lines = result["confounding"], []
    if found is None:
        lines.append("Confounding: the trial is too small to show any.")
    elif found["p_value"] < 0.05:
        lines.append(
            f'Confounding: yes. The first reward of "{found["action"]}" is {number(found["log_reward"])} in the log '
            f"and {number(found['trial_reward'])} in the trial (p = {found['p_value']:.1g}), "
            "so pooling them would mislead."
        )
    else:
        lines.append(
            f"Confounding: none in the first decisions (p = {found['p_value']:.1g}), which does not rule it out."
        )
    fits = "nothing contradicts it" if result["compatible"] else "no, as the warnings say"
    return [*lines, f"One system behind both files: {fits}."]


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
    return number(value["estimate"]) + (f" [{number(value['low'])}, {number(value['high'])}]" if "low" in value else "")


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
        f"Inside the model, the policy earns {_value(summary['policy'])} per episode of "
        f"{summary['horizon']} decisions, and random actions earn {number(summary['random_return'])}. "
        + ("The brackets hold a 90% interval from refits. " if "low" in summary["policy"] else "")
        + "These figures rest on the model: they cannot show what it has wrong."
    )


def warm_start(summary: Summary) -> str:
    report = summary["warm_start"]
    warm, scratch = report["steps_to_goal"]["warm start"], report["steps_to_goal"]["from scratch"]
    needed = "never got there" if warm is None else f"needed {warm:,}"
    return (
        f"In the true task, training from scratch needed {scratch:,} steps to reach {number(report['goal'])}, "
        f"nearly its best. The warm start {needed}, and its best score was {number(report['return'])}."
    )
