"""Arithmetic and comparison over column names. A formula is parsed, and never run as Python."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from rayca.core.types import Array, Column, Label
from rayca.errors import InputError, choices, printable, quoted

MAX_LENGTH, _MAX_DEPTH = 1000, 100
# By their names in both NumPy and torch.
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Not: "logical_not",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
}
_FUNCTIONS = {
    **{name: name for name in ("abs", "sqrt", "log", "exp", "sin", "cos", "tanh", "atan2")},
    "min": "minimum",
    "max": "maximum",
}
_SYNTAX = (
    "Use column names, numbers, + - * / **, < <= > >= == !=, in, and, or, not. "
    "Put quotes around a label, and backticks around a name with spaces."
)

_Compiled = Callable[[Array], Any]


class Formula:
    """Takes rows over `columns`, and gives NaN where a column that it uses is not recorded."""

    def __init__(self, text: str, columns: Sequence[Column], library: ModuleType = np) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the formula {quoted(text)} is too long.\nKeep it to {MAX_LENGTH:,} characters.")
        self.text, self.columns, self.used = text.strip(), columns, set[int]()
        self._library = library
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

    def __reduce__(self) -> tuple[Any, ...]:
        """What was compiled cannot be pickled. Only formulas over NumPy are ever kept."""
        return Formula, (self.text, self.columns)

    def __call__(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.zeros(len(rows)) + self._compiled(rows)
        for at in self.used:
            values[np.isnan(rows[:, at]) if self.columns[at].labels is None else ~(rows[:, at] >= 0)] = np.nan
        return values

    def unchecked(self, rows: Any) -> Any:
        """Take the library's own arrays, with nothing missing."""
        return self._compiled(rows)

    def _refuse(self, problem: str, cure: str = _SYNTAX) -> NoReturn:
        raise InputError(f'the formula "{printable(self.text)}": {problem}.\n{cure}') from None

    def _compile(self, node: ast.expr, depth: int) -> _Compiled:
        def applied(name: str, *operands: ast.expr) -> _Compiled:
            function, parts = getattr(self._library, name), [self._compile(each, depth + 1) for each in operands]
            if len(parts) == 1:
                return lambda rows: 1.0 * function(parts[0](rows))
            return lambda rows: 1.0 * reduce(function, (part(rows) for part in parts))

        match node:
            case _ if depth > _MAX_DEPTH:
                self._refuse("it is nested too deeply", "Simplify it.")
            case ast.Constant(int() | float() as value):
                number = self._library.asarray(float(value))
                return lambda rows: number
            case ast.Name(name):
                return self._numbers(self._position(name))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return applied(_OPERATORS[type(sign)], operand)
            case ast.BinOp(left, between, right) if type(between) in _OPERATORS:
                return applied(_OPERATORS[type(between)], left, right)
            case ast.BoolOp(joint, operands):
                return applied(_OPERATORS[type(joint)], *operands)
            case ast.Call(ast.Name(name), operands, []) if (
                name in _FUNCTIONS and len(operands) == getattr(np, _FUNCTIONS[name]).nin
            ):
                return applied(_FUNCTIONS[name], *operands)
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as test], [ast.Constant(str()) as label]):
                return self._among(self._position(name), [label], isinstance(test, ast.Eq))
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn() as test], [ast.Tuple(labels) | ast.List(labels)]):
                return self._among(self._position(name), labels, isinstance(test, ast.In))
            case ast.Compare(left, [ast.Eq()], [right]):
                return applied("logical_not", ast.Compare(left, [ast.NotEq()], [right]))
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                return applied(_OPERATORS[type(test)], left, right)
            case ast.Compare(left, tests, others) if len(tests) > 1:
                pairs = zip(tests, pairwise([left, *others]), strict=True)
                return applied("logical_and", *(ast.Compare(one, [test], [other]) for test, (one, other) in pairs))
        return self._refuse(f"{quoted(ast.unparse(node))} is not allowed")

    def _position(self, name: str) -> int:
        name = {f"_column_{at}": each for at, each in enumerate(self._quoted)}.get(name, name)
        names = [column.name for column in self.columns]
        matches = [at for at, each in enumerate(names) if each.casefold() == name.casefold()]
        if not matches:
            self._refuse(f"{quoted(name)} is not among the columns", choices(name, names))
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
        return lambda rows: sum((rows[:, at] == code) * float(number) for code, number in enumerate(numbers))

    def _among(self, at: int, nodes: Sequence[ast.expr], wanted: bool) -> _Compiled:
        column, labels = self.columns[at], [ast.literal_eval(node) for node in nodes]
        for label in labels:
            if column.encode(label) < 0 if column.labels else not isinstance(label, int | float):
                cure = choices(str(label), column.labels) if column.labels else "It holds numbers."
                self._refuse(f"{quoted(column.name)} has no label {quoted(label)}", cure)
        codes = [column.encode(label) for label in labels]
        return lambda rows: (
            1.0 * (sum((rows[:, at] == code for code in codes), 0 * rows[:, at]) > 0) * (2 * wanted - 1) + (not wanted)
        )
