"""The keys of the structural methods."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from rayca.core.settings import MethodSettings, Searchable, named_pairs
from rayca.core.types import Array, Column, Schema
from rayca.errors import InputError, choices, quoted
from rayca.workflows.worlds import GridSettings

NO_LIMIT = 1e20


class DiscoverySettings(MethodSettings):
    lasso_strength: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
    forbid: Annotated[str | None, Searchable()] = None
    require: Annotated[str | None, Searchable()] = None
    as_recorded: bool = False  # stretches that look frozen or interpolated are measurements


class StructuralSettings(DiscoverySettings, GridSettings):
    use_graph: Annotated[bool | None, Searchable()] = None
    use_domain: Annotated[bool | None, Searchable()] = None
    factual_residual: Annotated[bool | None, Searchable()] = None
    updates: Annotated[int | None, Searchable()] = Field(default=None, ge=1)
    learning_rate: Annotated[float | None, Searchable()] = Field(default=None, gt=0)
    ensemble: int = Field(default=4, ge=0, le=100)
    augment_ratio: float = Field(default=0.1, ge=0, le=100)
    caution: float = Field(default=1.0, ge=0)
    network: Annotated[Literal["linear", "small", "large"] | None, Searchable()] = None
    lags: int | None = Field(default=None, ge=1, le=100)
    stride: int | None = Field(default=None, ge=1, le=10_000)
    reward_formula: str | None = None
    terminate_when: str | None = None
    action_range: str | None = None  # held as JSON
    keep_within: str | None = None  # likewise

    @field_validator("action_range", "keep_within", mode="before")
    @classmethod
    def _limits(cls, given: Any, about: ValidationInfo) -> str | None:
        """A measurement's limits may leave one side open, as in heat=:90."""
        found, is_open = {}, about.field_name == "keep_within"
        for name, ends in named_pairs(given, "=", "heater=0:100").items():
            try:
                sides = zip(ends.split(":") if isinstance(ends, str) else ends, (-NO_LIMIT, NO_LIMIT), strict=True)
                low, high = found[name] = [float(far if is_open and end in ("", None) else end) for end, far in sides]
            except (TypeError, ValueError):
                low = high = 0
            if not low < high or (max(-low, high) >= NO_LIMIT and not is_open):
                raise ValueError("give the least and then the greatest amount, as in heater=0:100")
            found[name] = [max(low, -NO_LIMIT), min(high, NO_LIMIT)]
        return json.dumps(found, sort_keys=True) if found else None

    def ranges(self, schema: Schema) -> dict[int, list[float]]:
        """Return the limits that were given, by the position of their action."""
        return _by_position(self.action_range, schema.actions, "--action-range: there is no action column")

    def kept_within(self, schema: Schema) -> Array | None:
        """Return each measurement's least and greatest value, which lie far out where none was given."""
        given = _by_position(self.keep_within, schema.observations, "--keep-within: there is no measurement")
        ends = [given.get(at, [-NO_LIMIT, NO_LIMIT]) for at in range(len(schema.observations))]
        return np.transpose(ends) if given else None


def _by_position(given: str | None, columns: Sequence[Column], missing: str) -> dict[int, list[float]]:
    names, found = [column.name for column in columns], {}
    for name, ends in json.loads(given or "{}").items():
        if not (places := [at for at, each in enumerate(names) if each.casefold() == name.casefold()]):
            raise InputError(f"{missing} {quoted(name)}.\n{choices(name, names)}")
        found[places[0]] = ends
    return found


class AdversarialSettings(StructuralSettings):
    preset: Annotated[Literal["single", "paper"] | None, Searchable()] = None
    beta: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
    alpha: Annotated[bool | None, Searchable()] = None
    encoder_sees_parents: Annotated[bool | None, Searchable()] = None
    bias_through_encoder: Annotated[bool | None, Searchable()] = None
    mean_loss: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
