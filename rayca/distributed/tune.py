"""Doing a sweep's runs as Ray Tune trials."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import ray
from ray import tune
from ray.util.metrics import Counter

from rayca.core import store
from rayca.core.types import Episodes
from rayca.distributed.checks import Bundle, check_resources, shared_folder, unseen
from rayca.distributed.trials import bundles, ranks, run_trials, slots
from rayca.errors import InputError
from rayca.experiment import results
from rayca.experiment.run import Run
from rayca.experiment.sweep import Observer, attempt, pack, unsettled

COUNTERS = {
    "rayca_runs_done": "Runs that have left a row.",
    "rayca_runs_failed": "Runs that have left an error.",
    "rayca_episodes": "Episodes that finished runs were fitted to.",
}
_REPORT_SECONDS = 2.0
_CLUSTER_SLOTS = 16  # a cluster may grow, so its packs are cut for at least this many


class Runs(tune.Trainable):
    """Does one pack of runs. The actor is kept for the next pack, since starting one takes seconds."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(config["needs"])

    def setup(self, config: dict[str, Any]) -> None:
        self.packs, self.data, self.folder, self.marker = ray.get(config["shared"])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.waiting: deque[Run] = deque(ray.get(self.packs[new_config["pack"]]))
        self.label = self.waiting[0].name
        return True

    def __repr__(self) -> str:
        """The dashboard lists an actor under this name."""
        return getattr(self, "label", "runs")

    def step(self) -> dict[str, Any]:
        counts, started = dict.fromkeys(COUNTERS, 0), time.monotonic()
        if not store.is_file(self.marker):
            return {**counts, "done": True, "blind": ray.util.get_node_ip_address()}
        while self.waiting and time.monotonic() - started < _REPORT_SECONDS:
            run = self.waiting.popleft()
            if not results.has_row(self.folder, run.id):  # a retried pack has done some already
                row = self._attempt(run)
                counts["rayca_runs_done" if row else "rayca_runs_failed"] += 1
                counts["rayca_episodes"] += row.get("episodes", 0) if row else 0
        return {**counts, "done": not self.waiting}

    def _attempt(self, run: Run) -> dict[str, Any] | None:
        if run.config.uses_rllib:
            import rayca.distributed.rllib  # noqa: F401  (it registers its learners)
        with ranks(run.config, run.name):
            row = attempt(run, self.data, self.folder, fatal=(ray.exceptions.RayActorError,))
        print(run.name, f"done in {row['cpu_seconds']:.2f} CPU s" if row else "failed", flush=True)
        return row


def run_on_ray(runs: Sequence[Run], data: Episodes | None, folder: str, observer: Observer) -> None:
    """Do the runs on a running Ray. Those that need the same resources go together."""
    alike: dict[str, list[Run]] = {}
    for run in runs:
        alike.setdefault(repr(bundles(run.config)), []).append(run)
    for group in alike.values():
        check_resources(bundles(group[0].config))
    with shared_folder(folder) as marker:
        progress = _Progress(observer, folder)
        for group in alike.values():
            needs = bundles(group[0].config)
            width = slots(needs) if len(ray.nodes()) == 1 else max(slots(needs), _CLUSTER_SLOTS)
            _run_packs(pack(group, width), needs, (data, folder, marker), progress)
            # A run that kills every worker takes its pack along, so what is left goes one by one.
            _run_packs([[run] for run in unsettled(group, folder)], needs, (data, folder, marker), progress)


class _Progress:
    def __init__(self, observer: Observer, folder: str) -> None:
        self.observer, self.folder = observer, folder
        self.counters = {name: Counter(name, text) for name, text in COUNTERS.items()}
        self.refusal: InputError | None = None

    def __call__(self, result: dict[str, Any]) -> None:
        if "blind" in result:
            self.refusal = unseen(self.folder, result["blind"])
        for name, counter in self.counters.items():
            if result[name]:
                counter.inc(result[name])
        self.observer.advanced(result["rayca_runs_done"] + result["rayca_runs_failed"])


def _run_packs(packs: list[list[Run]], needs: list[Bundle], shared: tuple[Any, ...], progress: _Progress) -> None:
    if not packs:
        return
    names = [each[0].name + (f"+{len(each) - 1}" if len(each) > 1 else "") for each in packs]
    space = {
        "pack": tune.grid_search(range(len(packs))),
        "needs": needs,
        "shared": ray.put(([*map(ray.put, packs)], *shared)),
    }
    run_trials(Runs, needs, space, on_result=progress, trial_name_creator=lambda trial: names[trial.config["pack"]])
    if progress.refusal:
        raise progress.refusal
