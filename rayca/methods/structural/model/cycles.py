"""Taking out a cycle of the clock, such as a day's. Two series that follow it would seem to drive each other."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import signal

from rayca.core.types import Array, Episodes
from rayca.methods.structural.model.transitions import varies

_FEWEST_ROWS, _FEWEST_CYCLES, _HARMONICS, _FINER = 200, 4, 6, 257
_COMPARED, _AGREEING = 4, 0.02
_LARGE, _SHARP = 0.05, 20  # a line holds this share of a column's variance, and stands so far above its neighbours
_TEST_SIGNAL, _EXACT = (
    0.1,
    1e-3,
)  # of an action's variance, and of a measurement's: with less left, the cycle is all there is


def without_cycle(episodes: Episodes) -> tuple[Episodes, float | None]:
    """Return the episodes less the cycle, and its period in rows. Each episode has a phase of its own."""
    longest = np.argsort(-episodes.lengths, kind="stable")[:_COMPARED]
    longest = longest[episodes.lengths[longest] >= max(_FEWEST_ROWS, episodes.lengths.max() / 2)]
    periods = np.array([_period(episodes.select(at[None]).observations[:-1]) for at in longest], dtype=float)
    # A plant's own swings differ from one episode to the next, and the clock does not.
    if not (len(periods) and np.ptp(periods) < _AGREEING * periods[0]):
        return episodes, None
    period = float(periods[0])
    kept = episodes.select(episodes.lengths >= _FEWEST_CYCLES * period)
    amounts = np.array([column.labels is None for column in kept.schema.actions], dtype=bool)
    observations, actions = kept.observations.copy(), kept.actions.copy()
    for row, step, length in zip(kept.first_rows, kept.first_steps, kept.lengths, strict=True):
        observations[row : row + length + 1] = _residual(observations[row : row + length + 1], period)
        actions[step : step + length, amounts] = _residual(actions[step : step + length, amounts], period)
    if (
        2 * len(kept.actions) < len(episodes.actions)
        or (actions.var(axis=0) < _TEST_SIGNAL * kept.actions.var(axis=0)).any()
        or (np.nanvar(observations, axis=0) < _EXACT * np.nanvar(kept.observations, axis=0)).all()
    ):
        return episodes, None
    return replace(kept, observations=observations, actions=actions), period


def _period(series: Array) -> float | None:
    """Return that of the largest sharp line in any column's spectrum."""
    filled = pd.DataFrame(series).interpolate(limit_direction="both").fillna(0).to_numpy()
    filled = filled[:, varies(filled)]
    if filled.shape[1] < 2:
        return None
    power = signal.periodogram(filled, window="hann", detrend="linear", axis=0)[1]
    lines = []
    for column, own in zip(filled.T, (power / np.maximum(power.sum(axis=0), 1e-300)).T, strict=True):
        at = _FEWEST_CYCLES + int(own[_FEWEST_CYCLES:].argmax())
        beside = np.concatenate([own[max(at - 8, 1) : at - 2], own[at + 3 : at + 9]])
        if own[at] > max(_LARGE, _SHARP * np.median(beside)):
            finer = (at + np.linspace(-1, 1, _FINER)) / len(column)
            heights = signal.zoom_fft(signal.detrend(column), finer[[0, -1]], len(finer), fs=1, endpoint=True)
            lines.append((own[at], 1 / finer[np.abs(heights).argmax()]))
    return float(max(lines)[1]) if lines else None


def _residual(values: Array, period: float) -> Array:
    phases = 2 * np.pi / period * np.outer(np.arange(len(values)), np.arange(1, min(_HARMONICS, period / 2) + 1))
    waves, mean = np.hstack([np.sin(phases), np.cos(phases)]), np.nanmean(values, axis=0)
    known = ~np.isnan(values).any(axis=1)
    return values - waves @ np.linalg.lstsq(waves[known], (values - mean)[known], rcond=1e-6)[0] * varies(values)
