"""Doing a run: get data, fit, and score. A stage that recent runs have in common is done once."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from rayca.core.types import Episodes, Report, concatenate
from rayca.experiment.run import ALGORITHM_VERSION, Run, split
from rayca.experiment.within_study import effect_metrics, split_study
from rayca.methods.latent import method as latent
from rayca.methods.structural import method as structural
from rayca.methods.structural.transfer import few_shot, warm_start
from rayca.models.structural.graph import Graph
from rayca.policies.policy import Policy
from rayca.tabular.alphabet import Alphabet
from rayca.tasks import make_task
from rayca.tasks.task import Task
from rayca.training import learn as train
from rayca.workflows.collect import collect
from rayca.workflows.config import FitConfig, RunConfig
from rayca.workflows.evaluate import evaluate, observed_shares
from rayca.workflows.fitted import Fit, Model

Metrics = dict[str, Any]
Value = TypeVar("Value")


class _Recent(Generic[Value]):
    """A cache whose keys say what matters about the arguments, and not what they are."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        self._values[key] = self._values.pop(key) if key in self._values else compute()
        if len(self._values) > 32:
            del self._values[next(iter(self._values))]
        return self._values[key]


_graphs: _Recent[Graph] = _Recent()
_solutions: _Recent[latent.Solution] = _Recent()


def execute(run: Run, data: Episodes | None) -> dict[str, Any]:
    """Return the run's row. One thread, so that the numbers do not depend on the machine's size."""
    pools = _thread_pools(run.config.method in structural.METHODS or run.config.preset == "paper")
    started = time.process_time()
    with pools.limit(limits=1):
        metrics = _on_task(run) if data is None else _on_data(run.config, data)
    identity = {"run_id": run.id, "data": run.data, "algorithm_version": ALGORITHM_VERSION}
    return {**identity, **run.config.model_dump(), **metrics, "cpu_seconds": time.process_time() - started}


@cache
def _thread_pools(with_torch: bool) -> ThreadpoolController:
    """Finding the pools takes longer than a small run, and finds only the libraries that are loaded."""
    if with_torch:
        import torch  # noqa: F401
    return ThreadpoolController()


@lru_cache(maxsize=4)
def _collected(
    task: Task, episodes: int | None, steps: int | None, expert: str | None, horizon: int, seed: int
) -> Episodes:
    return collect(task, episodes=episodes, steps=steps, expert=expert, horizon=horizon, seed=seed)


def data_of(config: RunConfig) -> Episodes:
    """Return the log and the trial of a run on a task."""
    task = make_task(config.task or "")
    steps = config.steps or (None if config.trial_episodes else task.steps)
    wanted = (config.log_episodes, None, config.expert), (config.trial_episodes, steps, None)
    length = config.episode_steps or config.horizon
    return concatenate([_collected(task, *size, length, config.seed) for size in wanted if any(size[:2])])


def _on_task(run: Run) -> Metrics:
    config, task = run.config, make_task(run.config.task or "")
    horizon = config.horizon or task.simulator.horizon
    model, policy, metrics = _fitted(task, run.fit_config.model_copy(update={"horizon": horizon}))
    if config.transfer:
        assert model
        moved, cost = _transferred(Fit(model, policy, {}, config.model_dump(), ""), task, config)
        model, policy, metrics = moved.model, moved.policy, metrics | cost | {"imagined_return": None}
    metrics = metrics | _scored(task, model, policy, config.test_episodes, config.seed, horizon, config.domain)
    if "imagined_low" in metrics:
        metrics["covered"] = float(metrics["imagined_low"] <= metrics["return"] <= metrics["imagined_high"])
    return metrics


def _transferred(source: Fit, task: Task, config: RunConfig) -> tuple[Fit, Metrics]:
    """Return the adapted fit, and the steps that it took in the target domain."""
    if config.transfer == "few-shot":
        episodes = collect(task, steps=config.target_steps, domain=config.domain, seed=config.seed)
        return few_shot(source, episodes, FitConfig(), config.seed), {"target_samples": config.target_steps}
    moved = warm_start(source, task, config.domain, FitConfig(), config.seed)
    steps = moved.summary["warm_start"]["steps_to_goal"]
    return moved, {"target_samples": steps["warm start"], "scratch_samples": steps["from scratch"]}


