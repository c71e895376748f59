"""The settings of one fit, and of one run in a sweep."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rayca.errors import InputError, choices, printable, quoted

LatentMethod = Literal["augmented", "no-obs", "naive"]
StructuralMethod = Literal["acamda-flow", "acamda", "add-causal", "add-bfl", "d-mlp", "p-mlp", "cogan", "bicogan"]
MAX_EPISODES = 10_000_000
MAX_STEPS = 100_000_000
MAX_HORIZON = 100_000
_RANGES = {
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

Config = TypeVar("Config", bound=BaseModel)


class FitConfig(BaseModel):
    """What `--set` can change. A key left at None is chosen by the preset or from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: LatentMethod | StructuralMethod | None = None
    preset: Literal["single", "paper"] | None = None
    horizon: int | None = Field(default=None, ge=1, le=MAX_HORIZON)
    discount: float | None = Field(default=None, gt=0, le=1)
    updates: int | None = Field(default=None, ge=1)
    device: str = "auto"
    sample_rows: int = Field(default=1_000_000, ge=100)

    # The policy
    learner: Literal["planner", "dqn", "dreamer", "rllib-ppo", "rllib-dqn", "none"] | None = None
    learner_steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    env_runners: int = Field(default=1, ge=0, le=1024)
    action_grid: int = Field(default=9, ge=2, le=101)
    augment_ratio: float = Field(default=0.1, ge=0, le=100)
    caution: float = Field(default=1.0, ge=0)

    # The latent model
    states: int | None = Field(default=None, ge=1, le=1024)
    bins: int = Field(default=12, ge=2, le=256)
    passes: int | None = Field(default=None, ge=0, le=1000)
    beliefs: int = Field(default=200, ge=1, le=5000)

    # The structural model
    ensemble: int = Field(default=4, ge=0, le=100)
    lasso_strength: float | None = Field(default=None, ge=0)
    forbid: str | None = None
    require: str | None = None
    use_graph: bool | None = None
    use_domain: bool | None = None
    factual_residual: bool | None = None
    learning_rate: float | None = Field(default=None, gt=0)
    beta: float | None = Field(default=None, ge=0)
    alpha: bool | None = None
    encoder_sees_parents: bool | None = None
    bias_through_encoder: bool | None = None
    mean_loss: float | None = Field(default=None, ge=0)

    @property
    def uses_rllib(self) -> bool:
        return self.learner in ("rllib-ppo", "rllib-dqn")


class RunConfig(FitConfig):
    """Everything that decides one row of a sweep's results."""

    method: LatentMethod | StructuralMethod | Literal["v-dqn"] | None = None  # type: ignore[assignment]
    task: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**63)
    expert: str | None = None
    log_episodes: int | None = Field(default=None, ge=0, le=MAX_EPISODES)
    trial_episodes: int | None = Field(default=None, ge=0, le=MAX_EPISODES)
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    domain: str | None = None
    episode_steps: int | None = Field(default=None, ge=1, le=MAX_HORIZON)
    test_episodes: int = Field(default=1000, ge=2, le=MAX_EPISODES)
    holdout: float = Field(default=0.25, gt=0, lt=1)
    transfer: Literal["few-shot", "warm-start"] | None = None
    target_steps: int = Field(default=200, ge=10, le=MAX_STEPS)
    preference: str | None = None
    gpus: float = Field(default=0.0, ge=0, le=8)

    @field_validator("gpus")
    @classmethod
    def _whole_or_a_fraction(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("give a fraction of one GPU, or a whole number")
        return gpus


def validated(config: type[Config], values: Mapping[str, Any], where: str) -> Config:
    """Build a config, or explain the first mistake in it."""
    try:
        return config.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            inner = str(first["loc"][-1])
            known = config.model_fields if inner == key else ()
            cure = choices(inner, known) if known else f"Remove it from {quoted(key)}."
            raise InputError(f"{where}: there is no key {quoted(inner)}.\n{cure}") from None
        raise InputError(
            f"{where}, key {quoted(key)}: {quoted(first['input'])} will not do.\n{printable(first['msg'])}."
        ) from None


def check_ranges(**arguments: int | None) -> None:
    """Check the whole numbers that commands take beside a config."""
    for name, value in arguments.items():
        low, high = _RANGES[name]
        if value is not None and not (isinstance(value, Integral) and low <= value <= high):
            raise InputError(
                f"--{name}: {quoted(value)} is out of range.\nGive a whole number from {low:,} to {high:,}."
            )
