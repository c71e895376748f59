"""The types that every layer shares."""

from __future__ import annotations

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Label = str | int | float | bool
Rng = np.random.Generator

UNSEEN = -1.0
"""The code of a label that a column does not have. NaN, by contrast, means not recorded."""

MAX_STAGES = 3
"""Up to so many decisions are stages, each of which may have its own columns, actions and chances."""

ARMS = ("today", "policy")
"""Those of a roll-out."""

FLAG_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
"""The ways in which files say no and yes."""

# A leading zero marks a code, such as 007, which is not the number 7.
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def stream(seed: int, stage: str, block: int = 0) -> Rng:
    """Return the random stream of one block of one stage, whatever the method or order of work."""
    return np.random.default_rng([seed, zlib.crc32(stage.encode()), block])


def as_label(cell: object) -> Label:
    """Return a cell as a label: the texts `1` and `1.0` and the float 1.0 are all the number 1."""
    value = cell.item() if isinstance(cell, np.generic) else cell
    if not isinstance(value, int | float):
        text = unicodedata.normalize("NFC", str(value).strip())
        if not _PLAIN_NUMBER.fullmatch(text) or len(text) > 40:
            return text
        value = int(text) if text.lstrip("+-").isdigit() else float(text)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def label_key(cell: object) -> str:
    """Return the text by which two spellings of one label are recognised as the same."""
    text = str(as_label(cell))
    return text.lower() if text.lower() in ("true", "false") else text


def unused_name(name: str, taken: set[str]) -> str:
    return unused_name(name + "_", taken) if name in taken else name


@dataclass(frozen=True)
class Column:
    """One of the user's columns. Arrays hold its numbers or, if it has labels, their positions."""

    name: str
    labels: tuple[Label, ...] | None = None

    @cached_property
    def _codes(self) -> dict[str, float]:
        """A column of a no and a yes takes them in any spelling."""
        codes = {label_key(label): float(code) for code, label in enumerate(self.labels or ())}
        plain = {key.lower(): code for key, code in codes.items()}
        if len(codes) == 2 and (pair := next((each for each in FLAG_PAIRS if plain.keys() == set(each)), None)):
            words = ((word, plain[own]) for other in FLAG_PAIRS for word, own in zip(other, pair, strict=True))
            return {form: code for word, code in words for form in (word, word.upper(), word.title())}
        return codes

    def encode(self, cell: Any) -> float:
        """Return the array value of a cell in the user's terms."""
        return float(cell) if self.labels is None else self._codes.get(label_key(cell), UNSEEN)

    def decode(self, value: float) -> Label:
        """Return an array value in the user's terms."""
        return float(value) if self.labels is None else self.labels[int(value)]


@dataclass(frozen=True)
class Schema:
    """The user's names and labels for what the arrays hold."""

    observations: tuple[Column, ...]
    actions: tuple[Column, ...]
    reward: str | None = "reward"
    domain: Column | None = None

    def action_name(self, action: Array) -> str:
        return ",".join(str(column.decode(value)) for column, value in zip(self.actions, action, strict=True))


class Dropout(NamedTuple):
    """One file's episodes that were left out for lack of an outcome."""

    lost: int
    size: int  # or 0, where nothing is known of the file
    arms: tuple[tuple[str, int, int], ...] = ()  # each one's name, losses and size, where their shares differ
    confounded: bool = False
    today: bool = False  # the file shows today's practice


class Objection(NamedTuple):
    """Why a file will not do as it is, by what it held beside its episodes."""

    message: str
    unconfounded: bool  # it holds only if the file's actions are taken to rest on the recorded columns


