"""Scaled forward-backward, compiled.

A chunk of episodes advances in lockstep, grouped by action, so that each step is a small matrix
product. The state axis is padded with zeros to a multiple of `LANES`, and comes last everywhere.
"""

from typing import NamedTuple

import numpy as np

from rayca.core.compiling import compiled
from rayca.core.types import Array
from rayca.methods.latent.model.simd import LANES, broadcast, lane_sum, load, splat, store

CHUNK_ROWS = 1024  # a chunk's messages stay in the processor's cache
_TINY = 1e-24  # added to messages: their products with a table then stay clear of slow denormal numbers
_CHANNELS_PER_SCALING = 3  # a product of more small probabilities could underflow

_compiled = compiled()
_inner = compiled(no_cpython_wrapper=True)  # compiles sooner, and cannot be called from Python
_inlined = compiled(no_cpython_wrapper=True, forceinline=True)


class Tables(NamedTuple):
    """Probabilities in float32, or their expected counts in float64."""

    initial: Array  # (1, Z)
    transition: Array  # (actions * Z, next Z)
    emission: Array  # (symbol rows + 1, Z); the last row is for what was not recorded
    logging: Array  # (actions + 1, Z); the last row is for actions that say nothing about the state


class Sequences(NamedTuple):
    """Distinct episodes laid end to end, with T + 1 rows each."""

    starts: Array  # (episodes + 1,)
    symbols: Array  # (rows, channels)
    actions: Array  # (rows,)
    choices: Array  # (rows,): the row of the logging table that applies


class _Chunk(NamedTuple):
    """Where the rows of a few episodes lie in the work arrays."""

    starts: Array  # (episodes + 1,)
    sources: Array  # (rows,): the row in `Sequences`
    grouped: Array  # the rows that have an action, sorted by action and then time
    bounds: Array  # where each (action, time) starts in `grouped`
    horizon: int
    used: int  # the states, without the padding


class _Work(NamedTuple):
    forward: Array  # (rows, Z): the filtered belief
    evidence: Array  # (rows, Z): the row's likelihood over its scale; later, times `backward`
    backward: Array  # (rows, Z)


@_compiled
def forward_backward(tables: Tables, data: Sequences, episodes: Array, weights: Array, counts: Tables | None) -> Array:
    """Return the log-likelihood of each of `episodes`, and add their weighted expected counts to any `counts`."""
    states = tables.initial.shape[1]
    actions, used = len(tables.logging) - 1, states
    while tables.logging[-1, used - 1] == 0:
        used -= 1
    reverse = np.empty_like(tables.transition)
    for first in range(0, actions * states, states):
        for i in range(states):
            for j in range(states):
                reverse[first + j, i] = tables.transition[first + i, j]
    longest = total = 0
    for episode in episodes:
        rows = data.starts[episode + 1] - data.starts[episode]
        longest, total = max(longest, rows), total + rows
    # Long episodes get a larger chunk, or too few would go side by side to fill a product.
    capacity = max(longest, min(total, max(CHUNK_ROWS, min(16 * longest, 16 * CHUNK_ROWS))))
    work = _Work(_empty(capacity, states), _empty(capacity, states), _empty(capacity, states))
    log_likelihood = np.zeros(len(episodes))
    first = 0
    while first < len(episodes):
        chunk = _lay_out(data, episodes[first:], capacity, actions, used)
        last = first + len(chunk.starts) - 1
        _forward(tables, data, chunk, work, log_likelihood[first:last])
        if counts is not None:
            _backward(reverse, chunk, work, weights[first:last])
            _count(tables, data, chunk, work, counts)
        first = last
    return log_likelihood


@_inner
def _zeros(rows: int, states: int) -> Array:
    matrix = _empty(rows, states)
    for row in range(rows):
        for j in range(0, states, LANES):
            store(matrix, row, j, splat(0))
    return matrix


