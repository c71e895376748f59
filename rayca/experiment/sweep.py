"""Running the missing runs of a grid. The folder, not the runner, decides what is done."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyarrow as pa

from rayca.core import store
from rayca.core.observer import Observer
from rayca.experiment import results
from rayca.experiment.about import write_about
from rayca.experiment.data import Files
from rayca.experiment.execute import execute
from rayca.experiment.grid import Grid
from rayca.experiment.run import Run
from rayca.experiment.tensorboard import write_curves
from rayca.workflows.fitted import Fit

__all__ = ["Job", "Observer", "attempt", "missing_runs", "pack", "run_serially", "sweep", "unsettled"]


@dataclass(frozen=True, eq=False)
class Job:
    """What all the runs of a sweep share."""

    files: Files | None
    folder: str
    schema: pa.Schema
    keep: bool
    module_folders: tuple[str, ...]

    def is_done(self, run: Run) -> bool:
        return results.has_row(self.folder, run.id) and (not self.keep or results.is_kept(self.folder, run.id))


Runner = Callable[[Sequence[Run], Job, Observer], None]
"""Does runs into a folder."""


def missing_runs(grid: Grid, out: store.Location) -> list[Run]:
    done = results.finished(out)
    return [run for run in grid.runs if run.id not in done or (grid.keep and not results.is_kept(out, run.id))]


def sweep(grid: Grid, out: store.Location, runner: Runner, observer: Observer) -> dict[str, Any]:
    store.check_folder(out)
    before, missing = results.finished(out), missing_runs(grid, out)
    for run_id in results.read_errors(out, set()).keys() & {run.id for run in missing}:
        results.remove_error(out, run_id)
    observer.planned(len(grid.runs), len(grid.runs) - len(missing))
    try:
        if missing:
            job = Job(
                grid.files, store.absolute(out), results.widened(out, grid.schema), grid.keep, grid.module_folders
            )
            runner(missing, job, observer)
    finally:
        if results.finished(out):  # an interrupted sweep can be reported too
            write_about(out, grid.about)
    if any(run.id in before for run in missing):  # done again only to be kept, and perhaps merged already
        results.compact(out)
    for run in unsettled(missing, out):
        results.write_error(out, run.id, f"{run.name}\nIts worker died every time that it was tried.")
    errors = results.read_errors(out, results.finished(out) - before)
    failed = [run for run in missing if run.id in errors]
    return {
        "runs": len(grid.runs),
        "done": len(grid.runs) - len(failed),
        "failed": len(failed),
        "reused": len(grid.runs) - len(missing),
        "dashboard": None,
        "errors": {run.name: results.cause(errors[run.id]) for run in failed},
        "warnings": grid.warnings,
    }


def unsettled(runs: Sequence[Run], folder: store.Location) -> list[Run]:
    """Return the runs that have left neither a row nor an error."""
    done = results.finished(folder)
    settled = done | results.read_errors(folder, done).keys()
    return [run for run in runs if run.id not in settled]


def attempt(run: Run, job: Job, fatal: tuple[type[Exception], ...] = ()) -> dict[str, Any] | None:
    """Leave the run's row and return it, or else leave its error. Only a `fatal` one is worth raising for a retry."""
    try:
        row, solution = execute(run, job.files)
        if job.keep:
            Fit.of(solution, run.config.values, run.data or "").save(results.kept_at(job.folder, run.id))
        if solution.findings.curves:
            write_curves(job.folder, run.name, solution.findings.curves)
    except fatal:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        results.write_error(
            job.folder, run.id, f"{run.name}\n{dict(run.config.changed)}\n{traceback.format_exc()}\n{cause}"
        )
        return None
    results.write_row(job.folder, row, job.schema)
    return row


def run_serially(runs: Sequence[Run], job: Job, observer: Observer) -> None:
    for run in runs:
        attempt(run, job)
        observer.advanced(1)


def pack(runs: Sequence[Run], slots: int) -> list[list[Run]]:
    """Cut the runs into packs for `slots` workers. Neighbours share stages, and runs of one fit are never parted.

    Each pack takes a share of what is left: large ones first for little overhead, small ones last for an even end.
    """
    packs: list[list[Run]] = []
    left, room = len(runs), 0
    for _, group in groupby(runs, lambda run: run.fit_config):
        sharing = list(group)
        if room <= 0:
            packs.append([])
            room = left // (4 * slots)
        packs[-1] += sharing
        left, room = left - len(sharing), room - len(sharing)
    return packs
