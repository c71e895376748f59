"""The tiger problem of Cassandra, Kaelbling and Littman (1994), over 50 decisions."""

import numpy as np

from rayca.tasks.tables import true_pomdp
from rayca.tasks.task import Task, tabular_task

LISTENED, EATEN, PAID = range(3)
EXPERTS = {  # (listen, open left, open right) with the tiger on the left, and on the right
    "noisy_good": ((0.05, 0.3, 0.65), (0.05, 0.8, 0.15)),
    "very_good": ((0.05, 0.0, 0.95), (0.05, 0.95, 0.0)),
    "very_bad": ((0.05, 0.95, 0.0), (0.05, 0.0, 0.95)),
    "random": ((1 / 3,) * 3, (1 / 3,) * 3),
}


def tiger() -> Task:
    """A state is the tiger's side and the outcome of the last action."""
    transition = np.zeros((3, 2, 3, 2, 3))
    for side in range(2):
        transition[0, side, :, side, LISTENED] = 1
        for door in range(2):
            transition[1 + door, side, :, :, EATEN if door == side else PAID] = 0.5
    truth = true_pomdp(
        actions=("listen", "open_left", "open_right"),
        observations=("roar_left", "roar_right"),
        initial=np.array([0.5, 0, 0, 0.5, 0, 0]),
        transition=transition.reshape(3, 6, 6),
        sensor=np.repeat([[0.85, 0.15], [0.15, 0.85]], 3, axis=1),
        reward_on_arrival=np.tile([-1, -100, 10], 2),
        horizon=50,
    )
    return tabular_task("tiger", truth, {name: np.repeat(table, 3, axis=0) for name, table in EXPERTS.items()})
