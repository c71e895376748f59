"""Learning reward and termination."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rayca.core.network import Network
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser, minimise
from rayca.core.types import Array
from rayca.methods.structural.model.outcomes import Outcomes
from rayca.methods.structural.model.transitions import varies

_UPDATES, _BATCH = 1200, 256
_LASSO, _RIDGE = 3.0, 0.01  # on the first and the last layer of an ending's network, against the summed loss
_ROWS_PER_UPDATE, _MOST_UPDATES = 4, 5000
_UNLIKE = 0.2  # of the last rewards of episodes: if more lie beyond all the others, they are prizes or penalties


def train_outcomes(
    transitions: Array,
    reward: Array,
    terminated: Array,
    width: int,
    training: Array,
    stopping: Array,
    backend: Backend,
    large: bool,
) -> Outcomes:
    """The last `width` columns of `transitions` are the next state. With `large`, ample data get a larger network."""
    rows = np.append(training, stopping)
    ending = _termination(transitions, terminated, width, rows, backend) if terminated.any() else None
    last, others = reward[terminated], reward[~terminated]
    apart = len(last) and len(others) and ((last < others.min()) | (last > others.max())).mean() > _UNLIKE
    if not apart:
        return replace(_paying(transitions, reward, training, stopping, backend, large), termination=ending)

    def of_some(own: Array) -> Outcomes:
        fitted, watched = (np.flatnonzero(np.isin(own, each)) for each in (training, stopping))
        return _paying(transitions[own], reward[own], fitted, watched, backend, large)

    return replace(of_some(np.flatnonzero(~terminated)), termination=ending, final=of_some(np.flatnonzero(terminated)))


def _paying(
    transitions: Array, reward: Array, training: Array, stopping: Array, backend: Backend, large: bool
) -> Outcomes:
    centre, scale = float(reward.mean()), float(reward.std())
    if not (varies(reward) and len(training) and len(stopping)):
        return Outcomes(None, centre, 0.0, 0.0, None)
    network = _reward(transitions, (reward - centre) / scale, training, stopping, backend, large)
    outcomes = Outcomes(network, centre, scale, 0, None, np.array([reward.min(), reward.max()]))
    left = reward[stopping] - outcomes.expected_reward(transitions[stopping])
    return replace(outcomes, reward_noise=float(np.sqrt((left**2).mean())))


def _reward(
    transitions: Array, reward: Array, training: Array, stopping: Array, backend: Backend, large: bool
) -> Network:
    updates = int(np.clip(large * len(training) // _ROWS_PER_UPDATE, _UPDATES, _MOST_UPDATES))
    sizes = (64, 64, 32, 1) if updates > 2 * _UPDATES else (64, 32, 1)
    network = MaskedMlps(backend, np.ones((1, transitions.shape[1]), dtype=bool), sizes, skip=True, activation="relu")
    inputs, targets = backend.tensor(transitions), backend.tensor(reward[:, None])

    def loss(rows: Tensor, learning: bool) -> float:
        trace = network.plain.traced(inputs[rows])
        errors = trace.outputs - targets[rows]
        if learning:
            network.differentiate(trace, errors * (2 / len(rows)))
        return float(errors.square().mean())

    optimiser = Optimiser(network.parameters(), 0.01, updates, decay=0.1 * _UPDATES / updates)
    minimise(backend, optimiser, loss, training, stopping, _BATCH)
    return network.export()


def _termination(transitions: Array, terminated: Array, width: int, rows: Array, backend: Backend) -> Network:
    """Endings are rare, and most rest on a few values of the state that was reached.

    So a group lasso prunes the inputs, and a network that sees only that state wins unless it is clearly worse.
    """
    mask = np.ones((2, transitions.shape[1]), dtype=bool)
    mask[0, :-width] = False
    networks = MaskedMlps(backend, mask, (16, 1), activation="relu", last_gain=1)
    inputs, targets = backend.tensor(transitions), backend.tensor(terminated[:, None].astype(float))
    optimiser = Optimiser(networks.parameters(), 0.05, _UPDATES)
    first, last = networks.plain.weights
    for batch in backend.batches(rows, _UPDATES, _BATCH):
        trace = networks.plain.traced(inputs[batch])
        of_first, of_last = networks.differentiate(trace, (trace.outputs.sigmoid() - targets[batch]) / _BATCH)
        of_first.addcmul_(first, (first.square().sum(dim=2, keepdim=True) + 1e-8).rsqrt(), value=_LASSO / len(rows))
        of_last.add_(last, alpha=2 * _RIDGE / len(rows))
        optimiser.apply()
    scored = backend.tensor(rows[:: -(-len(rows) // 100_000)])
    logits, ended = networks.plain(inputs[scored]), targets[scored].expand(2, -1, -1)
    narrow, wide = to_numpy(binary_cross_entropy_with_logits(logits, ended, reduction="none").sum(dim=(1, 2)))
    return networks.export().member(int(narrow - wide > 3 * np.log(len(scored))))
