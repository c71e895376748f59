"""What all torch code shares: a stack of masked MLPs, and the optimiser's loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from rayca.core.network import Network
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_course import Watch
from rayca.core.types import Array
from rayca.errors import InputError

_PLAIN_ADAM: dict[str, Any] = {"fused": True, "amsgrad": False, "maximize": False, "eps": 1e-8}


class MaskedMlps(nn.Module):
    """One MLP for each row of `mask`, seeing only the inputs that the row allows. All run as one product."""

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
        super().__init__()
        count, inputs = mask.shape
        self.mask, self.activation = backend.tensor(mask[:, :, None].astype(float)), activation
        weights = [backend.rng.normal(0, n**-0.5, (count, n, m)) for n, m in pairwise([inputs, *sizes])]
        weights[0] *= mask[:, :, None] * np.sqrt(inputs / np.maximum(mask.sum(axis=1), 1))[:, None, None]
        weights[-1] *= last_gain
        biases = [backend.rng.uniform(-0.5, 0.5, (count, 1, size)) for size in sizes]
        biases[-1] *= 0
        self.weights, self.biases = ([backend.parameter(each) for each in group] for group in (weights, biases))
        self.skip = backend.parameter(np.zeros((count, inputs, sizes[-1]))) if skip else None
        # Indexing a ParameterList costs as much as a small layer, so the forward pass uses the plain lists.
        self.registered = nn.ParameterList([*self.weights, *self.biases])
        self._masked, self._activate = not mask.all(), getattr(nn.functional, activation)

    def _visible(self, weight: Tensor) -> Tensor:
        return weight * self.mask if self._masked else weight

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (N, in), or (networks, N, in), to (networks, N, out)."""
        inputs = inputs.expand(len(self.mask), -1, -1)
        hidden = torch.baddbmm(self.biases[0], inputs, self._visible(self.weights[0]))
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            hidden = torch.baddbmm(bias, self._activate(hidden), weight)
        return hidden if self.skip is None else torch.baddbmm(hidden, inputs, self._visible(self.skip))

    def export(self) -> Network:
        weights = tuple(map(to_numpy, [self._visible(self.weights[0]), *self.weights[1:]]))
        skip = None if self.skip is None else to_numpy(self._visible(self.skip))
        return Network(weights, tuple(map(to_numpy, self.biases)), skip, self.activation)


class Optimiser:
    """AdamW with a learning rate that falls along a cosine.

    It calls torch's functional form: the class takes over a second to import, and slows each step.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rate: float,
        updates: int,
        *,
        decay: float = 0.0,
        momentum: float = 0.9,
        floor: float = 0.02,
    ) -> None:
        self.peak, self.updates, self.momentum, self.floor, self.done = rate, updates, momentum, floor, 0
        self.parameters: list[nn.Parameter] = []
        self.mean_squares: dict[Tensor, Tensor] = {}
        self._groups: list[tuple[float, list[tuple[Tensor, Tensor, Tensor]]]] = []
        self.add(parameters, decay)

    def add(self, parameters: Iterable[nn.Parameter], decay: float) -> None:
        """Train more parameters, with a weight decay of their own."""
        added = list(parameters)
        self.parameters += added
        self.mean_squares |= {each: torch.zeros_like(each) for each in added}
        self._groups.append((min(decay, 2.0), [(each, torch.zeros_like(each), each.new_zeros(())) for each in added]))

    @property
    def tensors(self) -> list[Tensor]:
        """All that a step changes, but for `done`."""
        return [*(each for _, members in self._groups for own in members for each in own), *self.mean_squares.values()]

    @property
    def rate(self) -> float:
        return self.peak * (self.floor + (1 - self.floor) * (1 + math.cos(math.pi * self.done / self.updates)) / 2)

    def step(self, loss: Tensor, backend: Backend | None = None) -> None:
        self.differentiate(loss, backend)
        self.apply()

    def differentiate(self, loss: Tensor, backend: Backend | None = None, *, keep_graph: bool = False) -> None:
        """With a `backend`, the loss is this rank's mean over its rows of the last batch."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=self.parameters, retain_graph=keep_graph)
        if backend:
            backend.average([each.grad for each in self.parameters if each.grad is not None])

    @torch.no_grad()
    def apply(self) -> None:
        for decay, members in self._groups:
            used = [(each, each.grad, mean, count) for each, mean, count in members if each.grad is not None]
            if used:
                parameters, gradients, means, counts = map(list, zip(*used, strict=True))
                squares = [self.mean_squares[each] for each in parameters]
                rates: dict[str, Any] = {"lr": self.rate, "beta1": self.momentum, "beta2": 0.99, "weight_decay": decay}
                adamw(parameters, gradients, means, squares, [], counts, **rates, **_PLAIN_ADAM)
        self.done += 1


