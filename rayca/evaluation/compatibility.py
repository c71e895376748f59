"""What a log and a trial say with no model: whether they agree, and whether the log misleads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from rayca.core.types import Array, Episodes, stream
from rayca.errors import quoted
from rayca.evaluation.later_steps import chosen_by_chance, later_differences
from rayca.protocols.findings import Check
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.contexts import described
from rayca.tabular.first_decisions import FirstDecisions, halves

ALPHA = 0.01  # of each family of tests, after Bonferroni's correction
_LONGEST_COURSE, _FEWEST_TRIED = 3, 5  # a longer course is too rare in either file to show anything

_Finding = tuple[float, int, str]  # the least p-value among some tests, their number, and what it found


def mismatches(episodes: Episodes, alphabet: Alphabet, starts: bool = True) -> list[str]:
    """Return the reasons why the log and the trial cannot come from one system.

    Without `starts`, the two may have other kinds of cases.
    """
    if episodes.confounded.all() or not episodes.confounded.any():
        return []
    data, reasons, evenly = FirstDecisions.of(episodes, alphabet), [], _given_to_all_alike(episodes, alphabet)
    alike = data if evenly.all() else FirstDecisions.of(episodes.select(evenly), alphabet)
    families = [(_other_starts(data) if starts else (), ALPHA), (_outside_bounds(alike), ALPHA)]
    if episodes.lengths.max() > 1:
        families += [
            (_outside_later_bounds(episodes, alphabet), ALPHA / 10),
            (later_differences(episodes, alphabet), ALPHA / 10),
        ]
    for found, level in families:
        family = sorted(found)
        tests = sum(count for _, count, _ in family)
        reasons += [text for p, _, text in family[: 1 if level < ALPHA else 3] if p * tests < level]
    return reasons


def _given_to_all_alike(episodes: Episodes, alphabet: Alphabet) -> Array:
    """Thin a trial with known chances until each first action went to a random sample of its cases.

    An action that some cases could not get, as under a policy, has no such sample, and all its episodes go.
    """
    kept = np.ones(len(episodes), dtype=bool)
    if episodes.propensities is None:
        return kept
    chances, taken = (
        episodes.propensities[episodes.first_steps],
        alphabet.action_indices(episodes.actions[episodes.first_steps]),
    )
    known, luck = ~np.isnan(chances) & ~episodes.confounded, stream(0, "thinning").random(len(episodes))
    for action in np.unique(taken[known]):
        weights = 1 / chances[rows := known & (taken == action)]
        open_to_all = weights.sum() >= 0.98 * known.sum() - 3 * np.sqrt(weights @ (weights - 1))
        kept[rows] = open_to_all & (luck[rows] * weights.max() <= weights)
    return kept


def as_check(reasons: Sequence[str]) -> Check:
    if reasons:
        return Check(name="log", passed=False, detail="The log and the trial cannot come from one system.")
    return Check(name="log", passed=True, detail="Nothing sets the log's system apart from the trial's.")


def _events(alphabet: Alphabet, channel: int) -> tuple[Array, list[str]]:
    """Return sets of a channel's levels, and their descriptions."""
    levels, columns = alphabet.channels[channel], alphabet.schema.observations
    if channel > len(columns):
        return np.eye(2, dtype=bool), ["the episode goes on", "the episode ends"]
    name = quoted(columns[channel].name if channel < len(columns) else alphabet.schema.reward)
    labels = columns[channel].labels if channel < len(columns) else None
    sides = halves(len(levels), ordered=labels is None)
    if labels is not None:
        texts = [f"{name} {verb} {quoted(label)}" for verb in ("is", "is not") for label in labels]
    else:
        texts = [f"{name} is {verb} {cut:.4g}" for verb in ("above", "below") for cut in levels.cuts]
    return np.vstack([sides, ~sides]), texts


def _tally(values: Array, events: Array) -> Array:
    return events @ np.bincount(values[values >= 0], minlength=events.shape[1])


def _rarer(hits: Array, size: int, other_hits: Array, other_size: int) -> Array:
    """Return Fisher's one-sided p-values for events being rarer in the first sample."""
    return np.asarray(scipy.stats.hypergeom.cdf(hits, size + other_size, hits + other_hits, size))


def _other_starts(data: FirstDecisions) -> Iterator[_Finding]:
    for channel, values in enumerate(data.seen.T):
        events, texts = _events(data.alphabet, channel)
        trial, log = (values[(data.confounded == flag) & (values >= 0)] for flag in (False, True))
        if len(events) and len(trial) and len(log):
            ours, theirs = _tally(trial, events), _tally(log, events)
            p = _rarer(ours, len(trial), theirs, len(log))
            at = int(p.argmin())
            shares = f"{ours[at] / len(trial):.0%} of the trial and {theirs[at] / len(log):.0%} of the log"
            yield p[at], len(p), f"At the start, {texts[at]} in {shares}."


