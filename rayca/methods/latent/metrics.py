"""Scoring a latent model against a tabular task."""

from __future__ import annotations

from itertools import product

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, stream
from rayca.data.translate import translate
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp

_DIVERGENCE_EPISODES = 500


class Divergence(Metric):
    columns = {"js": MetricInfo("Jensen-Shannon divergence", "between the model and the true task", False)}

    def __call__(self, case: Case) -> Row:
        truth, model = case.task and case.task.simulator, case.solution.model
        if not (isinstance(truth, Pomdp) and isinstance(model, Pomdp) and _comparable(truth, model)):
            return {}
        return {"js": jensen_shannon(truth, model, case.horizon or truth.horizon, stream(case.seed, "divergence"))}


def _comparable(truth: Pomdp, model: Pomdp) -> bool:
    same_actions = sorted(truth.alphabet.action_names) == sorted(model.alphabet.action_names)
    binned = any(levels.binned for levels in model.alphabet.channels)
    return same_actions and not binned and len(truth.schema.observations) == len(model.schema.observations)


def jensen_shannon(truth: Pomdp, model: Pomdp, horizon: int, rng: Rng) -> float:
    """Return the divergence between whole episodes under random actions: at most ln 2.

    It is exact for one decision with no observation, and otherwise sampled.
    """
    total = 0.0
    for source, other in ((truth, model), (model, truth)):
        exact = horizon == 1 and not source.schema.observations and not source.alphabet.terminates
        episodes = (
            _all_outcomes(source) if exact else rollout(source, _random(source), _DIVERGENCE_EPISODES, rng, horizon)
        )
        own, theirs = (
            source.log_likelihood(episodes),
            other.log_likelihood(translate(episodes, other.schema, "the model")),
        )
        weights = np.exp(own) / len(source.alphabet.actions) if exact else np.full(len(own), 1 / len(own))
        possible = np.isfinite(own)
        total += weights[possible] @ (np.log(2) - np.logaddexp(0, theirs[possible] - own[possible])) / 2
    return max(float(total), 0.0)


def _random(model: Pomdp) -> Behaviour:
    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return rng.choice(model.alphabet.actions, len(state))

    return act


def _all_outcomes(model: Pomdp) -> Episodes:
    actions, rewards = map(np.array, zip(*product(model.alphabet.actions, model.alphabet.reward.values), strict=True))
    ones, never = np.ones(len(rewards), dtype=np.int64), np.zeros(len(rewards), dtype=bool)
    return Episodes(model.schema, ones, np.zeros((2 * len(ones), 0)), actions, rewards, never, never, 0 * ones)
