"""Single decisions with known answers: a confounded log, a trial, and fresh cases to score a policy on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

Array = np.ndarray
Function = Callable[[Array, Array], Array]  # of the covariates, and of what only the decision maker sees


class Drawn(NamedTuple):
    log: pd.DataFrame
    trial: pd.DataFrame
    fresh: pd.DataFrame
    values: Array  # (fresh cases, 2): each action's expected outcome, given the covariates
    today: float  # what the log's decision maker earns

    def value(self, treated: Array) -> float:
        return float(np.where(treated, self.values[:, 1], self.values[:, 0]).mean())

    def share_of_the_gain(self, treated: Array) -> float:
        """Over never treating, where the best policy on the covariates has 1."""
        never = self.values[:, 0].mean()
        return (self.value(treated) - never) / (self.values.max(axis=1).mean() - never)


@dataclass(frozen=True)
class Problem:
    baseline: Function
    effect: Function
    leaning: Function  # the log-odds that the decision maker treats
    width: int = 20
    outcome: str = "normal"

    def mean(self, x: Array, hidden: Array, action: Array | int) -> Array:
        index = self.baseline(x, hidden) + action * self.effect(x, hidden)
        return {"normal": np.positive, "binary": expit, "skewed": np.exp}[self.outcome](index)

    def rows(self, count: int, chosen: bool, rng: np.random.Generator) -> pd.DataFrame:
        x, hidden = rng.standard_normal((count, self.width)), rng.standard_normal(count)
        action = 1 * (rng.random(count) < (expit(self.leaning(x, hidden)) if chosen else 0.5))
        mean, noise, luck = self.mean(x, hidden, action), rng.standard_normal(count), rng.random(count)
        outcomes = {
            "normal": mean + noise,
            "binary": luck < mean,
            "skewed": (luck < 0.25) * 4 * mean * np.exp(noise - 0.5),
        }
        return pd.DataFrame(x).add_prefix("obs_").assign(action=action, reward=1.0 * outcomes[self.outcome])

    def draw(self, seed: int, log: int = 10_000, trial: int = 200) -> Drawn:
        of_log, of_trial, of_fresh = np.random.default_rng(seed).spawn(3)
        x = of_fresh.standard_normal((20_000, self.width))
        values, today = np.zeros((len(x), 2)), 0.0
        for point, weight in zip(*np.polynomial.hermite_e.hermegauss(15), strict=True):
            hidden = np.full(len(x), point)
            both = np.column_stack([self.mean(x, hidden, action) for action in (0, 1)]) * weight / np.sqrt(2 * np.pi)
            values, today = (
                values + both,
                today + (both[:, 0] + expit(self.leaning(x, hidden)) * np.diff(both)[:, 0]).mean(),
            )
        fresh = pd.DataFrame(x).add_prefix("obs_")
        return Drawn(self.rows(log, True, of_log), self.rows(trial, False, of_trial), fresh, values, today)


def _risk(x: Array, hidden: Array) -> Array:
    return x[:, 0] + 0.5 * x[:, 2] + 0.5 * np.sin(2 * x[:, 3]) + hidden


def _smooth(x: Array, hidden: Array) -> Array:
    return 0.6 * x[:, 0] + 0.7 * np.tanh(x[:, 1])


def _sicker(x: Array, hidden: Array) -> Array:
    return 0.5 * x[:, 0] - 1.5 * hidden


PROBLEMS = {
    "smooth effect": Problem(_risk, _smooth, _sicker),
    "the effect is partly hidden": Problem(_risk, lambda x, u: 0.6 * x[:, 0] + 0.6 * u, lambda x, u: x[:, 0] + 2 * u),
    "the bias varies with the modifier": Problem(_risk, lambda x, u: 0.6 * x[:, 0], lambda x, u: -2 * u * x[:, 0]),
    "steps and a product": Problem(_risk, lambda x, u: (x[:, 0] > 0.5) - 0.4 + 0.5 * x[:, 1] * x[:, 4], _sicker),
    "binary": Problem(_risk, lambda x, u: 1.5 * _smooth(x, u), _sicker, 16, "binary"),
    "rare": Problem(lambda x, u: 0.5 * _risk(x, u) - 3.7, _smooth, _sicker, 10, "binary"),
    "skewed": Problem(lambda x, u: 0.4 * _risk(x, u), lambda x, u: 0.6 * _smooth(x, u), _sicker, 10, "skewed"),
    "no effect, rare": Problem(lambda x, u: 0.5 * _risk(x, u) - 3.5, lambda x, u: 0 * u, _sicker, 10, "binary"),
    "no effect": Problem(_risk, lambda x, u: 0 * u, _sicker),
}
