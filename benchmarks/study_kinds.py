"""A simulated study of each kind. Each seed draws new coefficients, and `gain=0` makes every action the same."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

Array = np.ndarray
Figure = tuple[str, dict[str, Any], float]  # its name, what was stated, and the truth
_FRESH = 20_000


class Study(NamedTuple):
    options: dict[str, Any]
    truths: Callable[[Any], Iterator[Figure]]


class _World:
    """Five covariates. Two of them change the effect, and the outcome is not linear in them."""

    def __init__(self, seed: int, gain: float) -> None:
        self.rng = rng = np.random.default_rng([seed, 29])
        self.slopes, self.modifiers, self.mean = rng.normal(0, 0.5, 5), rng.normal(0, 0.5, 2), rng.normal(0, 0.3)
        self.gain, self.fresh = gain, self.cases(_FRESH)

    def cases(self, count: int) -> Array:
        return self.rng.standard_normal((count, 5))

    def usual(self, x: Array) -> Array:
        return x @ self.slopes + 0.5 * np.sin(2 * x[:, 2])

    def effect(self, x: Array) -> Array:
        return self.gain * (self.mean + self.modifiers[0] * x[:, 0] + self.modifiers[1] * np.tanh(2 * x[:, 1]))

    def coin(self, chance: Array | float, count: int) -> Array:
        return 1 * (self.rng.random(count) < chance)

    def rows(self, x: Array, action: Array) -> pd.DataFrame:
        return _frame(x, action=action, reward=self.usual(x) + action * self.effect(x) + self.rng.normal(size=len(x)))

    def truths(self, values: Array, today: Array | float = 0.5) -> Callable[[Any], Iterator[Figure]]:
        """`values` has a row for each of two actions, and `today` is each fresh case's chance of the second."""

        def figures(fitted: Any) -> Iterator[Figure]:
            said, scored, effect = fitted.summary, fitted.predict(_frame(self.fresh)), values[1] - values[0]
            treated = scored["recommended"].to_numpy(int)
            yield "policy", said["policy"], (values[0] + treated * effect).mean()
            yield "improvement", said["improvement"], ((treated - today) * effect).mean()
            yield "effect", said["effects"][0], effect.mean() * (1 if said["effects"][0]["action"] == "1" else -1)
            for point in (each for each in said.get("gain_curve", ()) if each["budget"] == 0.2):
                yield "gain curve", point, (treated * effect).mean()

        return figures

    @property
    def values(self) -> Array:
        return self.usual(self.fresh) + np.outer([0, 1], self.effect(self.fresh))


