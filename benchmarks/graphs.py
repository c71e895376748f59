"""Graph recovery on seeds 1000 to 1009, and its cost as the data grows. Run from the repository's root:

OMP_NUM_THREADS=1 python -m benchmarks.graphs [accuracy | scale]
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import rayca
from rayca.tasks import make_task
from tests.systems import NONLINEAR_EDGES, nonlinear, pure_noise, simulate

STEPS = {
    "var": 6000,
    "cartpole-noisy-sd": 2000,
    "cartpole-windy-sd": 2000,
    "cartpole-noisy-hd": 6000,
    "cartpole-windy-hd": 6000,
    "inventory": 8000,
}


def score(table: pd.DataFrame, truth: set[tuple[str, str]], seed: int) -> tuple[int, int, float]:
    started = time.process_time()
    found = {(cause, effect) for cause, effect in rayca.discover(table, seed=seed).edges}
    return len(truth - found), len(found - truth), time.process_time() - started


def accuracy() -> None:
    systems: dict[str, tuple[Callable[..., pd.DataFrame], set[tuple[str, str]]]] = {
        name: (partial(rayca.collect, name, steps=steps), set(make_task(name).edges)) for name, steps in STEPS.items()
    }
    systems |= {"nonlinear": (nonlinear, NONLINEAR_EDGES), "pure noise": (pure_noise, set())}
    for name, (table, truth) in systems.items():
        missed, false, seconds = np.transpose([score(table(seed=seed), truth, seed) for seed in range(1000, 1010)])
        print(
            f"{name}: missed {missed.mean():.1f}, false {false.mean():.1f}, "
            f"CPU s {seconds.mean():.1f} (most {seconds.max():.1f})"
        )


def scale() -> None:
    """A ring of 50 variables, each driven by itself and its neighbour."""
    names = [f"obs_{number}" for number in range(50)]
    truth = {(names[at - back], name) for at, name in enumerate(names) for back in (0, 1)}

    def step(state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return 0.5 * state + np.tanh(np.roll(state, 1, axis=0)) * 0.6 + 0.5 * noise

    for rows in (25_000, 50_000, 100_000):
        table = simulate(step, names, 1000, episodes=rows // 40)
        started = time.process_time()
        found = {(cause, effect) for cause, effect in rayca.fit(trial=table, seed=1000).summary["edges"]}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{rows} rows: SHD {len(found ^ truth)}, CPU s {time.process_time() - started:.0f}, peak MB {peak:.0f}")


if __name__ == "__main__":
    {"accuracy": accuracy, "scale": scale}[sys.argv[1] if sys.argv[1:] else "accuracy"]()
