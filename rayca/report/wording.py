"""A fit's summary in words and rows, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rayca.errors import quoted
from rayca.protocols.findings import Bounds, DataRead, Estimates, Findings, Outside, Value, WarmStart

_MAX_EFFECTS = 15


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}" if abs(value) < 100 else f"{value:.1f}"


def what_was_read(data: DataRead) -> str:
    observed, acted = (
        "; ".join(
            f"{', '.join(name for name in columns if columns[name] == kind)} ({kind})"
            for kind in dict.fromkeys(columns.values())
        )
        for columns in (data.observations, data.actions)
    )
    return (
        f"Read {data.log_episodes:,} confounded and {data.trial_episodes:,} unconfounded episodes "
        f"({data.steps:,} decisions). "
        f"Observed: {observed or 'nothing'}. Action: {acted}. Reward: {data.reward or 'none'}."
    )


def advice(found: Findings) -> list[str]:
    """Return what to do, and then why."""
    if not (found.advice and found.status_quo and found.data):
        return []
    unit = f"{_unit(found)}; {'lower' if found.minimise else 'higher'} is taken as better"
    today, gain = f"What you do today gives {stated(found.status_quo)} ({unit}).", found.improvement
    failed = [check.detail for check in found.checks or () if not check.passed]
    if gain is None or found.policy is None:
        return ["Keep what you do, or test first: this fit values no policy.", today, *failed]
    change = f"The policy should give {stated(found.policy)}, an improvement of {stated(gain)}."
    if lead := found.over_reference:
        today = f"The trial's mix of arms gives {stated(found.status_quo)} ({unit})."
        itself = f" It always takes {quoted(lead.versus)}, so where that is today's practice, nothing changes."
        change += itself if lead.is_exactly_zero else f" On always {quoted(lead.versus)} it gains {stated(lead)}."
    if found.advice == "adopt":
        hidden = [f"It holds unless {_hidden(found.sensitivity.flips_at)}."] if found.sensitivity else []
        return [
            "Adopt the policy.",
            today,
            change,
            "That is clear of zero, and every check passed.",
            *hidden,
        ]
    if found.advice == "keep":
        return ["Keep what you do: the policy would be worse.", today, change, *_failures(failed)]
    if failed:
        return [
            "Test first: do not rely on this policy yet.",
            *_failures(failed),
            today,
            change.replace("should", "is said to"),
        ]
    why = "the data do not show that the policy is better" if gain.limits else "this fit gives no interval"
    return [f"Test first: {why}.", today, change]


def _hidden(odds: float) -> str:
    return f"something unrecorded multiplies the odds of an action by {odds:.3g} or more"


def assessment(result: Mapping[str, Any]) -> list[str]:
    unread = DataRead(log_episodes=0, trial_episodes=0, steps=0, observations={}, actions={}, reward=result["reward"])
    found = Findings.from_json(result).but(data=unread)
    if result["rests_on"] == "the model":
        return [*advice(found), "These figures rest on the fit's models, and are not measurements."]
    if result["rests_on"] == "the roll-out":
        return _roll_out(found, result)
    measured = [each.detail for each in found.checks or () if each.name == "overlap" and each.passed]
    return [
        *advice(found),
        *(f"{line} The figures rest on the trial's randomisation, and on no model." for line in measured),
    ]


def _roll_out(found: Findings, result: Mapping[str, Any]) -> list[str]:
    failed = [check.detail for check in found.checks or () if not check.passed]
    heads = {
        "adopt": "Adopt the policy.",
        "keep": "Stop, and keep what you do: the policy is worse.",
        "test": "Go on: it is not settled yet.",
    }
    running = f", of which {result['unfinished']:,} have not finished" * bool(result["unfinished"])
    left = [f"About {result['episodes_left']:,} more episodes should settle it."] * (
        found.advice == "test" and not failed
    )
    return [
        "Mend the roll-out before you rely on it." if failed else heads[result["advice"]],
        *failed,
        f"After {result['episodes']:,} episodes{running}, the improvement is {stated(found.improvement)} "
        f"({_unit(found)}; {'lower' if found.minimise else 'higher'} is taken as better). That holds at every look.",
        f"The policy has given {stated(found.policy)}, and today's practice {stated(found.status_quo)}.",
        f"In all, using the policy has so far gained {stated(Value(**result['gain_so_far']))}.",
        *left,
    ]


def next_trial(summary: Mapping[str, Any]) -> list[str]:
    """Say what `plan` added to a fit's summary, if anything."""
    if "power" not in summary:
        return []
    cost = Value(**summary["trial_cost"])
    low, high = (-end for end in cost.limits[::-1]) if cost.limits else (None, None)
    gain = Value(estimate=-cost.estimate, low=low, high=high)
    outcome = f"gain {stated(gain)}" if cost.estimate < 0 else f"cost {stated(cost)}"
    what = "cases" if summary["horizon"] == 1 else "episodes"
    return [
        f"A trial of {summary['episodes']:,} {what} has a chance of about {summary['power']:.0%} to settle the advice, "
        "as adopt or as keep.",
        "A coin gives each to the policy or to today's practice. Look whenever you like, and stop once it is settled."
        if summary.get("roll_out")
        else f"About {summary['following']:.0%} of them follow the policy throughout. "
        "The others try what the fits disagree about.",
        f"Against today's practice, the whole trial should {outcome} in {summary['data']['reward']}. "
        "These figures rest on the fit's models.",
        *summary.get("enrol", ()),
    ]


