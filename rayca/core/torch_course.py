"""The course of a model's training, in every torch family: on all of a run's ranks, reported, and able to go on."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rayca.core import workers
from rayca.core.reporting import REPORTS, Report, State
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.types import Rng
from rayca.errors import InputError

Part = TypeVar("Part")
Learned = TypeVar("Learned")


class Watch(NamedTuple):
    """One rank's share in a `Report`. All of them go on from the same state, and only the first tells."""

    resumed: State | None = None
    tell: Callable[[Any, State], None] | None = None

    def updates(self, total: int, tensors: Sequence[Tensor], rng: Rng, export: Callable[[], Any]) -> Iterator[int]:
        """Count the updates that are left. With `rng`, the `tensors` must be all that an update changes."""
        done = _restore(self.resumed, tensors, rng) if self.resumed else 0
        for update in range(done + 1, total + 1):
            yield update
            if self.tell and REPORTS * update // total > REPORTS * (update - 1) // total:
                state = {f"tensor_{at}": to_numpy(each) for at, each in enumerate(tensors)}
                state |= {"updates": np.array(update), "random": np.array(json.dumps(rng.bit_generator.state))}
                self.tell(export(), state)


@torch.no_grad()
def _restore(state: State, tensors: Sequence[Tensor], rng: Rng) -> int:
    """Rates and other settings are no part of a state, so changed ones take effect."""
    saved = [state[f"tensor_{at}"] for at in range(sum(name.startswith("tensor_") for name in state))]
    if [each.shape for each in saved] != [tuple(each.shape) for each in tensors]:
        raise InputError(
            "the checkpoint holds a network of another shape.\n"
            "Let a scheduler change only keys that keep the shape, such as learning_rate."
        )
    for tensor, values in zip(tensors, saved, strict=True):
        tensor.copy_(torch.tensor(values))
    rng.bit_generator.state = json.loads(str(state["random"]))
    return int(state["updates"])


def trained_together(
    train: Callable[[Part, Backend, Watch], Learned],
    dealt: Callable[[int], Sequence[Part]],
    device: str,
    rng: Rng,
    report: Report | None,
    score: Callable[[Learned], float],
) -> Learned:
    """Train one model on all the ranks that the run has. `dealt` gives each of so many its data."""
    team, first, others = workers.current(), Watch(), Watch()
    if report:
        others = Watch(report.resumed)
        first = others._replace(tell=lambda learned, state: report(score(learned), state))
    jobs = [(rank, part, others if rank else first) for rank, part in enumerate(dealt(team.ranks))]
    return team.together(partial(_on_a_rank, train, device, rng, team.ranks), jobs, device)


def _on_a_rank(
    train: Callable[[Part, Backend, Watch], Learned], device: str, rng: Rng, ranks: int, job: tuple[int, Part, Watch]
) -> Learned:
    rank, part, watch = job
    return train(part, Backend(device, rng, rank, ranks), watch)
