"""How a fit tells a search what it scores as it trains, and goes on from where an earlier one had come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rayca.core.types import Array

REPORTS = 8
State = dict[str, Array]
"""All that a training needs to go on."""


@dataclass(frozen=True)
class Report:
    """Hears a fit's score on validation data, `REPORTS` times in the course of training. Higher is better."""

    hear: Callable[[float, State | None], None]
    resumed: State | None = None  # what came with an earlier score

    def __call__(self, score: float, state: State | None = None) -> None:
        self.hear(float(score), state)
