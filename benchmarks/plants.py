"""The default fit on other people's plants: NeoRL-2's public log of DMSD, and two of MuJoCo's under random actions."""

import time

import numpy as np
import pandas as pd

import rayca
from benchmarks.decisions import DATA, FIRST_SEED
from benchmarks.measuring import Figures
from benchmarks.offline_peers import returns_by_update

_DMSD = DATA / "neorl2" / "DMSD-high-100000-train.npz"
_RANDOM_RETURN, _BEST_RETURN = 30.60, 849.51  # what NeoRL-2 scores as 0 and 100


def _row(task: str, episodes: int, seed: int, **data: object) -> dict[str, float]:
    started = time.process_time()
    fitted = rayca.fit(seed=seed, **data)
    seconds, said = time.process_time() - started, fitted.findings
    truth = rayca.evaluate(fitted.policy, task, episodes=episodes, horizon=said.horizon, seed=seed)["return"]
    return {
        "return": truth,
        "today": said.status_quo.estimate,
        "covered": said.policy.low <= truth <= said.policy.high,
        "adopted": said.advice == "adopt",
        "wrongly adopted": said.advice == "adopt" and truth <= said.status_quo.estimate,
        "cpu_seconds": seconds,
    }


def _summary(rows: list[dict[str, float]]) -> Figures:
    table = pd.DataFrame(rows)
    return table.mean().to_dict() | {"seeds": len(rows), "worst": table["return"].min()}


def dmsd() -> Figures:
    found = _summary([_row("dmsd", 2000, FIRST_SEED + at, log=_DMSD, unconfounded=True) for at in range(10)])
    scores = np.interp([found["return"], found["worst"]], [_RANDOM_RETURN, _BEST_RETURN], [0, 100])
    return found | {"score": scores[0], "worst score": scores[1]}


def mujoco() -> Figures:
    """It needs `gymnasium[mujoco]`."""
    found = {}
    for task, horizon in (("InvertedPendulum-v5", 200), ("Reacher-v5", 50)):
        rows = []
        for seed in range(FIRST_SEED, FIRST_SEED + 3):
            trial = rayca.collect(task, steps=10_000, horizon=horizon, seed=seed)
            rows.append(_row(task, 100, seed, trial=trial, horizon=horizon))
        found[task] = _summary(rows)
    return found


def peers() -> Figures:
    """Each peer gets three times our CPU time, and its best checkpoint is picked in the true task."""
    found = {}
    for task, source in (("dmsd", _DMSD), ("pendulum", rayca.collect("pendulum", steps=10_000, seed=FIRST_SEED))):
        ours, data = _row(task, 300, FIRST_SEED, trial=source), rayca.read(source)
        found[task] = {"rayca": {key: ours[key] for key in ("return", "cpu_seconds")}}
        for name in ("TD3+BC", "IQL"):
            found[task][name] = returns_by_update(name, data, task, 3 * ours["cpu_seconds"], FIRST_SEED, 300)
    return found
