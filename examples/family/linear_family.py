"""A family of your own: it gives a model and a candidate, and rayca adds the rest. See docs/plugins.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import rayca.plugins as rc
from rayca import InputError


def with_constant(rows: rc.Array) -> rc.Array:
    return np.column_stack([np.nan_to_num(rows), np.ones(len(rows))])


@rc.storable
@dataclass(frozen=True, eq=False)
class LinearSystem:
    """Under each action, the next observation and the reward are linear in the last observation, with normal noise."""

    schema: rc.Schema
    horizon: int
    start: rc.Array  # the mean and the standard deviation of each column
    slopes: rc.Array  # (actions, columns and a constant, columns and the reward)
    noise: rc.Array

    def reset(self, count: int, rng: rc.Rng) -> tuple[rc.Array, rc.Array]:
        state = rng.normal(*self.start, (count, self.start.shape[1]))
        return state, state

    def step(self, state: rc.Array, action: rc.Array, rng: rc.Rng) -> rc.Step:
        means = np.einsum("ni,nio->no", with_constant(state), self.slopes[action[:, 0].astype(int)])
        drawn = rng.normal(means, self.noise)
        return rc.Step(drawn[:, :-1], drawn[:, :-1], drawn[:, -1], np.zeros(len(state), dtype=bool))

    def world(self) -> rc.World:
        choices = rc.Choices((np.arange(len(self.slopes), dtype=float)[:, None],))
        return rc.World(self, rc.Observed(self.schema), choices, self.horizon)


@rc.storable
@dataclass(frozen=True, eq=False)
class BestNow:
    """Takes the action with the highest expected reward, whatever comes after."""

    slopes: rc.Array

    def choose(self, features: rc.Array, steps_left: int) -> rc.Array:
        return 1.0 * (with_constant(features) @ self.slopes.T).argmax(axis=1)[:, None]


class Linear(rc.Family):
    def default_learner(self, settings: rc.MethodSettings) -> str:
        return "none"

    def check(self, episodes: rc.Episodes, settings: rc.MethodSettings) -> list[str]:
        if any(column.labels for column in episodes.schema.observations) or len(episodes.schema.actions) > 1:
            raise InputError("this family takes numbers as observations, and one action column.")
        return super().check(episodes, settings)

    def model(self, episodes: rc.Episodes, settings: rc.MethodSettings, rng: rc.Rng) -> LinearSystem:
        inputs = with_constant(episodes.observations[episodes.row_of_step])
        outcomes = np.column_stack([episodes.observations[episodes.row_of_step + 1], episodes.rewards])
        whole, taken = ~np.isnan(outcomes).any(axis=1), episodes.actions[:, 0].astype(int)
        rows = [whole & (taken == at) for at in range(len(episodes.schema.actions[0].labels or ()))]
        slopes = np.array([np.linalg.lstsq(inputs[own], outcomes[own])[0] for own in rows])
        noise = (outcomes - np.einsum("ni,nio->no", inputs, slopes[taken]))[whole].std(axis=0)
        first, horizon = episodes.observations[episodes.first_rows], settings.horizon or int(episodes.lengths.max())
        start = np.array([np.nanmean(first, axis=0), np.nanstd(first, axis=0)])
        return LinearSystem(episodes.schema, horizon, start, slopes, noise)

    def candidates(
        self, model: Any, episodes: rc.Episodes, settings: Any, learner: Any, rng: rc.Rng
    ) -> dict[str, rc.Policy]:
        rule = BestNow(settings.sign * model.slopes[:, :, -1])
        return {"best now": rc.Policy(rc.Observed(model.schema), rule, model.horizon)}
