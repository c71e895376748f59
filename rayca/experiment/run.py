"""One run of a sweep: get data, fit, and score."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rayca.core import Episodes, concatenate, stream
from rayca.errors import InputError
from rayca.experiment import latent
from rayca.experiment.collect import collect
from rayca.experiment.config import RunConfig
from rayca.experiment.evaluate import evaluate
from rayca.tabular.alphabet import Alphabet
from rayca.tasks import make_task

ALGORITHM_VERSION = 1  # raise it with any change that alters a run's result


@dataclass(frozen=True)
class Run:
    config: RunConfig
    data: str | None = None  # the fingerprint of the user's files, where the run has no task

    @property
    def id(self) -> str:
        """Keys at their defaults are left out, so that adding a key to rayca keeps finished runs."""
        identity = [self.config.model_dump(exclude_defaults=True), self.data, ALGORITHM_VERSION]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]

    @property
    def name(self) -> str:
        return f"{self.config.task or 'data'}-{self.config.method}-seed{self.config.seed}-{self.id[:6]}"


def check(config: RunConfig, data: Episodes | None) -> None:
    """Refuse a run that is bound to fail, before any run starts."""
    if data is not None:
        if config.expert or config.episode_steps:
            raise InputError("expert and episode_steps belong to a task.\nRemove them from a sweep over files.")
        _split(config, data)
        return
    task = make_task(config.task or "")
    if config.expert:
        task.expert(config.expert)
    elif config.log_episodes:
        raise InputError(f"a log needs an expert.\nSet expert to one of: {', '.join(task.experts)}.")
    if not (config.trial_episodes or (config.log_episodes and config.method != "no-obs")):
        raise InputError(f"{config.method} would have no episodes.\nSet trial_episodes, and log_episodes for a log.")


def execute(run: Run, data: Episodes | None) -> dict[str, Any]:
    """Return the run's row. One thread, so that the numbers do not depend on the machine's size."""
    started = time.process_time()
    with threadpool_limits(1):
        metrics = _on_task(run.config) if data is None else _on_data(run.config, data)
    identity = {"run_id": run.id, "data": run.data, "algorithm_version": ALGORITHM_VERSION}
    return {**identity, **run.config.model_dump(), **metrics, "cpu_seconds": time.process_time() - started}


@lru_cache(maxsize=2)
def _collected(task: str, episodes: int, expert: str | None, horizon: int | None, seed: int) -> Episodes:
    return collect(make_task(task), episodes=episodes, expert=expert, horizon=horizon, seed=seed)


def _on_task(config: RunConfig) -> dict[str, float]:
    task = make_task(config.task or "")
    horizon = config.horizon or task.simulator.horizon
    wanted = (config.log_episodes, config.expert), (config.trial_episodes, None)
    steps = config.episode_steps or horizon
    episodes = concatenate([_collected(task.name, size, expert, steps, config.seed) for size, expert in wanted if size])
    config = config.model_copy(update={"horizon": horizon})
    solution = latent.solve(episodes, Alphabet.of(episodes, config.bins), config.method or "", config, config.seed)
    metrics = evaluate(task, solution.model, solution.policy, config.test_episodes, config.seed, horizon)
    return {**metrics, "imagined_return": latent.imagined_return(solution, config.seed)}


def _on_data(config: RunConfig, data: Episodes) -> dict[str, float]:
    training, held_out = (data.select(which) for which in _split(config, data))
    solution = latent.solve(training, Alphabet.of(data, config.bins), config.method or "", config, config.seed)
    return {
        "heldout_log_likelihood": float(solution.model.log_likelihood(held_out).mean()),
        "imagined_return": latent.imagined_return(solution, config.seed),
    }


def _split(config: RunConfig, data: Episodes) -> tuple[Any, Any]:
    """Return the positions of the episodes to fit, and of the trial episodes to score."""
    log, trial = (
        stream(config.seed, name).permutation(np.flatnonzero(data.confounded == confounded))
        for name, confounded in (("split log", True), ("split trial", False))
    )
    if len(trial) < 2:
        raise InputError("a sweep over files is scored on held-out trial episodes.\nGive a trial of 2 or more.")
    held_out, trial = np.split(trial, [min(len(trial) - 1, max(1, round(config.holdout * len(trial))))])
    for key, size, available in (
        ("log_episodes", config.log_episodes, log),
        ("trial_episodes", config.trial_episodes, trial),
    ):
        if size and size > len(available):
            raise InputError(f"{key} is {size}, but only {len(available)} are there to fit.\nLower it.")
    return np.concatenate([log[: config.log_episodes], trial[: config.trial_episodes]]), held_out