def _outside_bounds(data: FirstDecisions) -> Iterator[_Finding]:
    """Whatever follows an action in the log must follow it at least as often when everyone is given it."""
    contexts, context_of = data.contexts()
    for context, action, trial, log in _cells(data, context_of):
        everyone, group = int((data.confounded & (context_of == context)).sum()), " of one group" * (len(contexts) > 1)
        after = quoted(data.alphabet.action_names[action])
        yield from _below_the_log(data.alphabet, data.outcome[trial], data.outcome[log], everyone, after, group)


def _outside_later_bounds(episodes: Episodes, alphabet: Alphabet) -> Iterator[_Finding]:
    """The same holds for a course of actions, as long as chance alone chose those of the trial."""
    trial = episodes.select(~episodes.confounded)
    if trial.steered.any() or not chosen_by_chance(trial):
        return
    everyone, course = int(episodes.confounded.sum()), np.zeros(len(episodes), dtype=np.int64)
    for time in range(min(_LONGEST_COURSE, episodes.lengths.max())):
        alive = np.flatnonzero(episodes.lengths > time)
        steps, in_log = episodes.first_steps[alive] + time, episodes.confounded[alive]
        course[alive] = course[alive] * len(alphabet.actions) + alphabet.action_indices(episodes.actions[steps])
        ended = 1.0 * (episodes.terminated & (episodes.lengths == time + 1))[alive]
        symbols = alphabet.symbols(
            episodes.observations[episodes.row_of_step[steps] + 1], episodes.rewards[steps], ended
        )
        outcomes = np.where(symbols == alphabet.missing, -1, symbols - alphabet.offsets[:-1])
        tried, sizes = np.unique(course[alive[~in_log]], return_counts=True)
        for each in tried[sizes >= _FEWEST_TRIED] if time else ():
            ours, theirs = (outcomes[(course[alive] == each) & (in_log == flag)] for flag in (False, True))
            taken = np.unravel_index(each, [len(alphabet.actions)] * (time + 1))
            names = " and then ".join(quoted(alphabet.action_names[at]) for at in taken)
            yield from _below_the_log(alphabet, ours, theirs, everyone, names, "")


def _below_the_log(
    alphabet: Alphabet, trial: Array, log: Array, everyone: int, after: str, group: str
) -> Iterator[_Finding]:
    """`trial` and `log` are outcomes, and `everyone` is how many of the log's episodes could have led to one."""
    for channel in range(len(alphabet.channels)):
        events, texts = _events(alphabet, channel)
        ours, theirs = (
            _tally(trial[:, channel], events) + (trial[:, channel] < 0).sum(),
            _tally(log[:, channel], events),
        )
        if theirs.any():
            p = _rarer(ours, len(trial), theirs, everyone)
            at = int(p.argmin())
            found = f"{texts[at]} in {ours[at] / len(trial):.0%} of the trial{group}"
            bound = f"By the log it must be at least {theirs[at] / everyone:.0%}, whatever was hidden."
            yield p[at], len(p), f"After {after}, {found}. {bound}"


def _cells(data: FirstDecisions, context_of: Array) -> Iterator[tuple[int, int, Array, Array]]:
    """Yield each context and action that both regimes have, with its episodes in the trial and in the log."""
    cell = context_of * len(data.alphabet.actions) + data.action
    order = np.argsort(cell, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        trial, log = rows[~data.confounded[rows]], rows[data.confounded[rows]]
        if len(trial) and len(log):
            yield int(context_of[rows[0]]), int(data.action[rows[0]]), trial, log


def confounding(episodes: Episodes, alphabet: Alphabet) -> dict[str, Any] | None:
    """Test whether an action's first reward differs between log and trial. None means that there is too little data."""
    data, rewards, tests = FirstDecisions.of(episodes, alphabet), episodes.rewards[episodes.first_steps], []
    contexts, context_of = data.contexts()
    for context, action, trial, log in _cells(data, context_of):
        if min(len(trial), len(log)) >= 5:
            varies = np.ptp(rewards[np.append(trial, log)])
            p = (
                float(scipy.stats.mannwhitneyu(rewards[trial], rewards[log], method="asymptotic").pvalue)
                if varies
                else 1.0
            )
            tests.append((p, context, action))
    if not tests:
        return None
    p, context, action = min(tests)

    def means(rows: Array) -> dict[str, float]:
        log, trial = (float(rewards[rows & (data.confounded == flag)].mean()) for flag in (True, False))
        return {"log_reward": log, "trial_reward": trial}

    found = {
        "p_value": min(1.0, p * len(tests)),
        "action": alphabet.action_names[action],
        **means(data.action == action),
    }
    group = {"when": described(alphabet, contexts[context]), **means((data.action == action) & (context_of == context))}
    return found | ({"group": group} if len(contexts) > 1 else {})
