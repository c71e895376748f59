"""Choosing a policy by how it does in fits that it was not planned in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Rng, stream
from rayca.methods.latent.model.posterior import Member
from rayca.methods.latent.planner import planned, plans, policy_in
from rayca.methods.latent.settings import LatentSettings
from rayca.policies.point_based import greedy_on
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Curve
from rayca.protocols.learner import BoundLearner
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp
from rayca.tabular.stack import Stack

_PLANNERS, _KEPT_DRAWS = 3, 12
_CHOOSING_DRAWS, _CHOOSING_STEPS = 48, 160_000
_REPORTING_DRAWS, _REPORTING_STEPS = 96, 1_000_000
_LUCK = 0.2  # of the variance among the draws: so much widens an interval by a ninth


@dataclass(frozen=True, eq=False)
class Candidate:
    kind: str
    policy: Policy
    author: int | None  # the member that it was made in
    curve: Curve = ()


class Choice(NamedTuple):
    chosen: Candidate
    returns: Array  # in fresh draws: a column for each fixed action, and then one for any `contender`
    column: int  # the chosen candidate's
    contender: Policy | None  # the best candidate that is not a fixed action
    judges: tuple[Pomdp, ...]  # some of the fresh draws


def choose(members: list[Member], learner: BoundLearner, settings: LatentSettings, seed: int) -> Choice:
    """Take the candidate with the best mean less one standard deviation."""
    rng, sign = stream(seed, "choose"), settings.sign
    models, authors = _draws(members, range(len(members)), _CHOOSING_DRAWS, rng)
    stack, fixed = Stack(models), sign * np.array([model.action_values() for model in models])
    candidates = [
        each for at in range(min(_PLANNERS, len(members))) for each in _made_in(members, at, learner, settings, seed)
    ]
    scores, trained = {}, not plans(learner, stack.horizon)
    for each in candidates:
        earned, varied = _returns(stack, each.policy, _CHOOSING_STEPS, seed)
        if trained or varied:  # any other is a fixed action, whose value is known exactly
            scores[each] = _lower_value(sign * earned[authors != each.author])
    best = max(scores, key=lambda each: scores[each], default=None)
    safest = int(np.argmax([_lower_value(values) for values in fixed.T]))
    returns, judges = _fresh_returns(members, best, seed)
    if best and (trained or scores[best] > _lower_value(fixed[:, safest])):
        return Choice(best, returns, fixed.shape[1], best.policy, judges)
    always = greedy_on(members[0].model, np.eye(fixed.shape[1])[safest, :, None] + 0 * members[0].visits)
    return Choice(Candidate("fixed", always, None), returns, safest, best.policy if best else None, judges)


def _fresh_returns(members: list[Member], candidate: Candidate | None, seed: int) -> tuple[Array, tuple[Pomdp, ...]]:
    others = [at for at in range(len(members)) if candidate is None or at != candidate.author]
    models, _ = _draws(members, others, _REPORTING_DRAWS, stream(seed, "report"))
    earned = [_returns(Stack(models), candidate.policy, _REPORTING_STEPS, seed, 1)[0]] if candidate else []
    fixed = np.array([model.action_values() for model in models])
    return np.column_stack([fixed, *earned]), tuple(models[:: len(models) // _KEPT_DRAWS])


def _lower_value(values: Array) -> float:
    return float(values.mean() - values.std())


def _made_in(
    members: list[Member], at: int, learner: BoundLearner, settings: LatentSettings, seed: int
) -> list[Candidate]:
    model, visits = members[at].model, members[at].visits
    if not plans(learner, model.horizon):
        if at:
            return []
        policy, curve = policy_in(model, learner, settings, seed)
        return [Candidate(learner.name, policy, at, curve)]
    doubt = np.ptp(model.alphabet.reward.values) / np.sqrt(1 + visits)
    return [
        Candidate("planned", planned(model, learner, stream(seed, "plan", at)), at),
        Candidate("wary", planned(model, learner, stream(seed, "plan", at), doubt), at),
        Candidate("imitating", greedy_on(model, model.logging), at),
    ]


def _draws(members: list[Member], which: range | list[int], count: int, rng: Rng) -> tuple[list[Pomdp], Array]:
    each = -(-count // len(which))
    return [model for at in which for model in members[at].draws(each, rng)], np.repeat(which, each)


def _returns(stack: Stack, policy: Policy, steps: int, seed: int, block: int = 0) -> tuple[Array, bool]:
    """Return the policy's mean return in each model, and whether its actions vary.

    It stops early once luck accounts for little of how the models differ. Until then, policies meet the same luck.
    """
    each, returns = int(np.clip(steps / stack.horizon / stack.count, 4, 1000)), np.zeros((0, stack.count))
    taken = np.zeros(len(stack.alphabet.actions))
    for stage, count in enumerate((first := max(4, each // 4), each - first)):
        played = rollout(stack, Actor(policy), count * stack.count, stream(seed, "imagine", 2 * block + stage))
        returns = np.vstack([returns, played.returns.reshape(count, stack.count)])
        taken += np.bincount(stack.alphabet.action_indices(played.actions), minlength=len(taken))
        luck = returns.var(axis=0, ddof=1).mean() / len(returns)
        if len(returns) == each or luck <= _LUCK * returns.mean(axis=0).var():
            break
    return returns.mean(axis=0), taken.max() < 0.995 * taken.sum()