def _failures(details: list[str]) -> list[str]:
    return [f"{len(details)} checks failed." if details[1:] else "A check failed.", *details] if details else []


def _span(found: Findings) -> str:
    return "decision" if found.horizon == 1 else f"episode of {found.horizon} decisions"


def _unit(found: Findings) -> str:
    reward = found.data and found.data.reward
    return (
        f"mean {reward} before the event, up to {found.follow_up:g}"
        if found.follow_up
        else f"{reward} per {_span(found)}"
    )


def further_warnings(found: Findings) -> list[str]:
    """Return those that the advice does not already give."""
    return [note for note in found.warnings if note not in advice(found)]


def check_rows(found: Findings) -> list[list[str]]:
    return [[each.name, "passed" if each.passed else "FAILED", each.detail] for each in found.checks or ()]


def _violations(found: Findings) -> list[str]:
    if not ((share := found.violations) and share.limits):
        return []
    low, high = share.limits
    return [
        f"Of its episodes, {share.estimate:.0%} [{low:.0%}, {high:.0%}] will break a limit, "
        f"and {found.violations_today:.0%} of today's do."
    ]


def answer(found: Findings) -> list[str]:
    """Say what the best policy on the recorded columns is, and how far that is settled."""
    if found.policy is None or found.data is None:
        return []
    value, data, table = found.policy, found.data, found.policy_table or ()
    if not (found.actions or found.trial_value):
        at_random = "" if found.random_return is None else f", and random actions earn {number(found.random_return)}"
        return [
            f"Inside the model, the policy earns {stated(value)} per {_span(found)}{at_random}.",
            *_violations(found),
            *filter(None, [found.source]),
        ]
    fixed = len(table) == 1 and found.horizon == 1
    what = f'always choosing "{table[0].action}"' if fixed else "following the policy"
    earns = f"{what[0].upper()}{what[1:]} should give {number(value.estimate)} ({_unit(found)})"
    support = [earns + (", probably between {} and {}.".format(*map(number, value.limits)) if value.limits else ".")]
    if others := {name: each for name, each in (found.actions or {}).items() if not fixed or name != table[0].action}:
        best = max(others, key=lambda name: others[name].estimate * (-1 if found.minimise else 1))
        support.append(f'The best {"other" if fixed else "single"} action, "{best}", gives {stated(others[best])}.')
    if found.more_trial_episodes:
        more = f"{found.more_trial_episodes:,} {'more ' * bool(data.trial_episodes)}"
        support.append(
            f"About {more}{'trial ' * (found.evidence == 'trial')}episodes would settle which of these two is better."
        )
    return [*(() if found.stages and not found.verdict else _verdict(found, what)), *support]


