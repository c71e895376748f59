"""A dueling network of action values and its updates, compiled. At this size torch takes four times as long."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (numba multiplies with its BLAS, which must be loaded to be limited)

from rayca.core.compiling import compiled
from rayca.core.network import Network
from rayca.core.types import Array, Rng
from rayca.policies.replay import Replayed

Layers = tuple[Array, ...]
"""A float32 matrix for each layer, with the bias as its last row."""

_compiled = compiled(fastmath={"reassoc", "contract", "nsz", "nnan"})


class Step(NamedTuple):
    done: int  # before this one
    rate: float
    decay: float = 0.0
    limit: float = 1.0  # of Huber's loss
    sharp: bool = False


def cosine(updates: int) -> Array:
    """Return the share of the peak rate at each update."""
    return 0.51 + 0.49 * np.cos(np.pi * np.arange(updates) / updates)


def no_moments(layers: Layers) -> tuple[Layers, Layers]:
    return tuple(map(np.zeros_like, layers)), tuple(map(np.zeros_like, layers))


def random_layers(sizes: tuple[int, ...], rng: Rng) -> Layers:
    layers = [np.vstack([rng.normal(0, n**-0.5, (n, m)), rng.uniform(-0.5, 0.5, m)]) for n, m in pairwise(sizes)]
    layers[-1] *= 0.1
    return tuple(layer.astype(np.float32) for layer in layers)


def layers_of(network: Network) -> Layers:
    return tuple(np.vstack([weight[0], bias[0]]) for weight, bias in zip(network.weights, network.biases, strict=True))


def as_network(layers: Layers, sharp: bool = False) -> Network:
    weights, biases = (tuple(layer[None, rows].copy() for layer in layers) for rows in (slice(-1), slice(-1, None)))
    return Network(weights, biases, activation="relu" if sharp else "hardswish")


@_compiled
def forward(layers: Layers, features: Array, sharp: bool) -> list[Array]:
    """Return, for each layer in turn, its input and its sums. The last sums are the advantages, then the value.

    A `sharp` network has ReLU in place of hardswish.
    """
    trace = [features]
    for depth, layer in enumerate(layers):
        sums = trace[-1] @ layer[:-1]
        for row in range(len(sums)):
            for unit in range(sums.shape[1]):
                sums[row, unit] += layer[-1, unit]
        trace.append(sums)
        if depth < len(layers) - 1:
            trace.append(np.maximum(sums, np.float32(0)) if sharp else _hardswish(sums))
    return trace


@_compiled
def _hardswish(sums: Array) -> Array:
    flat, result = sums.ravel(), np.empty(sums.size, dtype=np.float32)
    for at in range(len(flat)):
        result[at] = flat[at] * min(max(flat[at] * np.float32(1 / 6) + np.float32(0.5), np.float32(0)), np.float32(1))
    return result.reshape(sums.shape)


@_compiled
def _through_hardswish(slope: Array, sums: Array) -> Array:
    outer, flat, result = slope.ravel(), sums.ravel(), np.empty(sums.size, dtype=np.float32)
    for at in range(len(flat)):
        inner = flat[at] * np.float32(1 / 3) + np.float32(0.5)
        inner = np.float32(1) if inner > np.float32(1.5) else inner
        result[at] = outer[at] * (np.float32(0) if inner < np.float32(-0.5) else inner)
    return result.reshape(sums.shape)


@_compiled
def double_targets(online: Layers, target: Layers, rows: Replayed, bounds: Array) -> Array:
    """One network picks the next action, and the other values it."""
    picking, valuing = forward(online, rows.following, False)[-1], forward(target, rows.following, False)[-1]
    wanted = np.empty(len(picking))
    for row in range(len(picking)):
        future = valuing[row, -1]
        for head in range(len(bounds) - 1):
            first, last, best = bounds[head], bounds[head + 1], bounds[head]
            for option in range(first, last):
                future -= valuing[row, option] / (last - first)
                best = option if picking[row, option] > picking[row, best] else best
            future += valuing[row, best]
        wanted[row] = rows.reward[row] + rows.carry[row] * future
    return wanted


@_compiled
def gradients(layers: Layers, features: Array, picks: Array, wanted: Array, bounds: Array, step: Step) -> list[Array]:
    """Return the gradient of the mean Huber loss, which is half the square of an error up to the step's limit.

    Head h has the outputs `bounds[h] : bounds[h + 1]`. An action is worth the state's value plus, for each
    head, its advantage over the head's mean.
    """
    trace = forward(layers, features, step.sharp)
    scores, slope = trace[-1], np.zeros_like(trace[-1])
    for row in range(len(scores)):
        now = scores[row, -1]
        for head in range(len(bounds) - 1):
            first, last = bounds[head], bounds[head + 1]
            for option in range(first, last):
                slope[row, option] = (option - first == picks[row, head]) - 1 / (last - first)
                now += slope[row, option] * scores[row, option]
        slope[row, -1] = 1
        error = min(max(now - wanted[row], -step.limit), step.limit) / len(scores)
        for option in range(scores.shape[1]):
            slope[row, option] *= error
    return _backward(layers, trace, slope, step.sharp)


@_compiled
def _backward(layers: Layers, trace: list[Array], slope: Array, sharp: bool) -> list[Array]:
    found = [np.empty_like(layer) for layer in layers]
    for depth in range(len(layers) - 1, -1, -1):
        np.dot(trace[2 * depth].T, slope, found[depth][:-1])
        np.dot(np.ones(len(slope), dtype=np.float32), slope, found[depth][-1])
        if depth:
            slope, sums = slope @ layers[depth][:-1].T, trace[2 * depth - 1]
            slope = slope * (sums > 0) if sharp else _through_hardswish(slope, sums)
    return found


@_compiled
def learn(
    layers: Layers,
    moments: tuple[Layers, Layers],
    features: Array,
    picks: Array,
    wanted: Array,
    bounds: Array,
    step: Step,
) -> None:
    """Take one step of AdamW, in place."""
    size = np.float32(step.rate * np.sqrt(1 - 0.99 ** (step.done + 1)) / (1 - 0.9 ** (step.done + 1)))
    kept = np.float32(1 - step.rate * step.decay)
    for depth, gradient in enumerate(gradients(layers, features, picks, wanted, bounds, step)):
        slope, weight = gradient.ravel(), layers[depth].ravel()
        mean, square = moments[0][depth].ravel(), moments[1][depth].ravel()
        for at in range(len(slope)):
            # The tiny terms keep an idle unit's moments clear of slow denormal numbers.
            mean[at] += np.float32(0.1) * (slope[at] - mean[at]) + np.float32(1e-24)
            square[at] += np.float32(0.01) * (slope[at] * slope[at] - square[at]) + np.float32(1e-24)
            weight[at] = kept * weight[at] - size * mean[at] / (np.sqrt(square[at]) + np.float32(1e-8))
