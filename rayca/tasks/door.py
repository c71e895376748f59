"""One decision: a light that we cannot see tells which of two buttons opens the door."""

import numpy as np

from rayca.tasks.tables import true_pomdp
from rayca.tasks.task import Task, tabular_task

RED, GREEN, CLOSED, OPEN = range(4)
PRESSES_A = {  # on red, on green
    "noisy_good": (0.9, 0.4),
    "perfect_good": (1.0, 0.0),
    "perfect_bad": (0.0, 1.0),
    "random": (0.5, 0.5),
    "strong_good_bias": (0.8, 1.0),
    "strong_bad_bias": (1.0, 0.8),
}


def door() -> Task:
    outcomes = np.array([[OPEN, CLOSED, CLOSED, CLOSED], [CLOSED, OPEN, CLOSED, CLOSED]])
    truth = true_pomdp(
        actions=("A", "B"),
        initial=np.array([0.6, 0.4, 0, 0]),
        transition=np.eye(4)[outcomes],
        reward_on_arrival=np.arange(4) == OPEN,
        horizon=1,
    )
    experts = {name: np.array([[p, 1 - p] for p in (*chances, 0.5, 0.5)]) for name, chances in PRESSES_A.items()}
    return tabular_task("door", truth, experts)
