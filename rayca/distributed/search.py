"""A search as Tune trials, with Optuna proposing settings and ASHA stopping the poor ones."""

from __future__ import annotations

from functools import partial
from typing import Any
from uuid import uuid4

import optuna
from optuna import distributions
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from rayca.core import store
from rayca.core.importing import look_in
from rayca.core.reporting import REPORTS
from rayca.distributed.callbacks import made
from rayca.distributed.reporting import Reporter
from rayca.distributed.trials import bundles, run_trials, shared, width
from rayca.errors import InputError
from rayca.experiment.data import Files
from rayca.experiment.execute import validate
from rayca.experiment.grid import Grid
from rayca.experiment.search import Range, Record, Search, coerced, searchable
from rayca.experiment.sweep import Observer
from rayca.workflows.config import Config

_SIDE_BY_SIDE, _ROUNDS = 16, 6  # at most so many trials are asked of a cluster, and in at least so many rounds
_FAILED = -1e9  # a score that steers the search away


def run_search(grid: Grid, search: Search, record: Record, observer: Observer, callbacks: list[tune.Callback]) -> None:
    """Do the trials that the record lacks, on a running Ray."""
    base, earlier = grid.runs[0].config.but(seed=search.seed), record.trials
    needs = bundles(base)[:1]  # a trial fits a model alone, on one GPU at most
    searcher, space = _searcher(search, base, earlier)
    scheduler: Any = search.scheduler and ASHAScheduler(max_t=REPORTS, grace_period=2, reduction_factor=2)
    if search.scheduler and search.scheduler != "asha":
        scheduler = made(search.scheduler, "scheduler", TrialScheduler)
    if isinstance(scheduler, PopulationBasedTraining):
        raise InputError(
            "PBT breeds one model, and a search must name settings that can be run again.\n"
            "Give rayca.trainable to a Tuner of your own."
        )
    at_once = width(needs, min(_SIDE_BY_SIDE, search.trials))
    if search.algorithm != "random":  # however large the cluster is, most trials must have results to learn from
        at_once = min(at_once, max(2, search.trials // _ROUNDS))

    def keep(trial: Any) -> None:
        if "refusal" in (last := trial.last_result):
            return
        outcome = {"scores": list(last["scores"]), "error": last["error"]}
        cut = not (last["ended"] or len(last["scores"]) >= REPORTS)
        record.add(uuid4().hex, {"settings": trial.config, "stopped_early": cut, **outcome})
        observer.advanced(1)

    with shared(record.root) as marker:
        known = {"base": base, "files": grid.files, "module_folders": grid.module_folders, "marker": marker}
        run_trials(
            tune.with_parameters(search_trial, **known),
            needs,
            space,
            on_end=keep,
            callbacks=callbacks,
            checkpoints_in=record.folder,
            metric="score",
            mode="max",
            num_samples=search.trials - len(earlier),
            max_concurrent_trials=at_once,
            search_alg=searcher,
            scheduler=scheduler,
            trial_name_creator=partial(_name, base),
        )


def _searcher(search: Search, base: Config, earlier: list[dict[str, Any]]) -> tuple[Searcher, dict[str, Any]]:
    """Return it, and the space. Optuna's goes on from earlier trials, and another begins afresh."""
    if search.algorithm not in ("optuna", "random"):
        space = {key: _domain(_distribution(base, key, values)) for key, values in search.space.items()}
        return made(search.algorithm, "searcher", Searcher), space
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = search.seed + len(earlier)
    searcher = OptunaSearch(
        {key: _distribution(base, key, values) for key, values in search.space.items()},
        metric="score",
        mode="max",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6, constant_liar=True)
        if search.algorithm == "optuna"
        else optuna.samplers.RandomSampler(seed),
    )
    for trial in earlier:
        searcher.add_evaluated_point(trial["settings"], _FAILED if trial["error"] else trial["scores"][-1])
    return searcher, {}


def _domain(values: Any) -> Any:
    if isinstance(values, distributions.CategoricalDistribution):
        return tune.choice(list(values.choices))
    if isinstance(values, distributions.IntDistribution):
        return (tune.lograndint if values.log else tune.randint)(values.low, values.high + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def search_trial(
    settings: dict[str, Any], base: Config, files: Files | None, module_folders: tuple[str, ...], marker: str
) -> dict[str, Any]:
    look_in(module_folders)
    try:
        store.check_shared(marker)
    except InputError as error:
        return {"score": _FAILED, "refusal": str(error)}
    reporter = Reporter()

    def result(ended: bool = False, error: str | None = None) -> dict[str, Any]:
        scores = tuple(reporter.scores)
        return {"score": _FAILED if error else scores[-1], "scores": scores, "ended": ended, "error": error}

    try:
        validate(base.but(**settings), files, reporter.as_report(result))
    except Exception as error:  # such as a GAN that diverges, which a retry would only repeat
        return result(True, " ".join(str(error).split()) or type(error).__name__)
    return result(True)


def _distribution(base: Config, key: str, values: Range) -> distributions.BaseDistribution:
    if values.choice:
        return distributions.CategoricalDistribution([coerced(base, {key: each})[key] for each in values.choice])
    (low, high), log = values.uniform or values.log_uniform or (0, 1), bool(values.log_uniform)
    if searchable(base)[key].type == "integer":
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def _name(base: Config, trial: Any) -> str:
    settings = [
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in trial.config.items()
    ]
    return "-".join([base["method"], *settings])
