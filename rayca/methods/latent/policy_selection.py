"""Choosing a policy by how it does in fits that it was not planned in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Rng, stream
from rayca.evidence.verdict import Values
from rayca.models.latent.posterior import Member
from rayca.policies.point_based import greedy_on, plan
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp
from rayca.tabular.stack import Stack
from rayca.training.learn import in_latent_model
from rayca.workflows.config import FitConfig

_PLANNERS = 3
_CHOOSING_DRAWS, _CHOOSING_STEPS = 48, 160_000
_REPORTING_DRAWS, _REPORTING_STEPS = 96, 1_000_000


@dataclass(frozen=True, eq=False)
class Candidate:
    kind: str
    policy: Policy
    author: int | None  # the member that it was made in


def choose(members: list[Member], config: FitConfig, seed: int) -> tuple[Candidate, Values]:
    """Return the candidate with the best cautious value, and its values in fresh draws."""
    rng = stream(seed, "choose")
    models, authors = _draws(members, range(len(members)), _CHOOSING_DRAWS, rng)
    stack, fixed = Stack(models), np.array([model.action_values() for model in models])
    candidates = [each for at in range(min(_PLANNERS, len(members))) for each in _made_in(members, at, config, seed)]
    scores = {}
    for each in candidates:
        earned, varied = _returns(stack, each.policy, _CHOOSING_STEPS, seed)
        if varied or each.kind == config.learner:  # any other is a fixed action, whose value is known exactly
            scores[each] = _cautious(earned[authors != each.author])
    best = max(scores, key=lambda each: scores[each], default=None)
    safest = int(np.argmax([_cautious(values) for values in fixed.T]))
    wins = best and (best.kind == config.learner or scores[best] > _cautious(fixed[:, safest]))
    earned, fixed = _fresh_values(members, best, seed)
    if best and wins:
        return best, Values(earned[:, 0], fixed, fixed)
    always = greedy_on(members[0].model, np.eye(fixed.shape[1])[safest, :, None] + 0 * members[0].visits)
    return Candidate("fixed", always, None), Values(fixed[:, safest], fixed, np.hstack([fixed, earned]))


def _fresh_values(members: list[Member], candidate: Candidate | None, seed: int) -> tuple[Array, Array]:
    """Return a column of the candidate's values, if there is one, and a column for each fixed action."""
    others = [at for at in range(len(members)) if candidate is None or at != candidate.author]
    models, _ = _draws(members, others, _REPORTING_DRAWS, stream(seed, "report"))
    earned = [_returns(Stack(models), candidate.policy, _REPORTING_STEPS, seed, 1)[0]] if candidate else []
    return np.reshape(earned, (-1, len(models))).T, np.array([model.action_values() for model in models])


def _cautious(values: Array) -> float:
    return float(values.mean() - values.std())


def _made_in(members: list[Member], at: int, config: FitConfig, seed: int) -> list[Candidate]:
    model, visits = members[at].model, members[at].visits
    if config.learner not in (None, "planner"):
        return [] if at else [Candidate(config.learner, in_latent_model(model, config.learner, config, seed), at)]

    def planned(charge: Array | float) -> Policy:
        discount = config.discount or 1.0
        return plan(model, stream(seed, "plan", at), discount=discount, beliefs=config.beliefs, charge=charge)

    doubt = np.ptp(model.alphabet.reward.values) / np.sqrt(1 + visits)
    return [
        Candidate("planned", planned(0.0), at),
        Candidate("wary", planned(doubt), at),
        Candidate("imitating", greedy_on(model, model.logging), at),
    ]


def _draws(members: list[Member], which: range | list[int], count: int, rng: Rng) -> tuple[list[Pomdp], Array]:
    each = -(-count // len(which))
    return [model for at in which for model in members[at].draws(each, rng)], np.repeat(which, each)


def _returns(stack: Stack, policy: Policy, steps: int, seed: int, block: int = 0) -> tuple[Array, bool]:
    """Return the policy's mean return in each model, and whether its actions vary. Policies meet the same luck."""
    each = int(np.clip(steps / stack.horizon / stack.count, 4, 1000))
    played = rollout(stack, Actor(policy), each * stack.count, stream(seed, "imagine", block))
    commonest = np.bincount(stack.alphabet.action_indices(played.actions)).max()
    return played.returns.reshape(each, stack.count).mean(axis=0), commonest < 0.995 * len(played.actions)
