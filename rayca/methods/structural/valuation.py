"""What a policy earns in structural models, and how far the data bear those models out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rayca.core.types import Array, Episodes, Rng, concatenate, cut_off, stream
from rayca.core.workers import parallel_calls
from rayca.errors import quoted
from rayca.evaluation.advice import improvement
from rayca.evaluation.diagnostics import MUCH_UNTRIED, Replay, support
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.model_based import in_ensemble
from rayca.evaluation.status_quo import completed_returns, possible_returns
from rayca.methods.structural.model.model import Fitted, StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.methods.structural.retracing import Feedback, Retraced
from rayca.methods.structural.settings import StructuralSettings
from rayca.policies.greedy import Greedy, random_picks
from rayca.policies.imitation import Imitation
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Checked, Estimates, Findings, Plant, Provenance, Value
from rayca.simulation.rollout import rollout

_IMAGINED_EPISODES, _IMAGINED_STEPS, _REPLAYED_STEPS = 500, 200_000, 40_000
_KNOWN_STEPS, _ASKED_STEPS, _DRAWN_STEPS = 20_000, 2000, 300
_USUAL = 0.99  # a step is unlike the data if it lies further from them than this share of their own steps do


class Runs(NamedTuple):
    """What one model says: of the policy, and of the episodes that it was not fitted to."""

    played: Episodes
    replayed: Episodes
    twins: Array  # the block that each replayed episode began as


def in_blocks(episodes: Episodes) -> Episodes:
    """Return the parts that a fit keeps together when it holds data out: episodes, or stretches of long ones."""
    rows = Transitions.of(episodes)
    _, first, lengths = np.unique(rows.block, return_index=True, return_counts=True)
    last, count = first + lengths - 1, len(first)
    observations = np.insert(rows.state, last + 1, rows.following[last], axis=0)
    return Episodes(
        episodes.schema,
        lengths,
        observations,
        rows.action,
        rows.reward,
        rows.terminated[last],
        np.zeros(count, bool),
        rows.domain[first],
    )


def _runs(
    fitted: Fitted,
    pieces: Episodes,
    rows: Transitions,
    policy: Policy,
    usual: Feedback | Imitation,
    seed: int,
    number: int,
) -> Runs:
    model, _, held_out = fitted
    played, rng = played_in(model, policy, seed, number), stream(seed, "replay", number)
    longest = int(pieces.lengths.max())
    blocks = rng.permutation(held_out)[: max(20, _REPLAYED_STEPS // longest)]
    twins = np.repeat(blocks, max(4, _REPLAYED_STEPS // longest // len(blocks)))
    start = Retraced(model, rows, pieces.first_steps[twins])
    behaviour = partial(start.acting, usual) if isinstance(usual, Feedback) else usual
    replayed = rollout(start, behaviour, len(twins), rng, longest)
    return Runs(played, cut_off(replayed, np.where(pieces.terminated, longest, pieces.lengths)[twins]), twins)


def valued(
    fits: Sequence[Fitted],
    policy: Policy,
    episodes: Episodes,
    settings: StructuralSettings,
    seed: int,
) -> Findings:
    """Return the policy's value and the checks. It was trained in the first of the fits."""
    model, pieces, rng = fits[0].model, in_blocks(episodes), stream(seed, "imitate")
    amounts, rows = all(column.labels is None for column in model.schema.actions), model.transitions(episodes)
    usual = Feedback(model, episodes, settings.device, rng) if amounts else Imitation(episodes, rng)
    runs = parallel_calls([partial(_runs, each, pieces, rows, policy, usual, seed, at) for at, each in enumerate(fits)])
    blocks, twins = np.unique(np.concatenate([each.twins for each in runs]), return_inverse=True)
    replay = Replay("the data", pieces.select(blocks), concatenate([each.replayed for each in runs]), twins)
    rng, played = stream(seed, "support"), concatenate([each.played for each in runs])
    known, at_random = _Support(model, pieces, rng), _at_random(model, seed)
    unknown, unknown_at_random = known.share_unlike(played, rng), known.share_unlike(at_random, rng)
    detail = f"In the model, the policy takes {unknown:.0%} of its steps in situations that the data hardly show."
    if unknown > MUCH_UNTRIED:
        detail += " Its interval allows for those steps going as badly as the data's worst episode."
    notes = _warnings(model, policy, runs[0].played, settings)
    if unknown_at_random > MUCH_UNTRIED:
        notes.append(
            f"What random actions earn is a guess: {unknown_at_random:.0%} of their steps are unlike any in the data."
        )
    value = Value(estimate=runs[0].played.returns.mean())
    if runs[1:]:
        # An error in the held-out returns would grow with the length of the policy's episodes.
        error = math.hypot(replay.gap.mean, replay.gap.error) * played.lengths.mean() / replay.observed.lengths.mean()
        value = _value([each.played.returns.mean() for each in runs], error, settings.level)
        value = _allowing_for(value, unknown, episodes, model.horizon, settings.sign)
    source = f"The brackets hold a {settings.level:.0%} interval, from refits and held-out errors. " * bool(runs[1:])
    return Findings.of(
        Estimates(policy=value),
        Plant(random_return=at_random.returns.mean(), closed_loop=_typical(runs[0].played) if amounts else None),
        Checked(
            checks=[*replay.checks(), replay.ranges(episodes)],
            reproduction=[*replay.drawn(), *replay.drawn_columns(2)],
            warnings=notes,
        ),
        support(unknown, detail),
        Provenance(source=source + "These figures rest on the model, and are not measurements."),
    )


