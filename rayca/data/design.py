"""How the actions were assigned: their known chances, and the units that got them together."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rayca.core.types import Array, label_key
from rayca.data.cells import Cells
from rayca.data.timeline import require_key
from rayca.errors import InputError


def propensities(cells: Cells, acted: Array, named: bool, notes: list[str]) -> Array | None:
    """An empty cell is an unknown chance. A column that only has the default name may be something else."""
    cure = "Give the chance of the action that was taken, above 0 and at most 1."
    try:
        values = cells.finite(acted & ~cells.gaps, cure)
        cells.require(acted & ((values <= 0) | (values > 1)), "{} is not a chance", cure)
    except InputError as error:
        if named:
            raise
        notes.append(f"{str(error).splitlines()[0]} The column is not used.")
        return None
    return values


def clusters(cells: Cells) -> Array:
    """Return a number that is the same for a label in every file, and that a float holds exactly."""
    require_key(cells)
    keys = np.array([label_key(label) for label in cells.labels()], dtype=object)
    return (pd.util.hash_array(keys) >> 11).astype(np.int64)[cells.factorised[0]]
