"""A task, a method, a learner and a metric of one's own. docs/plugins.md walks through them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from rayca import InputError
from rayca import plugins as rc


@dataclass(frozen=True)
class Tank:
    """A pump with three speeds should hold the level at 1. The inflow lags behind it, and the tank leaks."""

    leak: float
    noise: float
    schema = rc.Schema((rc.Column("level"), rc.Column("inflow")), (rc.Column("pump", (0, 1, 2)),))
    horizon = 40

    def reset(self, count: int, rng: rc.Rng) -> tuple[rc.Array, rc.Array]:
        state = rng.uniform(0, [2, 0.4], (count, 2))
        return state, state

    def step(self, state: rc.Array, action: rc.Array, rng: rc.Rng) -> rc.Step:
        level, inflow = state.T
        state = np.column_stack([(1 - self.leak) * level + inflow, 0.5 * inflow + 0.1 * action[:, 0]])
        state += self.noise * rng.standard_normal(state.shape)
        return rc.Step(state, state, -((state[:, 0] - 1) ** 2), np.zeros(len(state), dtype=bool))


def two_sites(noise: float = 0.02) -> rc.Task:
    return rc.simulator_task({"north": Tank(0.1, noise), "south": Tank(0.15, noise)})


def _terms(*parts: rc.Array, squares: bool = False) -> rc.Array:
    return np.column_stack([np.ones(len(parts[0])), *parts, *(part**2 for part in parts if squares)])


@rc.storable
@dataclass(frozen=True, eq=False)
class LinearModel:
    """The next state is linear in the state and the action, and the reward is quadratic in the next state."""

    schema: rc.Schema
    horizon: int
    starts: rc.Array
    choices: rc.Choices
    dynamics: rc.Array
    noise: rc.Array
    reward: rc.Array

    def reset(self, count: int, rng: rc.Rng) -> tuple[rc.Array, rc.Array]:
        state = rng.choice(self.starts, count)
        return state, state

    def step(self, state: rc.Array, action: rc.Array, rng: rc.Rng) -> rc.Step:
        state = _terms(state, action) @ self.dynamics + self.noise * rng.standard_normal(state.shape)
        return rc.Step(state, state, _terms(state, squares=True) @ self.reward, np.zeros(len(state), dtype=bool))

    def world(self) -> rc.World:
        return rc.World(self, rc.Observed(self.schema), self.choices, self.horizon)

    def predictions(self, episodes: rc.Episodes) -> rc.Array:
        """Optional: with it, sweeps over files and searches can score the model on held-out episodes."""
        return _terms(episodes.observations[episodes.row_of_step], episodes.actions) @ self.dynamics


class LinearSettings(rc.MethodSettings):
    linear_ridge: Annotated[float, rc.Searchable()] = 0.001


class Linear(rc.Method):
    settings = LinearSettings

    def check(self, episodes: rc.Episodes, settings: LinearSettings) -> list[str]:
        if episodes.confounded.any() or any(column.labels for column in episodes.schema.observations):
            raise InputError("a linear model needs unconfounded measurements.\nChoose another method.")
        return ["The linear model pools the sites."] if episodes.domains.any() else []

    def fit(self, episodes: rc.Episodes, settings: LinearSettings, context: rc.Context) -> rc.Solution:
        state, following = (episodes.observations[episodes.row_of_step + ahead] for ahead in (0, 1))
        whole = ~np.isnan(state + following).any(axis=1)  # an episode's last observation is often not recorded
        inputs, following = _terms(state, episodes.actions)[whole], following[whole]
        gram = inputs.T @ inputs + settings.linear_ridge * np.eye(inputs.shape[1])
        dynamics = np.linalg.solve(gram, inputs.T @ following)
        model = LinearModel(
            episodes.schema,
            settings.horizon or int(episodes.lengths.max()),
            starts=episodes.observations[episodes.first_rows],
            choices=rc.Choices.on_grid(episodes.schema, np.quantile(episodes.actions, [0, 1], axis=0)),
            dynamics=dynamics,
            noise=(following - inputs @ dynamics).std(axis=0),
            reward=np.linalg.lstsq(_terms(following, squares=True), episodes.rewards[whole])[0],
        )
        if context.learner is None:
            return rc.Solution(model, None)
        policy, trained = context.learner.learn(model.world(), rc.stream(context.seed, "train"))
        value = rc.Value(estimate=rc.imagined_return(model, policy, context.seed))
        return rc.Solution(model, policy, rc.Findings(policy=value, curves={"in the model": trained.curve}))


@rc.storable
@dataclass(frozen=True, eq=False)
class LinearRule:
    weights: rc.Array
    choices: rc.Choices

    def choose(self, features: rc.Array, steps_left: int) -> rc.Array:
        return self.choices.actions(self.choices.best(_terms(features) @ self.weights))


class CrossEntropySettings(rc.Settings):
    search_rounds: int = 8


class CrossEntropy(rc.Learner):
    """Draws linear rules, and moves towards the best fifth of them."""

    settings = CrossEntropySettings

    def train(self, problem: rc.LearningProblem, settings: CrossEntropySettings, rng: rc.Rng) -> rc.Trained:
        world, steps, checkpoints = problem.world, 0, rc.Checkpoints(problem.world, rng)
        shape = 1 + world.feature_count, sum(world.choices.sizes)
        mean, deviation = np.zeros(shape), np.ones(shape)
        for _ in range(settings.search_rounds):
            drawn, luck = rng.normal(mean, deviation, (30, *shape)), int(rng.integers(2**32))
            played = [rc.play(world, LinearRule(each, world.choices), 16, luck) for each in drawn]
            best = drawn[np.argsort([each.returns.mean() for each in played])[-6:]]
            mean, deviation = best.mean(axis=0), best.std(axis=0) + 0.1
            steps += sum(len(each.actions) for each in played)
            checkpoints.offer(steps, LinearRule(mean, world.choices))
        return checkpoints.trained()


class Switching(rc.Metric):
    columns = {"switching": rc.MetricInfo("Share of steps that switch the pump", "measured in the true task", False)}

    def __call__(self, case: rc.Case) -> dict[str, float]:
        switched = [
            np.diff(each.actions, axis=0).any(axis=1)[np.diff(each.episode_of_step) == 0] for each in rc.played(case)
        ]
        return {"switching": np.concatenate(switched).mean()} if switched else {}
