"""A `.pomdp` file as a task, with experts who see the state."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, as_label
from rayca.errors import InputError, printable
from rayca.tabular.cassandra_reader import MAX_CELLS, PomdpFile, read_pomdp
from rayca.tabular.pomdp import Pomdp
from rayca.tasks.tables import true_pomdp
from rayca.tasks.task import Task, tabular_task

HORIZON = 50
_SLIPS = 0.3  # how often `noisy_good` acts at random


def file_task(path: str) -> Task:
    file = read_pomdp(path)
    truth = as_pomdp(file, path)
    values = truth.reward
    for _ in range(HORIZON):
        values = truth.reward + file.discount * truth.transition @ values.max(axis=0)
    best = np.isclose(values, values.max(axis=0), rtol=1e-9, atol=1e-12).T
    perfect, uniform = best / best.sum(axis=1, keepdims=True), np.full(best.shape, 1 / len(values))
    experts = {"perfect_good": perfect, "noisy_good": (1 - _SLIPS) * perfect + _SLIPS * uniform, "random": uniform}
    return replace(tabular_task(path, truth, experts), fingerprint=file.fingerprint)


def as_pomdp(file: PomdpFile, path: str) -> Pomdp:
    """Our states emit the observation and the reward of the step that reached them.

    So a state of the file is split into one for each way of arriving there. Before the first action the
    file shows nothing, and we show a label of its own.
    """
    labels = [as_label(name) for name in file.observations]
    first = "start" + "_" * max(len(name) - 4 if name.lower().startswith("start") else 0 for name in file.observations)
    opening = np.eye(len(labels) + 1)[-1]
    kinds = {(state, opening.tobytes(), 0.0): at for at, state in enumerate(np.flatnonzero(file.start))}
    arrivals: list[tuple[int, int, int, float]] = []
    for (action, state, following), rewards in zip(file.moves, file.rewards, strict=True):
        chances = file.sensor[action, following]
        for reward in set(rewards[chances > 0].tolist()):
            seen = np.append(chances * (rewards == reward), 0)
            kind = kinds.setdefault((following, (seen / seen.sum()).tobytes(), reward), len(kinds))
            arrivals.append((action, state, kind, file.transition[action, state, following] * seen.sum()))
        if (cells := len(file.actions) * len(kinds) ** 2) > MAX_CELLS:
            raise InputError(
                f"{printable(path)}: as a simulator it would need over {cells:,} transition probabilities, "
                f"and the limit is {MAX_CELLS:,}.\nUse a smaller model."
            )
    origins: Array = np.array([state for state, _, _ in kinds])
    transition = np.zeros((len(file.actions), len(file.states), len(kinds)))
    for action, state, kind, chance in arrivals:
        transition[action, state, kind] += chance
    sensor = np.array([np.frombuffer(seen) for _, seen, _ in kinds]).T
    return true_pomdp(
        actions=[as_label(name) for name in file.actions],
        observations=[*labels, first],
        initial=file.start[origins] * sensor[-1],
        transition=transition[:, origins],
        sensor=sensor,
        reward_on_arrival=np.array([reward for _, _, reward in kinds]),
        horizon=HORIZON,
    )
