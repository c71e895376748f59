"""Ranking each effect's causes with component-wise MLPs under a group lasso (Tank et al., 2018)."""

import numpy as np
import torch

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_training import MaskedMlps, Optimiser
from rayca.core.types import Array
from rayca.methods.structural.model.design import Design, standardised
from rayca.methods.structural.model.transitions import least_squares

_UPDATES, _BATCH, _HIDDEN = 800, 256, 16
_FREE_SHARE = 0.25  # a product of two inputs gives no gradient at zero, so the penalty starts late


def weight_norms(design: Design, allowed: Array, own: Array, strength: float, backend: Backend) -> Array:
    """Return the norm of each cause's first-layer weights, shape (effects, causes); zero where it was dropped.

    What a variable's `own` past explains linearly is taken out first, or it would drown every other cause.
    """
    linear = least_squares(design.inputs, design.targets, (own & allowed)[:, design.cause_of])
    targets = backend.tensor(standardised(design.targets - design.inputs @ linear[:-1]).T)
    inputs, rows = backend.tensor(design.inputs), np.arange(len(design.inputs))
    groups = backend.tensor((design.cause_of[:, None] == np.arange(allowed.shape[1])).astype(float))
    networks = MaskedMlps(backend, allowed[:, design.cause_of], (_HIDDEN, 1), last_gain=1)
    optimiser = Optimiser(networks.parameters(), 0.02, _UPDATES)
    first, last = networks.weights
    for update in range(_UPDATES):
        batch = backend.pick(rows, _BATCH)
        error = (networks(inputs[batch])[..., 0] - targets[:, batch]).square().mean(dim=1).sum()
        # Without this ridge the first layer would shrink and the last one grow, for free.
        optimiser.step(error + 0.001 * last.square().sum())
        if update >= _FREE_SHARE * _UPDATES:
            with torch.no_grad():  # the proximal step, at the size of step that Adam takes in each group
                noise = optimiser.mean_squares[first].mean(dim=2) @ groups / groups.sum(dim=0).clamp(min=1)
                norms = (first.square().sum(dim=2) @ groups).sqrt()
                kept = (1 - optimiser.rate * strength / (noise.sqrt() * norms + 1e-12)).clamp(min=0)
                first.mul_((kept @ groups.T)[..., None])
    return to_numpy((first.square().sum(dim=2) @ groups).sqrt()) * allowed
