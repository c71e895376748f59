"""The keys of the latent methods."""

from typing import Annotated, Literal

from pydantic import Field

from rayca.core.settings import MethodSettings, Searchable
from rayca.tabular.alphabet import BINS


class LatentSettings(MethodSettings):
    preset: Annotated[Literal["single", "paper"] | None, Searchable()] = None
    states: Annotated[int | None, Searchable()] = Field(default=None, ge=1, le=1024)
    updates: Annotated[int | None, Searchable()] = Field(default=None, ge=1)
    passes: Annotated[int | None, Searchable()] = Field(default=None, ge=0, le=1000)
    bins: int = Field(default=BINS, ge=2, le=256)
