"""What a learner is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from rayca.core.types import Array, Rng
from rayca.policies.greedy import play
from rayca.policies.policy import Rule
from rayca.simulation.world import World

if TYPE_CHECKING:
    from rayca.core.torch_backend import Backend
    from rayca.policies.steering import Smooth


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
    steps: int | None = None  # what the method suggests, where `learner_steps` is not set
    experience: Experience | None = None
    start: Rule | None = None  # a rule of the same learner, to go on from
    real: bool = False  # the world is the true system, where steps are dear
    device: str = "auto"
    smooth: Callable[[Backend], Smooth] | None = None  # makes the same world in torch, where it has gradients

    @property
    def value_unit(self) -> float:
        """Dividing rewards by this brings discounted values to about 10."""
        return self.reward_unit * max(1, 0.1 / max(1 - self.discount, 1 / self.world.horizon))


class Trained(NamedTuple):
    rule: Rule
    steps: int  # every step of the world, the scoring of checkpoints included
    curve: tuple[tuple[int, float], ...] = ()  # each checkpoint's training steps, and its score
    scoring: tuple[int, ...] = ()  # the steps that each of those scores took

    def after(self, steps: int) -> Trained:
        """Count steps that were taken before training began, with those of the first score."""
        scoring = tuple(each + steps * (not at) for at, each in enumerate(self.scoring))
        return self._replace(steps=self.steps + steps, scoring=scoring)

    @property
    def goal(self) -> float:
        """A score within 2% of the best, going by the range of the scores."""
        scores = [score for _, score in self.curve]
        return max(scores) - 0.02 * (max(scores) - min(scores))

    def steps_to(self, goal: float, *, with_scoring: bool) -> int | None:
        """Return the steps until a checkpoint first scored `goal`."""
        at = next((at for at, (_, score) in enumerate(self.curve) if score >= goal), None)
        return None if at is None else self.curve[at][0] + with_scoring * sum(self.scoring[: at + 1])


class Checkpoints:
    """Scores a learner's rule as it trains, and keeps the best: training can get worse as well as better."""

    def __init__(self, world: World, rng: Rng, episodes: int = 96) -> None:
        self.world, self.seed, self.episodes = world, int(rng.integers(2**32)), episodes
        self._curve: list[tuple[int, float]] = []
        self._scoring: list[int] = []
        self._best: Rule

    def offer(self, steps: int, rule: Rule) -> None:
        """`steps` are those of training so far."""
        played = play(self.world, rule, self.episodes, self.seed)
        score = float(played.returns.mean())
        if all(score >= earlier for _, earlier in self._curve):
            self._best = rule
        self._curve.append((steps, score))
        self._scoring.append(len(played.actions))

    def trained(self) -> Trained:
        """Return the best rule. The last offer must have come at the end of training."""
        return Trained(self._best, self._curve[-1][0] + sum(self._scoring), tuple(self._curve), tuple(self._scoring))
