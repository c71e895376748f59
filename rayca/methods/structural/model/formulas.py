"""The columns that a reward or an ending may be written over."""

from __future__ import annotations

from dataclasses import replace
from types import ModuleType

import numpy as np

from rayca.core.formula import Formula
from rayca.core.types import Schema


def step_formula(text: str, schema: Schema, library: ModuleType = np) -> Formula:
    """Its rows are the observation after a step, the action, the observation before it and the action before that."""
    columns = schema.observations + schema.actions
    earlier = tuple(replace(column, name=f"previous_{column.name}") for column in columns)
    return Formula(text, columns + earlier, library)


def needs_last_action(formula: Formula, schema: Schema) -> bool:
    return any(at >= len(formula.columns) - len(schema.actions) for at in formula.used)
