"""Episodes as rows of (state, action, next state), and those as the inputs of a network."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Schema
from rayca.errors import InputError, quoted
from rayca.methods.structural.model.history import History, action_tables, encoded_actions

MIN_TRANSITIONS = 50
MAX_INPUTS = 1000
REACTING = 0.75  # a controller chose the actions if the state leaves less than this share of their variance
_MIN_BLOCKS = 40
_STARTS_PER_DOMAIN = 1000


@dataclass(frozen=True, eq=False)
class Transitions:
    """A row for each decision. `following` is NaN where the next observation was not recorded."""

    state: Array  # the observation, and any history
    action: Array
    following: Array
    reward: Array
    terminated: Array
    domain: Array
    step: Array  # the position among the episodes' decisions
    block: Array  # rows that are kept together in splits and resamples: an episode, or part of a long one

    @classmethod
    def of(cls, episodes: Episodes, history: History | None = None) -> Transitions:
        rows, episode = episodes.row_of_step, episodes.episode_of_step
        step = np.arange(len(rows))
        time = step - episodes.first_steps[episode]
        longest = len(rows) if len(episodes) >= _MIN_BLOCKS else max(1, len(rows) // _MIN_BLOCKS)
        every_step = cls(
            history.states(episodes) if history else episodes.observations[rows],
            episodes.actions,
            episodes.observations[rows + 1],
            episodes.rewards,
            episodes.terminated[episode] & (time == episodes.lengths[episode] - 1),
            episodes.domains[episode],
            step,
            np.cumsum(time % longest == 0) - 1,
        )
        return every_step.select(is_recorded(every_step.state))

    def __len__(self) -> int:
        return len(self.state)

    def select(self, which: Array) -> Transitions:
        return replace(self, **{field.name: getattr(self, field.name)[which] for field in fields(self)})

    def complete(self) -> Transitions:
        return self.select(is_recorded(self.following))


def first_observations(episodes: Episodes, rng: Rng) -> tuple[Array, Array]:
    """Return a sample of each domain's first complete observations, and their domains."""
    rows = Transitions.of(episodes)
    first = rows.select(rng.permutation(np.unique(episodes.episode_of_step[rows.step], return_index=True)[1]))
    kept = np.concatenate([np.flatnonzero(first.domain == at)[:_STARTS_PER_DOMAIN] for at in np.unique(first.domain)])
    return first.state[kept], first.domain[kept]


def is_recorded(rows: Array) -> Array:
    return np.isnan(rows).sum(axis=1) == 0


def check_continuous(schema: Schema) -> None:
    if not schema.observations:
        raise InputError("the structural model needs measurements, and there are none.\nName them with --obs.")
    if labelled := [column for column in schema.observations if column.labels is not None]:
        raise InputError(
            f"column {quoted(labelled[0].name)}: it holds labels, and the structural model takes measurements.\n"
            "Leave it out of --obs, or name it with --domain if it is the site."
        )


def check_enough(rows: int, inputs: int) -> None:
    if inputs > MAX_INPUTS:
        raise InputError(
            f"the networks would have {inputs:,} inputs, and the limit is {MAX_INPUTS:,}.\nUse fewer columns or lags."
        )
    needed = max(MIN_TRANSITIONS, 5 * inputs)
    if rows < needed:
        raise InputError(
            f"there are {rows} steps with a recorded next observation, and these columns need at least {needed}.\n"
            "Give more rows or fewer columns, and check that --episode or --time puts the rows in sequence."
        )


def varies(values: Array) -> Array:
    """Return which columns change by more than round-off."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    return high - low > 1e-10 * np.maximum(np.abs(low), np.abs(high))


def standard_deviations(values: Array) -> Array:
    """Return each column's standard deviation, or 1 where it is constant."""
    return np.where(varies(values), np.nanstd(values, axis=0), 1.0)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Standardises states and amounts, and gives each label of any other action an input of its own."""

    schema: Schema
    centre: Array
    scale: Array
    history: History | None = None

    @classmethod
    def of(cls, schema: Schema, state: Array, action: Array, history: History | None = None) -> Inputs:
        raw = cls(schema, np.zeros(1), np.ones(1))(state, action)
        return cls(schema, np.nanmean(raw, axis=0), standard_deviations(raw), history)

    @cached_property
    def tables(self) -> list[Array | None]:
        return action_tables(self.schema)

    @cached_property
    def columns(self) -> Array:
        """The observation or action column that each input comes from."""
        seen = len(self.schema.observations)
        widths = [1] * seen + [1 if table is None else table.shape[1] for table in self.tables]
        step = np.repeat(np.arange(len(widths)), widths)
        return np.concatenate([step[:seen], np.tile(step, self.history.lags - 1 if self.history else 0), step[seen:]])

    @property
    def width(self) -> int:
        """Of a state."""
        return len(self.schema.observations) + (len(self.history.blank) if self.history else 0)

    @property
    def remembered(self) -> Array:
        """Which inputs come from earlier steps."""
        places = np.arange(len(self.columns))
        return (places >= len(self.schema.observations)) & (places < self.width)

    def first(self, observation: Array) -> Array:
        """Return the state at the start of an episode."""
        if self.history is None:
            return observation
        return np.hstack([observation, np.tile(self.history.blank, (len(observation), 1))])

    def after(self, state: Array, action: Array, observation: Array) -> Array:
        return self.history.after(state, action, observation) if self.history else observation

    def __call__(self, state: Array, action: Array) -> Array:
        return (np.hstack([state, encoded_actions(self.tables, action)]) - self.centre) / self.scale


def least_squares(
    inputs: Array, targets: Array, mask: Array, target_of: Array | None = None, blur: Array | None = None
) -> Array:
    """Return a regression for each row of `mask`, shape (inputs + 1, masks), with the intercepts last.

    With `blur`, it is as if each input had errors of that size.
    """
    design = np.column_stack([inputs, np.ones(len(inputs))])
    gram, moments = design.T @ design, design.T @ targets
    if blur is not None:
        gram += len(inputs) * np.diag(np.append(blur, 0) ** 2)
    coefficients = np.zeros((design.shape[1], len(mask)))
    for at, row in enumerate(mask):
        used = np.flatnonzero(np.append(row, True))
        target = at if target_of is None else target_of[at]
        coefficients[used, at] = np.linalg.lstsq(gram[np.ix_(used, used)], moments[used, target], rcond=1e-11)[0]
    return coefficients