@lru_cache(maxsize=64)
def _scored(
    task: Task, model: Model | None, policy: Policy | None, episodes: int, seed: int, horizon: int, domain: str | None
) -> Metrics:
    shares = observed_shares(task, policy, horizon, seed) if policy else None
    return {**evaluate(task, model, policy, episodes, seed, horizon, domain), "observed": shares and json.dumps(shares)}


@lru_cache(maxsize=8)
def _fitted(task: Task, config: RunConfig) -> tuple[Model | None, Policy | None, Metrics]:
    if config.method == "v-dqn":
        policy, samples = train.in_true_task(task, config, config.seed)
        return None, policy, {"samples": samples}
    episodes = data_of(config)
    if config.method in structural.METHODS:
        return _structural(config, episodes)
    solution, _, metrics = _latent(config, episodes, Alphabet.of(episodes, config.bins))
    return solution.model, solution.policy, metrics


def _latent(config: RunConfig, episodes: Episodes, alphabet: Alphabet) -> tuple[latent.Solution, Metrics, Metrics]:
    """Return the solution, its summary, and what it says that its policy earns."""
    method = config.method or ""
    seen = latent.as_seen_by(method, episodes)

    def solve() -> latent.Solution:
        return latent.solve(episodes, alphabet, method, config, config.seed)

    if method == "no-obs":  # every log leads to the same fit
        levels = tuple(each.values.tobytes() for each in alphabet.channels), alphabet.actions.tobytes()
        settings = tuple(getattr(config, key) for key in (*FitConfig.model_fields, "seed"))
        solution = _solutions.get((seen.fingerprint(), levels, settings, int(episodes.lengths.max())), solve)
    else:
        solution = solve()
    summary = latent.summarise(solution, seen)
    promise = {f"imagined_{key.replace('estimate', 'return')}": value for key, value in summary["policy"].items()}
    tested = {} if config.preset or method != "augmented" else {"mismatch": float(bool(solution.mismatches))}
    return solution, summary, {**promise, **tested, "samples": len(seen.actions), "episodes": len(seen)}


def _shared_graph(episodes: Episodes, config: FitConfig, seed: int) -> Graph:
    key = episodes.fingerprint(), seed, config.lasso_strength, config.forbid, config.require, config.device
    return _graphs.get(key, lambda: structural.discover(episodes, config, seed))


def _structural(config: RunConfig, episodes: Episodes) -> tuple[Model, Policy | None, Metrics]:
    model, errors = structural.fit_model(episodes, config.method or "", config, config.seed, _shared_graph)
    ratios = [error["model"] / error["nothing_changes"] for error in errors.values() if error["nothing_changes"]]
    policy = train.in_structural_model(model, episodes, config, config.seed)
    metrics = {
        "heldout_error": float(np.mean(ratios or [0.0])),
        "samples": len(episodes.actions),
        "episodes": len(episodes),
        "edges": model.graph and json.dumps(model.graph.edges),
        "imagined_return": policy and train.imagine(model, policy, config.seed)["policy"]["estimate"],
    }
    return model, policy, metrics


def _on_data(config: RunConfig, data: Episodes) -> Metrics:
    if config.method in structural.METHODS:
        return _structural(config, data)[2]
    if config.preference:
        episodes, truth = split_study(config, data)
        _, summary, metrics = _latent(config, episodes, Alphabet.of(episodes, config.bins))
        return metrics | effect_metrics(summary["effects"][0], truth)
    training, held_out = (data.select(which) for which in split(config, data))
    solution, _, metrics = _latent(config, training, Alphabet.of(data, config.bins))
    return {"heldout_log_likelihood": float(solution.model.log_likelihood(held_out).mean()), **metrics}


def validate(config: RunConfig, data: Episodes | None, report: Report) -> None:
    """Fit the model of a run, and report its score on held-out data as it goes. No true task is consulted."""
    episodes, method = data or data_of(config), config.method or ""
    if method in structural.METHODS:
        structural.fit_model(episodes, method, config, config.seed, _shared_graph, report)
        return
    sizes = {} if data else {"log_episodes": None, "trial_episodes": None}
    training, held_out = (episodes.select(which) for which in split(config.model_copy(update=sizes), episodes))
    latent.fit_watched(
        training,
        Alphabet.of(episodes, config.bins),
        config,
        lambda model: report(model.log_likelihood(held_out).mean()),
    )
