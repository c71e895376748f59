"""The loss of a location-scale mechanism and its gradient, compiled. In torch they cost twice what the network does."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rayca.core.compiling import compiled
from rayca.core.types import Array
from rayca.methods.structural.model.mechanisms import LOG_SCALE_LIMIT

_SMALL_ERROR, _SCALE_WEIGHT, _NARROWEST = 0.1, 0.01, 0.03


class Batch(NamedTuple):
    targets: Array  # (N, effects)
    domains: Array  # (N,)
    nudged: Array  # (N,): these rows say nothing of the noise
    shifts: Array  # (effects,): whether the domain is a parent
    mean_first: bool  # the location is fitted by its error, since a likelihood lets it give up and call that noise


@compiled()
def components(raw: Array) -> tuple[Array, Array, Array, float, float]:
    """Return a mixture's weights, means and deviations from `raw`, (3, components), and its own mean and deviation."""
    weights, deviations = np.exp(raw[0] - raw[0].max()), np.exp(raw[2]) + _NARROWEST
    weights /= weights.sum()
    mean = (weights * raw[1]).sum()
    return weights, raw[1], deviations, mean, np.sqrt((weights * ((raw[1] - mean) ** 2 + deviations**2)).sum())


@compiled()
def _minus_log_density(noise: Array, counted: Array, raw: Array, raw_slope: Array) -> tuple[float, Array]:
    """Return the weighted sum of minus the log density, under the mixture moved to mean 0 and variance 1.

    The slope in the noise comes second, and that in `raw` is written to `raw_slope`.
    """
    weights, means, deviations, mean, spread = components(raw)
    heights = np.log(weights / deviations / np.sqrt(2 * np.pi))
    distances, shares = np.empty(len(means)), np.empty(len(means))
    total, of_mean, of_spread, slope = 0.0, 0.0, 0.0, np.zeros(len(noise))
    for row in np.flatnonzero(counted):
        highest, density, pull = -np.inf, 0.0, 0.0
        for at in range(len(means)):
            distances[at] = (noise[row] * spread + mean - means[at]) / deviations[at]
            shares[at] = heights[at] - distances[at] ** 2 / 2
            highest = max(highest, shares[at])
        for at in range(len(means)):
            shares[at] = np.exp(shares[at] - highest)
            density += shares[at]
        for at in range(len(means)):
            share = counted[row] * shares[at] / density
            pull += share * distances[at] / deviations[at]
            raw_slope[0, at] += counted[row] * weights[at] - share
            raw_slope[1, at] -= share * distances[at] / deviations[at]
            raw_slope[2, at] -= share * (distances[at] ** 2 - 1) / deviations[at]
        total -= counted[row] * (highest + np.log(density * spread))
        slope[row], of_mean = pull * spread, of_mean + pull
        of_spread += pull * noise[row] - counted[row] / spread
    for at in range(len(means)):
        apart, pull = means[at] - mean, weights[at] * of_spread / spread
        raw_slope[0, at] += of_mean * weights[at] * apart + pull * (apart**2 + deviations[at] ** 2 - spread**2) / 2
        raw_slope[1, at] += of_mean * weights[at] + pull * apart
        raw_slope[2, at] = (raw_slope[2, at] + pull * deviations[at]) * (deviations[at] - _NARROWEST)
    return total, slope


@compiled()
def loss_and_slopes(batch: Batch, heads: Array, embeddings: Array, raw: Array) -> tuple[float, tuple[Array, ...]]:
    """`heads` is (effects, N, 2 * (1 + coordinates)), and `raw` (effects, 3, components), with none for no noise."""
    (effects, rows, _), size, total = heads.shape, embeddings.shape[1], 0.0
    of_heads, of_embeddings, of_raw = np.zeros_like(heads), np.zeros_like(embeddings), np.zeros(raw.shape)
    share = 1 / (effects * max(rows, 1))
    counted = np.full(rows, share * (_SCALE_WEIGHT if batch.mean_first else 1)) * (raw.size > 0) * ~batch.nudged
    error, squashed, narrowness, pull = np.empty(rows), np.empty(rows), np.empty(rows), np.zeros(rows)
    for effect in range(effects):
        own, used = heads[effect], size * batch.shifts[effect]
        for row in range(rows):
            location, log_scale = own[row, 0], own[row, 1 + size]
            for at in range(used):
                location += own[row, 1 + at] * embeddings[batch.domains[row], at]
                log_scale += own[row, 2 + size + at] * embeddings[batch.domains[row], at]
            error[row], squashed[row] = batch.targets[row, effect] - location, np.tanh(log_scale / LOG_SCALE_LIMIT)
            narrowness[row] = np.exp(-LOG_SCALE_LIMIT * squashed[row])
        if raw.size:
            unlikelihood, pull = _minus_log_density(
                error * narrowness, counted, raw[effect].astype(np.float64), of_raw[effect]
            )
            total += unlikelihood
        for row in range(rows):
            total += counted[row] * LOG_SCALE_LIMIT * squashed[row]
            of_location = -pull[row] * narrowness[row]
            of_scale = (counted[row] + of_location * error[row]) * (1 - squashed[row] ** 2)
            if not raw.size:
                total, of_location = total + share * error[row] ** 2, -2 * share * error[row]
            elif batch.mean_first:
                distance = np.sqrt(error[row] ** 2 + _SMALL_ERROR**2)
                total, of_location = total + share * distance, -share * error[row] / distance
            of_heads[effect, row, 0], of_heads[effect, row, 1 + size] = of_location, of_scale
            for at in range(used):
                place = embeddings[batch.domains[row], at]
                of_heads[effect, row, 1 + at], of_heads[effect, row, 2 + size + at] = (
                    of_location * place,
                    of_scale * place,
                )
                of_embeddings[batch.domains[row], at] += (
                    of_location * own[row, 1 + at] + of_scale * own[row, 2 + size + at]
                )
    return total, (of_heads, of_embeddings, of_raw.astype(raw.dtype))
