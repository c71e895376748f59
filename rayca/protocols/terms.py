"""The keys `cost` and `allow`, and what they mean for each action."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import field_validator

from rayca.core.settings import MethodSettings, named_pairs
from rayca.core.types import Array, Episodes, Schema, label_key
from rayca.errors import InputError, choices, quoted
from rayca.policies.terms import Terms
from rayca.tabular.alphabet import Alphabet


class TermsSettings(MethodSettings):
    """Each key is given as a dict by action, or as one or more texts, and is held as JSON."""

    cost: str | None = None
    allow: str | None = None

    @field_validator("cost", mode="before")
    @classmethod
    def _amounts(cls, given: Any) -> str | None:
        pairs = named_pairs(given, "=", "mail=0.04")
        try:
            amounts = {action: float(amount) for action, amount in pairs.items()}
        except (TypeError, ValueError):
            amounts = {"": math.nan}
        if not all(map(math.isfinite, amounts.values())):
            raise ValueError("give each action a number, as in mail=0.04")
        return json.dumps(amounts, sort_keys=True) if amounts else None

    @field_validator("allow", mode="before")
    @classmethod
    def _formulas(cls, given: Any) -> str | None:
        formulas = {action: str(text).strip() for action, text in named_pairs(given, ":", "drug: age >= 18").items()}
        return json.dumps(formulas, sort_keys=True) if formulas else None

    def terms(self, schema: Schema, names: Sequence[str]) -> Terms:
        return Terms(schema.observations, self.charges(names), self.conditions(names), self.sign)

    def charges(self, names: Sequence[str]) -> Array:
        """Return what is added to each action's outcome. A cost makes it worse, whichever way that is."""
        return -self.sign * np.array([each or 0.0 for each in _by_action(self.cost, names, "--cost")])

    def charged(self, episodes: Episodes) -> Episodes:
        """Return the episodes with each action's cost in its reward."""
        if not self.cost:
            return episodes
        alphabet = Alphabet.of(episodes, 12)
        charges = self.charges(alphabet.action_names)[alphabet.action_indices(episodes.actions)]
        return replace(episodes, rewards=episodes.rewards + charges)

    def conditions(self, names: Sequence[str]) -> tuple[str | None, ...]:
        formulas = _by_action(self.allow, names, "--allow")
        if None not in formulas:
            raise InputError(
                "--allow: every action is restricted.\nLeave one open, for the cases that meet no formula."
            )
        return tuple(formulas)


def action_named(name: str, names: Sequence[str], flag: str = "--reference") -> int:
    if label_key(name) not in (keys := list(map(label_key, names))):
        raise InputError(f"{flag}: there is no action {quoted(name)}.\n{choices(name, names)}")
    return keys.index(label_key(name))


def _by_action(stored: str | None, names: Sequence[str], flag: str) -> list[Any]:
    given = {action_named(action, names, flag): value for action, value in json.loads(stored or "{}").items()}
    return [given.get(at) for at in range(len(names))]
