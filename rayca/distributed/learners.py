"""RLlib's algorithms as learners. They load Ray only when they train."""

from __future__ import annotations

from pydantic import Field

from rayca.core.settings import LearnerSettings
from rayca.core.types import Rng
from rayca.policies.learning import LearningProblem, Trained
from rayca.protocols.learner import Learner

_STEPS = 100_000


class RllibSettings(LearnerSettings):
    env_runners: int = Field(default=1, ge=0, le=1024)


class Ppo(Learner):
    settings, needs_torch, seconds, algorithm = RllibSettings, True, 40.0, "ppo"

    def train(self, problem: LearningProblem, settings: RllibSettings, rng: Rng) -> Trained:
        from rayca.distributed.rllib import train_rllib

        steps = settings.learner_steps or problem.steps or _STEPS
        return train_rllib(self.algorithm, problem, steps, settings.env_runners, rng)

    def ray_cpus(self, settings: RllibSettings) -> int:
        return settings.env_runners


class Dqn(Ppo):
    algorithm = "dqn"
