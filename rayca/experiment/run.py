"""One run of a sweep: its own keys, and what identifies it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import Field, field_validator

from rayca.core.registry import LEARNERS, METHODS, METRICS
from rayca.core.settings import MAX_EPISODES, MAX_HORIZON, MAX_STEPS, Settings
from rayca.protocols import parts
from rayca.tasks import make_task
from rayca.tasks.task import Task
from rayca.workflows.config import Config, Key, Kinds, keys_of, resolve


class RunSettings(Settings):
    """The keys that a sweep has beyond those of `fit`."""

    task: str | None = None
    problem: str | None = None  # a name for the report to show in place of the settings
    seed: int = Field(default=0, ge=0, lt=2**63)
    expert: str | None = None
    unconfounded: bool = False
    log_episodes: int | None = Field(default=None, ge=0, le=MAX_EPISODES)
    trial_episodes: int | None = Field(default=None, ge=0, le=MAX_EPISODES)
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    domain: str | None = None
    episode_steps: int | None = Field(default=None, ge=1, le=MAX_HORIZON)
    test_episodes: int = Field(default=1000, ge=2, le=MAX_EPISODES)
    holdout: float = Field(default=0.25, gt=0, lt=1)
    transfer: Literal["few-shot", "warm-start"] | None = None
    target_steps: int = Field(default=200, ge=10, le=MAX_STEPS)
    rounds: int = Field(default=1, ge=1, le=100)
    design: Literal["planned", "random"] = "planned"  # of the rounds after the first
    preference: str | None = None
    gpus: float = Field(default=0.0, ge=0, le=8)

    @property
    def system(self) -> Task:
        return make_task(self.task or "", self.seed)

    @field_validator("gpus")
    @classmethod
    def _whole_or_a_fraction(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("give a fraction of one GPU, or a whole number")
        return gpus


def run_keys(plugged_in: Kinds = ()) -> dict[str, Key]:
    return keys_of((RunSettings, *plugged_in))


def run_config(values: Mapping[str, Any], where: str = "the config", others: Kinds = ()) -> Config:
    return resolve(values, where, (RunSettings,), others)


@dataclass(frozen=True)
class Run:
    """It holds names and plain values alone, so that any worker can do it."""

    config: Config
    data: str | None = None  # the fingerprint of the user's files, or of the file that defines their task
    version: int = 1  # of the method
    code: str | None = None  # a hash of the plug-ins that it uses
    metrics: tuple[str, ...] = ()  # beyond those of `ALWAYS`

    @classmethod
    def of(cls, config: Config, data: str | None, metrics: tuple[str, ...] = ()) -> Run:
        used: list[tuple[str | None, str, int]] = [(METHODS.source(config["method"]), config["method"], 1)]
        if learner := config.learner:
            used.append((LEARNERS.source(learner.name), learner.name, learner.learner.version))
        used += [(METRICS.source(name), name, parts.metric(name).version) for name in sorted(metrics)]
        changing = [
            (source, name, version) for source, name, version in used if source or version > 1 or name in metrics
        ]
        return cls(
            config,
            data,
            config.method.version_with(config.settings),
            digest(changing, 16) if changing else None,
            metrics,
        )

    @cached_property
    def id(self) -> str:
        return digest([dict(self.config.changed), self.data, self.version, *filter(None, [self.code])], 20)

    @property
    def settings(self) -> RunSettings:
        return self.config.of(RunSettings)

    @property
    def name(self) -> str:
        text = f"{(self.config['task'] or 'data')[-30:]}-{self.config['method'][-30:]}"
        plain = "".join(char if char.isascii() and char.isalnum() else "-" for char in text)
        return f"{plain}-seed{self.config['seed']}-{self.id[:6]}"

    @property
    def fit_config(self) -> Config:
        """Runs that differ only in where and how they are tested have this in common, and share one fit."""
        return self.config.without("problem", "domain", "test_episodes", "transfer", "target_steps")


def digest(identity: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:length]