def _verdict(found: Findings, what: str) -> list[str]:
    if found.verdict is None:
        return ["One plain fit, with no verdict."]
    if found.verdict == "mismatch":
        return ["Mismatch: the log and the trial cannot come from one system.", "This answer uses the trial alone."]
    if found.verdict == "recommend" and found.advice == "adopt":
        return [f"Of the rules that use only the recorded columns, we recommend {what}."]
    if found.verdict == "recommend":
        best = f"Of the rules that use only the recorded columns, none was found better than {what}."
        return [best, "The advice above says whether it also beats what you do today."]
    if any(not check.passed for check in found.checks or ()):
        return ["Undecided: a check failed."]
    if found.data and not found.data.trial_episodes:
        return ["Undecided: a log alone cannot say what to do.", "Its bounds leave room for any action to be the best."]
    return [f"Undecided: the data lean towards {what}, but do not settle it."]


def bound_rows(bounds: Mapping[str, Bounds]) -> list[list[str]]:
    return [[f"always {name}", number(each.low), number(each.high)] for name, each in bounds.items()]


def policy_rows(found: Findings) -> list[list[str]]:
    return [[row.when, row.action] for row in found.policy_table or ()]


def subgroup_table(found: Findings) -> tuple[list[str], list[list[str]]]:
    groups = found.subgroups or ()
    pairs = {f"{group.effect.action} minus {group.effect.versus}" for group in groups}
    rows = [
        [
            group.when,
            group.action + (f" (for {group.action_share:.0%})" if group.action_share < 0.995 else ""),
            f"{group.cases:,} ({group.share:.0%})",
            f"{group.trial_cases:,}",
            stated(group.effect) + f" against {group.effect.versus}" * (len(pairs) > 1),
        ]
        for group in groups
    ]
    header = ["who", "the policy chooses", "cases", "in the trial", min(pairs) if len(pairs) == 1 else "effect"]
    header, *rows = ([*row[:3], *row[3:4] * (found.evidence == "trial"), row[4]] for row in (header, *rows))
    return header, rows


def who_benefits(found: Findings) -> list[str]:
    """Say which columns change the effect, who the trial left out, and where to overrule."""
    lines = []
    if found.modifiers:
        moves = ", ".join(f"{name} ({number(move)})" for name, move in found.modifiers.items())
        lines.append(
            f"The effect changes with {moves}. "
            "A figure is how far a case's effect typically moves if that column is shuffled."
        )
    elif found.modifiers is not None and found.data and found.data.observations:
        lines.append("No column was found to change the effect.")
    if found.outside_trial:
        lines.append(outside(found.outside_trial))
    if (rule := found.overruling) and any(rule.shares.values()):
        where = " and ".join(
            f'"{name}" in {100 * share:.2g}% of all cases' for name, share in rule.shares.items() if share
        )
        lines.append(
            "Whoever decides today could go on deciding, and be overruled only where another action is surely better. "
            f"That would switch the choice to {where}. "
            f"It should give {stated(rule.value)}, an improvement of {stated(rule.improvement)}."
        )
    elif rule:
        lines.append("Nowhere are the data sure enough to overrule whoever decides today.")
    return lines


def outside(part: Outside) -> str:
    return (
        f"The trial has no case like {part.share:.0%} of the log: those where {', or '.join(part.who)}. "
        "What is said of them is carried over from the others, with wider intervals."
    )


def agreement(result: Mapping[str, Any]) -> list[str]:
    """Say what `check` found about the log and the trial together."""
    if "compatible" not in result:
        return []
    found, lines = result["confounding"], []
    if found is None:
        lines.append("Confounding: the trial is too small to show any.")
    elif found["p_value"] < 0.05 and (group := found.get("group")):
        lines.append(
            f'Confounding: yes. Where {group["when"]}, the first reward of "{found["action"]}" is '
            f"{number(group['log_reward'])} in the log and {number(group['trial_reward'])} in the trial "
            f"(p = {found['p_value']:.1g}), so pooling them would mislead. Over the whole files it is "
            f"{number(found['log_reward'])} and {number(found['trial_reward'])}."
        )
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
    lines += [outside(Outside(**result["outside_trial"]))] if "outside_trial" in result else []
    fits = "nothing contradicts it" if result["compatible"] else "no, as the warnings say"
    return [*lines, f"One system behind both files: {fits}."]


