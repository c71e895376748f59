"""One run of a sweep: what identifies it, and what would make it fail."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.errors import InputError
from rayca.experiment.within_study import split_study
from rayca.methods.structural import method as structural
from rayca.models.structural.transitions import check_continuous
from rayca.tasks import make_task
from rayca.workflows.config import RunConfig

ALGORITHM_VERSION = 1  # raise it with any change that alters a run's result


@dataclass(frozen=True)
class Run:
    config: RunConfig
    data: str | None = None  # the fingerprint of the user's files, or of the file that defines their task

    @cached_property
    def id(self) -> str:
        """Keys at their defaults are left out, so that adding a key to rayca keeps finished runs."""
        identity = [self.config.model_dump(exclude_defaults=True), self.data, ALGORITHM_VERSION]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]

    @property
    def name(self) -> str:
        task = "".join(
            char if char.isascii() and char.isalnum() else "-" for char in (self.config.task or "data")[-30:]
        )
        return f"{task}-{self.config.method}-seed{self.config.seed}-{self.id[:6]}"

    @property
    def fit_config(self) -> RunConfig:
        """Runs that differ only in where and how they are tested share one fit."""
        return self.config.model_copy(update={"domain": None, "test_episodes": 2, "transfer": None})


def check(config: RunConfig, data: Episodes | None) -> None:
    """Refuse a run that is bound to fail, before any run starts."""
    if config.transfer and (data is not None or config.method not in structural.METHODS or not config.domain):
        raise InputError("transfer takes a structural fit to a domain of a task.\nSet task, method and domain.")
    if data is not None:
        if config.expert or config.episode_steps or config.steps or config.domain:
            raise InputError(
                "expert, steps, episode_steps and domain belong to a task.\nRemove them from a sweep over files."
            )
        if config.method == "v-dqn":
            raise InputError("v-dqn trains in a true task.\nRemove it from a sweep over files.")
        if config.method not in structural.METHODS:
            (split_study if config.preference else split)(config, data)
        return
    if config.preference:
        raise InputError("preference names a column of a file.\nRemove it from a sweep over a task.")
    task = make_task(config.task or "")
    task.in_domains(config.domain)
    if config.expert:
        task.expert(config.expert)
    elif config.log_episodes:
        raise InputError(f"a log needs an expert.\nSet expert to one of: {', '.join(task.experts) or 'none here'}.")
    if config.method == "v-dqn":
        return
    if config.steps and config.trial_episodes:
        raise InputError("steps and trial_episodes both give the size of the trial.\nKeep one.")
    if not (task.steps or config.steps or config.trial_episodes or (config.log_episodes and config.method != "no-obs")):
        raise InputError(
            f"{config.method} would have no episodes.\nSet trial_episodes or steps, and log_episodes for a log."
        )
    if config.method in structural.METHODS:
        check_continuous(task.simulator.schema)


def split(config: RunConfig, data: Episodes) -> tuple[Array, Array]:
    """Return the positions of the episodes to fit, and of the trial episodes to score."""
    log, trial = (
        stream(config.seed, name).permutation(np.flatnonzero(data.confounded == confounded))
        for name, confounded in (("split log", True), ("split trial", False))
    )
    if len(trial) < 2:
        raise InputError(
            "a sweep over files, or a search, is scored on held-out trial episodes.\nGive a trial of 2 or more."
        )
    held_out, trial = np.split(trial, [min(len(trial) - 1, max(1, round(config.holdout * len(trial))))])
    for key, size, available in (
        ("log_episodes", config.log_episodes, log),
        ("trial_episodes", config.trial_episodes, trial),
    ):
        if size and size > len(available):
            raise InputError(f"{key} is {size}, but only {len(available)} are there to fit.\nLower it.")
    return np.concatenate([log[: config.log_episodes], trial[: config.trial_episodes]]), held_out
