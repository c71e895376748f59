"""Our own neural learners. They load numba or torch only when they train."""

from __future__ import annotations

from rayca.core.settings import LearnerSettings
from rayca.core.types import Rng
from rayca.policies.learning import LearningProblem, Trained
from rayca.protocols.learner import Learner


class Dqn(Learner):
    def train(self, problem: LearningProblem, settings: LearnerSettings, rng: Rng) -> Trained:
        from rayca.policies.dqn import STEPS, train_dqn

        return train_dqn(problem, settings.learner_steps or problem.steps or STEPS, rng)


class Dreamer(Learner):
    needs_torch = True

    def train(self, problem: LearningProblem, settings: LearnerSettings, rng: Rng) -> Trained:
        from rayca.policies.dreamer import train_dreamer

        return train_dreamer(problem, settings.learner_steps or problem.steps, rng)


class Actor(Learner):
    needs_torch, seconds = True, 25.0

    def train(self, problem: LearningProblem, settings: LearnerSettings, rng: Rng) -> Trained:
        from rayca.policies.actor import STEPS, train_actor

        return train_actor(problem, settings.learner_steps or problem.steps or STEPS, rng)