def side_by_side(found: Findings) -> tuple[dict[str, Estimates], list[list[str]]]:
    """Return the methods, and a row for each estimate: its name, then its value by each method."""
    own = found.estimates  # a baseline that saw the same data would only repeat it
    others = {name: it for name, it in (found.baselines or {}).items() if it.but(meaning=own.meaning) != own}
    methods = {found.method: own, **others}
    columns = []
    for each in methods.values():
        effects = each.effects if each.effects and len(each.effects) <= _MAX_EFFECTS else ()
        values = {"the policy": each.policy, **{f"always {name}": it for name, it in (each.actions or {}).items()}}
        columns.append(values | {f"{effect.action} minus {effect.versus}": effect for effect in effects})
    return methods, [[name, *(stated(column.get(name)) for column in columns)] for name in columns[0]]


def stated(value: Value | None) -> str:
    if value is None:
        return ""
    return number(value.estimate) + (" [{}, {}]".format(*map(number, value.limits)) if value.limits else "")


EDGE_SCORES = (
    "Strength is the share of the effect's otherwise unexplained variance that the cause explains, on held-out data. "
    "Stability is the share of resamples of the episodes in which the edge stays."
)


def edge_rows(found: Findings) -> list[list[str]]:
    return [[it.cause, it.effect, f"{it.strength:.2f}", f"{it.stability:.2f}"] for it in found.edge_details or ()]


def error_rows(found: Findings) -> list[list[str]]:
    return [[name, number(it.model), number(it.nothing_changes)] for name, it in (found.heldout_error or {}).items()]


def warm_start(report: WarmStart) -> str:
    def cost(name: str) -> str:
        if (steps := report.steps_to_goal[name]) is None:
            return "never got there"
        return f"needed {steps:,} real steps ({(report.training_steps_to_goal or {})[name]:,} of them to train)"

    return (
        f"To reach {number(report.goal)} in the true task, nearly its best, training from scratch "
        f"{cost('from scratch')}. The warm start {cost('warm start')}. Its best checkpoint, which is kept, scored "
        f"{number(report.return_)}; finding that took {(report.real_steps or {})['warm start']:,} real steps, "
        "counting those that scored checkpoints."
    )


def about_the_model(found: Findings) -> list[str]:
    """Say what the data chose, and what a transfer changed."""
    chosen: dict[str, Any] = found.chosen or {}
    lines = []
    if errors := chosen.get("errors"):
        kind = {"linear": "A linear model"}.get(chosen["network"], f"A {chosen['network']} network")
        sees = "the present step alone" if chosen["lags"] == 1 else f"the last {chosen['lags']} steps"
        tried = "; ".join(f"{name}: {error:.2g}" for name, error in errors.items())
        why = f"was chosen, by its relative error many steps ahead ({tried})" if len(errors) > 1 else "was fitted"
        lines.append(f"{kind} that sees {sees} {why}.")
        if chosen.get("error", 0) > min(errors.values()):
            lines.append("Another had a lower error, but not by enough to be preferred.")
    if beyond := chosen.get("beyond_control"):
        lines.append(f"No action was found to move {', '.join(beyond)}.")
    if 0 < chosen.get("distance", 0) < 1:
        lines.append(
            f"The policy goes {chosen['distance']:.0%} of the way from the log's controller to the learned one, "
            "since that gain is the surest."
        )
    if moved := found.adaptation:
        lines.append(
            f"The adapted model predicts this site {'better' if moved.predicts_better else 'no better'} than the most "
            f"similar old site does: its error is {moved.error:.3g}, against {moved.error_before:.3g}."
        )
        why = "no new one did clearly better in that model" if moved.predicts_better else "there is nothing to gain"
        lines += [f"The old policy is kept, since {why}."] * moved.kept_policy
    return lines
