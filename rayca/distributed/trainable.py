"""One run of a sweep as a plain Tune trainable, for a user's own `Tuner`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ray import tune

from rayca.core.importing import look_in
from rayca.distributed.trials import bundles
from rayca.errors import InputError
from rayca.experiment.execute import execute, validate
from rayca.experiment.grid import Grid, load_grid
from rayca.experiment.run import run_config
from rayca.protocols.method import Watchable
from rayca.workflows.config import kinds_named_in

_SECTIONS = "data", "metrics"


def trainable(fixed: Mapping[str, Any], watch: bool, folders: tuple[str, ...]) -> Callable[[dict[str, Any]], None]:
    own = {key: value for key, value in fixed.items() if key not in _SECTIONS}
    config = run_config(own, "the trainable", kinds_named_in(own, "the trainable"))  # a mistake shows before Ray starts

    def rayca_run(searched: dict[str, Any]) -> None:
        look_in(folders)
        grid, scores = _one_run(dict(fixed) | searched), dict[str, float]()

        def report(score: float) -> None:
            scores["validation_score"] = float(score)
            tune.report(dict(scores))

        if watch:
            method, settings = (run := grid.runs[0].config).method, run.settings
            if not (isinstance(method, Watchable) and method.reports_early(settings)):
                raise InputError(f"{run['method']} reports no score while it trains.\nLeave out watch=True.")
            validate(run, grid.files, report)
        tune.report(execute(grid.runs[0], grid.files)[0] | scores)

    return tune.with_resources(rayca_run, tune.PlacementGroupFactory(bundles(config)))


def _one_run(keys: dict[str, Any]) -> Grid:
    """Tune's samplers give NumPy's numbers."""
    keys = {key: value.item() if getattr(value, "ndim", None) == 0 else value for key, value in keys.items()}
    sections = {key: keys.pop(key) for key in (*_SECTIONS, "task") if key in keys}
    return load_grid({**sections, "seeds": [keys.pop("seed", 0)], "settings": keys}, {})
