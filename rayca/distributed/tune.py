"""Doing a sweep's runs as Ray Tune trials."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import ray
from ray import tune
from ray.util.metrics import Counter

from rayca.core import store
from rayca.core.importing import look_in
from rayca.distributed.actors import LOST
from rayca.distributed.capacity import Bundle, Patience
from rayca.distributed.ranks import on_ranks
from rayca.distributed.runtime import current_cluster
from rayca.distributed.trials import bundles, run_trials, shared, width
from rayca.errors import InputError
from rayca.experiment.columns import measured_columns
from rayca.experiment.run import Run
from rayca.experiment.sweep import Job, Observer, attempt, pack, unsettled

COUNTERS = {
    "rayca_runs_done": "Runs that have left a row.",
    "rayca_runs_failed": "Runs that have left an error.",
    "rayca_episodes": "Episodes that finished runs were fitted to.",
}
_REPORT_SECONDS = 2.0


class Runs(tune.Trainable):
    """Does one pack of runs. The actor is kept for the next pack, since starting one takes seconds."""

    def setup(self, config: dict[str, Any], packs: list[ray.ObjectRef], job: Job, marker: str) -> None:
        self.packs, self.job, self.marker = packs, job, marker
        look_in(job.module_folders)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.waiting: deque[Run] = deque(ray.get(self.packs[new_config["pack"]]))
        self.label, self.alone = self.waiting[0].name, len(self.waiting) == 1
        return True

    def __repr__(self) -> str:
        """The dashboard lists an actor under this name."""
        return getattr(self, "label", "runs")

    def step(self) -> dict[str, Any]:
        counts, started = dict.fromkeys(COUNTERS, 0), time.monotonic()
        try:
            store.check_shared(self.marker)
        except InputError as error:
            return {**counts, "done": True, "refusal": str(error)}
        scores: dict[str, float] = {}
        while self.waiting and time.monotonic() - started < _REPORT_SECONDS:
            run = self.waiting.popleft()
            if not self.job.is_done(run):  # a retried pack has done some already
                row = self._attempt(run) or {}
                counts["rayca_runs_done" if row else "rayca_runs_failed"] += 1
                counts["rayca_episodes"] += row.get("episodes") or 0
                measured = measured_columns(run.metrics) if self.alone else {}
                scores = {key: row[key] for key in measured if isinstance(row.get(key), Real)}
        return {**scores, **counts, "done": not self.waiting}

    def _attempt(self, run: Run) -> dict[str, Any] | None:
        with on_ranks(run.config["gpus"]):
            row = attempt(run, self.job, fatal=LOST)
        print(run.name, f"done in {row['cpu_seconds']:.2f} CPU s" if row else "failed", flush=True)
        return row


def run_on_ray(runs: Sequence[Run], job: Job, observer: Observer, callbacks: Sequence[tune.Callback]) -> None:
    """Do the runs on a running Ray. Those that need the same resources go together.

    Callbacks hear of trials, so with any of them each run is a trial of its own.
    """
    alike: dict[str, list[Run]] = {}
    for run in runs:
        alike.setdefault(repr(bundles(run.config)), []).append(run)
    for group in alike.values() if current_cluster().wait is None else ():
        Patience(bundles(group[0].config)).check()
    with shared(job.folder) as marker:
        progress = _Progress(observer)
        for group in alike.values():
            needs = bundles(group[0].config)
            do = partial(_run_packs, needs=needs, job=job, marker=marker, progress=progress, callbacks=callbacks)
            do([[run] for run in group] if callbacks else pack(group, width(needs)))
            # A run that kills every worker takes its pack along, so what is left goes one by one.
            do([[run] for run in unsettled(group, job.folder)])


class _Progress:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.counters = {name: Counter(name, text) for name, text in COUNTERS.items()}

    def __call__(self, result: dict[str, Any]) -> None:
        for name, counter in self.counters.items():
            if result[name]:
                counter.inc(result[name])
        self.observer.advanced(result["rayca_runs_done"] + result["rayca_runs_failed"])


def _run_packs(
    packs: list[list[Run]],
    needs: list[Bundle],
    job: Job,
    marker: str,
    progress: _Progress,
    callbacks: Sequence[tune.Callback],
) -> None:
    if not packs:
        return
    names = [each[0].name + (f"+{len(each) - 1}" if len(each) > 1 else "") for each in packs]
    space: dict[str, Any] = {"pack": tune.grid_search(range(len(packs)))}
    if callbacks:
        shown = dict.fromkeys(["seed", *(key for (run,) in packs for key, _ in run.config.changed)])
        told = [{"run_id": run.id} | {key: run.config.values.get(key) for key in shown} for (run,) in packs]
        space |= {key: tune.sample_from(partial(_told, [each[key] for each in told])) for key in told[0]}
    trainable = tune.with_parameters(Runs, packs=[*map(ray.put, packs)], job=job, marker=marker)
    run_trials(
        trainable,
        needs,
        space,
        on_result=progress,
        callbacks=callbacks,
        trial_name_creator=lambda trial: names[trial.config["pack"]],
    )


def _told(values: list[Any], config: dict[str, Any]) -> Any:
    return values[config["pack"]]
