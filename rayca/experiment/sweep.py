"""Running the missing runs of a grid. The folder, not the runner, decides what is done."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from rayca import store
from rayca.core import Episodes
from rayca.experiment import results
from rayca.experiment.grid import Grid
from rayca.experiment.run import Run, execute


class Observer:
    """Hears how a sweep is going. This one says nothing."""

    def planned(self, runs: int, reused: int) -> None: ...

    def dashboard(self, address: str, token_file: str | None) -> None: ...

    def advanced(self, runs: int) -> None: ...


Runner = Callable[[Sequence[Run], Episodes | None, str, Observer], str | None]
"""Does runs into a folder, and returns the address of its dashboard if it has one."""


def sweep(grid: Grid, out: store.Location, runner: Runner, observer: Observer) -> dict[str, Any]:
    store.check_folder(out)
    before = set(results.read_rows(out)["run_id"])
    missing = [run for run in grid.runs if run.id not in before]
    observer.planned(len(grid.runs), len(grid.runs) - len(missing))
    dashboard = runner(missing, grid.data, store.absolute(out), observer) if missing else None
    after = set(results.read_rows(out)["run_id"]) if missing else before
    failed = [run for run in missing if run.id not in after]
    errors = results.read_errors(out, after)
    for run in failed:
        if run.id not in errors:
            errors[run.id] = f"{run.name}\nIts worker died every time that it was tried."
            results.write_error(out, run.id, errors[run.id])
    return {
        "runs": len(grid.runs),
        "done": len(grid.runs) - len(failed),
        "failed": len(failed),
        "reused": len(grid.runs) - len(missing),
        "dashboard": dashboard,
        "errors": {run.name: errors[run.id].strip().splitlines()[-1] for run in failed},
        "warnings": list(grid.data.warnings) if grid.data else [],
    }


def attempt(run: Run, data: Episodes | None, folder: str) -> bool:
    """Leave the run's row, or else its error. An error is not raised, since a retry would only repeat it."""
    try:
        row = execute(run, data)
    except Exception:
        results.write_error(folder, run.id, f"{run.name}\n{run.config!r}\n{traceback.format_exc()}")
        return False
    results.write_row(folder, row)
    return True


def run_serially(runs: Sequence[Run], data: Episodes | None, folder: str, observer: Observer) -> None:
    for run in runs:
        attempt(run, data, folder)
        observer.advanced(1)
