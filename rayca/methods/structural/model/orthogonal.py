"""Taking the controller's bias out of what a mechanism says that the actions do.

Under feedback an action is a ready-made curve of the state, and a fit uses it to explain what the state did. Every
refit errs alike. So what the fit leaves is regressed on the part of the actions that the state does not explain, and
that slope is added (Robinson, 1988).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.network import Network
from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array
from rayca.methods.structural.model.excitation import BY_THE_PRESENT
from rayca.methods.structural.model.transitions import least_squares

_HIDDEN, _UPDATES, _BATCH = 24, 600, 128


def unbiased(network: Network, inputs: Array, left: Array, mask: Array, acted: Array, backend: Backend) -> Network:
    """Correct the first output, which misses `left`, (N, effects). `acted` marks the inputs that are actions."""
    actions, causes = inputs[:, acted], mask & ~acted
    controller = _controller(inputs, actions, causes, max(1, len(network.weights) - 1), backend)
    own = (actions - controller(inputs)) * mask[:, None, acted]
    # The controller's network errs too, and an action that varies by no more than that shows nothing.
    squares = own.swapaxes(1, 2) @ own + len(inputs) * (BY_THE_PRESENT / 2) ** 2 * np.eye(acted.sum())
    slopes = np.zeros((len(mask), acted.sum(), network.biases[-1].shape[2]))
    slopes[..., :1] = np.linalg.solve(squares, own.swapaxes(1, 2) @ left.T[..., None])
    direct = np.eye(len(acted))[:, acted]
    if controller.skip is not None and network.skip is not None:
        return _plus(network, replace(controller, skip=controller.skip - direct), -slopes)
    straight = np.array([least_squares(inputs, actions, np.tile(own, (acted.sum(), 1))) for own in causes])
    weights, bias = (
        network.weights[0] + (direct - straight[:, :-1]) @ slopes,
        network.biases[0] - straight[:, -1:] @ slopes,
    )
    return Network((weights.astype(np.float32),), (bias.astype(np.float32),))


def _controller(inputs: Array, actions: Array, causes: Array, depth: int, backend: Backend) -> Network:
    networks = MaskedMlps(backend, causes, (*[_HIDDEN] * depth, actions.shape[1]), skip=True)
    seen, wanted, rows = backend.tensor(inputs), backend.tensor(actions), np.arange(len(inputs))
    optimiser = Optimiser(networks.parameters(), 0.03, _UPDATES)
    for batch in backend.batches(rows, _UPDATES, _BATCH):
        networks.regress(seen[batch], wanted[batch])
        optimiser.apply()
    return networks.export()


def _plus(first: Network, second: Network, times: Array) -> Network:
    """Return one wider network, whose outputs are the first's, plus the second's multiplied by a matrix."""
    assert first.skip is not None
    assert second.skip is not None
    weights = [np.concatenate([first.weights[0], second.weights[0]], axis=2)]
    for ours, theirs in zip(first.weights[1:-1], second.weights[1:-1], strict=True):
        _, rows, columns = ours.shape
        weights.append(np.pad(theirs, ((0, 0), (rows, 0), (columns, 0))))
        weights[-1][:, :rows, :columns] = ours
    weights.append(np.concatenate([first.weights[-1], second.weights[-1] @ times], axis=1))
    biases = [np.concatenate(pair, axis=2) for pair in zip(first.biases[:-1], second.biases[:-1], strict=True)]
    biases.append(first.biases[-1] + second.biases[-1] @ times)
    single = (tuple(each.astype(np.float32) for each in group) for group in (weights, biases))
    return Network(next(single), next(single), (first.skip + second.skip @ times).astype(np.float32))
