"""A judge's error in a policy's value, by the held-out trial steps at which the trial did as the policy would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, Rng, cut_off
from rayca.evidence.reproduction import Gap
from rayca.methods.sequence.model.encoding import ended
from rayca.methods.sequence.model.model import UNKNOWN_SITE, SequenceModel
from rayca.policies.policy import Policy

_DRAWS, _MOST_STEPS, _FEWEST_STEPS = 24, 600, 10
_LOCAL = 0.25  # how much of a surprise's variance may be an error that depends on the situation


class Surprises(NamedTuple):
    sizes: Array  # how much better than expected each step went
    places: Array  # where it was taken
    chances: Array  # of its action, over what the model makes of that chance
    wanted: Array  # the sum of `places` over an episode of the policy


def surprises(model: SequenceModel, policy: Policy, played: Episodes, trial: Episodes, rng: Rng) -> Surprises:
    """`played` are the policy's episodes in the model. Regressing their returns gives the worth of a situation."""
    memory, time = _along(model, played)
    later = np.cumsum(played.returns)[played.episode_of_step] - np.cumsum(played.rewards) + played.rewards
    basis, wanted = _basis(model, memory, time), _places(model, memory, time).sum(axis=0) / len(played)
    worth = np.linalg.solve(basis.T @ basis + np.eye(basis.shape[1]), basis.T @ (later - later.mean()))
    trial = cut_off(trial, np.full(len(trial), model.horizon))
    if not len(steps := rng.permutation(np.flatnonzero(_agrees(model, policy, trial)))[:_MOST_STEPS]):
        return Surprises(np.zeros(0), np.zeros((0, len(wanted))), np.zeros(0), wanted)

    def value(memory: Array, time: Array) -> Array:
        return (time < model.horizon) * (later.mean() + _basis(model, memory, time) @ worth)

    (memory, time), beliefs = (each[steps] for each in _along(model, trial)), model.beliefs
    taken, reward = model.encoding.alphabet.action_indices(trial.actions[steps]), trial.rewards[steps]
    then = beliefs.update(memory, trial.actions[steps], trial.observations[trial.row_of_step[steps] + 1], reward)
    draws = [beliefs.ahead(memory, taken, rng) for _ in range(_DRAWS)]
    expected = np.mean([each.reward + each.survival * value(each.memory, time + 1) for each in draws], axis=0)
    known = np.full(len(steps), np.nan) if trial.propensities is None else trial.propensities[steps]
    fitted = model.weights.before(beliefs.situation(beliefs.parts(memory)[0])).choice[np.arange(len(steps)), -1, taken]
    sizes = reward + ~ended(trial)[steps] * value(then, time + 1) - expected
    return Surprises(sizes, _places(model, memory, time), np.nan_to_num(known / np.exp(fitted), nan=1), wanted)


def error_of(found: Sequence[Surprises]) -> tuple[Gap | None, float]:
    """Weigh the surprises so that they lie where the policy's own steps do, and add them up.

    Also return the share of the policy's steps that the weights cannot stand for.
    """
    sizes, places, chances = (np.concatenate(each) for each in list(zip(*found, strict=True))[:3])
    if len(sizes) < _FEWEST_STEPS:
        return None, 1.0
    wanted = np.mean([each.wanted for each in found], axis=0)
    length, base = wanted[0], (1 / chances) / (1 / chances).sum()
    apart, lacking = places - base @ places, wanted / length - base @ places
    scatter = (apart.T * base) @ apart
    ridge = (np.trace(scatter) + 1e-9) / (_LOCAL * len(sizes))
    weights = length * base * (1 + apart @ np.linalg.solve(scatter + ridge * np.eye(len(scatter)), lacking))
    error = np.sqrt(max(weights**2 @ sizes**2, (weights @ weights) * sizes.var()))
    left = wanted / length - weights @ places / length
    return Gap(weights @ sizes, error, len(sizes) - 1), float(min(1, left @ left / (np.trace(scatter) + 1e-9)))


def _along(model: SequenceModel, episodes: Episodes) -> tuple[Array, Array]:
    """Return the beliefs' memory before each step, and its time."""
    first, beliefs = episodes.first_steps, model.beliefs
    belief = np.roll(model.summed(episodes, np.full(len(episodes), UNKNOWN_SITE))[1], 1, axis=0)
    belief[first] = beliefs.parts(beliefs.start(episodes.observations[episodes.first_rows]))[1]
    return np.hstack([model.encoding.memories(episodes), belief]), np.arange(len(belief)) - first[
        episodes.episode_of_step
    ]


def _basis(model: SequenceModel, memory: Array, time: Array) -> Array:
    recorded, belief = model.beliefs.parts(memory)
    features = np.hstack([np.maximum(model.beliefs.situation(recorded), 0), belief])
    return np.hstack([features, features * (1 - time / model.horizon)[:, None]])


def _places(model: SequenceModel, memory: Array, time: Array) -> Array:
    """Judges give their hidden values different meanings, so a place is made of recorded things alone."""
    inputs = model.encoding.inputs(model.beliefs.parts(memory)[0]).dense()
    return np.column_stack([np.ones(len(time)), inputs, 3 * time / model.horizon])


def _agrees(model: SequenceModel, policy: Policy, trial: Episodes) -> Array:
    agrees, indices = np.zeros(len(trial.actions), dtype=bool), model.encoding.alphabet.action_indices
    if not len(trial):
        return agrees
    memory = policy.filter.start(trial.observations[trial.first_rows])
    for time in range(trial.lengths.max()):
        alive = np.flatnonzero(trial.lengths > time)
        steps = trial.first_steps[alive] + time
        chosen = policy.rule.choose(policy.filter.features(memory[alive]), model.horizon - time)
        agrees[steps] = indices(chosen) == indices(trial.actions[steps])
        following = trial.observations[trial.row_of_step[steps] + 1]
        memory[alive] = policy.filter.update(memory[alive], trial.actions[steps], following, trial.rewards[steps])
    return agrees
