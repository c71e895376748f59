"""A trained stack of networks, run without torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array

_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Network:
    """Several MLPs side by side. Each weight has shape (networks, in, out)."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    skip: Array | None = None  # a linear path from the inputs to the outputs
    activation: str = "silu"

    def __call__(self, inputs: Array) -> Array:
        """Map (N, in), or (networks, N, in), to (networks, N, out)."""
        if inputs.shape[-2] > _BLOCK_ROWS:
            blocks = np.array_split(inputs, -(-inputs.shape[-2] // _BLOCK_ROWS), axis=-2)
            return np.concatenate([self(block) for block in blocks], axis=1)
        hidden = inputs = inputs.astype(np.float32, copy=False)
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = _ACTIVATIONS[self.activation](hidden @ weight + bias)
        outputs = hidden @ self.weights[-1] + self.biases[-1]
        return outputs if self.skip is None else outputs + inputs @ self.skip

    def member(self, index: int) -> "Network":
        """Return one of the MLPs alone."""
        weights, biases = (tuple(each[index : index + 1] for each in group) for group in (self.weights, self.biases))
        return Network(weights, biases, None if self.skip is None else self.skip[index : index + 1], self.activation)


def _silu(values: Array) -> Array:
    half = values / 2
    result = np.tanh(half)  # x times sigmoid(x), in a form that cannot overflow
    result += 1
    result *= half
    return result


def _relu(values: Array) -> Array:
    return np.maximum(values, 0)


def _hardswish(values: Array) -> Array:
    result = values.clip(-3, 3)
    result *= 1 / 6
    result += 0.5
    result *= values
    return result


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": _silu,
    "relu": _relu,
    "hardswish": _hardswish,
    "tanh": np.tanh,
}
