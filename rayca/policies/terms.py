"""Costs and restrictions of actions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.formula import Formula
from rayca.core.types import Array, Column


@dataclass(frozen=True, eq=False)
class Terms:
    """What each action costs, and where it may be taken."""

    columns: tuple[Column, ...]
    charges: Array
    conditions: tuple[str | None, ...]
    sign: int

    @cached_property
    def formulas(self) -> dict[int, Formula]:
        return {at: Formula(text, self.columns) for at, text in enumerate(self.conditions) if text is not None}

    def allowed(self, rows: Array) -> Array:
        allowed = np.ones((len(rows), len(self.charges)), dtype=bool)
        for action, formula in self.formulas.items():
            allowed[:, action] = np.nan_to_num(formula(rows)) != 0
        return allowed

    def best(self, values: Array, allowed: Array, shown: Array) -> Array:
        """Return the best allowed action among those that the data show, or failing that the best allowed one."""
        open_ = np.where((allowed & shown).any(axis=1, keepdims=True), allowed & shown, allowed)
        return np.where(open_, self.sign * values, -np.inf).argmax(axis=1)
