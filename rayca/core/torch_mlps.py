"""Stacks of small MLPs in torch. At this size autograd costs more than the sums do, so each can also give its slopes.

A *slope* is the gradient of a loss in some values, and has their shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rayca.core.network import Network
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.types import Array

_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "silu": torch.ops.aten.silu_backward.default,
    "relu": lambda slope, sums: torch.ops.aten.threshold_backward.default(slope, sums, 0),
}


class Trace(NamedTuple):
    """One pass through the networks."""

    inputs: list[Tensor]  # of each layer
    sums: list[Tensor]  # of each hidden layer, before its activation
    outputs: Tensor  # (networks, N, out)


class Mlps(NamedTuple):
    """A `Network` on a device. Autograd can follow it, back to whichever of its tensors ask for that."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    skip: Tensor | None
    activation: str

    @classmethod
    def of(cls, network: Network, backend: Backend) -> Mlps:
        weights, biases = ([*map(backend.tensor, group)] for group in (network.weights, network.biases))
        return cls(weights, biases, None if network.skip is None else backend.tensor(network.skip), network.activation)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (N, in), or (networks, N, in), to (networks, N, out)."""
        return self.traced(inputs).outputs

    def traced(self, inputs: Tensor) -> Trace:
        seen, sums = [inputs.expand(self.weights[0].shape[0], -1, -1)], []
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            sums.append(torch.baddbmm(bias, seen[-1], weight))
            seen.append(getattr(nn.functional, self.activation)(sums[-1]))
        outputs = torch.baddbmm(self.biases[-1], seen[-1], self.weights[-1])
        return Trace(seen, sums, outputs if self.skip is None else outputs.baddbmm_(seen[0], self.skip))

    def slopes(self, trace: Trace, of_outputs: Tensor) -> list[Tensor]:
        """Return the slope in each layer's sums."""
        found = [of_outputs]
        for weight, sums in zip(self.weights[:0:-1], trace.sums[::-1], strict=True):
            found.append(_DERIVATIVES[self.activation](found[-1].bmm(weight.mT), sums))
        return found[::-1]

    def pulled_back(self, trace: Trace, of_outputs: Tensor) -> Tensor:
        """Return the slope in the inputs that the networks shared, shape (N, in)."""
        slope = self.slopes(trace, of_outputs)[0].bmm(self.weights[0].mT)
        return (slope if self.skip is None else slope.baddbmm_(of_outputs, self.skip.mT)).sum(dim=0)


class MaskedMlps:
    """Networks to be trained, one for each row of `mask`. A weight on an input that the row forbids stays at zero."""

    def __init__(
        self,
        backend: Backend,
        mask: Array,
        sizes: Sequence[int],
        *,
        skip: bool = False,
        activation: str = "silu",
        last_gain: float = 0.1,
    ) -> None:
        count, inputs = mask.shape
        weights = [backend.rng.normal(0, n**-0.5, (count, n, m)) for n, m in pairwise([inputs, *sizes])]
        weights[0] *= mask[:, :, None] * np.sqrt(inputs / np.maximum(mask.sum(axis=1), 1))[:, None, None]
        weights[-1] *= last_gain
        biases = [backend.rng.uniform(-0.5, 0.5, (count, 1, size)) for size in sizes]
        biases[-1] *= 0
        self.weights, self.biases = ([*map(backend.parameter, group)] for group in (weights, biases))
        self.skip = backend.parameter(np.zeros((count, inputs, sizes[-1]))) if skip else None
        self._mask = None if mask.all() else backend.tensor(mask[:, :, None].astype(float))
        values = ([each.detach() for each in group] for group in (self.weights, self.biases))
        self.plain = Mlps(next(values), next(values), None if self.skip is None else self.skip.detach(), activation)
        """The same values as they change, hidden from autograd."""

    def parameters(self) -> list[nn.Parameter]:
        return [*([] if self.skip is None else [self.skip]), *self.weights, *self.biases]

    def _visible(self, values: Tensor) -> Tensor:
        return values if self._mask is None else values * self._mask

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the networks for autograd, which then finds the parameters' gradients."""
        skip = None if self.skip is None else self._visible(self.skip)
        return Mlps([self._visible(self.weights[0]), *self.weights[1:]], self.biases, skip, self.plain.activation)(
            inputs
        )

    def differentiate(self, trace: Trace, of_outputs: Tensor) -> list[Tensor]:
        """Set the parameters' gradients from a pass through `plain`, and return the weights', to which one may add."""
        slopes = self.plain.slopes(trace, of_outputs)
        found = [seen.mT.bmm(slope) for seen, slope in zip(trace.inputs, slopes, strict=True)]
        found[0] = self._visible(found[0])
        for weight, bias, of_weight, slope in zip(self.weights, self.biases, found, slopes, strict=True):
            weight.grad, bias.grad = of_weight, slope.sum(dim=1, keepdim=True)
        if self.skip is not None:
            self.skip.grad = self._visible(trace.inputs[0].mT.bmm(of_outputs))
        return found

    def regress(self, inputs: Tensor, targets: Tensor) -> list[Tensor]:
        """Differentiate the sum of the networks' mean squared errors."""
        trace = self.plain.traced(inputs)
        return self.differentiate(trace, (trace.outputs - targets).mul_(2 / trace.outputs.shape[1:].numel()))

    def export(self) -> Network:
        weights, biases = (tuple(map(to_numpy, group)) for group in (self.weights, self.biases))
        return Network(weights, biases, None if self.skip is None else to_numpy(self.skip), self.plain.activation)