def _frame(x: Array, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("obs_").assign(**columns)


def weights(seed: int, gain: float) -> Study:
    """Cases with a high first covariate, which is then not recorded, were sampled far more often."""
    world = _World(seed, gain)
    x = world.cases(1600)
    x = x[world.coin(0.1 + 0.8 * expit(2 * x[:, 0]), len(x)) > 0]
    trial = world.rows(x, world.coin(0.5, len(x))).assign(w=1 / (0.1 + 0.8 * expit(2 * x[:, 0])), obs_0=0.0)
    return Study({"trial": trial, "weight": "w"}, world.truths(world.values))


def censored(seed: int, gain: float) -> Study:
    """The treated are followed for less, and the more so the longer they would have lived."""
    world = _World(seed, gain)
    x, action = world.cases(800), world.coin(0.5, 800)
    life = world.rng.exponential(10 * np.exp(0.6 * (world.usual(x) + action * world.effect(x))))
    followed = world.rng.exponential(np.where(action, 15 * np.exp(-0.4 * x @ world.slopes), 40))
    trial, means = (
        _frame(x, action=action, reward=np.minimum(life, followed), died=life <= followed),
        10 * np.exp(0.6 * world.values),
    )
    return Study({"trial": trial, "event": "died", "follow_up": 12}, world.truths(means * -np.expm1(-12 / means)))


def received(seed: int, gain: float) -> Study:
    """A fifth always take the drug, and those who are frail never do."""
    world = _World(seed, gain)
    x, action, frail = world.cases(800), world.coin(0.5, 800), world.coin(0.3, 800)
    took = (1 - frail) * np.maximum(action, world.coin(0.2, 800))
    trial = world.rows(x, took).assign(action=action, took=took, reward=lambda rows: rows["reward"] - 2 * frail)
    effect = world.effect(world.fresh)
    others = world.truths(world.usual(world.fresh) - 0.6 + np.outer([0.14, 0.7], effect))

    def truths(fitted: Any) -> Iterator[Figure]:
        yield from others(fitted)
        yield "compliers", fitted.summary["compliers"], effect.mean()

    return Study({"trial": trial, "received": "took", "reference": 0}, truths)


def budget(seed: int, gain: float) -> Study:
    world = _World(seed, gain)
    trial = world.rows(world.cases(1000), world.coin(0.5, 1000))
    return Study({"trial": trial, "budget": 0.2}, world.truths(world.values))


def tree(seed: int, gain: float) -> Study:
    world = _World(seed, gain)
    return Study({"trial": world.rows(world.cases(600), world.coin(0.5, 600)), "tree": 2}, world.truths(world.values))


def observed(seed: int, gain: float) -> Study:
    world = _World(seed, gain)
    x = world.cases(1500)
    log = world.rows(x, world.coin(expit(world.usual(x)), 1500))
    return Study({"log": log, "unconfounded": True}, world.truths(world.values, expit(world.usual(world.fresh))))


def hidden_bias(seed: int, gain: float) -> Study:
    """What is hidden doubles the odds of treatment for the half who would do best, and halves them for the rest."""
    world = _World(seed, gain)
    x, noise = world.cases(1500), world.rng.normal(size=1500)
    action = world.coin(np.where(noise > 0, 2 / 3, 1 / 3), 1500)
    log = _frame(x, action=action, reward=world.usual(x) + action * world.effect(x) + noise)

    def truths(fitted: Any) -> Iterator[Figure]:
        treated = fitted.predict(_frame(world.fresh))["recommended"].to_numpy(int)
        [at_two] = (each for each in fitted.summary["sensitivity"]["bounds"] if each["odds"] == 2)
        yield "bounds at 2", at_two, ((treated - 0.5) * world.effect(world.fresh)).mean()

    return Study({"log": log, "unconfounded": True}, truths)


def _dose(seed: int, gain: float, kind: str) -> Study:
    world = _World(seed, gain)

    def mean(x: Array, dose: Array) -> Array:
        best = 5 + 2 * world.modifiers[0] * x[:, 0] + 2 * world.modifiers[1] * np.tanh(2 * x[:, 1])
        return world.usual(x) + gain * 2 * np.exp(-((dose - best) ** 2) / 8)

    def usual(x: Array) -> Array:
        if kind == "trial":
            return world.rng.uniform(0, 10, len(x))
        return 5 + 0.8 * world.usual(x) + world.rng.normal(0, 2, len(x))

    def truths(fitted: Any) -> Iterator[Figure]:
        said, x = fitted.summary, world.fresh
        value = mean(x, fitted.predict(_frame(x))["recommended"].to_numpy()).mean()
        yield "policy", said["policy"], value
        yield "improvement", said["improvement"], value - mean(x, usual(x)).mean()
        yield from (("response", each, mean(x, each["dose"]).mean()) for each in said["response_curve"])

    dose = usual(x := world.cases(1000))
    rows = _frame(x, action=dose, reward=mean(x, dose) + world.rng.normal(size=1000))
    return Study({kind: rows, "unconfounded": kind == "log"}, truths)


def _stages(seed: int, gain: float, count: int, with_log: bool) -> Study:
    """A response is measured before each later stage. Today's decision maker also sees how frail a case is."""
    world = _World(seed, gain)
    rng = world.rng

    def played(size: int, act: Callable[[Array, Array, Array], Array]) -> pd.DataFrame:
        x, frail, response, action = world.cases(size), rng.normal(size=size), np.full(size, np.nan), np.zeros(size)
        rows, total = _frame(x), world.usual(x) - frail
        for stage in range(count):
            if stage:
                rows[f"r{stage}"] = response = (
                    0.5 * x[:, 3] + gain * 0.5 * action - 0.3 * frail + rng.normal(0, 0.7, size)
                )
            earlier, action = action, act(x, response, frail)
            total = total + action * (gain * (0.3 * earlier - 0.7 * response) if stage else world.effect(x))
            rows[f"a{stage}"] = action
        return rows.assign(reward=total + rng.normal(size=size))

    def by_chance(x: Array, response: Array, frail: Array) -> Array:
        return world.coin(0.5, len(x))

    def as_today(x: Array, response: Array, frail: Array) -> Array:
        return world.coin(expit(frail), len(x))

    def truths(fitted: Any) -> Iterator[Figure]:
        actor = fitted.policy.actor()

        def by_policy(x: Array, response: Array, frail: Array) -> Array:
            seen = np.column_stack(
                [x, *(response if at == actor.steps_taken else x[:, 0] * np.nan for at in range(1, count))]
            )
            return actor.act(seen, np.zeros(len(x)))[:, 0]

        value, today, always = (
            played(5 * _FRESH, each)["reward"].mean()
            for each in (by_policy, as_today if with_log else by_chance, lambda x, *_: np.ones(len(x)))
        )
        yield "policy", fitted.summary["policy"], value
        yield "improvement", fitted.summary["improvement"], value - today if gain else 0.0
        yield "always", fitted.summary["actions"]["1"], always

    stages = ["a0: obs_0,obs_1,obs_2,obs_3,obs_4", *(f"a{at}: r{at}" for at in range(1, count))]
    log = {"log": played(3000, as_today)} if with_log else {}
    return Study({"trial": played(300 if with_log else 600, by_chance), "stage": stages, **log}, truths)


KINDS: dict[str, Callable[[int, float], Study]] = {
    "weights": weights,
    "time to an event": censored,
    "assigned and received": received,
    "a budget": budget,
    "a tree": tree,
    "an unconfounded log": observed,
    "hidden bias": hidden_bias,
    "a dose, in a trial": lambda seed, gain: _dose(seed, gain, "trial"),
    "a dose, in a log": lambda seed, gain: _dose(seed, gain, "log"),
    "two stages": lambda seed, gain: _stages(seed, gain, 2, with_log=False),
    "three stages": lambda seed, gain: _stages(seed, gain, 3, with_log=False),
    "two stages, with a log": lambda seed, gain: _stages(seed, gain, 2, with_log=True),
}
