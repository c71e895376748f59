"""What all Tune trials share: their resources, their workers, and a quiet Tuner."""

from __future__ import annotations

import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from typing import Any

import ray
from ray import tune

from rayca.core.observer import Observer
from rayca.distributed.actors import RETRIES, actors
from rayca.distributed.checks import Bundle
from rayca.distributed.runtime import connected, environment
from rayca.workflows.config import Config


def bundles(config: Config) -> list[Bundle]:
    """The first is the trial's own. With several GPUs it only directs, and a rank takes each."""
    if config["gpus"] > 1:
        own: list[Bundle] = [{}, *({"CPU": 1.0, "GPU": 1.0} for _ in range(int(config["gpus"])))]
    else:
        own = [{"CPU": 1, "GPU": config["gpus"]} if config["gpus"] else {"CPU": 1}]
    return own + [{"CPU": 1} for _ in range(config.ray_cpus or 0)]


def ranks(config: Config, name: str) -> AbstractContextManager[None]:
    return actors(int(config["gpus"]), 1, 1, name) if config["gpus"] > 1 else nullcontext()


@contextmanager
def joined(address: str | None, observer: Observer) -> Iterator[str | None]:
    """Connect, and yield the dashboard's address. An embedded Ray's workers import from where we do."""
    paths = os.pathsep.join(filter(None, sys.path))
    with environment({"PYTHONPATH": paths}), connected(address) as cluster:
        if cluster.dashboard:
            observer.dashboard(cluster.dashboard, cluster.token_file)
        yield cluster.dashboard


def slots(needs: list[Bundle]) -> int:
    """Return how many trials fit at once."""
    total = ray.cluster_resources()
    wanted = {name: sum(bundle.get(name, 0) for bundle in needs) for name in ("CPU", "GPU")}
    return max(1, min(int(total.get(name, 0) / need) for name, need in wanted.items() if need))


class _Listener(tune.Callback):
    def __init__(self, on_result: Callable[..., None] | None = None, on_end: Callable[..., None] | None = None) -> None:
        self.on_result, self.on_end = on_result, on_end

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if self.on_result:
            self.on_result(result)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if self.on_end:
            self.on_end(trial)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, and a progress bar cannot be pickled."""
        return _Listener, ()


def run_trials(
    trainable: Any,
    needs: list[Bundle],
    space: dict[str, Any],
    *,
    on_result: Callable[[dict[str, Any]], None] | None = None,
    on_end: Callable[[Any], None] | None = None,
    callbacks: Sequence[tune.Callback] = (),
    **settings: Any,
) -> None:
    """Our own folder says what is done, so Tune's is thrown away. `settings` are those of `tune.TuneConfig`."""
    quiet = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(2 * slots(needs)),  # enough for an autoscaler to see the demand
    }
    with (
        redirect_stdout(io.StringIO()),  # Tune prints a banner even when told to be silent
        environment(quiet),
        tempfile.TemporaryDirectory(prefix="rayca-tune-", ignore_cleanup_errors=True) as scratch,
    ):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(needs)),
            param_space=space,
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id, **settings
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Listener(on_result, on_end), *callbacks],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
