"""The likelihood of whole episodes, summed over their hidden values, and its gradient in the network's outputs.

The gradient is that of each step's log-probabilities, weighted by the posterior of its hidden values.
"""

from typing import NamedTuple

import numpy as np

from rayca.core.compiling import compiled
from rayca.core.types import Array
from rayca.methods.sequence.model.encoding import Targets
from rayca.methods.sequence.model.network import LOG_SCALES

NOBODY, LOG, TRIAL = range(3)
_SCALES, _LOG_ROOT_OF_2_PI = tuple(np.exp(LOG_SCALES)), np.log(2 * np.pi) / 2
_inner = compiled(no_cpython_wrapper=True)


class Batch(NamedTuple):
    """The steps of some episodes."""

    lengths: Array
    is_first: Array
    taken: Array
    chooser: Array  # whose chance of the action counts
    targets: Targets
    edges: Array  # where each group of logits begins: the next hidden value, the outcome, and each label


@compiled()
def likelihood(choosing: Array, chances: Array, outputs: Array, batch: Batch) -> tuple[Array, Array]:
    """Return each episode's log-likelihood, and the belief after each step.

    `choosing` and `chances` come as the exponentials of the network's outputs, and leave as the gradient in those.
    """
    (count, states, _), edges, targets = outputs.shape, batch.edges, batch.targets
    taken, chooser, is_first, outcome = batch.taken, batch.chooser, batch.is_first, targets.outcome
    actions = (choosing.shape[1] - states) // (states + 1)
    _normalise(choosing, np.append(0, states + actions * np.arange(states + 2)))
    _normalise(chances.reshape(count * states, -1), edges)
    seen, shifts = _chances_of_columns(chances, outputs, targets, edges)
    pairs = np.empty((count, states, states))
    for step in range(count):
        for old in range(states):
            factor = np.float64(chances[step, old, states + outcome[step]])
            if is_first[step]:
                factor *= choosing[step, old]
            if chooser[step] != NOBODY:
                factor *= choosing[step, states + (old if chooser[step] == LOG else states) * actions + taken[step]]
            for new in range(states):
                pairs[step, old, new] = factor * chances[step, old, new] * seen[step, new]
    totals, pairs, beliefs = sum_out(pairs, shifts, batch.lengths)
    arrived = np.zeros((count, states), dtype=np.float32)
    for step in range(count):
        for old in range(states + 1):
            posterior = np.float32(old == states)
            if old < states:
                for new in range(states):
                    posterior += np.float32(pairs[step, old, new])
                    arrived[step, new] += pairs[step, old, new]
                for at in range(edges[2]):
                    chances[step, old, at] *= -posterior
                for new in range(states):
                    chances[step, old, new] += pairs[step, old, new]
                chances[step, old, states + outcome[step]] += posterior
                choosing[step, old] = is_first[step] * (posterior - choosing[step, old])
            weight, first = posterior * (chooser[step] == (LOG if old < states else TRIAL)), states + old * actions
            for at in range(first, first + actions):
                choosing[step, at] *= -weight
            choosing[step, first + taken[step]] += weight
    _gradient_of_columns(chances, outputs, targets, edges, arrived)
    return totals, beliefs


@_inner
def _normalise(rows: Array, edges: Array) -> None:
    for row in range(len(rows)):
        for group in range(len(edges) - 1):
            first, last, total = np.uint64(edges[group]), np.uint64(edges[group + 1]), np.float32(0)
            for at in range(first, last):
                total += rows[row, at]
            inverse = np.float32(1) / total
            for at in range(first, last):
                rows[row, at] *= inverse


@_inner
def _chances_of_columns(chances: Array, outputs: Array, targets: Targets, edges: Array) -> tuple[Array, Array]:
    """Return p(next observation | z') over its largest, and the log of that. A mean's place is left with its noise."""
    (count, states, _), (_, labels, labels_seen, changes, changes_seen) = chances.shape, targets
    seen, shifts, numbers = np.zeros((count, states)), np.full(count, -np.inf), changes.shape[1]
    for step in range(count):
        for new in range(states):
            total, product = 0.0, 1.0
            for at in range(labels.shape[1]):
                product *= chances[step, new, edges[at + 2] + labels[step, at]] if labels_seen[step, at] else 1.0
                if product < 1e-200:
                    total, product = total + np.log(product), 1.0
            for at in range(numbers):
                mean, scale = edges[-1] + at, edges[-1] + numbers + at
                log_scale = min(max(outputs[step, new, scale], LOG_SCALES[0]), LOG_SCALES[1])
                chances[step, new, scale] = min(max(chances[step, new, scale], _SCALES[0]), _SCALES[1])
                noise = (changes[step, at] - outputs[step, new, mean]) / chances[step, new, scale]
                total -= changes_seen[step, at] * (noise * noise / 2 + log_scale + _LOG_ROOT_OF_2_PI)
                chances[step, new, mean] = noise
            seen[step, new] = total + np.log(product)
            shifts[step] = max(shifts[step], seen[step, new])
        for new in range(states):
            seen[step, new] = np.exp(seen[step, new] - shifts[step])
    return seen, shifts


@_inner
def _gradient_of_columns(chances: Array, outputs: Array, targets: Targets, edges: Array, arrived: Array) -> None:
    (count, states, _), (_, labels, labels_seen, changes, changes_seen) = chances.shape, targets
    for step in range(count):
        for new in range(states):
            for at in range(labels.shape[1]):
                weight = arrived[step, new] * labels_seen[step, at]
                for level in range(np.uint64(edges[at + 2]), np.uint64(edges[at + 3])):
                    chances[step, new, level] *= -weight
                chances[step, new, edges[at + 2] + labels[step, at]] += weight
            for at in range(changes.shape[1]):
                mean, scale = edges[-1] + at, edges[-1] + changes.shape[1] + at
                noise, weight = chances[step, new, mean], arrived[step, new] * changes_seen[step, at]
                chances[step, new, mean] = weight * noise / chances[step, new, scale]
                is_free = LOG_SCALES[0] < outputs[step, new, scale] < LOG_SCALES[1]
                chances[step, new, scale] = weight * (noise * noise - 1) * is_free


@compiled()
def sum_out(pairs: Array, shifts: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """`pairs[step, z, z']` times `exp(shifts[step])` is a step's chance. An episode's first includes that of z.

    Return each episode's log-likelihood, `pairs` as the posterior of z and z', and the belief after each step.
    """
    states, first = pairs.shape[1], 0
    totals, beliefs = np.zeros(len(lengths)), np.zeros(pairs.shape[:2])
    earlier, later = np.empty(states), np.empty(states)
    for episode, length in enumerate(lengths):
        for step in range(first, first + length):
            for old in range(states):
                weight = beliefs[step - 1, old] if step > first else 1.0
                for new in range(states):
                    pairs[step, old, new] = weight * pairs[step, old, new] + 1e-300
                    beliefs[step, new] += pairs[step, old, new]
            total = beliefs[step].sum()
            totals[episode] += shifts[step] + np.log(total)
            for new in range(states):
                for old in range(states):
                    pairs[step, old, new] /= beliefs[step, new]
                beliefs[step, new] /= total
        first += length
        for state in range(states):
            later[state] = beliefs[first - 1, state]
        for step in range(first - 1, first - length - 1, -1):
            for old in range(states):
                earlier[old] = 0
                for new in range(states):
                    pairs[step, old, new] *= later[new]
                    earlier[old] += pairs[step, old, new]
            earlier, later = later, earlier
    return totals, pairs, beliefs
