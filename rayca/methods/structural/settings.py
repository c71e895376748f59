"""The keys of the structural methods."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rayca.core.settings import MethodSettings, Searchable, named_pairs
from rayca.core.types import Schema
from rayca.errors import InputError, choices, quoted
from rayca.workflows.worlds import GridSettings


class DiscoverySettings(MethodSettings):
    lasso_strength: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
    forbid: Annotated[str | None, Searchable()] = None
    require: Annotated[str | None, Searchable()] = None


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

    @field_validator("action_range", mode="before")
    @classmethod
    def _limits(cls, given: Any) -> str | None:
        found = {}
        for name, ends in named_pairs(given, "=", "heater=0:100").items():
            try:
                low, high = found[name] = [float(end) for end in (ends.split(":") if isinstance(ends, str) else ends)]
            except (TypeError, ValueError):
                low = high = 0
            if not -1e30 < low < high < 1e30:
                raise ValueError("give the least and then the greatest amount, as in heater=0:100")
        return json.dumps(found, sort_keys=True) if found else None

    def ranges(self, schema: Schema) -> dict[int, list[float]]:
        """Return the limits that were given, by the position of their action."""
        names, found = [column.name for column in schema.actions], {}
        for name, ends in json.loads(self.action_range or "{}").items():
            if not (places := [at for at, each in enumerate(names) if each.casefold() == name.casefold()]):
                raise InputError(f"--action-range: there is no action column {quoted(name)}.\n{choices(name, names)}")
            found[places[0]] = ends
        return found


class AdversarialSettings(StructuralSettings):
    preset: Annotated[Literal["single", "paper"] | None, Searchable()] = None
    beta: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
    alpha: Annotated[bool | None, Searchable()] = None
    encoder_sees_parents: Annotated[bool | None, Searchable()] = None
    bias_through_encoder: Annotated[bool | None, Searchable()] = None
    mean_loss: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
