"""The optimiser that all torch code shares, and its loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from rayca.core.torch_backend import Backend
from rayca.core.torch_course import Watch
from rayca.core.types import Array
from rayca.errors import InputError

Loss = Callable[[Tensor, bool], float]
"""The mean loss on some rows. Told that it is learning, it also leaves its gradient in the parameters."""

_PLAIN_ADAM: dict[str, Any] = {"fused": True, "amsgrad": False, "maximize": False, "eps": 1e-8}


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
        self._groups: list[tuple[float, dict[Tensor, tuple[Tensor, ...]]]] = []
        self.add(parameters, decay)

    def add(self, parameters: Iterable[nn.Parameter], decay: float) -> None:
        """Train more parameters, with a weight decay of their own."""
        added = list(parameters)
        self.parameters += added
        self.mean_squares |= {each: torch.zeros_like(each) for each in added}
        states: dict[Tensor, tuple[Tensor, ...]] = {
            each: (each.detach(), torch.zeros_like(each), self.mean_squares[each], each.new_zeros(())) for each in added
        }
        self._groups.append((min(decay, 2.0), states))

    @property
    def tensors(self) -> list[Tensor]:
        """All that a step changes, but for `done`."""
        return [each for _, members in self._groups for own in members.values() for each in own]

    @property
    def rate(self) -> float:
        return self.peak * (self.floor + (1 - self.floor) * (1 + math.cos(math.pi * self.done / self.updates)) / 2)

    def step(self, loss: Tensor) -> None:
        self.differentiate(loss)
        self.apply()

    def differentiate(self, loss: Tensor, *, keep_graph: bool = False) -> None:
        self.clear()
        loss.backward(inputs=self.parameters, retain_graph=keep_graph)

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def apply(self, backend: Backend | None = None) -> None:
        """With a `backend`, the gradients are those of this rank's mean over its rows of the last batch."""
        if backend:
            backend.average([each.grad for each in self.parameters if each.grad is not None])
        for decay, members in self._groups:
            used = [(own[0], slope, *own[1:]) for each, own in members.items() if (slope := each.grad) is not None]
            if used:
                values, gradients, means, squares, counts = map(list, zip(*used, strict=True))
                rates: dict[str, Any] = {"lr": self.rate, "beta1": self.momentum, "beta2": 0.99, "weight_decay": decay}
                adamw(values, gradients, means, squares, [], counts, **rates, **_PLAIN_ADAM)
        self.done += 1


def minimise(
    backend: Backend,
    optimiser: Optimiser,
    loss: Loss,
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
        optimiser.clear()
        loss(backend.pick(rows, batch), True)
        optimiser.apply(backend)
        if update % 50 == 0 or update == optimiser.updates:
            backend.average([score := backend.tensor(np.array([loss(backend.own(watched), False)]))])
            current, best = float(score), float(lowest)
            # A later state has seen more data, and wins unless it is clearly worse.
            if current < best + 0.01 * min(abs(best), 1):
                lowest.fill_(min(best, current))
                for copy, parameter in zip(kept, optimiser.parameters, strict=True):
                    copy.copy_(parameter.detach())
    if lowest == math.inf:
        raise diverged()
    for parameter, value in zip(optimiser.parameters, kept, strict=True):
        parameter.detach().copy_(value)


def diverged() -> InputError:
    return InputError("training diverged, so there is no model.\nLower learning_rate or beta, or use acamda-flow.")
