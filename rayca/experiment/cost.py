"""What a sweep would cost, without running it."""

from __future__ import annotations

from typing import Any

from rayca.core import store
from rayca.experiment import results
from rayca.experiment.grid import Grid
from rayca.experiment.sweep import missing_runs
from rayca.tasks import make_task
from rayca.workflows.config import Config

_KIND = ["task", "method", "preset", "learner"]


def dry_run(grid: Grid, out: store.Location) -> dict[str, Any]:
    """Runs like those that the folder holds cost what those did. For any other there is only a rule of thumb."""
    rows, missing = results.read_rows(out), missing_runs(grid, out)
    measured = rows.fillna(dict.fromkeys(_KIND, "")).groupby(_KIND)["cpu_seconds"].mean().to_dict()
    known = {run: measured.get(tuple(run.config[key] or "" for key in _KIND)) for run in missing}
    guessed = {run.fit_config for run in missing if known[run] is None}
    seconds = sum(filter(None, known.values())) + sum(_guess(config, grid) for config in guessed)
    if grid.search:
        one = seconds / len(missing) if missing else _guess(grid.runs[0].config, grid)
        seconds += one * (grid.search.trials + len(grid.runs))
    reused = len(grid.runs) - len(missing)
    return {
        "runs": len(grid.runs) * (2 if grid.search else 1),
        "done": reused,
        "failed": 0,
        "reused": reused,
        "dashboard": None,
        "search_trials": grid.search.trials if grid.search else 0,
        "estimated_cpu_seconds": round(seconds, 1),
        "estimate_from": "a rule of thumb" if guessed else "the finished runs",
        "warnings": grid.warnings,
    }


def _guess(config: Config, grid: Grid) -> float:
    """Return CPU seconds, as the built-in tasks take them on one current core."""
    longest = int(grid.files.episodes.lengths.max()) if grid.files else make_task(config["task"]).simulator.horizon
    learning = config.learner.learner.seconds if config.learner else 0.0
    return config.method.seconds(config.settings, config["horizon"] or longest) + learning
