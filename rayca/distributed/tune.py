"""Doing a sweep's runs as Ray Tune trials."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import ray
from ray import tune

from rayca.core import Episodes
from rayca.distributed.runtime import connected, environment
from rayca.errors import InputError
from rayca.experiment.run import Run
from rayca.experiment.sweep import Observer, attempt

_MAX_TRIALS = 500  # Tune slows down with more, so a larger grid packs several runs into each
_RETRIES = 3


class _Pack(tune.Trainable):
    """Does one pack of runs. The actor is kept for the next pack, since starting one takes seconds."""

    def setup(self, config: dict[str, Any]) -> None:
        self.packs, self.data, self.folder = ray.get(config["shared"])
        if _env_runners([run for pack in self.packs for run in pack]) is not None:
            import rayca.distributed.rllib  # noqa: F401  (it registers its learners)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        finished = [attempt(run, self.data, self.folder) for run in self.packs[self.config["pack"]]]
        return {"runs": len(finished), "failed": finished.count(False), "done": True}


class _Progress(tune.Callback):
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self.observer.advanced(result["runs"])

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks, and a progress bar cannot be pickled."""
        return {"observer": Observer()}


def _env_runners(runs: Sequence[Run]) -> int | None:
    """Return the most remote runners that a run asks for, or None if no run uses RLlib."""
    return max((run.config.env_runners for run in runs if run.config.uses_rllib), default=None)


def run_on_ray(
    runs: Sequence[Run], data: Episodes | None, folder: str, observer: Observer, *, address: str | None = None
) -> str | None:
    size = -(-len(runs) // _MAX_TRIALS)
    packs = [runs[first : first + size] for first in range(0, len(runs), size)]
    names = [pack[0].name for pack in packs]
    quiet = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    with (
        redirect_stdout(io.StringIO()),  # Tune prints a banner even when told to be silent
        environment(quiet),
        tempfile.TemporaryDirectory(prefix="rayca-tune-", ignore_cleanup_errors=True) as scratch,
        connected(address) as cluster,
    ):
        if cluster.dashboard:
            observer.dashboard(cluster.dashboard, cluster.token_file)
        bundles = [{"CPU": 1}] * (1 + (_env_runners(runs) or 0))
        if not address and len(bundles) > (cpus := ray.cluster_resources().get("CPU", 0)):
            raise InputError(f"a run needs {len(bundles)} CPUs, and Ray has {cpus:.0f}.\nLower env_runners.")
        tune.Tuner(
            tune.with_resources(_Pack, tune.PlacementGroupFactory(bundles)),
            param_space={"pack": tune.grid_search(range(len(packs))), "shared": ray.put((packs, data, folder))},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_name_creator=lambda trial: names[trial.config["pack"]]
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Progress(observer)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        return cluster.dashboard