@dataclass(frozen=True, eq=False)
class Episodes:
    """Ragged episodes, laid end to end: each has T actions and rewards, and T + 1 observations.

    An observation that was not recorded, as the last one often is not, is NaN.
    """

    schema: Schema
    lengths: Array  # (episodes,)
    observations: Array  # (steps + episodes, observation columns)
    actions: Array  # (steps, action columns)
    rewards: Array  # (steps,)
    terminated: Array  # (episodes,): ended by itself, and was not cut off
    confounded: Array  # (episodes,): the actions may rest on something unrecorded
    domains: Array  # (episodes,): position in the domain's labels
    warnings: tuple[str, ...] = ()
    propensities: Array | None = None  # (steps,): the known chance of the action taken, or NaN
    clusters: Array | None = None  # (episodes,): a number for the unit whose episodes move together, or -1
    files: Array | None = None  # (episodes,): which of several files each was read from
    dropouts: tuple[Dropout, ...] = ()
    objections: tuple[Objection, ...] = ()  # from `rayca.read`, which does not know what the file will serve as
    weights: Array | None = None  # (episodes,): how much of the population each stands for; 1 on average in a file
    received: Array | None = None  # (episodes,): the action that was really taken, where another may have been assigned
    durations: Array | None = None  # (episodes,): how long each was followed, where the reward is a time
    events: Array | None = None  # (episodes,): whether that time ended in the event
    follow_up: float | None = None  # once set, each reward is an unbiased score for the time to the event, up to this
    extremes: tuple[float, ...] = ()  # rewards of a large input of single decisions, which these may lack

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {len(self.actions)} steps, {self.schema})"

    @cached_property
    def first_steps(self) -> Array:
        """Where each episode starts in `actions` and `rewards`."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def first_rows(self) -> Array:
        """Where each episode starts in `observations`."""
        return self.first_steps + np.arange(len(self))

    @cached_property
    def episode_of_step(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def last_steps(self) -> Array:
        return self.first_steps + self.lengths - 1

    @cached_property
    def times(self) -> Array:
        """How many steps of its episode came before each."""
        return np.arange(len(self.actions)) - self.first_steps[self.episode_of_step]

    @property
    def stages(self) -> Array:
        """The stage of each step, or 0 throughout where the episodes are too long to have stages."""
        return self.times * (self.lengths.max() <= MAX_STAGES)

    @cached_property
    def ended(self) -> Array:
        """Which steps end their episode by themselves."""
        return (self.terminated[self.episode_of_step]) & (self.times + 1 == self.lengths[self.episode_of_step])

    @cached_property
    def row_of_step(self) -> Array:
        """The row of `observations` seen before each action; the next row is what followed."""
        return np.arange(len(self.actions)) + self.episode_of_step

    @property
    def returns(self) -> Array:
        return np.bincount(self.episode_of_step, self.rewards, len(self))

    @cached_property
    def chances_vary(self) -> bool:
        """Whether the propensities say more than a coin's would, which has one chance for each action."""
        if self.propensities is None:
            return False
        known = ~np.isnan(self.propensities) & ~self.confounded[self.episode_of_step]
        pairs = np.unique(np.column_stack([self.actions[known], self.propensities[known].round(4)]), axis=0)
        return len(np.unique(pairs[:, :-1], axis=0)) < len(pairs) or pairs[:, -1].sum() > 1.02

    @property
    def steered(self) -> Array:
        """Which episodes come from a trial that mostly followed a policy. A lopsided coin is no policy."""
        if self.propensities is None:
            return np.zeros(len(self), dtype=bool)
        known = ~np.isnan(self.propensities) & ~self.confounded[self.episode_of_step]
        return known[self.first_steps] & (
            4 * (self.propensities[known] > 0.9).sum() > known.sum() and self.chances_vary
        )

    def select(self, which: Array | slice) -> Episodes:
        """Return the episodes picked by a mask, a slice or positions, in that order."""
        lengths, starts = self.lengths[which], self.first_rows[which]
        steps, rows = ragged_range(self.first_steps[which], lengths), ragged_range(starts, lengths + 1)
        unbroken = len(rows) and (np.diff(rows) == 1).all()  # then a large table need not be copied
        return replace(
            self,
            lengths=lengths,
            observations=self.observations[rows[0] : rows[-1] + 1]
            if unbroken
            else self.observations.take(rows, axis=0),
            actions=self.actions.take(steps, axis=0),
            rewards=self.rewards[steps],
            terminated=self.terminated[which],
            confounded=self.confounded[which],
            domains=self.domains[which],
            propensities=_picked(self.propensities, steps),
            **_optional_of(self, which),
        )

    def marked(self, *, confounded: bool) -> Episodes:
        return replace(self, confounded=np.full(len(self), confounded))

    def fingerprint(self) -> str:
        """Return a hash of the contents."""
        digest = hashlib.sha256(repr(self.schema).encode())
        for name in (*_EPISODE_ARRAYS, "propensities", *_IF_ABSENT):
            if (values := getattr(self, name)) is not None:
                digest.update(np.ascontiguousarray(values, dtype=float).data)
        return digest.hexdigest()[:16]


