"""Stepwise EM, compiled: a whole run of updates without a return to Python."""

from typing import NamedTuple

import numpy as np

from rayca.core.compiling import compiled
from rayca.core.types import Array
from rayca.methods.latent.model.kernels import Sequences, Tables, forward_backward

FLOOR = 1e-8  # no probability reaches zero, from where EM could not bring it back
_EMPTY = 1e-12  # added to counts, so that a row without any is uniform

_compiled = compiled(fastmath={"reassoc", "contract"})


class Shape(NamedTuple):
    states: int  # without the padding
    offsets: Array  # the first emission row of each channel, and then the number of rows


class Schedule(NamedTuple):
    episodes: Array  # (updates, batch)
    weights: Array  # (updates, batch)
    steps: Array  # (updates,): how much of the running counts each update replaces


@_compiled
def improve(tables: Tables, counts: Tables, data: Sequences, schedule: Schedule, shape: Shape) -> None:
    """Update `tables` and the running `counts` in place."""
    for update in range(len(schedule.steps)):
        step = schedule.steps[update]
        for table in (counts.initial, counts.transition, counts.emission, counts.logging):
            for row in range(len(table)):
                for state in range(table.shape[1]):
                    table[row, state] *= 1 - step
        forward_backward(tables, data, schedule.episodes[update], schedule.weights[update] * step, counts)
        maximise(counts, tables, shape)


@_compiled
def maximise(counts: Tables, tables: Tables, shape: Shape) -> None:
    """Set `tables` to the normalised counts. Padding, and the rows for what was not recorded, are left alone."""
    states, width = shape.states, counts.initial.shape[1]
    _normalise_row(counts.initial[0], tables.initial[0], states)
    for row in range(len(counts.transition)):
        if row % width < states:
            _normalise_row(counts.transition[row], tables.transition[row], states)
    for channel in range(len(shape.offsets) - 1):
        _normalise_columns(counts.emission, tables.emission, shape.offsets[channel], shape.offsets[channel + 1], states)
    _normalise_columns(counts.logging, tables.logging, 0, len(counts.logging) - 1, states)


@_compiled
def _normalise_row(counts: Array, probabilities: Array, states: int) -> None:
    total = states * _EMPTY
    for state in range(states):
        total += counts[state]
    inverse = 1 / total
    for state in range(states):
        probabilities[state] = max((counts[state] + _EMPTY) * inverse, FLOOR)


@_compiled
def _normalise_columns(counts: Array, probabilities: Array, first: int, last: int, states: int) -> None:
    total = np.zeros(states)
    for row in range(first, last):
        for state in range(states):
            total[state] += counts[row, state] + _EMPTY
    for row in range(first, last):
        for state in range(states):
            probabilities[row, state] = max((counts[row, state] + _EMPTY) / total[state], FLOOR)
