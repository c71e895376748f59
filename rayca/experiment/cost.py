"""What a sweep would cost, without running it."""

from __future__ import annotations

from typing import Any

from rayca.core import store
from rayca.experiment import results
from rayca.experiment.grid import Grid
from rayca.methods.structural import method as structural
from rayca.tasks import make_task
from rayca.workflows.config import RunConfig

_KIND = ["task", "method", "preset", "learner"]


def dry_run(grid: Grid, out: store.Location) -> dict[str, Any]:
    """Runs like those that the folder holds cost what those did. For any other there is only a rule of thumb."""
    rows = results.read_rows(out)
    done = set(rows["run_id"])
    measured = rows.fillna(dict.fromkeys(_KIND, "")).groupby(_KIND)["cpu_seconds"].mean().to_dict()
    missing = [run for run in grid.runs if run.id not in done]
    known = {run: measured.get(tuple(getattr(run.config, key) or "" for key in _KIND)) for run in missing}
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
    }


def _guess(config: RunConfig, grid: Grid) -> float:
    """Return CPU seconds, as the built-in tasks take them on one current core."""
    learning = 40.0 if config.uses_rllib else 0.0 if config.learner in ("none", "planner") else 9.0
    if config.method in structural.METHODS or config.method == "v-dqn":
        return 5.0 + learning
    horizon = int(grid.data.lengths.max()) if grid.data else make_task(config.task or "").simulator.horizon
    if (config.horizon or horizon) == 1:
        return 0.04
    return {"single": 1.0, "paper": 45.0, None: 15.0}[config.preset] + (learning if config.learner else 0.0)
