"""Model-free peers on the sequence family's problems, and how its cost grows."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd

import rayca
from benchmarks.measuring import Figures, peak_megabytes, timed
from benchmarks.offline_peers import scores_by_update
from rayca.plugins import Array, Episodes, Observed, Policy

_EXPERTS = {"sepsis": "doctor", "ward": "doctor", "icu-sepsis": "clinicians"}
_TESTS, _CQL_SECONDS = 10_000, 30


def _files(task: str, seed: int, log: int = 5000) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rayca.collect(task, episodes=log, expert=_EXPERTS[task], seed=seed), rayca.collect(
        task, episodes=200, seed=seed
    )


def _pooled(task: str, seed: int) -> Episodes:
    log, trial = _files(task, seed)
    return rayca.read(pd.concat([log, trial.assign(episode=trial["episode"] + len(log))]))


@dataclass(frozen=True)
class _Table:
    keys: dict[bytes, int]
    best: Array

    def choose(self, features: Array, steps_left: int) -> Array:
        return self.best[[self.keys.get(row.tobytes(), -1) for row in features], None].astype(float)


class _Unchanged(Observed):
    def features(self, memory: Array) -> Array:
        return memory


@dataclass(frozen=True)
class _Trees:
    booster: lightgbm.Booster
    actions: int

    def values(self, seen: Array) -> Array:
        return np.transpose([self.booster.predict(np.insert(seen, 0, at, axis=1)) for at in range(self.actions)])

    def choose(self, features: Array, steps_left: int) -> Array:
        return self.values(features).argmax(axis=1)[:, None].astype(float)


def _fitted_q(data: Episodes) -> Policy:
    """A table where the observations repeat, in which an untried action is never taken; boosted trees elsewhere."""
    seen, taken, horizon = np.nan_to_num(data.observations), data.actions[:, 0].astype(int), int(data.lengths.max())
    (rows, state), count = np.unique(seen, axis=0, return_inverse=True), taken.max() + 1
    now, goes_on, later = data.row_of_step, ~data.ended, np.zeros(len(seen))
    cell, rule = state[now] * count + taken, None
    for _ in range(horizon):
        wanted = data.rewards + goes_on * later[now + 1]
        if len(rows) < len(seen) / 10:
            totals, visits = (np.bincount(cell, each, len(rows) * count).reshape(-1, count) for each in (wanted, None))
            values = np.where(visits > 0, totals / np.maximum(visits, 1), -np.inf)
            later = np.nan_to_num(values.max(axis=1), neginf=0)[state]
            rule = _Table({row.tobytes(): at for at, row in enumerate(rows)}, np.append(values.argmax(axis=1), 0))
        else:
            table = lightgbm.Dataset(np.insert(seen[now], 0, taken, axis=1), wanted, categorical_feature=[0])
            rule = _Trees(lightgbm.train({"verbosity": -1, "learning_rate": 0.2}, table, 30), count)
            later = rule.values(seen).max(axis=1)
    return Policy(_Unchanged(data.schema), rule, horizon)


def fitted_q() -> Figures:
    found = {}
    for task, seeds in (("sepsis", 20), ("icu-sepsis", 20), ("ward", 10)):
        policies = {seed: _fitted_q(_pooled(task, seed)) for seed in range(1000, 1000 + seeds)}
        returns = [rayca.evaluate(each, task, episodes=_TESTS, seed=seed)["return"] for seed, each in policies.items()]
        found[task] = {"return": np.mean(returns), "seeds": seeds}
    return found


def cql() -> Figures:
    """The best of five checkpoints is picked in the true task, which a user could not do."""
    found = {}
    for task in _EXPERTS:
        curves = [
            scores_by_update("CQL", _pooled(task, seed), task, _CQL_SECONDS, seed, 4000) for seed in (1000, 1001, 1002)
        ]
        returns = np.array([[score["return"] for score in each.values()] for each in curves])
        found[task] = {"best": returns.max(axis=1).mean(), "last": returns[:, -1].mean(), "seeds": len(curves)}
    return found


def growth() -> Figures:
    """The default fit of ward, and then with ten times the columns or rows. Memory is the peak so far."""
    rng, (log, trial), found = np.random.default_rng(1000), _files("ward", 1000), {}
    wide = [each.join(pd.DataFrame(rng.normal(size=(len(each), 27))).add_prefix("obs_")) for each in (log, trial)]
    for name, files in (
        ("plain", lambda: (log, trial)),
        ("columns", lambda: wide),
        ("rows", lambda: _files("ward", 1000, 50_000)),
    ):
        seconds, fit = timed(lambda files=files: rayca.fit(*files()))
        found[name] = {"cpu_seconds": seconds, "megabytes": peak_megabytes(), "promise": fit.findings.policy.estimate}
    return found
