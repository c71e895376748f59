"""The keys of the sequence methods."""

from typing import Annotated

from pydantic import Field

from rayca.core.settings import Searchable
from rayca.protocols.terms import TermsSettings

MAX_STATES = 32


class SequenceSettings(TermsSettings):
    states: Annotated[int | None, Searchable()] = Field(default=None, ge=1, le=1024)
    updates: Annotated[int | None, Searchable()] = Field(default=None, ge=1)
    learning_rate: Annotated[float | None, Searchable()] = Field(default=None, gt=0)
