"""A causal graph from one step to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayca.core.types import Array, Schema
from rayca.errors import InputError, choices, quoted


@dataclass(frozen=True, eq=False)
class Graph:
    """Matrices have a row for each effect, which is a next observation, and a column for each cause."""

    causes: tuple[str, ...]  # observations, then actions, then the domain
    effects: tuple[str, ...]
    adjacency: Array
    strength: Array  # the share of the effect's unexplained variance that the cause removes
    stability: Array  # the share of resamples of episodes in which the edge is kept
    warnings: tuple[str, ...] = ()
    # The possible edges of a controller's actions. The state stands in for those, so even a strong one may go unseen.
    under_feedback: Array | None = None
    possible: Array | None = None  # the edges that were searched

    @property
    def edges(self) -> list[list[str]]:
        """The pairs `[cause, effect]`."""
        return [[self.causes[cause], self.effects[effect]] for effect, cause in np.argwhere(self.adjacency)]

    def beyond_control(self, actions: int) -> Array:
        """Return which effects no chain of edges reaches from an action."""
        width = len(self.effects)
        moved: Array = self.adjacency[:, width : width + actions].sum(axis=1) > 0
        for _ in range(width):
            moved = moved | self.adjacency[:, :width][:, moved].any(axis=1)
        return ~moved

    @property
    def summary(self) -> dict[str, Any]:
        """What `rayca discover --json` prints."""
        scores = zip(self.edges, self.strength[self.adjacency], self.stability[self.adjacency], strict=True)
        details = [
            {"cause": cause, "effect": effect, "strength": float(strength), "stability": float(stability)}
            for (cause, effect), strength, stability in scores
        ]
        return {"edges": self.edges, "edge_details": details, "warnings": list(self.warnings)}


def cause_names(schema: Schema) -> tuple[str, ...]:
    domain = (schema.domain,) if schema.domain else ()
    return tuple(column.name for column in schema.observations + schema.actions + domain)


def edge_mask(pairs: str | Sequence[str] | None, schema: Schema, flag: str) -> Array:
    """Turn `CAUSE:EFFECT` texts into a matrix. Several may share a text, with commas between them."""
    causes, effects = cause_names(schema), [column.name for column in schema.observations]
    places = {
        f"{cause}:{effect}".casefold(): (row, column)
        for row, effect in enumerate(effects)
        for column, cause in enumerate(causes)
    }
    mask = np.zeros((len(effects), len(causes)), dtype=bool)
    for text in [pairs] if isinstance(pairs, str) else pairs or ():
        for pair in [text] if text.casefold() in places else text.split(","):
            cause, _, effect = (part.strip() for part in pair.partition(":"))
            place = places.get(pair.strip().casefold()) or places.get(f"{cause}:{effect}".casefold())
            if place is None:
                cure = choices(effect, effects) if cause in causes else choices(cause, causes)
                raise InputError(
                    f"--{flag} {quoted(pair)}: this is not CAUSE:EFFECT with an observation as the effect.\n{cure}"
                )
            mask[place] = True
    return mask
