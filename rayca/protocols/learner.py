"""What finds a good rule in a world."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rayca.core.settings import LearnerSettings, MethodSettings, Settings
from rayca.core.types import Array, Rng
from rayca.policies.greedy import standardised, survey
from rayca.policies.learning import LearningProblem, Trained
from rayca.policies.policy import Policy
from rayca.simulation.world import World


@runtime_checkable
class Learner(Protocol):
    """Subclass it, and write `train`."""

    settings: type[Settings] = LearnerSettings
    version: int = 1  # raise it with any change that alters a result, and sweeps do their runs again
    needs_torch: bool = False
    seconds: float = 9.0  # CPU time of a typical training, for `--dry-run`

    @abstractmethod
    def train(self, problem: LearningProblem, settings: Any, rng: Rng) -> Trained: ...

    def ray_cpus(self, settings: Any) -> int | None:
        """Return how many CPUs its own Ray actors take, or None if it needs no Ray."""
        return None


@dataclass(frozen=True)
class BoundLearner:
    """The chosen learner, with its settings and those that all methods have."""

    name: str
    learner: Learner
    settings: Settings
    common: MethodSettings

    def problem(self, world: World, rewards: Array) -> LearningProblem:
        """`rewards` are some that the world pays. The default discount looks about half an episode ahead."""
        discount = self.common.discount or max(0.9, 1 - 1.7 / world.horizon) * (world.horizon > 1)
        world = replace(world, sign=self.common.sign)
        return LearningProblem(world, discount, float(np.sqrt(np.mean(rewards**2))) or 1.0, device=self.common.device)

    def train(self, problem: LearningProblem, rng: Rng) -> Trained:
        return self.learner.train(problem, self.settings, rng)

    def learn(self, world: World, rng: Rng, **changes: Any) -> tuple[Policy, Trained]:
        """Scale the features by some random play, which counts among the steps, and train. See `LearningProblem`."""
        features, rewards = survey(world, rng)
        world = standardised(world, features)
        trained = self.train(replace(self.problem(world, rewards), **changes), rng)
        return Policy(world.filter, trained.rule, world.horizon), trained.after(len(rewards))
