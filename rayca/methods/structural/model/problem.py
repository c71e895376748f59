"""What every way of training a mechanism starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rayca.core.torch_backend import Backend
from rayca.core.types import Array
from rayca.methods.structural.model.mechanisms import Mechanism

DECAY_ROWS = 1000  # weight decay is this over the number of rows, so that it fades as a prior does
_MAX_COORDINATES = 3


@dataclass(frozen=True)
class MechanismSettings:
    """The parts that the methods are put together from."""

    mechanism: Literal["flow", "gaussian", "deterministic", "gan", "bigan"] = "flow"
    use_graph: bool = True
    use_domain: bool = True
    factual_residual: bool = False
    updates: int = 1500
    learning_rate: float = 0.01
    beta: float = 0.0
    alpha: bool = False
    encoder_sees_parents: bool = False
    bias_through_encoder: bool = False
    mean_loss: float = 0.0
    device: str = "auto"
    network: str | None = "small"  # or "linear" or "large". With None, held-out data choose, as they do `lags`.
    lags: int | None = 1
    least_lags: int = 1
    lingering: bool = False  # the history stands in for something unrecorded that lasts, such as a load
    reward_formula: str | None = None
    terminate_when: str | None = None
    sign: int = 1


@dataclass(frozen=True, eq=False)
class Problem:
    inputs: Array  # (N, inputs)
    targets: Array  # (N, effects): standardised residuals of a linear fit
    domains: Array  # (N,)
    mask: Array  # (effects, inputs): the parents
    shifts: Array  # (effects,): whether the domain is a parent
    training: Array  # rows
    stopping: Array  # rows
    first_embedding: Array  # (domains, coordinates)
    slopes: Array  # (inputs, effects): of that fit, in the targets' units
    blur: Array  # (inputs,): what that fit misses of each, a step ahead

    def parts(self, ranks: int) -> list[Problem]:
        """Deal the data out. Rows keep the numbers that they have in the whole."""
        return [replace(self, **{name: getattr(self, name)[rank::ranks] for name in _DEALT}) for rank in range(ranks)]


_DEALT = ("inputs", "targets", "domains")

Trained = tuple[Mechanism, Array]
"""A mechanism, and the domains' embeddings."""


class DomainEmbedding(nn.Module):
    """A few learned coordinates for each domain, kept centred and of unit spread."""

    def __init__(self, problem: Problem, backend: Backend) -> None:
        super().__init__()
        self.raw = backend.parameter(problem.first_embedding)
        self.size = self.raw.shape[1]
        self.gate = backend.tensor(
            np.column_stack([np.ones(len(problem.shifts)), *[problem.shifts] * self.size])[:, None]
        )

    def forward(self) -> Tensor:
        centred = self.raw - self.raw.mean(dim=0)
        return centred * (centred.square().mean(dim=0) + 1e-12).rsqrt()

    def combine(self, heads: Tensor, embedding: Tensor) -> Tensor:
        """Turn heads, (effects, N, 1 + coordinates), into values, (effects, N)."""
        if not self.size:
            return heads[..., 0]
        return torch.linalg.vecdot(heads, nn.functional.pad(embedding, (1, 0), value=1.0) * self.gate)


def first_embedding(inputs: Array, targets: Array, domains: Array, mask: Array, shifts: Array) -> Array:
    """Take the main directions in which the domains' linear fits differ. Their number is the embedding's size."""
    count = domains.max() + 1
    if count == 1 or not shifts.any():
        return np.zeros((count, 0))
    design = np.column_stack([inputs, np.ones(len(inputs))])
    visible = np.column_stack([mask, np.ones(len(mask), dtype=bool)]) & shifts[:, None]
    sizes = np.maximum(np.bincount(domains), 1)
    slopes = np.array([(targets[domains == at].T @ design[domains == at])[visible] for at in range(count)])
    directions, values, _ = np.linalg.svd(slopes / np.sqrt(sizes)[:, None], full_matrices=False)
    chance = 1.5 * (np.sqrt(count) + np.sqrt(visible.sum()))  # above the largest singular value of pure noise
    size = np.clip(np.count_nonzero(values > max(chance, 0.25 * values[0])), 1, min(_MAX_COORDINATES, count - 1))
    first = directions[:, :size] / np.sqrt(sizes)[:, None]
    return first / (first.std(axis=0) + 1e-12)
