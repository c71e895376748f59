"""Values that rest on models alone, where no trial can correct them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Simulator
from rayca.evaluation.estimate import Estimate, Influence
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout

_FEWEST_EPISODES = 20


def played(model: Simulator, policy: Policy, steps: int, rng: Rng) -> Episodes:
    """With equal generators, two policies meet the same luck."""
    return rollout(model, Actor(policy), max(_FEWEST_EPISODES, steps // model.horizon), rng)


def in_ensemble(returns: Array | Sequence[float]) -> Estimate:
    """Return what a policy's mean return in each of some models says of the true system, which is as one more."""
    values, count = np.asarray(returns), len(returns)
    scatter = (values - values.mean()) * np.sqrt((1 + 1 / count) / max(count - 1, 1))
    return Estimate(float(values.mean()), {("the ensemble", count): Influence(scatter, count - 1)})
