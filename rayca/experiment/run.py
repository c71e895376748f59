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
from rayca.experiment import latent, structural, train
from rayca.experiment.collect import collect
from rayca.experiment.config import FitConfig, RunConfig
from rayca.experiment.evaluate import evaluate
from rayca.experiment.fitted import Model
from rayca.models.structural.graph import Graph
from rayca.models.structural.transitions import check_continuous
from rayca.policies.policy import Policy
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
        if config.expert or config.episode_steps or config.steps or config.domain:
            raise InputError(
                "expert, steps, episode_steps and domain belong to a task.\nRemove them from a sweep over files."
            )
        if config.method == "v-dqn":
            raise InputError("v-dqn trains in a true task.\nRemove it from a sweep over files.")
        if config.method not in structural.METHODS:
            _split(config, data)
        return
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


def execute(run: Run, data: Episodes | None) -> dict[str, Any]:
    """Return the run's row. One thread, so that the numbers do not depend on the machine's size."""
    started = time.process_time()
    with threadpool_limits(1):
        metrics = _on_task(run.config) if data is None else _on_data(run.config, data)
    identity = {"run_id": run.id, "data": run.data, "algorithm_version": ALGORITHM_VERSION}
    return {**identity, **run.config.model_dump(), **metrics, "cpu_seconds": time.process_time() - started}


@lru_cache(maxsize=2)
def _collected(
    task: str, episodes: int | None, steps: int | None, expert: str | None, horizon: int, seed: int
) -> Episodes:
    return collect(make_task(task), episodes=episodes, steps=steps, expert=expert, horizon=horizon, seed=seed)


def _on_task(config: RunConfig) -> dict[str, float]:
    task = make_task(config.task or "")
    # Runs that differ only in where and how long they are tested share one fit.
    shared = {"horizon": config.horizon or task.simulator.horizon, "domain": None, "test_episodes": 2}
    model, policy, metrics = _fitted(config.model_copy(update=shared))
    metrics = metrics | evaluate(task, model, policy, config.test_episodes, config.seed, config.horizon, config.domain)
    if "imagined_low" in metrics:
        metrics["covered"] = float(metrics["imagined_low"] <= metrics["return"] <= metrics["imagined_high"])
    return metrics


@lru_cache(maxsize=8)
def _fitted(config: RunConfig) -> tuple[Model | None, Policy | None, dict[str, float]]:
    if config.method == "v-dqn":
        policy, samples = train.in_true_task(make_task(config.task or ""), config, config.seed)
        return None, policy, {"samples": samples}
    steps = config.steps or (None if config.trial_episodes else make_task(config.task or "").steps)
    wanted = (config.log_episodes, None, config.expert), (config.trial_episodes, steps, None)
    length = config.episode_steps or config.horizon
    episodes = concatenate([_collected(config.task, *size, length, config.seed) for size in wanted if any(size[:2])])
    if config.method in structural.METHODS:
        return _structural(config, episodes)
    solution = latent.solve(episodes, Alphabet.of(episodes, config.bins), config.method or "", config, config.seed)
    return solution.model, solution.policy, _promise(solution, latent.as_seen_by(config.method or "", episodes))


def _promise(solution: latent.Solution, seen: Episodes) -> dict[str, float]:
    """Return what the fit says its policy earns."""
    value = latent.summarise(solution, seen)["policy"]
    return {"imagined_return" if key == "estimate" else f"imagined_{key}": number for key, number in value.items()}


_graphs: dict[tuple[Any, ...], Graph] = {}


def _shared_graph(episodes: Episodes, config: FitConfig, seed: int) -> Graph:
    """Methods that differ only after graph recovery share its result."""
    key = episodes.fingerprint(), seed, config.lasso_strength, config.forbid, config.require, config.device
    if key not in _graphs:
        _graphs[key] = structural.discover(episodes, config, seed)
    return _graphs[key]


def _structural(config: RunConfig, episodes: Episodes) -> tuple[Model, Policy | None, dict[str, float]]:
    model, errors = structural.fit_model(episodes, config.method or "", config, config.seed, _shared_graph)
    ratios = [error["model"] / error["nothing_changes"] for error in errors.values() if error["nothing_changes"]]
    policy = train.in_structural_model(model, episodes, config, config.seed)
    imagined = {"imagined_return": train.imagine(model, policy, config.seed)["policy"]["estimate"]} if policy else {}
    return (
        model,
        policy,
        {"heldout_error": float(np.mean(ratios or [0.0])), "samples": len(episodes.actions), **imagined},
    )


def _on_data(config: RunConfig, data: Episodes) -> dict[str, float]:
    if config.method in structural.METHODS:
        return _structural(config, data)[2]
    training, held_out = (data.select(which) for which in _split(config, data))
    solution = latent.solve(training, Alphabet.of(data, config.bins), config.method or "", config, config.seed)
    return {
        "heldout_log_likelihood": float(solution.model.log_likelihood(held_out).mean()),
        **_promise(solution, latent.as_seen_by(config.method or "", training)),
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