def minimise(
    backend: Backend,
    optimiser: Optimiser,
    loss: Callable[[Tensor], Tensor],
    rows: Array,
    stopping_rows: Array,
    batch: int,
    watch: Watch | None = None,
    export: Callable[[], Any] = lambda: None,
) -> None:
    """Descend on batches of `rows`, and end at the parameters that did best on `stopping_rows`."""
    watched = backend.rng.permutation(stopping_rows)[:4096]
    lowest = torch.tensor(math.inf, dtype=torch.float64, device="cpu")  # a tensor, so that a checkpoint holds it
    kept = [each.detach().clone() for each in optimiser.parameters]
    for update in (watch or Watch()).updates(
        optimiser.updates, [*optimiser.tensors, lowest, *kept], backend.rng, export
    ):
        optimiser.done = update - 1
        optimiser.step(loss(backend.pick(rows, batch)), backend)
        if update % 50 == 0 or update == optimiser.updates:
            with torch.no_grad():
                score = loss(backend.own(watched))
                backend.average([score])
                current, best = float(score), float(lowest)
                # A later state has seen more data, and wins unless it is clearly worse.
                if current < best + 0.01 * min(abs(best), 1):
                    lowest.fill_(min(best, current))
                    for copy, parameter in zip(kept, optimiser.parameters, strict=True):
                        copy.copy_(parameter)
    if lowest == math.inf:
        raise diverged()
    for parameter, value in zip(optimiser.parameters, kept, strict=True):
        parameter.data = value


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., tuple[float, Sequence[Array]]], *tensors: Tensor) -> Tensor:
        value, slopes = function(*(each.numpy(force=True) for each in tensors))
        context.slopes = [torch.from_numpy(each).to(tensors[0].device) for each in slopes]
        return tensors[0].new_tensor(value)

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(outer[0] * each for each in context.slopes)


def with_slopes(function: Callable[..., tuple[float, Sequence[Array]]], *tensors: Tensor) -> Tensor:
    """Apply a function of arrays that also gives its gradient, as one step that torch can differentiate."""
    return _Differentiated.apply(function, *tensors)


def diverged() -> InputError:
    return InputError("training diverged, so there is no model.\nLower learning_rate or beta, or use acamda-flow.")


def frozen(network: Network, backend: Backend) -> Callable[[Tensor], Tensor]:
    """Return a trained network as a function through which gradients pass."""
    weights, biases = (list(map(backend.tensor, group)) for group in (network.weights, network.biases))
    skip, activate = (
        None if network.skip is None else backend.tensor(network.skip),
        getattr(nn.functional, network.activation),
    )

    def forward(inputs: Tensor) -> Tensor:
        inputs = inputs.expand(len(weights[0]), -1, -1)
        hidden = torch.baddbmm(biases[0], inputs, weights[0])
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            hidden = torch.baddbmm(bias, activate(hidden), weight)
        return hidden if skip is None else torch.baddbmm(hidden, inputs, skip)

    return forward
