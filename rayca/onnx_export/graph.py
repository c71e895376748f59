"""Writing an ONNX graph as arithmetic on arrays. Each node carries a sample value, which gives its shape and type."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from rayca.core.types import Array

_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "MatMul": np.matmul,
    "Max": np.maximum,
    "Min": np.minimum,
    "Clip": np.clip,
    "Abs": np.abs,
    "Floor": np.floor,
    "Round": np.round,
    "Sign": np.sign,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Sin": np.sin,
    "Atan": np.arctan,
    **dict.fromkeys(("Relu", "Sigmoid", "HardSwish", "Softmax", "LogSoftmax", "Identity"), np.copy),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Equal": np.equal,
    "IsNaN": np.isnan,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[tuple[Any, ...], Any] = {}
        self.used: set[str] = set()
        self._names = (f"n{number}" for number in itertools.count())

    def constant(self, value: Any, dtype: Any = None) -> Node:
        array = np.asarray(value, dtype)
        if (key := (array.dtype.str, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, next(self._names))
        return Node(self, self.constants[key].name, array)

    def node(self, kind: str, inputs: Sequence[Node], sample: Any, name: str = "", **attributes: Any) -> Node:
        name = name or next(self._names)
        self.used.update(each.name for each in inputs)
        self.nodes.append(helper.make_node(kind, [each.name for each in inputs], [name], **attributes))
        return Node(self, name, np.asarray(sample))

    def either(self, condition: Node, then: Callable[[], Node], otherwise: Callable[[], Node]) -> Node:
        """Only the branch that is taken is worked out."""
        outer, branches = self.nodes, {}
        for key, build in (("then_branch", then), ("else_branch", otherwise)):
            self.nodes = []
            result = build().apply("Identity")
            branches[key] = helper.make_graph(self.nodes, result.name, [], [result.described()])
        self.nodes = outer
        return self.node("If", [condition], result.sample, **branches)


class Node:
    __array_ufunc__ = None  # an array on the left leaves the operation to the node

    def __init__(self, graph: Graph, name: str, sample: Array) -> None:
        self.graph, self.name, self.sample = graph, name, sample

    def __len__(self) -> int:
        return len(self.sample)

    def described(self) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.sample.dtype)
        return helper.make_tensor_value_info(self.name, kind, self.sample.shape)

    def like(self, other: Any) -> Node:
        """Return a node or an array as a node of this one's type."""
        dtype = self.sample.dtype
        return other.astype(dtype) if isinstance(other, Node) else self.graph.constant(other, dtype)

    def astype(self, dtype: Any) -> Node:
        if self.sample.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.node("Cast", [self], np.zeros(self.sample.shape, dtype), to=kind)

    def apply(self, kind: str, *others: Any, swapped: bool = False) -> Node:
        """Flags count as 0 and 1 in arithmetic, and numbers as flags in logic."""
        own = self.astype(bool) if kind in ("And", "Or", "Not") else self.astype(float) if self._is_flag else self
        inputs = [own, *map(own.like, others)][:: -1 if swapped else 1]
        return self.graph.node(kind, inputs, _IN_NUMPY[kind](*(each.sample for each in inputs)))

    @property
    def _is_flag(self) -> bool:
        return bool(self.sample.dtype == bool)

    __add__ = __radd__ = partialmethod(apply, "Add")
    __mul__ = __rmul__ = partialmethod(apply, "Mul")
    __sub__, __rsub__ = partialmethod(apply, "Sub"), partialmethod(apply, "Sub", swapped=True)
    __truediv__, __rtruediv__ = partialmethod(apply, "Div"), partialmethod(apply, "Div", swapped=True)
    __matmul__, __rmatmul__ = partialmethod(apply, "MatMul"), partialmethod(apply, "MatMul", swapped=True)
    __lt__, __gt__ = partialmethod(apply, "Less"), partialmethod(apply, "Less", swapped=True)
    __le__, __ge__ = partialmethod(apply, "LessOrEqual"), partialmethod(apply, "LessOrEqual", swapped=True)
    __eq__ = partialmethod(apply, "Equal")
    __and__, __or__, __invert__ = partialmethod(apply, "And"), partialmethod(apply, "Or"), partialmethod(apply, "Not")
    clip, isnan, exp = partialmethod(apply, "Clip"), partialmethod(apply, "IsNaN"), partialmethod(apply, "Exp")

    def take(self, positions: Any, axis: int = 0) -> Node:
        if isinstance(positions, slice):
            positions = np.arange(self.sample.shape[axis])[positions]
        if isinstance(positions, Node):
            at = positions.astype(np.int64)
        elif np.array_equal(positions, np.arange(self.sample.shape[axis])):
            return self
        else:
            at = self.graph.constant(positions, np.int64)
        return self.graph.node("Gather", [self, at], self.sample.take(0 * at.sample, axis), axis=axis)

    __getitem__ = take

    def pick(self, table: Array) -> Node:
        """Return the table's row that this node numbers."""
        return self.graph.constant(table).take(self)

    def reshape(self, *shape: int) -> Node:
        sample = self.sample.reshape(shape)
        return self.graph.node("Reshape", [self, self.graph.constant(sample.shape, np.int64)], sample, allowzero=1)

    def reduce(self, kind: str, axis: int = 0, keep: bool = False) -> Node:
        own, axes = self.astype(float) if self._is_flag else self, self.graph.constant([axis], np.int64)
        return self.graph.node(f"Reduce{kind}", [own, axes], own.sample.sum(axis, keepdims=keep), keepdims=int(keep))

    sum, max, min = partialmethod(reduce, "Sum"), partialmethod(reduce, "Max"), partialmethod(reduce, "Min")

    def argmax(self) -> Node:
        """As in NumPy, the first of equals wins."""
        return self.graph.node("ArgMax", [self.astype(float) if self._is_flag else self], np.int64(0), keepdims=0)

    def where(self, then: Any, otherwise: Any) -> Node:
        first = next((each for each in (then, otherwise) if isinstance(each, Node)), None)
        first = self.graph.constant(0.0) if first is None else first
        inputs = [self, first.like(then), first.like(otherwise)]
        return self.graph.node("Where", inputs, np.where(*(each.sample for each in inputs)))

    def or_else(self, other: Any) -> Node:
        """Replace NaN."""
        return self.isnan().where(other, self)


def joined(*parts: Node | Array | Sequence[float], axis: int = 0) -> Node:
    """Concatenate, in double precision."""
    double = next(each for each in parts if isinstance(each, Node)).graph.constant(0.0)
    nodes = [double.like(each) for each in parts if not isinstance(each, Node) or each.sample.size] or [double.like([])]
    nodes = [each if each.sample.ndim else each.reshape(1) for each in nodes]
    sample = np.concatenate([each.sample for each in nodes], axis)
    return double.graph.node("Concat", nodes, sample, axis=axis) if nodes[1:] else nodes[0]