@_inner
def _empty(rows: int, states: int) -> Array:
    """Return a matrix that starts on a cache line, so that no vector straddles two."""
    flat = np.empty(rows * states + LANES, dtype=np.float32)
    skip = (LANES - np.int64(flat.ctypes.data) // 4 % LANES) % LANES
    return flat[skip : skip + rows * states].reshape(rows, states)


@_inner
def _lay_out(data: Sequences, episodes: Array, capacity: int, actions: int, used: int) -> _Chunk:
    """Take as many of `episodes` as fit, and group their rows by a counting sort."""
    starts, sources = np.zeros(capacity + 1, dtype=np.int64), np.empty(capacity, dtype=np.int64)
    taken = horizon = 0
    for episode in episodes:
        rows = data.starts[episode + 1] - data.starts[episode]
        if starts[taken] + rows > capacity:
            break
        for time in range(rows):
            sources[starts[taken] + time] = data.starts[episode] + time
        starts[taken + 1] = starts[taken] + rows
        taken, horizon = taken + 1, max(horizon, rows - 1)
    bounds, grouped = np.zeros(actions * horizon + 2, dtype=np.int64), np.empty(capacity, dtype=np.int64)
    for episode in range(taken):
        for row in range(starts[episode], starts[episode + 1] - 1):
            bounds[data.actions[sources[row]] * horizon + row - starts[episode] + 2] += 1
    for group in range(2, len(bounds)):
        bounds[group] += bounds[group - 1]
    for episode in range(taken):
        for row in range(starts[episode], starts[episode + 1] - 1):
            group = data.actions[sources[row]] * horizon + row - starts[episode] + 1
            grouped[bounds[group]] = row
            bounds[group] += 1
    return _Chunk(starts[: taken + 1], sources, grouped, bounds, horizon, used)


@_inner
def _forward(tables: Tables, data: Sequences, chunk: _Chunk, work: _Work, log_likelihood: Array) -> None:
    forward, evidence, emission, symbols = work.forward, work.evidence, tables.emission, data.symbols
    states, channels = forward.shape[1], symbols.shape[1]
    pending = np.ones(len(log_likelihood))  # scales are multiplied up, since a logarithm is slow
    for row in chunk.starts[:-1]:
        for j in range(0, states, LANES):
            store(forward, row, j, load(tables.initial, 0, j))
    for time in range(chunk.horizon + 1):
        for episode in range(len(log_likelihood)):
            row = chunk.starts[episode] + time
            if row >= chunk.starts[episode + 1]:
                continue
            source = chunk.sources[row]
            for j in range(0, states, LANES):
                store(evidence, row, j, load(tables.logging, data.choices[source], j))
            for first in range(0, channels, _CHANNELS_PER_SCALING):
                total = splat(0)
                for j in range(0, states, LANES):
                    product = load(evidence, row, j)
                    for channel in range(first, min(first + _CHANNELS_PER_SCALING, channels)):
                        product *= load(emission, symbols[source, channel], j)
                    store(evidence, row, j, product)
                    total += product * load(forward, row, j)
                scale = max(lane_sum(total), np.float32(1e-36))
                inverse = splat(np.float32(1) / scale)
                for j in range(0, states, LANES):
                    store(evidence, row, j, load(evidence, row, j) * inverse)
                pending[episode] *= scale
                if pending[episode] < 1e-200:
                    log_likelihood[episode] += np.log(pending[episode])
                    pending[episode] = 1
            for j in range(0, states, LANES):
                store(forward, row, j, load(forward, row, j) * load(evidence, row, j) + splat(_TINY))
        if time < chunk.horizon:
            _multiply(forward, 0, tables.transition, forward, 1, chunk, time)
    for episode in range(len(log_likelihood)):
        log_likelihood[episode] += np.log(pending[episode])


@_inner
def _backward(reverse: Array, chunk: _Chunk, work: _Work, weights: Array) -> None:
    """An episode's weight starts its backward message, and so scales all of its counts."""
    evidence, backward = work.evidence, work.backward
    states = backward.shape[1]
    for episode in range(len(weights)):
        for j in range(0, states, LANES):
            store(backward, chunk.starts[episode + 1] - 1, j, splat(weights[episode]))
    for time in range(chunk.horizon, 0, -1):
        for episode in range(len(weights)):
            row = chunk.starts[episode] + time
            if row < chunk.starts[episode + 1]:
                for j in range(0, states, LANES):
                    store(evidence, row, j, load(evidence, row, j) * load(backward, row, j) + splat(_TINY))
        _multiply(evidence, 1, reverse, backward, 0, chunk, time - 1)


@_inlined
def _multiply(source: Array, read: int, matrices: Array, target: Array, write: int, chunk: _Chunk, time: int) -> None:
    """Set `target[row + write] = source[row + read] @ matrices[action]` for the rows of one time, four at once."""
    states, rows = source.shape[1], chunk.grouped
    for action in range(len(matrices) // states):
        first, last = chunk.bounds[action * chunk.horizon + time], chunk.bounds[action * chunk.horizon + time + 1] - 1
        for k in range(first, last + 1, 4):
            a, b, c, d = rows[k], rows[min(k + 1, last)], rows[min(k + 2, last)], rows[min(k + 3, last)]
            for j in range(0, states, LANES):
                sum_a = sum_b = sum_c = sum_d = splat(0)
                for i in range(chunk.used):
                    entries = load(matrices, action * states + i, j)
                    sum_a += broadcast(source, a + read, i) * entries
                    sum_b += broadcast(source, b + read, i) * entries
                    sum_c += broadcast(source, c + read, i) * entries
                    sum_d += broadcast(source, d + read, i) * entries
                store(target, a + write, j, sum_a)
                store(target, b + write, j, sum_b)
                store(target, c + write, j, sum_c)
                store(target, d + write, j, sum_d)


@_inner
def _count(tables: Tables, data: Sequences, chunk: _Chunk, work: _Work, counts: Tables) -> None:
    """Sum one chunk in float32, and add it to the totals in float64."""
    forward, backward = work.forward, work.backward
    states = forward.shape[1]
    emitted, chosen = _zeros(len(counts.emission), states), _zeros(len(counts.logging), states)
    for row in range(chunk.starts[-1]):
        source = chunk.sources[row]
        for j in range(0, states, LANES):
            posterior = load(forward, row, j) * load(backward, row, j)
            store(chosen, data.choices[source], j, load(chosen, data.choices[source], j) + posterior)
            for channel in range(data.symbols.shape[1]):
                symbol = data.symbols[source, channel]
                store(emitted, symbol, j, load(emitted, symbol, j) + posterior)
    for total, part in ((counts.emission, emitted), (counts.logging, chosen)):
        for row in range(len(part)):
            for state in range(states):
                total[row, state] += part[row, state]
    for row in chunk.starts[:-1]:
        for state in range(states):
            counts.initial[0, state] += forward[row, state] * backward[row, state]
    for action in range(len(counts.logging) - 1):
        rows = chunk.grouped[chunk.bounds[action * chunk.horizon] : chunk.bounds[(action + 1) * chunk.horizon]]
        pairs = _outer_sum(forward, work.evidence, rows, chunk.used)
        for i in range(chunk.used):
            for j in range(states):
                counts.transition[action * states + i, j] += pairs[i, j] * tables.transition[action * states + i, j]


@_inner
def _outer_sum(left: Array, right: Array, rows: Array, used: int) -> Array:
    """Return the sum over `rows` of the outer product of `left[row]` and `right[row + 1]`."""
    states = left.shape[1]
    total = _zeros(states, states)
    for first in range(0, len(rows), 32):  # few enough rows to stay in the nearest cache
        for i in range(0, used, 4):
            for j in range(0, states, LANES):
                a, b, c, d = load(total, i, j), load(total, i + 1, j), load(total, i + 2, j), load(total, i + 3, j)
                for k in range(first, min(first + 32, len(rows))):
                    row = rows[np.uint64(k)]
                    entries = load(right, row + 1, j)
                    a += broadcast(left, row, i) * entries
                    b += broadcast(left, row, i + 1) * entries
                    c += broadcast(left, row, i + 2) * entries
                    d += broadcast(left, row, i + 3) * entries
                store(total, i, j, a)
                store(total, i + 1, j, b)
                store(total, i + 2, j, c)
                store(total, i + 3, j, d)
    return total
