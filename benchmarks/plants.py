"""The default fit on plants, beside d3rlpy's offline learners. `RAYCA_NEORL` names a folder of NeoRL-2's logs."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import rayca
from benchmarks.decisions import DATA, FIRST_SEED
from benchmarks.measuring import Figures
from benchmarks.offline_peers import scores_by_update
from rayca.core.types import Array, Behaviour
from rayca.metrics.returns import acting_in
from rayca.simulation.rollout import rollout
from rayca.tasks import make_task

_NEORL, _PUBLIC = Path(os.environ.get("RAYCA_NEORL", DATA / "neorl2")), "benchmarks.public_plants"


class Plant(NamedTuple):
    task: str
    log: int | str  # so many steps of the task's expert, or a file
    tests: int
    scale: tuple[float, float] | None = None  # a random policy's return and the best known, where the task has no best
    expert: str | None = "steady"


PLANTS = {
    "DMSD": Plant("dmsd", "DMSD-high-100000-train.npz", 4000, (30.6, 849.51)),
    "Simglucose": Plant(f"{_PUBLIC}:pump", "Simglucose-high-100000-train.npz", 100, (9.75, 475)),
    "RocketRecovery": Plant(f"{_PUBLIC}:rocket", "RocketRecovery-high-20000-val.npz", 400, (-176, 208)),
    "Pendulum, random log": Plant("pendulum", 10_000, 4000, (-1237, -142), None),
    "Pendulum, narrow log": Plant("pendulum", 10_000, 4000, (-1237, -142)),
    "random plant": Plant("random-plant(seed=SEED)", 4000, 4000),
    "random process": Plant("random-process(seed=SEED)", 10_000, 4000),
    # The best returns are Gymnasium's reward thresholds, or the most possible.
    "LunarLander, windy": Plant(f"{_PUBLIC}:lander", 20_000, 150, (-240, 280)),
    "MountainCar": Plant(f"{_PUBLIC}:car", 10_000, 100, (-10, 95)),
    "InvertedPendulum": Plant(f"{_PUBLIC}:pole", 10_000, 100, (5, 200)),
    "Reacher": Plant(f"{_PUBLIC}:reacher", 10_000, 300, (-43, -3.75)),
    "RandomFrictionHopper": Plant(f"{_PUBLIC}:hopper", "RandomFrictionHopper-high-20000-val.npz", 100, (-3, 503)),
    "SafetyHalfCheetah": Plant(f"{_PUBLIC}:cheetah", "SafetyHalfCheetah-high-20000-val.npz", 30, (-283, 2507)),
}


def log_of(plant: Plant, seed: int) -> tuple[str, Any]:
    task = plant.task.replace("SEED", str(seed))
    if isinstance(plant.log, str):
        return task, _NEORL / plant.log
    return task, rayca.collect(task, steps=plant.log, expert=plant.expert, seed=seed)


def _scale(plant: Plant, task: str) -> tuple[float, float]:
    if plant.scale:
        return plant.scale
    made = make_task(task)
    low, high = (
        rollout(made.simulator, each, 1000, np.random.default_rng(0)).returns.mean()
        for each in (made.random, made.best)
    )
    return low, high


def row(name: str, seed: int) -> dict[str, Any]:
    task, log = log_of(plant := PLANTS[name], seed)
    started = time.process_time()
    fitted = rayca.fit(log, unconfounded=True, seed=seed)
    seconds, said = time.process_time() - started, fitted.findings
    made, today = make_task(task), said.status_quo.estimate

    def returns_of(behaviour: Behaviour) -> Array:
        """Both controllers meet the same luck."""
        return rollout(made.simulator, behaviour, plant.tests, np.random.default_rng(seed), said.horizon).returns

    earned = returns_of(acting_in(made, fitted.policy, said.horizon))
    truth, known = earned.mean(), not isinstance(plant.log, str)
    today = returns_of(made.experts[plant.expert] if plant.expert else made.random).mean() if known else today
    low, high = _scale(plant, task)
    high = high if plant.scale else max(high, truth, today)  # a drawn plant's regulator may not be the best
    returns = {
        "log": today,
        "rayca": truth,
        "stated": said.policy.estimate,
        "low": said.policy.low,
        "high": said.policy.high,
    }
    return {
        "plant": name,
        "seed": seed,
        **{key: 100 * (value - low) / (high - low) for key, value in returns.items()},
        "return": truth,
        "return_se": earned.std(ddof=1) / np.sqrt(len(earned)),
        "scale": [low, high],
        "covered": bool(said.policy.low <= truth <= said.policy.high),
        "gain covered": float(said.improvement.low <= truth - today <= said.improvement.high) if known else None,
        "distance": said.chosen.get("distance", 1.0),
        "advice": said.advice,
        "failed": [each.name for each in said.checks if not each.passed],
        "cpu_seconds": seconds,
    }


def summary(rows: list[dict[str, Any]]) -> Figures:
    table = pd.DataFrame(rows)
    table["gain"], table["width"] = table["rayca"] - table["log"], table["high"] - table["low"]
    by_plant = table.groupby("plant").mean(numeric_only=True)
    needed = 2 * 1.645 * np.sqrt(((table["rayca"] - table["stated"]) ** 2).groupby(table["plant"]).mean())
    return {
        "mean gain": by_plant["gain"].mean(),
        "worst gain": table["gain"].min(),
        **table[["covered", "gain covered"]].mean(),
        "width over what the errors need": (by_plant["width"] / needed).median(),
        "wrong adopts": int(((table["advice"] == "adopt") & (table["gain"] <= 0)).sum()),
        "rows": rows,
    }


def ours(seeds: Iterable[int] = range(FIRST_SEED, FIRST_SEED + 2)) -> Figures:
    """Scores are 0 for a random policy, and 100 for the best known."""
    return summary([row(name, seed) for seed in seeds for name in PLANTS])


def peer_returns(name: str, seconds: float) -> Figures:
    """The better of two checkpoints is picked in the true task, which no user could do."""
    task, log = log_of(plant := PLANTS[name], FIRST_SEED)
    data, found = rayca.read(log), {}
    for peer in ("BC", "TD3+BC", "IQL"):
        scores = scores_by_update(peer, data, task, seconds, FIRST_SEED, min(plant.tests, 400), 2)
        best = max(scores.values(), key=lambda each: each["return"])
        found[peer] = {"updates": max(scores), "return": best["return"], "return_se": best["return_se"]}
    return found


def peers(seconds: float = 80) -> Figures:
    """Each peer gets so many CPU seconds on the first seed's log."""
    return {name: peer_returns(name, seconds) for name in PLANTS}
