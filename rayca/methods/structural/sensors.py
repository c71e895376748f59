"""Stretches that a historian filled in: a sensor's last value held, or a straight line between two readings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.errors import InputError, quoted
from rayca.methods.structural.model.transitions import least_squares

_FEWEST_STRETCHES, _SHORTEST = 3, 4
_LUCK = 0.01  # how many stretches of that length a working sensor would give in the whole log
_CATCHING_UP = 1.5  # times the usual step: what ends a frozen stretch, and does not end a real rest
_FINE = 4  # times the resolution: a coarser sensor shows stairs and straight lines by itself
_MOVING, _FEWEST_LEFT, _EXPLAINED, _ONE_WAY = 0.3, 0.25, 0.01, 0.7
_CURE = "If those are real values, pass --set as_recorded=true."


def measured(episodes: Episodes, stride: int = 1) -> Episodes:
    """Return the episodes with such stretches not recorded, or refuse if little else is left.

    A stretch that is shorter than a step of `stride` rows stays.
    """
    seen, notes = episodes.observations.copy(), []
    for at, column in enumerate(episodes.schema.observations):
        steps = np.full(len(seen), np.nan)  # to each row from the one before
        steps[episodes.row_of_step + 1] = np.diff(seen[:, at])[episodes.row_of_step]
        sizes = np.abs(steps[np.abs(steps) > 0])
        if len(sizes) < max(_MOVING * np.isfinite(steps).sum(), 50):
            continue
        values = np.unique(seen[np.isfinite(seen[:, at]), at])
        resolution = max(np.diff(values).min(), 1e-7 * np.abs(values).max())
        if (usual := float(np.median(sizes))) < _FINE * resolution:
            continue
        found = {
            "keeps its last value": _frozen(seen[:, at], steps, usual, stride),
            "lies on a straight line between readings": _interpolated(episodes, steps, resolution, stride),
        }
        for what, filled in found.items():
            if not filled.any():
                continue
            seen[filled, at], said = (
                np.nan,
                f"column {quoted(column.name)} {what} in {filled.sum():,} of {len(seen):,} rows",
            )
            if (np.isfinite(np.diff(seen[:, at])[episodes.row_of_step])).mean() < _FEWEST_LEFT:
                every = max(2, round(float(np.median(np.diff(np.flatnonzero(~filled))))))
                raise InputError(
                    f"{said}, so too little was measured.\nExport the raw readings, or try --stride {every}. {_CURE}"
                )
            notes.append(f"The {said}, which count as not recorded. {_CURE}")
    return replace(episodes, observations=seen, warnings=(*episodes.warnings, *notes)) if notes else episodes


def _long_runs(flags: Array, stride: int) -> tuple[Array, Array]:
    """Return where the runs begin and end that are too long for chance, going by how often a run has one row."""
    first, end = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).T
    chance = np.clip(2 * (end - first == 1).sum() / max((~flags).sum(), 1), 1e-9, 0.9)
    long = end - first >= max(_SHORTEST, stride, np.log(_LUCK / len(flags)) / np.log(chance))
    return first[long], end[long]


def _rows(first: Array, end: Array, count: int) -> Array:
    return np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(end, minlength=count + 1))[:count] > 0


def _frozen(values: Array, steps: Array, usual: float, stride: int) -> Array:
    """A plant comes back to rest at zero or at a limit, and a sensor sticks wherever it happens to be."""
    levels = [
        each for each in (0, np.nanmin(values), np.nanmax(values)) if (np.diff(1 * (values == each)) > 0).sum() > 1
    ]
    first, end = _long_runs((steps == 0) & ~np.isin(values, levels), stride)
    after = np.abs(np.append(steps, np.nan)[end])
    caught_up = np.isfinite(after).any() and np.nanmedian(after) > _CATCHING_UP * usual
    return _rows(first, end, len(steps)) & caught_up


def _interpolated(episodes: Episodes, steps: Array, resolution: float, stride: int) -> Array:
    """An integrator draws straight lines too, but the inputs give their slopes. A ramp or a fall has few slopes."""
    bends = np.abs(np.diff(steps, append=np.nan))
    first, end = _long_runs((bends <= 2.01 * resolution) & (steps != 0), stride)
    filled, slopes = _rows(first, end, len(steps)), np.round(steps[first] / (_FINE * resolution))
    if len(np.unique(slopes)) < max(_FEWEST_STRETCHES, np.sqrt(len(slopes))) or abs(np.sign(slopes).mean()) > _ONE_WAY:
        return np.zeros_like(filled)
    corners = np.append(bends, np.nan)[np.append(first - 1, end)]
    on_a_line = filled[episodes.row_of_step]
    inputs = np.nan_to_num(np.hstack([episodes.observations[episodes.row_of_step], episodes.actions])[on_a_line])
    wanted = steps[episodes.row_of_step[on_a_line] + 1, None]
    linear = least_squares(inputs := inputs - inputs.mean(axis=0), wanted, np.ones((1, inputs.shape[1]), dtype=bool))
    left = wanted - inputs @ linear[:-1] - linear[-1]
    sharp = (
        np.isfinite(corners).any() and np.nanmedian(corners) > 2 * _FINE * resolution
    )  # a smooth curve has no corners
    return filled & bool(sharp and left.var() > _EXPLAINED * wanted.var())
