"""How well each of many sets of causes predicts its effect, on rows that the fit has not seen."""

from functools import partial

import numpy as np

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array, Rng
from rayca.core.workers import parallel_map
from rayca.methods.structural.model.design import Design
from rayca.methods.structural.model.transitions import least_squares

_UPDATES, _BATCH, _HIDDEN = 500, 128, 16
_MAX_INTERACTIONS = 300
_MODELS_AT_ONCE, _ROWS_AT_ONCE = 96, 1024


def heldout_errors(design: Design, effects: Array, parents: Array, device: str, rng: Rng) -> Array:
    """Return squared errors summed by block, shape (blocks, sets), for each row of `parents`.

    Alternate blocks form two folds. A set is fitted by least squares, then by an MLP on what that leaves,
    and is credited with the better of the two: a linear system is thus scored free of training noise.
    The MLP pays for its size. In a short, smooth series it could otherwise read the time off any
    two variables, and from the time every other one.
    """
    groups = np.array_split(np.arange(len(effects)), -(-len(effects) // _MODELS_AT_ONCE))
    jobs = [
        (effects[sets], parents[sets][:, design.cause_of], fold, child)
        for sets in groups
        for fold, child in enumerate(rng.spawn(2))
    ]
    folds = parallel_map(partial(_fold_errors, device), design, jobs)
    linear, neural = np.concatenate(folds[::2], axis=2) + np.concatenate(folds[1::2], axis=2)
    neural *= np.exp(3 * _HIDDEN / design.independent_rows)
    return np.where(neural.sum(axis=0) < linear.sum(axis=0), neural, linear)


def _with_interactions(columns: Array, mask: Array, is_domain: Array) -> tuple[Array, Array]:
    """Where the domain is a parent, let each domain have slopes of its own."""
    if not 0 < is_domain.sum() * (~is_domain).sum() <= _MAX_INTERACTIONS:
        return columns, mask

    def widened(values: Array) -> Array:
        return np.hstack([values, (values[:, ~is_domain, None] * values[:, None, is_domain]).reshape(len(values), -1)])

    return widened(columns), widened(mask)


def _fold_errors(device: str, design: Design, job: tuple[Array, Array, int, Rng]) -> Array:
    effects, mask, fold, rng = job
    backend = Backend(device, rng)
    training, testing = (np.flatnonzero((design.blocks % 2 == fold) == side) for side in (True, False))
    used = mask.sum(axis=0) > 0
    columns, mask = design.inputs[:, used], mask[:, used]
    terms, term_mask = _with_interactions(columns, mask, design.is_domain[used])
    linear = least_squares(terms[training], design.targets[training], term_mask, effects)
    left = design.targets[:, effects] - terms @ linear[:-1] - linear[-1]
    scale = left[training].std(axis=0) + 1e-9
    errors = np.zeros((2, design.blocks.max() + 1, len(effects)))
    np.add.at(errors[0], design.blocks[testing], left[testing] ** 2)
    if not used.any():
        return errors[[0, 0]]
    inputs, targets = backend.tensor(columns), backend.tensor(left / scale)
    networks = MaskedMlps(backend, mask, (_HIDDEN, 1))
    optimiser = Optimiser(networks.parameters(), 0.03, _UPDATES, decay=min(1.0, 200 / len(training)))
    for batch in backend.batches(training, _UPDATES, _BATCH):
        networks.regress(inputs[batch], targets[batch].T[..., None])
        optimiser.apply()
    for rows in np.array_split(testing, -(-len(testing) // _ROWS_AT_ONCE)):
        predicted = to_numpy(networks.plain(inputs[backend.tensor(rows)])[..., 0]).T * scale
        np.add.at(errors[1], design.blocks[rows], (left[rows] - predicted) ** 2)
    return errors
