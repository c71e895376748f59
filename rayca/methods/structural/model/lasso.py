"""Ranking each effect's causes with component-wise MLPs under a group lasso (Tank et al., 2018)."""

import numpy as np

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array
from rayca.methods.structural.model.design import Design, standardised
from rayca.methods.structural.model.transitions import least_squares

_UPDATES, _BATCH, _HIDDEN, _RIDGE = 800, 256, 16, 0.001
_FREE_SHARE = 0.25  # a product of two inputs gives no gradient at zero, so the penalty starts late


def weight_norms(design: Design, allowed: Array, own: Array, strength: float, backend: Backend) -> Array:
    """Return the norm of each cause's first-layer weights, shape (effects, causes); zero where it was dropped.

    What a variable's `own` past explains linearly is taken out first, or it would drown every other cause.
    """
    linear = least_squares(design.inputs, design.targets, (own & allowed)[:, design.cause_of])
    targets = backend.tensor(standardised(design.targets - design.inputs @ linear[:-1]).T[..., None])
    inputs, rows = backend.tensor(design.inputs), np.arange(len(design.inputs))
    groups = backend.tensor((design.cause_of[:, None] == np.arange(allowed.shape[1])).astype(float))
    networks = MaskedMlps(backend, allowed[:, design.cause_of], (_HIDDEN, 1), last_gain=1)
    optimiser = Optimiser(networks.parameters(), 0.02, _UPDATES)
    first, last = networks.plain.weights
    squares, sizes = optimiser.mean_squares[networks.weights[0]], groups.sum(dim=0).clamp(min=1)
    for update, batch in enumerate(backend.batches(rows, _UPDATES, _BATCH)):
        of_last = networks.regress(inputs[batch], targets[:, batch])[-1]
        of_last.add_(last, alpha=2 * _RIDGE)  # without it the first layer would shrink and the last one grow, for free
        optimiser.apply()
        if update >= _FREE_SHARE * _UPDATES:  # the proximal step, at the size of step that Adam takes in each group
            noise, norms = squares.mean(dim=2) @ groups / sizes, (first.square().sum(dim=2) @ groups).sqrt()
            kept = (1 - optimiser.rate * strength / (noise.sqrt() * norms + 1e-12)).clamp(min=0)
            first.mul_((kept @ groups.T)[..., None])
    return to_numpy((first.square().sum(dim=2) @ groups).sqrt()) * allowed
