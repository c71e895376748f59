"""What a learner is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rayca.core.types import Array, Rng
from rayca.policies.greedy import Greedy, mean_return
from rayca.simulation.world import World


class Experience(NamedTuple):
    """Transitions that did not come from the learner's own play."""

    features: Array
    picks: Array
    reward: Array
    following: Array
    terminated: Array


@dataclass(frozen=True, eq=False)
class LearningProblem:
    world: World
    discount: float
    reward_unit: float  # the size of a typical reward
    steps: int | None = None  # of the world; None leaves it to the learner
    experience: Experience | None = None
    start: Greedy | None = None  # a rule of the same learner, to go on from
    real: bool = False  # the world is the true system, where steps are dear
    env_runners: int = 1
    device: str = "auto"

    @property
    def value_unit(self) -> float:
        """Dividing rewards by this brings discounted values to about 10."""
        return self.reward_unit * max(1, 0.1 / max(1 - self.discount, 1 / self.world.horizon))


class Checkpoints:
    """Scores a learner's rule as it trains, and keeps the best: training can get worse as well as better."""

    def __init__(self, world: World, rng: Rng, episodes: int = 96) -> None:
        self.world, self.seed, self.episodes = world, int(rng.integers(2**32)), episodes
        self.curve: list[tuple[int, float]] = []
        self.best: Greedy

    def offer(self, steps: int, rule: Greedy) -> None:
        score = mean_return(self.world, rule, self.episodes, self.seed)
        if all(score >= earlier for _, earlier in self.curve):
            self.best = rule
        self.curve.append((steps, score))


Learner = Callable[[LearningProblem, Rng], Checkpoints]
