"""Doing a run: get data, fit, and score. A stage that recent runs have in common is done once."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from rayca.core import devices
from rayca.core.reporting import Report
from rayca.errors import InputError, choices, quoted
from rayca.experiment.columns import OF_A_SOLUTION
from rayca.experiment.data import Files, RunData, collected, data_of, split
from rayca.experiment.rounds import in_planned_rounds
from rayca.experiment.run import Run, RunSettings
from rayca.metrics.heldout import HeldOut
from rayca.protocols.method import Context, Recent, Solution, Watchable
from rayca.protocols.metric import Case
from rayca.tasks.task import Task
from rayca.workflows import transfer
from rayca.workflows.collect import collect
from rayca.workflows.config import Config
from rayca.workflows.evaluate import score
from rayca.workflows.fit import restated, solve

_stages, _fits = Recent(), Recent(4)


def execute(run: Run, files: Files | None, report: Report | None = None) -> tuple[dict[str, Any], Solution]:
    """Return the run's row and its solution. One thread, so that the numbers do not depend on the machine's size."""
    own = run.settings
    config = run.config.but(device=devices.device_of_run(run.config["device"], own.gpus))
    if config.method.needs_torch or (config.learner and config.learner.learner.needs_torch):
        import torch  # noqa: F401  (only a pool that is loaded can be limited)
    task = None if files else own.system
    horizon = config["horizon"] or (task.simulator.horizon if task else None)
    pools, started = _thread_pools("torch" in sys.modules), time.process_time()
    with pools.limit(limits=1), devices.recording() as used:
        fitting = run.fit_config.but(horizon=horizon, device=config["device"])
        fits = Recent() if report else _fits  # a fit that is listened to must really take place
        key = fitting, task, run.data
        solution, data, by_fit = fits(key, lambda: (*_fitted(fitting, task, files, report), set(used)))
        if task and own.transfer:
            solution = _transferred(solution, task, config)
        case = Case(solution, own.seed, task, own.domain, own.test_episodes, horizon, data.held_out, data.true_effect)
        practice = Context(own.seed, None, from_log=data.from_log).practice(data.training)
        case = replace(case, expert=own.expert if own.log_episodes else None, today=data.training.select(practice))
        scores = score(case, run.metrics)
    identity = {"run_id": run.id, "data": run.data, "algorithm_version": run.version, "code": run.code}
    identity["device_used"] = ", ".join(sorted((used | by_fit) - {"cpu"})) or "cpu"
    row = {**identity, **run.config.values, **_stated(solution), **scores, "cpu_seconds": time.process_time() - started}
    return row, solution


@lru_cache
def _thread_pools(with_torch: bool) -> ThreadpoolController:
    """Finding the pools takes longer than a small run."""
    return ThreadpoolController()


def _fitted(config: Config, task: Task | None, files: Files | None, report: Report | None) -> tuple[Solution, RunData]:
    own = config.of(RunSettings)
    context = Context(own.seed, config.learner, _stages)
    if task and config.method.needs_task:
        data, context = RunData(collect(task, episodes=1).select(slice(0))), replace(context, task=task)
    elif own.rounds > 1 and own.design == "planned":
        data = in_planned_rounds(config, context)
    else:
        data = data_of(own, files, config["horizon"])
    told = replace(context, all_episodes=data.all_episodes, from_log=data.from_log, report=report)
    solution = solve(data.training, config, told)
    return solution, data._replace(held_out=data.held_out and restated(data.held_out, config, context)[0])


def _transferred(source: Solution, task: Task, config: Config) -> Solution:
    own, config = config.of(RunSettings), config.without("learner_steps")
    if own.transfer == "few-shot":
        episodes = collect(task, steps=own.target_steps, domain=own.domain, seed=own.seed)
        moved = transfer.few_shot(source, episodes, config, own.seed)
    else:
        moved = transfer.warm_start(source, task, own.domain, config.without("horizon"), own.seed)
    return replace(moved, row={**source.row, **moved.row})


def _stated(solution: Solution) -> dict[str, Any]:
    """Return the columns that the fit itself fills."""
    if unknown := [key for key in solution.row if key not in OF_A_SOLUTION]:
        raise InputError(
            f"a method gave the column {quoted(unknown[0])}, which is not declared. Put it in a metric.\n"
            + choices(unknown[0], OF_A_SOLUTION)
        )
    findings, row = solution.findings, dict(solution.row)
    if value := findings.policy:
        row |= {"imagined_return": value.estimate, "imagined_low": value.low, "imagined_high": value.high}
    row |= {
        "advice": findings.advice,
        "failed_checks": ", ".join(each.name for each in findings.checks or () if not each.passed) or None,
    }
    if findings.edges is not None and (findings.edge_details or not findings.edges):
        row["edges"] = json.dumps(findings.edges)
    return row | {"curves": json.dumps(findings.curves) if findings.curves else None}


def validate(config: Config, files: Files | None, report: Report) -> None:
    """Fit the model of a run, and report its score on held-out data. No true task is consulted."""
    config = config.but(device=devices.device_of_run(config["device"], config["gpus"]))
    own, method = config.of(RunSettings), config.method
    if files is None:
        files = Files(collected(own, config["horizon"]), 0)
        own = config.without("log_episodes", "trial_episodes").of(RunSettings)
    training, held_out, everyone, *_ = split(own, files)
    assert held_out
    context = Context(own.seed, config.learner, _stages, all_episodes=everyone)
    if isinstance(method, Watchable):
        method.check(training, config.settings)
        method.watch(training, held_out, config.settings, context, report)
        return
    scores: Any = HeldOut()(Case(solve(training, config, context), own.seed, held_out=held_out))
    if not scores:
        raise InputError("a search needs a model with log_likelihood or predictions.\nAdd one, or use a grid.")
    report(scores["heldout_log_likelihood"] if "heldout_log_likelihood" in scores else -scores["heldout_error"])
