"""Turning the episodes into those of the problem that the user states: its actions, steps, reward and endings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Column, Episodes, ragged_range
from rayca.errors import InputError, printable, quoted
from rayca.methods.structural.model.formulas import step_formula
from rayca.methods.structural.sensors import measured
from rayca.methods.structural.settings import StructuralSettings


def prepared(episodes: Episodes, settings: StructuralSettings) -> tuple[Episodes, Array]:
    """Return the episodes, and which of the given ones each comes from."""
    episodes, origins = _as_amounts(episodes, settings), np.arange(len(episodes))
    if settings.stride and settings.stride > 1:
        origins = np.flatnonzero(episodes.lengths >= settings.stride)
        episodes = _strided(episodes.select(origins), settings.stride)
    episodes = episodes if settings.as_recorded else measured(episodes)
    if settings.reward_formula:
        schema = replace(episodes.schema, reward=episodes.schema.reward or "reward")
        episodes = replace(episodes, schema=schema, rewards=at_each_step(settings.reward_formula, episodes))
    if settings.terminate_when:
        episodes, parts = _ended(episodes, at_each_step(settings.terminate_when, episodes) != 0)
        origins = origins[parts]
    return episodes, origins


def at_each_step(text: str, episodes: Episodes) -> Array:
    """A measurement that was not recorded, as the last often is not, is taken to be the one before."""
    seen, rows, steps = episodes.observations, episodes.row_of_step, np.arange(len(episodes.actions))
    latest = np.maximum.accumulate(np.where(np.isnan(seen), 0, np.arange(len(seen))[:, None]))
    seen = np.take_along_axis(seen, np.maximum(latest, np.isnan(seen).argmin(axis=0)), axis=0)
    before = np.maximum(steps - 1, episodes.first_steps[episodes.episode_of_step])
    table = np.hstack([seen[rows + 1], episodes.actions, seen[rows], episodes.actions[before]])
    formula = step_formula(text, episodes.schema)
    if (bad := ~(np.abs(values := formula(table)) < 1e30)).any():
        cells = (f"{formula.columns[at].name} is {table[bad.argmax(), at]:g}" for at in sorted(formula.used))
        raise InputError(
            f'the formula "{printable(text)}" has no finite value at {bad.sum():,} steps, such as one where '
            f"{printable(' and '.join(cells)) or 'anything happens'}.\nMake it finite for every step."
        )
    return values


def _as_amounts(episodes: Episodes, settings: StructuralSettings) -> Episodes:
    """An action with a range is continuous, however few values it took."""
    columns, actions, notes = list(episodes.schema.actions), episodes.actions, episodes.warnings
    for at in settings.ranges(episodes.schema):
        name, labels = columns[at].name, columns[at].labels
        notes = tuple(note for note in notes if not (quoted(name) in note and "--action-kind" in note))
        if labels and any(isinstance(label, str) for label in labels):
            raise InputError(f"--action-range: {quoted(name)} holds labels.\nOnly an amount has a range.")
        if labels:
            actions, columns[at] = actions.copy(), Column(name)
            actions[:, at] = np.array(labels, dtype=float)[actions[:, at].astype(int)]
    return replace(episodes, schema=replace(episodes.schema, actions=tuple(columns)), actions=actions, warnings=notes)


def _strided(episodes: Episodes, stride: int) -> Episodes:
    """Amounts are averaged over a step and rewards added up. A short step counts only if it ends the episode."""
    if not len(episodes):
        raise InputError(f"--stride: no episode has {stride:,} decisions.\nLower it.")
    lengths = np.where(episodes.terminated, -(-episodes.lengths // stride), episodes.lengths // stride)
    owner = np.repeat(np.arange(len(episodes)), lengths + 1)
    times = np.minimum(stride * ragged_range(0 * lengths, lengths + 1), episodes.lengths[owner])
    edges, within = episodes.first_steps[owner] + times, np.diff(owner) == 0
    first, end = edges[:-1][within], edges[1:][within]
    both = np.column_stack([episodes.actions, episodes.rewards])
    totals = np.add.reduceat(np.pad(both, ((0, 1), (0, 0))), edges)[:-1][within]
    labelled = [column.labels is not None for column in episodes.schema.actions]
    return replace(
        episodes,
        lengths=lengths,
        observations=episodes.observations[edges + owner],
        actions=np.where(labelled, episodes.actions[first], totals[:, :-1] / (end - first)[:, None]),
        rewards=totals[:, -1],
        propensities=None if episodes.propensities is None else episodes.propensities[first],
    )


def _ended(episodes: Episodes, stops: Array) -> tuple[Episodes, Array]:
    """End an episode where the condition begins to hold, and begin another once it no longer does."""
    owner = episodes.episode_of_step
    first = np.diff(owner, prepend=-1) != 0
    kept = np.flatnonzero(first | ~np.roll(stops, 1))
    starts = np.flatnonzero(first[kept] | np.roll(stops[kept], 1))
    lengths, origins = np.diff(starts, append=len(kept)), owner[kept[starts]]
    last = kept[starts + lengths - 1]
    parts = replace(
        episodes,
        lengths=lengths,
        observations=episodes.observations[ragged_range(episodes.row_of_step[kept[starts]], lengths + 1)],
        actions=episodes.actions[kept],
        rewards=episodes.rewards[kept],
        terminated=stops[last] | (episodes.terminated[origins] & np.roll(first, -1)[last]),
        confounded=episodes.confounded[origins],
        domains=episodes.domains[origins],
        propensities=None if episodes.propensities is None else episodes.propensities[kept],
        clusters=None,
        files=None,
    )
    return parts, origins