def retrained(
    findings: Findings, model: StructuralModel, policy: Policy, settings: StructuralSettings, seed: int
) -> Findings:
    """Replace what was said of a fit's policy, with no data at hand to check the new one by."""
    played = played_in(model, policy, seed)
    value, today = Value(estimate=played.returns.mean()), findings.status_quo
    return findings.but(
        policy=value,
        improvement=today and improvement(value, today, settings.sign),
        advice=today and "test",
        closed_loop=None,
        checks=findings.checks and [each for each in findings.checks if each.name not in ("support", "promise")],
        source="These figures rest on the model of the first sites, and are not measurements.",
        warnings=tuple(dict.fromkeys([*findings.warnings, *_warnings(model, policy, played, settings)])),
    )


def _value(returns: list[float], error: float, level: float) -> Value:
    """Return the policy's value in the models that it was not trained in, which are all but the first.

    A policy that sits on a sharp peak of the reward looks worse in every flawed model, and halves of the data make
    more flaws than the whole. So the interval also reaches to the jackknife's correction for that.
    """
    scatter, mean = in_ensemble(returns) + Estimate.allowance(error), float(np.mean(returns[1:]))
    value, corrected = ((scatter - scatter.mean + centre).value(level) for centre in (mean, 2 * returns[0] - mean))
    assert corrected.limits
    return value.stretched(*corrected.limits).but(rests_on="the model")


def _allowing_for(value: Value, unknown: float, episodes: Episodes, horizon: int, sign: int) -> Value:
    """Let the steps that the data do not support go as its worst episode did, and keep to what the rewards allow."""
    assert value.limits
    worst = sign * (sign * completed_returns(episodes, horizon)[0]).min()
    ends = [end + unknown * (worst - end) for end in value.limits]
    return value.stretched(*[ends[sign < 0]] * 2).within(*possible_returns(episodes, horizon))


class _Support:
    """How near a state and an action are to the data's, each input in units of its own scatter."""

    def __init__(self, model: StructuralModel, pieces: Episodes, rng: Rng) -> None:
        self.inputs = model.dynamics.inputs
        # Steps of one episode lie close together, so alternate episodes stand for the data and for new data.
        known, fresh = (pieces.select(slice(first, None, 2)) for first in (0, 1))
        self.tree = KDTree(self._points(known, _KNOWN_STEPS, rng))
        self.usual = np.quantile(self.tree.query(self._points(fresh, _ASKED_STEPS, rng))[0], _USUAL)

    def _points(self, episodes: Episodes, most: int, rng: Rng) -> Array:
        rows = Transitions.of(episodes, self.inputs.history)
        rows = rows.select(rng.permutation(len(rows))[:most])
        return self.inputs(rows.state, rows.action)

    def share_unlike(self, episodes: Episodes, rng: Rng) -> float:
        return float((self.tree.query(self._points(episodes, _ASKED_STEPS, rng))[0] > self.usual).mean())


def _typical(played: Episodes) -> dict[str, list[float]]:
    """Return the start of the episode with the median return, less its first row, which is the user's."""
    one, schema = played.select(np.argsort(played.returns)[[len(played) // 2]]), played.schema
    groups = (schema.observations[:6], one.observations), (schema.actions[:4], one.actions)
    return {
        column.name: [float(f"{value:.5g}") for value in values[1 : 1 + _DRAWN_STEPS, at]]
        for columns, values in groups
        for at, column in enumerate(columns)
    }


def _count(model: StructuralModel) -> int:
    return max(10, min(_IMAGINED_EPISODES, _IMAGINED_STEPS // model.horizon))


def played_in(model: StructuralModel, policy: Policy, seed: int, number: int = 0) -> Episodes:
    return rollout(model, Actor(policy), _count(model), stream(seed, "imagine", number))


def _at_random(model: StructuralModel, seed: int) -> Episodes:
    choices = model.world().choices

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return choices.actions(random_picks(choices, len(state), rng))

    return rollout(model, act, _count(model), stream(seed, "at random"))


def _warnings(model: StructuralModel, policy: Policy, played: Episodes, settings: StructuralSettings) -> list[str]:
    outside, notes = model.world().filter.unfamiliar(played.observations), []
    if (share := outside.any(axis=1).mean()) > 0.05:
        name = quoted(model.schema.observations[outside.mean(axis=0).argmax()].name)
        notes.append(
            f"In the model, the policy spends {share:.0%} of its steps outside the range of the data, mostly in "
            f"{name}. The model is guessing there; collect data nearer to how the policy acts."
        )
    if isinstance(policy.rule, Greedy) and any(column.labels is None for column in model.schema.actions):
        notes.append(
            f"The policy takes each continuous action from {settings.action_grid} evenly spaced values (action_grid)."
        )
    return notes
