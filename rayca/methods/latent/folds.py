"""Refitting a latent model without some of its episodes, and holding it against those."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, stream
from rayca.core.workers import parallel_map
from rayca.evidence.reproduction import REGIMES, cut_off_like
from rayca.methods.latent.model.posterior import Member
from rayca.policies.imitation import Imitation
from rayca.policies.point_based import AlphaVectors, joint_emission, plan
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import Sampler, rollout
from rayca.tabular.pomdp import Pomdp

_FOLDS = 4
_HELD_OUT_STEPS, _REPLAYED_STEPS, _SURPRISED_STEPS, _VALUED_STEPS = 50_000, 25_000, 5000, 100_000  # of each fold
_BELIEFS = 100


class Fold(NamedTuple):
    replayed: dict[str, tuple[Episodes, Episodes]]  # the held-out and the imagined, by regime
    value: float  # of the policy, in the refitted model
    surprises: Array  # a row for each: see `_surprises`


def folds(member: Member, episodes: Episodes, policy: Policy, sign: int, seed: int) -> list[Fold]:
    """Each fold holds out a quarter of the log and a quarter of the trial."""
    order = stream(seed, "folds").permutation(len(episodes))
    order = order[np.argsort(episodes.confounded[order], kind="stable")]
    jobs = [(order[at::_FOLDS], stream(seed, "fold", at)) for at in range(min(_FOLDS, len(episodes)))]
    return parallel_map(partial(_fold, sign), (member, episodes, policy), jobs, compiled=True)


def _fold(sign: int, shared: tuple[Member, Episodes, Policy], job: tuple[Array, Rng]) -> Fold:
    (member, episodes, policy), (held_out, rng) = shared, job
    rest, longest = np.setdiff1d(np.arange(len(episodes)), held_out), int(episodes.lengths.max())
    model = member.refitted(episodes.select(rest), rng) if len(rest) else member.model
    replayed, surprises = {}, np.zeros((0, 2 + len(model.initial)))
    for name, confounded in REGIMES.items():
        own = held_out[episodes.confounded[held_out] == confounded][: max(25, _HELD_OUT_STEPS // longest)]
        if not len(own):
            continue
        seen = episodes.select(own)
        if confounded or not episodes.steered.any():  # a policy with a memory cannot be imitated from one row
            behaviour = _as_logged(model) if confounded else Imitation(episodes.select(~episodes.confounded), rng)
            imagined = rollout(model, behaviour, max(50, _REPLAYED_STEPS // longest), rng, longest)
            replayed[name] = seen, cut_off_like(seen, imagined, longest)
        if not confounded:
            surprises = _surprises(model, policy, seen.select(slice(max(1, _SURPRISED_STEPS // longest))), sign, rng)
    count = max(20, _VALUED_STEPS // model.horizon)
    value = float(rollout(model, Actor(policy), count, rng).returns.mean())
    return Fold(replayed, value, surprises)


def _as_logged(model: Pomdp) -> Behaviour:
    choose = Sampler(model.logging.T)
    return lambda state, observation, reward, rng: model.alphabet.actions[choose(state, rng)]


def _surprises(model: Pomdp, policy: Policy, trial: Episodes, sign: int, rng: Rng) -> Array:
    """Return how much better than expected each step went at which the trial did as the policy would.

    That is the reward and the worth of what followed; the action and the belief come after it in the row. Summed over
    the policy's own steps, surprises are the model's error in its value, and randomisation alone vouches for them.
    """
    worth, emission = plan(model, rng, beliefs=_BELIEFS, sign=sign).rule, joint_emission(model, rng)
    assert isinstance(worth, AlphaVectors)
    first, found = trial.observations[trial.first_rows], []
    beliefs, memory = model.start(first), policy.filter.start(first)
    for time in range(min(model.horizon, trial.lengths.max())):
        alive, left = np.flatnonzero(trial.lengths > time), model.horizon - time
        steps, ahead = trial.first_steps[alive] + time, worth.at(left - 1) if left > 1 else 0 * model.reward[:1]
        outcome = trial.actions[steps], trial.observations[trial.row_of_step[steps] + 1], trial.rewards[steps]
        taken = model.alphabet.action_indices(outcome[0])
        same = taken == model.alphabet.action_indices(policy.rule.choose(policy.filter.features(memory[alive]), left))
        before, taken = beliefs[alive[same]], taken[same]
        beliefs[alive], memory[alive] = (
            model.update(beliefs[alive], *outcome),
            policy.filter.update(memory[alive], *outcome),
        )
        goes_on = ~(trial.terminated & (trial.lengths == time + 1))[alive[same]]
        expected = ((model.predict(before, taken)[:, None] * emission) @ ahead.T).max(axis=2).sum(axis=1)
        later = goes_on * (beliefs[alive[same]] @ ahead.T).max(axis=1) - expected
        surprise = outcome[2][same] - (before * model.reward[taken]).sum(axis=1) + sign * later
        found.append(np.column_stack([surprise, taken, before]))
    return np.concatenate(found)
