"""Solving a `.pomdp` file, and writing a fitted model as one."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayca.cassandra.reader import read_pomdp
from rayca.cassandra.writer import write_pomdp
from rayca.core import store
from rayca.core.types import stream
from rayca.errors import InputError, printable
from rayca.policies.discounted import Solver
from rayca.tabular.pomdp import Pomdp


def solve(path: store.Location, beliefs: int, seed: int) -> dict[str, Any]:
    """The value is in the file's own terms: a cost, if it gives costs."""
    file = read_pomdp(str(path))
    if file.discount == 1:
        raise InputError(f"{printable(str(path))}: with a discount of 1 the value may be infinite.\nLower it.")
    action, state, following = file.moves.T
    chance = file.transition[action, state, following, None] * file.sensor[action, following]
    reward = np.zeros(file.transition.shape[:2])
    np.add.at(reward, (action, state), (chance * file.rewards).sum(axis=1))
    value, first = Solver(file.transition, file.sensor, reward, file.start, file.discount).solve(
        beliefs, stream(seed, "solve")
    )
    return {
        "value": 0.0 - value if file.costs else value,
        "values": "cost" if file.costs else "reward",
        "discount": file.discount,
        "first_action": file.actions[first],
        **{name: len(getattr(file, name)) for name in ("states", "actions", "observations")},
    }


def export(model: object, out: store.Location, discount: float, costs: bool) -> None:
    if not isinstance(model, Pomdp):
        raise InputError("only a latent model can be a .pomdp file.\nName the folder of a fit by --method augmented.")
    if not 0 <= discount <= 1:
        raise InputError(f"--discount: {discount} is out of range.\nGive a number from 0 to 1.")
    store.write_atomically(out, write_pomdp(model, discount, costs).encode())
