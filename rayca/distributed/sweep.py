"""A whole sweep on Ray: its grid or else its search, and then the search's winner beside the default."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from rayca.core import store
from rayca.experiment import search as searching
from rayca.experiment.grid import Grid
from rayca.experiment.run import Run
from rayca.experiment.sweep import Job, Observer, sweep


def sweep_on_ray(
    grid: Grid, out: store.Location, address: str | None, wait: float | None, observer: Observer
) -> dict[str, Any]:
    """Ray is imported and started only once there is something left to run."""
    with ExitStack() as stack:
        dashboards: list[str | None] = []

        def connect() -> list[Any]:
            """Return new callbacks. They are made first, so that a mistake in them is refused before Ray starts."""
            from rayca.distributed.callbacks import make_callbacks
            from rayca.distributed.runtime import connected

            callbacks = make_callbacks(grid.callbacks)
            if not dashboards:
                cluster = stack.enter_context(connected(address, wait))
                dashboards.append(cluster.dashboard)
                if cluster.dashboard:
                    observer.dashboard(cluster.dashboard, cluster.token_file)
            return callbacks

        def runner(runs: Sequence[Run], job: Job, observer: Observer) -> None:
            from rayca.distributed.tune import run_on_ray

            run_on_ray(runs, job, observer, connect())

        if grid.search is None:
            return sweep(grid, out, runner, observer) | {"dashboard": next(iter(dashboards), None)}
        store.check_folder(out)
        record = searching.Record(out, grid.search, grid.runs[0])
        if (done := len(record.trials)) < grid.search.trials:
            from rayca.distributed.search import run_search

            callbacks = connect()
            observer.planned(grid.search.trials, done, "search")
            run_search(grid, grid.search, record, observer, callbacks)
        settings = searching.winner(record.trials)["settings"]
        arms = {
            "winner": [replace(run, config=run.config.but(**settings)) for run in grid.runs],
            "default": grid.runs,
        }
        runs = dict.fromkeys(run for pair in zip(*arms.values(), strict=True) for run in pair)
        result = sweep(replace(grid, runs=list(runs)), out, runner, observer)
        found = searching.summarise(record.trials, arms, out)
        return result | {"dashboard": next(iter(dashboards), None), "search": found}
