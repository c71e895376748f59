"""One run of a sweep as a plain Tune trainable, for a user's own `Tuner`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ray import tune

from rayca.core.importing import look_in
from rayca.distributed.ranks import on_ranks
from rayca.distributed.reporting import Reporter
from rayca.distributed.trials import bundles
from rayca.errors import InputError
from rayca.experiment.columns import measured_columns
from rayca.experiment.execute import execute, validate
from rayca.experiment.grid import Grid, load_grid
from rayca.experiment.run import run_config
from rayca.protocols.method import Watchable
from rayca.workflows.config import kinds_named_in
from rayca.workflows.fitted import Fit

_SECTIONS = "data", "metrics"


def trainable(fixed: Mapping[str, Any], watch: bool, folders: tuple[str, ...]) -> Callable[[dict[str, Any]], None]:
    own = {key: value for key, value in fixed.items() if key not in _SECTIONS}
    config = run_config(own, "the trainable", kinds_named_in(own, "the trainable"))  # a mistake shows before Ray starts

    def rayca_run(searched: dict[str, Any]) -> None:
        look_in(folders)
        grid = _one_run(dict(fixed) | searched)
        with on_ranks(config["gpus"]):
            if watch:
                _watched(grid)
            else:
                tune.report(execute(grid.runs[0], grid.files)[0])

    return tune.with_resources(rayca_run, tune.PlacementGroupFactory(bundles(config)))


def _watched(grid: Grid) -> None:
    run, reporter = grid.runs[0], Reporter()
    # Tune refuses a result that lacks the Tuner's metric, which may be any column of the row.
    blank = {key: None if info.text else math.nan for key, info in measured_columns(run.metrics).items()}

    def latest() -> dict[str, Any]:
        return blank | {"validation_score": reporter.scores[-1] if reporter.scores else math.nan}

    method, report = run.config.method, reporter.as_report(latest)
    if not method.reports_in_fit and isinstance(method, Watchable) and method.reports_early(run.config.settings):
        with suppress(InputError):  # there may be no episodes to hold out; the run itself raises any other mistake
            validate(run.config, grid.files, report)
    row, solution = execute(run, grid.files, report if method.reports_in_fit else None)
    reporter.send(latest() | row | {"done": True}, Fit.of(solution, run.config.values, run.data or "").files())


def _one_run(keys: dict[str, Any]) -> Grid:
    """Tune's samplers give NumPy's numbers."""
    keys = {key: value.item() if getattr(value, "ndim", None) == 0 else value for key, value in keys.items()}
    sections = {key: keys.pop(key) for key in (*_SECTIONS, "task") if key in keys}
    return load_grid({**sections, "seeds": [keys.pop("seed", 0)], "settings": keys}, {})
