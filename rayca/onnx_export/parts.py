"""What several filters and rules share: networks, levels and formulas. Each follows its stored class, for one case."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from rayca.core.formula import Formula
from rayca.core.network import Network
from rayca.core.types import UNSEEN, Array
from rayca.onnx_export.graph import Node, joined
from rayca.policies.terms import Terms
from rayca.tabular.alphabet import Levels


def network(stored: Network, inputs: Node) -> Node:
    """Map (in,), or (networks, rows, in), to (networks, rows, out); for one network and one row, to (out,)."""
    inputs = inputs.astype(np.float32)
    alone = inputs.sample.ndim == 1 and len(stored.weights[0]) == 1
    hidden = inputs = inputs if alone or inputs.sample.ndim == 3 else inputs.reshape(1, 1, len(inputs))
    for at, (weight, bias) in enumerate(zip(stored.weights, stored.biases, strict=True)):
        if at:
            kind = {"silu": "Sigmoid", "relu": "Relu", "hardswish": "HardSwish", "tanh": "Tanh"}[stored.activation]
            hidden = hidden.apply(kind) * hidden if kind == "Sigmoid" else hidden.apply(kind)
        hidden = hidden @ weight[0] + bias.ravel() if alone else hidden @ weight + bias
    return hidden if stored.skip is None else hidden + inputs @ (stored.skip[0] if alone else stored.skip)


def affine(inputs: Node, matrix: Array, more: Array | float = 0.0) -> Node:
    return inputs @ matrix[:-1] + (matrix[-1] + more)


def nearest(levels: Sequence[Levels], values: Node) -> Node:
    """Return the position of each value among its own levels. That of NaN is 0."""
    cuts = np.full((max(map(len, levels), default=1), len(levels)), np.inf)
    for at, each in enumerate(levels):
        cuts[: len(each.cuts), at] = each.cuts
    return (values > cuts).sum()


def known(values: Node, labelled: Array) -> Node:
    """A label that fitting never saw counts as not recorded."""
    return (values == np.where(labelled, UNSEEN, np.nan)).where(np.nan, values) if labelled.any() else values


def position_of(action: Node, actions: Array) -> Node:
    return (0 - (actions - action).apply("Abs").sum(1)).argmax()


def allowed(terms: Terms, recorded: Node) -> Node | None:
    """Return which actions are, or None if all are always."""
    flags: list[Any] = [[1.0]] * len(terms.charges)
    for at, text in enumerate(terms.conditions):
        if text is not None:
            formula = Formula(text, terms.columns, cast(Any, _library(recorded)))
            value = formula.unchecked(_Row(recorded))
            flags[at] = value.or_else(0).astype(bool)
            for used in formula.used:
                flags[at] &= recorded[used] >= (-np.inf if terms.columns[used].labels is None else 0)
    return joined(*flags).astype(bool) if terms.formulas else None


def best(scores: Node, open_: Node | None) -> Node:
    return (scores if open_ is None else open_.where(scores, -np.inf)).argmax()


class _Row:
    """Stands for a table of one row."""

    def __init__(self, cells: Node) -> None:
        self.cells = cells

    def __getitem__(self, where: tuple[slice, int]) -> Node:
        return self.cells[where[1]]


def _library(some: Node) -> SimpleNamespace:
    """Return the functions that a formula calls."""

    def applied(kind: str, one: Node, *others: Node, swapped: bool = False) -> Node:
        return one.apply(kind, *others, swapped=swapped)

    def atan2(up: Node, across: Node) -> Node:
        angle = (up / across).or_else(0).astype(np.float32).apply("Atan").astype(float)
        return angle + (across < 0) * (up < 0).where(-np.pi, np.pi)

    kinds = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "pow": "Pow", "positive": "Identity"}
    kinds |= {"less": "Less", "less_equal": "LessOrEqual", "minimum": "Min", "maximum": "Max"}
    kinds |= {f"logical_{name}": name.title() for name in ("and", "or", "not")}
    kinds |= {name: name.title() for name in ("abs", "sqrt", "log", "exp", "sin", "tanh")}
    return SimpleNamespace(
        **{name: partial(applied, kind) for name, kind in kinds.items()},
        greater=partial(applied, "Less", swapped=True),
        greater_equal=partial(applied, "LessOrEqual", swapped=True),
        not_equal=lambda one, other: ~(one == other),
        negative=lambda value: 0 - value,
        remainder=lambda one, other: one - other * (one / other).apply("Floor"),
        cos=lambda angle: (angle + np.pi / 2).apply("Sin"),
        atan2=atan2,
        asarray=some.graph.constant,
    )
