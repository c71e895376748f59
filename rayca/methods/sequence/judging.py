"""Choosing a candidate, and stating its value, in fits that proposed none of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.evidence.reproduction import REGIMES, cut_off_like, replays
from rayca.evidence.second_opinion import SecondOpinion, support
from rayca.evidence.status_quo import completed_returns, possible_returns
from rayca.evidence.verdict import Values, estimates
from rayca.methods.sequence.candidates import Candidate
from rayca.methods.sequence.members import Member
from rayca.methods.sequence.model.model import SequenceModel
from rayca.methods.sequence.settings import SequenceSettings
from rayca.methods.sequence.surprises import Surprises, error_of, surprises
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Findings
from rayca.simulation.rollout import rollout

_COMPARED_STEPS, _VALUED_STEPS, _FIXED_STEPS, _REPLAYED_STEPS = 12_000, 40_000, 60_000, 20_000  # in each judge
_DRAWS, _RARE, _CLEARLY = 4000, 0.02, 2


class Hearing(NamedTuple):
    """What one judge says of the chosen policy, and of its own held-out episodes."""

    returns: Array  # of each fixed action, and then of the policy
    unsupported: float
    surprises: Surprises
    replayed: dict[str, tuple[Episodes, Episodes]]  # the held-out and the imagined, by regime


def played(model: SequenceModel, policy: Policy, steps: int, rng: Rng) -> Episodes:
    return rollout(model, Actor(policy), max(20, steps // model.horizon), rng)


def fixed_returns(model: SequenceModel, rng: Rng, steps: int = _FIXED_STEPS) -> Array:
    actions = model.encoding.alphabet.actions
    each = max(20, steps // (model.horizon * len(actions)))
    taken = actions.repeat(each, axis=0)
    return rollout(model, lambda *_: taken, len(taken), rng).returns.reshape(-1, each).mean(axis=1)


def best_of(candidates: Sequence[Candidate], judges: Sequence[Member], sign: int, seed: int) -> Candidate:
    """The judges share flaws with the fits that proposed, and flatter their plans. So the first needs clear beating."""
    policies = [each.policy for each in candidates]
    returns = np.array(
        parallel_calls([partial(_compared, each.model, policies, seed, at) for at, each in enumerate(judges)])
    )
    gains = sign * (returns - returns[:, :1])
    clear = gains.mean(axis=0) > _CLEARLY * gains.std(axis=0, ddof=1)
    return candidates[int(np.where(clear, gains.mean(axis=0), 0).argmax())]


def _compared(model: SequenceModel, policies: Sequence[Policy], seed: int, number: int) -> list[float]:
    return [played(model, each, _COMPARED_STEPS, stream(seed, "compare", number)).returns.mean() for each in policies]


def judged(
    policy: Policy, judges: Sequence[Member], episodes: Episodes, settings: SequenceSettings, seed: int
) -> tuple[Values, Findings]:
    """Return draws of the values, and the intervals and checks that follow from them."""
    regimes = [flag for flag in REGIMES.values() if (episodes.confounded == flag).any()]
    calls = [partial(_hearing, each, policy, regimes, stream(seed, "hearing", at)) for at, each in enumerate(judges)]
    hearings, model, level = parallel_calls(calls), judges[0].model, settings.level
    seen = replays([each.replayed for each in hearings])
    returns, possible = np.array([each.returns for each in hearings]), possible_returns(episodes, model.horizon)
    # No value is known better than the data's own mean, nor better than the judges reproduce that.
    shown = max((each.gap.shown for each in seen), default=0) * model.horizon / episodes.lengths.max()
    floor = np.hypot(
        shown, completed_returns(episodes, model.horizon)[0].std() / np.sqrt(len(episodes) / len(returns.T))
    )
    draws, names = _draws(returns, floor, stream(seed, "errors")).clip(*possible), model.encoding.alphabet.action_names
    open_ = [formula is None for formula in settings.conditions(names)]
    values = Values(draws[:, -1], draws[:, :-1], draws[:, :-1][:, open_])
    stated, second = (
        estimates(values, names, level),
        SecondOpinion(returns[:, -1].mean(), *error_of([each.surprises for each in hearings])),
    )
    assert stated.policy
    supported, notes = support(float(np.mean([each.unsupported for each in hearings])))
    checks = [check for each in seen for check in each.checks()]
    return values, Findings(**dict(stated)).but(
        policy=second.applied(stated.policy, level, settings.sign, bool(episodes.confounded.any()), 1).within(
            *possible
        ),
        trial_value=second.by_the_trial(level),
        checks=[*checks, supported, *second.missing(episodes)],
        reproduction=[panel for each in seen for panel in each.drawn()],
        warnings=notes,
    )


def _draws(returns: Array, floor: float, rng: Rng) -> Array:
    """Draw from Student's distribution about the judges' mean, with their scatter and their correlations."""
    freedom, mean = len(returns) - 1, returns.mean(axis=0)
    scatter = (
        rng.standard_normal((_DRAWS, len(returns))) @ (returns - mean) / np.sqrt(rng.chisquare(freedom, (_DRAWS, 1)))
    )
    errors = scatter + floor * rng.standard_normal(scatter.shape)
    return mean + np.vstack([errors, -errors])


def _hearing(judge: Member, policy: Policy, regimes: list[bool], rng: Rng) -> Hearing:
    model, held_out, replayed = judge.model, judge.held_out, {}
    longest = int(held_out.lengths.max())
    for name, confounded in REGIMES.items():
        # A planned trial's policy has a memory, and the model's habits cannot replay that.
        if len(seen := held_out.select(held_out.confounded == confounded)) and not seen.steered.any():
            count = max(50, _REPLAYED_STEPS // longest)
            imagined = rollout(model, partial(model.as_recorded, confounded), count, rng, longest)
            replayed[name] = seen, cut_off_like(seen, imagined, longest)
    ours, trial = played(model, policy, _VALUED_STEPS, rng), held_out.select(~held_out.confounded)
    returns = np.append(fixed_returns(model, rng), ours.returns.mean())
    return Hearing(returns, _unsupported(model, ours, regimes), surprises(model, policy, ours, trial, rng), replayed)


def _unsupported(model: SequenceModel, ours: Episodes, regimes: list[bool]) -> float:
    """Return the share of steps whose action neither the log, in any hidden value, nor the trial is likely to take."""
    ours, actions = ours.select(slice(200)), len(model.encoding.alphabet.actions)
    choice = model.weights.before(model.beliefs.situation(model.encoding.memories(ours))).choice
    chances = np.exp(choice[np.arange(len(choice)), :, model.encoding.alphabet.action_indices(ours.actions)])
    likeliest = np.max(
        [chances[:, :-1].max(axis=1) if confounded else chances[:, -1] for confounded in regimes], axis=0
    )
    return float((likeliest < min(_RARE, 0.2 / actions)).mean())
