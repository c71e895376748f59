"""One episode of a policy, in the user's own labels."""

from __future__ import annotations

import math
import uuid
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Array, Column, Label
from rayca.errors import InputError, quoted
from rayca.policies.record import Record

if TYPE_CHECKING:
    from rayca.core.store import Location
    from rayca.policies.policy import Actor, Policy

_REWARD = Column("reward")


class Session:
    """With a `record`, it writes each step there, and takes up any steps that the file has of its `episode`.

    `steps` counts its steps so far. In a roll-out, `arm` is `policy` or `today`.
    """

    def __init__(
        self,
        policy: Policy,
        actor: Actor,
        episode: object = None,
        record: Location | None = None,
        arm: str | None = None,
    ) -> None:
        self._policy, self._actor, self._warned, self._ended = policy, actor, False, False
        self.arm, self.episode, self.steps = arm, uuid.uuid4().hex if record and episode is None else episode, 0
        self._record = None if record is None else Record(record, policy.schema, arm is not None)
        self._last: dict[str, Any] = {}  # the cells of the step whose reward is awaited
        self._chance: float | None = 1.0
        if self._record and episode is not None:
            self._resume(self._record)

    @property
    def propensity(self) -> float | None:
        """The chance of the last action. It is 1 unless a planned trial drew it, and None if someone else chose it."""
        return self._chance

    def act(self, observation: Any = None, reward: float | None = None) -> Label | dict[str, Label] | None:
        """Return the next action, given what is seen now and the reward of the previous action.

        `observation` is a mapping from column name to value, a sequence in the columns' order or, with
        one column, the value itself. None means not recorded. With several action columns the result
        is a dict by column name.
        """
        schema = self._policy.schema
        (cells, encoded), paid = self._seen(observation), encode(_REWARD, reward)
        self._warn_once(cells, encoded)
        self._close(paid, terminated=False)
        labels: dict[str, Label] = {}
        if self.arm != "today":
            action = self._actor.act(encoded, np.array([paid]))[0].tolist()
            labels = {column.name: column.decode(value) for column, value in zip(schema.actions, action, strict=True)}
        self._chance, self.steps = float(self._actor.propensity[0]) if labels else None, self.steps + 1
        if self._record:
            self._last = _by_name(schema.observations, cells) | labels
            self._write(pending=True)
        return None if not labels else labels if len(labels) > 1 else labels[schema.actions[0].name]

    def took(self, action: Any) -> None:
        """Say what was really done: on today's arm, or where someone overruled the policy."""
        columns = self._policy.schema.actions
        cells = in_column_order(action, columns, "action")
        encoded = np.array([[encode(*pair) for pair in zip(columns, cells, strict=True)]])
        if self._ended or not self.steps or np.isnan(encoded).any():
            raise InputError("took needs an action, after act and before end.\nPass what was done at this step.")
        if self.arm != "today":
            for column, cell, value in zip(columns, cells, encoded[0], strict=True):
                if column.labels and value < 0:
                    raise InputError(
                        f"{quoted(column.name)}: the policy knows no action {quoted(cell)}.\nEnd the episode."
                    )
            self._chance = self._chance if np.array_equal(encoded, self._actor.last_action) else None
            self._actor.took(encoded)
        self._last |= _by_name(columns, cells)
        self._write(pending=True)

    def end(self, reward: float | None = None, observation: Any = None, *, terminated: bool = True) -> None:
        """Give the last reward, and any final observation. An episode that was cut off is not `terminated`."""
        cells = self._seen(observation)[0]
        self._close(encode(_REWARD, reward), terminated)
        if observation is not None and self.steps:
            self._last, self._chance, self.steps = (
                _by_name(self._policy.schema.observations, cells),
                None,
                self.steps + 1,
            )
            self._write(pending=False)
        self._ended = True

    def _seen(self, observation: Any) -> tuple[list[Any], Array]:
        columns = self._policy.schema.observations
        cells = in_column_order(observation, columns, "observation")
        return cells, np.array([[encode(*pair) for pair in zip(columns, cells, strict=True)]], dtype=float)

    def _close(self, reward: float, terminated: bool) -> None:
        if self._ended:
            raise InputError("this episode has ended.\nBegin another session, with another id.")
        if self._record and self.steps:
            if self._last.get(self._policy.schema.actions[0].name) is None:
                raise InputError("the record lacks what was done at the last step.\nSay so first, with session.took.")
            self._last[self._record.reward] = None if math.isnan(reward) else reward
            self._write(pending=False, terminated=terminated)

    def _write(self, pending: bool, terminated: bool = False) -> None:
        if self._record:
            own = {"episode": self.episode, "t": self.steps - 1, "arm": self.arm, "propensity": self._chance}
            self._record.append(own | {"terminated": terminated, "pending": pending}, self._last)

    def _resume(self, record: Record) -> None:
        schema, names, paid = self._policy.schema, record.names, math.nan
        for row in record.steps_of(self.episode):
            cells = {name: row[name].strip() or None for name in record.header if name not in names.values()}
            self._ended |= row[names["terminated"]] == "true"
            if self.arm != "today" and cells[schema.actions[0].name] is not None:
                self._actor.act(self._seen(cells)[1], np.array([paid]))
                self._actor.took(np.array([[encode(column, cells[column.name]) for column in schema.actions]]))
            self._last, self.steps, paid = cells, self.steps + 1, encode(_REWARD, cells[record.reward])
            self._chance = float(chance) if (chance := row[names["propensity"]]) else None

    def _warn_once(self, cells: Sequence[Any], encoded: Array) -> None:
        if not self._warned and True in (unfamiliar := self._policy.filter.unfamiliar(encoded)[0].tolist()):
            self._warned, first = True, unfamiliar.index(True)
            name = self._policy.schema.observations[first].name
            seen = f"{quoted(cells[first])} in {quoted(name)}"
            warnings.warn(
                f"{seen} was never seen in fitting, nor anything near it: the action is a guess.", stacklevel=3
            )


def _by_name(columns: Sequence[Column], cells: Sequence[Any]) -> dict[str, Any]:
    return {column.name: None if _is_missing(cell) else cell for column, cell in zip(columns, cells, strict=True)}


def in_column_order(given: Any, columns: Sequence[Column], what: str) -> list[Any]:
    """Return the cells of a mapping, a sequence or a lone value."""
    names = [column.name for column in columns]
    if given is None:
        return [None] * len(names)
    if hasattr(given, "keys"):  # a pandas row is no Mapping
        if not (absent := [name for name in names if name not in given]):
            return [given[name] for name in names]
        fault = f"no {quoted(absent[0])}"
    elif len(cells := list(given) if isinstance(given, list | tuple) or np.ndim(given) else [given]) == len(names):
        return cells
    else:
        fault = f"{len(cells)} values, not {len(names)}"
    raise InputError(f"the {what} has {fault}.\nIts columns are: {', '.join(map(quoted, names)) or 'none'}.")


def _is_missing(cell: Any) -> bool:
    return cell is None or str(cell) in ("", "nan", "<NA>")


def encode(column: Column, cell: Any) -> float:
    try:
        if not isinstance(cell, str | bytes) and hasattr(cell, "__len__") and getattr(cell, "ndim", True):
            raise InputError(f"{quoted(column.name)}: {quoted(cell)} is not one value.\nPass one, or None.")
        value = math.nan if _is_missing(cell) else column.encode(cell)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError):
        value, cell = math.inf, "a huge number" if isinstance(cell, int) else cell
    if abs(value) > 1e30:
        raise InputError(f"{quoted(column.name)}: {quoted(cell)} is not a finite number.\nPass one, or None.")
    return value
