"""Arithmetic and comparison over column names. A formula is parsed, and never run as Python."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from rayca.core.types import Array, Column, Label
from rayca.errors import InputError, choices, printable, quoted

MAX_LENGTH, _MAX_DEPTH = 1000, 100
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "log": np.log, "exp": np.exp, "min": np.minimum, "max": np.maximum}
_SYNTAX = (
    "Use column names, numbers, + - * / **, < <= > >= == !=, in, and, or, not. "
    "Put quotes around a label, and backticks around a name with spaces."
)

_Compiled = Callable[[Array], Any]


class Formula:
    """Takes rows over `columns`, and gives NaN where a column that it uses is not recorded."""

    def __init__(self, text: str, columns: Sequence[Column]) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the formula {quoted(text)} is too long.\nKeep it to {MAX_LENGTH:,} characters.")
        self.text, self.columns, self.used = text.strip(), columns, set[int]()
        self._quoted = re.findall("`([^`]*)`", self.text)
        self._source = re.sub("`([^`]*)`", lambda name: f" _column_{self._quoted.index(name[1])} ", self.text).strip()
        try:
            with warnings.catch_warnings(action="ignore"):  # Python's own remarks mean nothing to a formula's author
                self._compiled = self._compile(ast.parse(self._source, mode="eval").body, 0)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            place = getattr(error, "offset", None)
            self._refuse(
                f"it cannot be read from {quoted(self._source[place - 1 :])} on" if place else "it is not whole"
            )

    def __call__(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.zeros(len(rows)) + self._compiled(rows)
        for at in self.used:
            values[np.isnan(rows[:, at]) if self.columns[at].labels is None else ~(rows[:, at] >= 0)] = np.nan
        return values

    def _refuse(self, problem: str, cure: str = _SYNTAX) -> NoReturn:
        raise InputError(f'the formula "{printable(self.text)}": {problem}.\n{cure}') from None

    def _compile(self, node: ast.expr, depth: int) -> _Compiled:
        def applied(function: Callable[..., Any], *operands: ast.expr) -> _Compiled:
            parts = [self._compile(each, depth + 1) for each in operands]
            if len(parts) == 1:
                return lambda rows: 1.0 * function(parts[0](rows))
            return lambda rows: 1.0 * reduce(function, (part(rows) for part in parts))

        match node:
            case _ if depth > _MAX_DEPTH:
                self._refuse("it is nested too deeply", "Simplify it.")
            case ast.Constant(int() | float() as value):
                number = np.float64(value)
                return lambda rows: number
            case ast.Name(name):
                return self._numbers(self._position(name))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return applied(_OPERATORS[type(sign)], operand)
            case ast.BinOp(left, between, right) if type(between) in _OPERATORS:
                return applied(_OPERATORS[type(between)], left, right)
            case ast.BoolOp(joint, operands):
                return applied(_OPERATORS[type(joint)], *operands)
            case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS and len(operands) == _FUNCTIONS[name].nin:
                return applied(_FUNCTIONS[name], *operands)
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as test], [ast.Constant(str()) as label]):
                return self._among(self._position(name), [label], isinstance(test, ast.Eq))
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn() as test], [ast.Tuple(labels) | ast.List(labels)]):
                return self._among(self._position(name), labels, isinstance(test, ast.In))
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                return applied(_OPERATORS[type(test)], left, right)
            case ast.Compare(left, tests, others) if len(tests) > 1:
                pairs = zip(tests, pairwise([left, *others]), strict=True)
                return applied(np.logical_and, *(ast.Compare(one, [test], [other]) for test, (one, other) in pairs))
        return self._refuse(f"{quoted(ast.unparse(node))} is not allowed")

    def _position(self, name: str) -> int:
        name = {f"_column_{at}": each for at, each in enumerate(self._quoted)}.get(name, name)
        names = [column.name for column in self.columns]
        matches = [at for at, each in enumerate(names) if each.casefold() == name.casefold()]
        if not matches:
            self._refuse(f"{quoted(name)} is not among the columns of --obs", choices(name, names))
        self.used.add(position := names.index(name) if name in names else matches[0])
        return position

    def _numbers(self, at: int) -> _Compiled:
        column = self.columns[at]
        if column.labels is None:
            return lambda rows: rows[:, at]
        flags: dict[Label, int] = {"true": 1, "false": 0}
        numbers = [flags.get(each.lower(), each) if isinstance(each, str) else each for each in column.labels]
        if any(isinstance(each, str) for each in numbers):
            example = f'{column.name} == "{column.labels[0]}"'
            self._refuse(f"{quoted(column.name)} holds labels", f"Compare it with one, as in {printable(example)}.")
        return lambda rows: np.array(numbers, dtype=float)[np.nan_to_num(rows[:, at]).astype(int)]

    def _among(self, at: int, nodes: Sequence[ast.expr], wanted: bool) -> _Compiled:
        column, labels = self.columns[at], [ast.literal_eval(node) for node in nodes]
        for label in labels:
            if column.encode(label) < 0 if column.labels else not isinstance(label, int | float):
                cure = choices(str(label), column.labels) if column.labels else "It holds numbers."
                self._refuse(f"{quoted(column.name)} has no label {quoted(label)}", cure)
        codes = [column.encode(label) for label in labels]
        return lambda rows: 1.0 * (np.isin(rows[:, at], codes) == wanted)
