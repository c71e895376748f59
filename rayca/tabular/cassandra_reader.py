"""Reading a `.pomdp` file."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rayca.core import store
from rayca.core.types import Array
from rayca.errors import InputError, choices, quoted
from rayca.tabular.cassandra_tokens import Tokens

MAX_CELLS = 2**25
MAX_NAMES = 10_000
_SETS = ("states", "actions", "observations")
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_TOLERANCE = 1e-3  # files in the literature round their probabilities


@dataclass(frozen=True, eq=False)
class PomdpFile:
    """Rewards are kept only for the moves that can happen: a full table would often not fit in memory."""

    states: tuple[str, ...]
    actions: tuple[str, ...]
    observations: tuple[str, ...]
    discount: float
    costs: bool  # the file gives costs, and `rewards` holds their negatives
    start: Array  # (states,)
    transition: Array  # (actions, states, next states)
    sensor: Array  # (actions, next states, observations)
    moves: Array  # (moves, 3): action, state, next state
    rewards: Array  # (moves, observations)
    fingerprint: str


def read_pomdp(path: str | Path) -> PomdpFile:
    with store.local_copy(path) as file:
        return _Reader(Tokens(file)).read()


class _Reader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens, self.names = tokens, dict[str, dict[str, int]]()
        self.discount: float | None = None
        self.costs = False
        self.start: Array | None = None
        self.entries: dict[str, list[tuple[tuple[Any, ...], Any, int]]] = {kind: [] for kind in _AXES}

    def read(self) -> PomdpFile:
        tokens = self.tokens
        while tokens.peek():
            if not tokens.at_statement():
                tokens.refuse(
                    f"{quoted(tokens.peek())} begins no statement", "Begin it with a keyword and a colon, such as T:"
                )
            keyword = tokens.take()
            modifier = None if tokens.peek() == ":" else tokens.take()
            tokens.skip(":")
            if keyword in _SETS:
                self._declare(keyword)
            elif keyword in _AXES:
                self._entry(keyword)
            elif keyword == "start":
                self._start(modifier)
            else:
                self._setting(keyword)
        if absent := [name for name in _SETS if name not in self.names] + ["discount"] * (self.discount is None):
            raise InputError(f'{tokens.file}: there is no line "{absent[0]}:".\nAdd it at the top.')
        states, actions, observations = (tuple(self.names[name]) for name in _SETS)
        transition, sensor = self._probabilities("T"), self._probabilities("O")
        start = np.full(len(states), 1 / len(states)) if self.start is None else self.start
        moves = np.argwhere(transition)
        rewards = self._rewards(moves) * (-1 if self.costs else 1)
        fingerprint = hashlib.sha256(tokens.text.encode(errors="surrogateescape")).hexdigest()[:16]
        return PomdpFile(
            states,
            actions,
            observations,
            self.discount or 0.0,
            self.costs,
            start,
            transition,
            sensor,
            moves,
            rewards + 0.0,
            fingerprint,
        )

    def _setting(self, keyword: str) -> None:
        if keyword == "discount":
            self.discount = float(self.tokens.numbers(()))
            if not 0 <= self.discount <= 1:
                self.tokens.refuse("the discount is not between 0 and 1", "Correct it.", self.tokens.position - 1)
        elif self.tokens.peek() in ("reward", "rewards", "cost", "costs"):
            self.costs = self.tokens.take().startswith("cost")
        else:
            self.tokens.refuse(f"{quoted(self.tokens.peek())} is no kind of value", "Write reward or cost.")

    def _declare(self, kind: str) -> None:
        tokens, first = self.tokens, self.tokens.position - 1
        words = tokens.rest()
        counted = len(words) == 1 and words[0].isascii() and words[0].isdigit()
        size = int(words[0][:18]) if counted else len(words)
        if not 1 <= size <= MAX_NAMES:
            tokens.refuse(f"there are {size:,} {kind}", f"Declare from 1 to {MAX_NAMES:,}.", first)
        if kind in self.names or len(set(words)) < len(words) or "*" in words:
            tokens.refuse(
                f"the {kind} are declared twice, or a name is repeated or is *", "Give each its own name, once.", first
            )
        self.names[kind] = {name: at for at, name in enumerate(map(str, range(size)) if counted else words)}
        states, actions, observations = (len(self.names.get(name, "x")) for name in _SETS)
        self._check_size(actions * states * max(states, observations), first)

    def _check_size(self, cells: int, position: int) -> None:
        if cells > MAX_CELLS:
            self.tokens.refuse(
                f"a table would need {cells:,} numbers, and the limit is {MAX_CELLS:,}",
                "Use a smaller model.",
                position,
            )

    def _size(self, kind: str) -> int:
        if kind not in self.names:
            self.tokens.refuse(f"the {kind} are used before they are declared", f'Put a line "{kind}:" at the top.')
        return len(self.names[kind])

    def _index(self, kind: str) -> int | slice:
        size, word = self._size(kind), self.tokens.peek()
        numbered = word.isascii() and word.isdigit() and len(word) < 9 and int(word) < size
        if not (word == "*" or word in self.names[kind] or numbered):
            self.tokens.refuse(f"{quoted(word)} is not one of the {kind}", choices(word, self.names[kind]))
        self.tokens.take()
        return slice(None) if word == "*" else self.names[kind][word] if word in self.names[kind] else int(word)

    def _start(self, modifier: str | None) -> None:
        tokens, size, first = self.tokens, self._size("states"), self.tokens.position - 1
        words = tokens.rest()
        end, tokens.position, weights = tokens.position, first + 1, np.zeros(size)
        named = all(word in self.names["states"] for word in words) or (len(words) == 1 < size)
        if words == ["uniform"] and "uniform" not in self.names["states"]:
            weights[:], tokens.position = 1, end
        elif modifier or (named and not (len(words) == size and tokens.at_number() and words != ["0"])):
            while tokens.position < end:
                weights[self._index("states")] = 1
            weights = 1 - weights if modifier == "exclude" else weights
        else:
            weights = tokens.numbers((size,))
            if weights.min() < 0 or abs(weights.sum() - 1) > _TOLERANCE:
                tokens.refuse(
                    f"the start sums to {weights.sum():.6g}, or has a negative number", "Make it a distribution.", first
                )
        if not weights.any():
            tokens.refuse("the start leaves no state", "Name at least one.", first)
        self.start = weights / weights.sum()

    def _entry(self, kind: str) -> None:
        tokens, axes, first = self.tokens, _AXES[kind], self.tokens.position
        place = [self._index(axes[0])]
        while len(place) < len(axes) and tokens.skip(":"):
            place.append(self._index(axes[len(place)]))
        shape = tuple(map(self._size, axes[len(place) :]))
        if len(shape) > 2:
            tokens.refuse("a reward needs an action and a state", "Write R: ACTION : STATE, with * for all.", first)
        words = ("uniform", "identity") if len(shape) == 2 else ("uniform", "reset") if kind == "T" else ("uniform",)
        if shape and kind != "R" and tokens.peek() in words:
            if tokens.peek() == "identity" and shape[0] != shape[1]:
                tokens.refuse("identity needs as many observations as states", "Write the matrix out.")
            values: Any = tokens.take()
        else:
            values = tokens.numbers(shape)
            if kind != "R" and (values.min() < 0 or values.max() > 1 + _TOLERANCE):
                tokens.refuse("a probability is not between 0 and 1", "Correct it.", first)
        self.entries[kind].append(((*place, *[slice(None)] * len(shape)), values, first))

    def _probabilities(self, kind: str) -> Array:
        table = np.zeros([self._size(axis) for axis in _AXES[kind]])
        set_at, width = np.full(table.shape[:2], -1), table.shape[2]
        for place, values, position in self.entries[kind]:
            if isinstance(values, str):
                reset = values == "reset" and self.start is not None
                values = np.eye(width) if values == "identity" else self.start if reset else 1 / width
            table[place], set_at[place[:2]] = values, position
        sums = table.sum(axis=2)
        for action, state in np.argwhere(np.abs(sums - 1) > _TOLERANCE)[:1]:
            row = f"{kind}: {quoted(list(self.names['actions'])[action])} : {quoted(list(self.names['states'])[state])}"
            if set_at[action, state] < 0:
                raise InputError(f"{self.tokens.file}: nothing gives {row}.\nAdd its probabilities.")
            self.tokens.refuse(f"{row} sums to {sums[action, state]:.6g}", "Make it sum to 1.", set_at[action, state])
        return table / sums[..., None]

    def _rewards(self, moves: Array) -> Array:
        states, observations = self._size("states"), self._size("observations")
        self._check_size(len(moves) * observations, self.tokens.position)
        rewards, keys = np.zeros((len(moves), observations)), moves[:, 0] * states + moves[:, 1]
        for (action, state, following, observation), values, _ in self.entries["R"]:
            span = (
                np.searchsorted(keys, action * states + state + np.arange(2))
                if isinstance(action, int) and isinstance(state, int)
                else (0, len(keys))
            )
            rows = np.arange(*span)
            for axis, wanted in enumerate((action, state, following)):
                rows = rows if isinstance(wanted, slice) else rows[moves[rows, axis] == wanted]
            rewards[rows, observation] = values[moves[rows, 2]] if values.ndim == 2 else values
        return rewards