_EPISODE_ARRAYS = ("lengths", "observations", "actions", "rewards", "terminated", "confounded", "domains")
# The optional arrays that have an entry for each episode, and what stands for it where one file of several lacks it.
_IF_ABSENT = {"clusters": -1, "files": 0, "weights": 1.0, "received": np.nan, "durations": np.nan, "events": True}


def _optional_of(episodes: Episodes, which: Array | slice) -> dict[str, Any]:
    return {name: _picked(getattr(episodes, name), which) for name in _IF_ABSENT}


def _picked(values: Array | None, which: Array | slice) -> Array | None:
    return None if values is None else values[which]


def concatenate(parts: Sequence[Episodes]) -> Episodes:
    """Join sets of episodes that have one schema."""
    if len(parts) == 1:
        return parts[0]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _EPISODE_ARRAYS}
    for name, unknown in {"propensities": np.nan, **_IF_ABSENT}.items():
        if any(getattr(part, name) is not None for part in parts):
            pairs = ((getattr(part, name), len(part if name in _IF_ABSENT else part.rewards)) for part in parts)
            arrays[name] = np.concatenate([np.full(size, unknown) if own is None else own for own, size in pairs])
    warnings, dropouts = (sum((getattr(part, name) for part in parts), ()) for name in ("warnings", "dropouts"))
    arrays |= {"follow_up": parts[0].follow_up, "extremes": sum((part.extremes for part in parts), ())}
    return Episodes(parts[0].schema, warnings=warnings, dropouts=tuple(dict.fromkeys(dropouts)), **arrays)


def in_stretches(data: Episodes, pieces: Array) -> Episodes:
    """Cut each episode into so many of about equal length."""
    whole, number = np.repeat(np.arange(len(data)), pieces), ragged_range(np.zeros_like(pieces), pieces)
    first, end = ((number + ahead) * data.lengths[whole] // pieces[whole] for ahead in (0, 1))
    return replace(
        data,
        lengths=end - first,
        observations=data.observations[ragged_range(data.first_rows[whole] + first, end - first + 1)],
        terminated=data.terminated[whole] & (end == data.lengths[whole]),
        confounded=data.confounded[whole],
        domains=data.domains[whole],
        **_optional_of(data, whole),
    )


def cut_off(episodes: Episodes, limits: Array) -> Episodes:
    """Keep at most so many decisions of each episode."""
    lengths = np.minimum(episodes.lengths, limits)
    steps = ragged_range(episodes.first_steps, lengths)
    return replace(
        episodes,
        lengths=lengths,
        observations=episodes.observations[ragged_range(episodes.first_rows, lengths + 1)],
        actions=episodes.actions[steps],
        rewards=episodes.rewards[steps],
        propensities=_picked(episodes.propensities, steps),
        terminated=episodes.terminated & (lengths == episodes.lengths),
    )


def ragged_range(starts: Array, lengths: Array) -> Array:
    """Return `range(start, start + length)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class Step(NamedTuple):
    """What a batch of actions led to."""

    state: Array
    observation: Array
    reward: Array
    terminated: Array
    truncated: Array | bool = False  # cut off before the horizon, which only a Gymnasium environment does


class Simulator(Protocol):
    """A task or a fitted model, stepped in batches. The first axis of every array is the batch."""

    @property
    def schema(self) -> Schema: ...

    @property
    def horizon(self) -> int: ...

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        """Return the first states and observations of `count` episodes."""

    def step(self, state: Array, action: Array, rng: Rng) -> Step: ...


class Filter(Protocol):
    """Turns a history into the features that a policy acts on, in batches."""

    @property
    def schema(self) -> Schema: ...

    def start(self, observation: Array) -> Array:
        """Return the memory after the first observation."""

    def update(self, memory: Array, action: Array, observation: Array, reward: Array) -> Array:
        """Return the memory after one more decision that did not end the episode."""

    def features(self, memory: Array) -> Array: ...

    def unfamiliar(self, observation: Array) -> Array:
        """Return, shaped like `observation`, which values lie outside the fitted data."""


Behaviour = Callable[[Array, Array, Array, Rng], Array]
"""Picks actions from (hidden state, observation, last reward, generator). Only experts use the state."""
