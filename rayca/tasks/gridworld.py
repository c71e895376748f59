"""A slippery 5 x 5 grid with a target behind a wall, where the position is seldom shown."""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import shortest_path

from rayca.tasks.tables import true_pomdp
from rayca.tasks.task import Task, tabular_task

CELLS = [(row, column) for row in range(5) for column in range(5) if row != 2 or column == 4]
POSITIONS = {f"r{row}c{column}": (row, column) for row, column in CELLS}
MOVES = {"down": (1, 0), "idle": (0, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
START, TARGET = CELLS.index((0, 0)), CELLS.index((3, 1))


def gridworld() -> Task:
    arrival = np.array([[_move(cell, move) for cell in CELLS] for move in MOVES.values()])
    each_cell = np.eye(len(CELLS))
    intended = each_cell[arrival]
    truth = true_pomdp(
        actions=tuple(MOVES),
        observations=("hidden", *POSITIONS),
        initial=each_cell[START],
        transition=0.5 * intended + 0.1 * intended.sum(axis=0),
        sensor=np.vstack([np.full(len(CELLS), 0.8), 0.2 * each_cell]),
        reward_on_arrival=each_cell[TARGET],
        horizon=20,
    )
    distance = shortest_path(intended.sum(axis=0), unweighted=True, indices=TARGET)
    best = distance[arrival] == distance[arrival].min(axis=0)
    best[:, TARGET] = [move == "idle" for move in MOVES]
    task = tabular_task("gridworld", truth, {"shortest_path": (best / best.sum(axis=0)).T})
    return replace(task, positions=POSITIONS)


def _move(cell: tuple[int, int], move: tuple[int, int]) -> int:
    reached = (cell[0] + move[0], cell[1] + move[1])
    return CELLS.index(reached if reached in CELLS else cell)
