"""The policy that an ensemble of latent fits proposes: the one that does best in fits that it was not planned in."""

from __future__ import annotations

from dataclasses import dataclass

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

IMITATING = "imitating"
_KINDS = ("planned", "wary", IMITATING)
_PLANNERS, _DRAWS, _KEPT_DRAWS, _STEPS = 3, 48, 12, 160_000
_LUCK = 0.2  # of the variance among the draws


@dataclass(frozen=True, eq=False)
class Candidate:
    kind: str
    policy: Policy
    author: int  # the member that it was made in
    curve: Curve = ()


def proposed(
    members: list[Member], learner: BoundLearner, settings: LatentSettings, seed: int
) -> tuple[Candidate | None, tuple[Pomdp, ...]]:
    """Return the best by its mean less one standard deviation, unless a fixed action is, and some draws of the fits."""
    rng, sign, each = stream(seed, "choose"), settings.sign, -(-_DRAWS // len(members))
    models = [model for member in members for model in member.draws(each, rng)]
    kept, authors = tuple(models[:: len(models) // _KEPT_DRAWS]), np.arange(len(models)) // each
    if not plans(learner, members[0].horizon):
        policy, curve = policy_in(members[0].model, learner, settings, seed)
        return Candidate(learner.name, policy, 0, curve), kept
    stack, fixed = Stack(models), sign * np.array([model.action_values() for model in models])
    best, to_beat = None, max(map(_lower_value, fixed.T))
    for at, member in enumerate(members[:_PLANNERS]):
        for kind in _KINDS:
            policy = made(kind, member, learner, stream(seed, "plan", at))
            earned, varied = returns_in(stack, policy, seed)
            if varied and (score := _lower_value(sign * earned[authors != at])) > to_beat:
                best, to_beat = Candidate(kind, policy, at), score
    return best, kept


def made(kind: str, member: Member, learner: BoundLearner, rng: Rng) -> Policy:
    model = member.model
    if kind == IMITATING:
        return greedy_on(model, model.logging)
    doubt = np.ptp(model.alphabet.reward.values) / np.sqrt(1 + member.visits)
    return planned(model, learner, rng, doubt if kind == "wary" else 0.0)


def again(kinds: tuple[str, ...], member: Member, learner: BoundLearner, rng: Rng) -> dict[str, Policy]:
    return {kind: made(kind, member, learner, rng) for kind in kinds if kind in _KINDS}


def _lower_value(values: Array) -> float:
    return float(values.mean() - values.std())


def returns_in(stack: Stack, policy: Policy, seed: int) -> tuple[Array, bool]:
    """Return the policy's mean return in each model, and whether its actions vary.

    It stops early once luck accounts for little of how the models differ. Until then, policies meet the same luck.
    """
    each, returns = int(np.clip(_STEPS / stack.horizon / stack.count, 4, 1000)), np.zeros((0, stack.count))
    taken = np.zeros(len(stack.alphabet.actions))
    for stage, count in enumerate((first := max(4, each // 4), each - first)):
        played = rollout(stack, Actor(policy), count * stack.count, stream(seed, "imagine", stage))
        returns = np.vstack([returns, played.returns.reshape(count, stack.count)])
        taken += np.bincount(stack.alphabet.action_indices(played.actions), minlength=len(taken))
        luck = returns.var(axis=0, ddof=1).mean() / len(returns)
        if len(returns) == each or luck <= _LUCK * returns.mean(axis=0).var():
            break
    return returns.mean(axis=0), taken.max() < 0.995 * taken.sum()
