"""Typed settings. Each part declares its own keys, and users give them all in one flat list."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rayca.errors import InputError, choices, printable, quoted

MAX_EPISODES = 10_000_000
MAX_STEPS = 100_000_000
MAX_HORIZON = 100_000
WAIT_SECONDS = 900  # for a node with room: a cloud takes minutes to start one and install on it
_RANGES = {
    "wait": (0, 10**7),
    "seed": (0, 2**63 - 1),
    "episodes": (1, MAX_EPISODES),
    "steps": (1, MAX_STEPS),
    "horizon": (1, MAX_HORIZON),
    "num_envs": (1, 1_000_000),
    "workers": (1, 1024),
    "beliefs": (1, 5000),
    "lags": (1, 100),
    "stride": (1, 10_000),
}

Validated = TypeVar("Validated", bound=BaseModel)


@dataclass(frozen=True)
class Searchable:
    """Marks a key that held-out data can choose, as in `ridge: Annotated[float, Searchable()] = 1.0`."""


class Settings(BaseModel):
    """The keys of one part. Each is a number, a text or a flag, and None leaves it to the preset or the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MethodSettings(Settings):
    """The keys that every method has. A method's own settings extend these."""

    method: str | None = None
    family: Literal["latent", "sequence"] | None = None  # of a baseline; by default that which suits the data
    learner: str | None = None
    horizon: int | None = Field(default=None, ge=1, le=MAX_HORIZON)
    discount: float | None = Field(default=None, gt=0, le=1)
    device: str = "auto"
    sample_rows: int = Field(default=1_000_000, ge=100)
    minimise: bool = False
    level: float = Field(default=0.9, ge=0.5, le=0.999)
    reference: Annotated[str | None, BeforeValidator(lambda label: None if label is None else str(label))] = None

    @property
    def sign(self) -> int:
        """Rewards times this are better when higher."""
        return -1 if self.minimise else 1


class LearnerSettings(Settings):
    """The keys of a learner that takes steps."""

    learner_steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)


def validated(kind: type[Validated], values: Mapping[str, Any], where: str) -> Validated:
    """Build settings, or explain the first mistake in them."""
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"{where}: the keys do not go together.\n{printable(first['msg'])}.") from None
        key = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            inner = str(first["loc"][-1])
            known = kind.model_fields if inner == key else ()
            cure = choices(inner, known) if known else f"Remove it from {quoted(key)}."
            raise InputError(f"{where}: there is no key {quoted(inner)}.\n{cure}") from None
        raise InputError(
            f"{where}, key {quoted(key)}: {quoted(first['input'])} will not do.\n{printable(first['msg'])}."
        ) from None


def check_ranges(**arguments: int | None) -> None:
    """Check the whole numbers that commands take beside their settings."""
    for name, value in arguments.items():
        low, high = _RANGES[name]
        if value is not None and not (isinstance(value, Integral) and low <= value <= high):
            raise InputError(
                f"--{name}: {quoted(value)} is out of range.\nGive a whole number from {low:,} to {high:,}."
            )


def named_pairs(given: Any, mark: str, example: str) -> dict[str, Any]:
    """Read a key that has a value for some actions: a dict, its JSON, or one or more texts with `mark` in each."""
    if isinstance(given, str) and given.startswith('{"'):
        given = json.loads(given)
    if isinstance(given, Mapping):
        return {str(action): value for action, value in given.items()}
    texts = [str(each) for each in (given if isinstance(given, list | tuple) else [] if given is None else [given])]
    parts = [text.rpartition(mark) if mark == "=" else text.partition(mark) for text in texts]
    pairs = {action.strip(): value for action, found, value in parts if found}
    if len(pairs) < len(texts):
        raise ValueError(f"name each action once, as in {example}")
    return pairs
