"""The keys of the structural methods."""

from typing import Annotated, Literal

from pydantic import Field

from rayca.core.settings import MethodSettings, Searchable
from rayca.training.worlds import GridSettings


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


class AdversarialSettings(StructuralSettings):
    preset: Annotated[Literal["single", "paper"] | None, Searchable()] = None
    beta: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
    alpha: Annotated[bool | None, Searchable()] = None
    encoder_sees_parents: Annotated[bool | None, Searchable()] = None
    bias_through_encoder: Annotated[bool | None, Searchable()] = None
    mean_loss: Annotated[float | None, Searchable()] = Field(default=None, ge=0)
