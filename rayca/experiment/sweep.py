"""Running the missing runs of a grid. The folder, not the runner, decides what is done."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from rayca.core import store
from rayca.core.types import Episodes
from rayca.experiment import results
from rayca.experiment.execute import execute
from rayca.experiment.grid import Grid
from rayca.experiment.run import Run


class Observer:
    """Hears how a sweep is going. This one says nothing."""

    def planned(self, runs: int, reused: int, what: str = "runs") -> None: ...

    def dashboard(self, address: str, token_file: str | None) -> None: ...

    def advanced(self, runs: int) -> None: ...


Runner = Callable[[Sequence[Run], Episodes | None, str, Observer], None]
"""Does runs into a folder."""


def sweep(grid: Grid, out: store.Location, runner: Runner, observer: Observer) -> dict[str, Any]:
    store.check_folder(out)
    before = results.finished(out)
    missing = [run for run in grid.runs if run.id not in before]
    for run_id in results.read_errors(out, before).keys() & {run.id for run in missing}:
        results.remove_error(out, run_id)
    observer.planned(len(grid.runs), len(grid.runs) - len(missing))
    if missing:
        runner(missing, grid.data, store.absolute(out), observer)
    if grid.compare:
        results.write_compared(out, grid.compare)
    for run in unsettled(missing, out):
        results.write_error(out, run.id, f"{run.name}\nIts worker died every time that it was tried.")
    errors = results.read_errors(out, results.finished(out))
    failed = [run for run in missing if run.id in errors]
    return {
        "runs": len(grid.runs),
        "done": len(grid.runs) - len(failed),
        "failed": len(failed),
        "reused": len(grid.runs) - len(missing),
        "dashboard": None,
        "errors": {run.name: results.cause(errors[run.id]) for run in failed},
        "warnings": list(grid.data.warnings) if grid.data else [],
    }


def unsettled(runs: Sequence[Run], folder: store.Location) -> list[Run]:
    """Return the runs that have left neither a row nor an error."""
    done = results.finished(folder)
    settled = done | results.read_errors(folder, done).keys()
    return [run for run in runs if run.id not in settled]


def attempt(
    run: Run, data: Episodes | None, folder: str, fatal: tuple[type[Exception], ...] = ()
) -> dict[str, Any] | None:
    """Leave the run's row and return it, or else leave its error. Only a `fatal` one is worth raising for a retry."""
    try:
        row = execute(run, data)
    except fatal:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        results.write_error(folder, run.id, f"{run.name}\n{run.config!r}\n{traceback.format_exc()}\n{cause}")
        return None
    results.write_row(folder, row)
    return row


def run_serially(runs: Sequence[Run], data: Episodes | None, folder: str, observer: Observer) -> None:
    for run in runs:
        attempt(run, data, folder)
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
