"""What all Tune trials share: their resources, their workers, and a quiet Tuner."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any
from uuid import uuid4

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayca.core import store
from rayca.core.devices import reserved_gpus
from rayca.distributed import internals
from rayca.distributed.actors import LOST, RETRIES, result_of
from rayca.distributed.capacity import Bundle, Patience, slots
from rayca.distributed.runtime import current_cluster, environment
from rayca.errors import InputError
from rayca.workflows.config import Config

CLUSTER_SLOTS = 64  # a cluster may grow, so work is cut up, and asked for, as if at least this many trials fitted


def bundles(config: Config) -> list[Bundle]:
    """The first is the trial's own. Further ranks take a GPU each, and a learner's actors a CPU."""
    gpus = reserved_gpus(config["device"], config["gpus"])
    own: list[Bundle] = [{"CPU": 1, "GPU": min(gpus, 1)} if gpus else {"CPU": 1}]
    return own * max(1, int(gpus)) + [{"CPU": 1} for _ in range(config.ray_cpus or 0)]


def width(needs: list[Bundle], most: int = CLUSTER_SLOTS) -> int:
    """Return how many trials to plan for at once."""
    return slots(needs) if current_cluster().wait is None else max(slots(needs), most)


@contextmanager
def shared(folder: str) -> Iterator[str]:
    """Refuse a folder that some node cannot see. Yield the marker by which a trial checks a node that joins later."""
    here, check = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0)(store.check_shared)
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in others if node != here]
    with store.marked(folder) as marker:
        result_of([check.options(scheduling_strategy=place).remote(marker) for place in places])
        yield marker


class Refusal(tune.Stopper):
    """Ends the trials when a node with room has been waited for in vain, or when a trial reports a `refusal`."""

    def __init__(self, needs: list[Bundle]) -> None:
        self.patience = Patience(needs)
        self.error: InputError | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if "refusal" in result:
            self.error = InputError(result["refusal"])
        return False

    def stop_all(self) -> bool:
        try:
            self.patience.check()
        except InputError as error:
            self.error = error
        return self.error is not None

    def __deepcopy__(self, memo: dict[int, Any]) -> Refusal:
        """Tune copies its config, and the caller must see the error."""
        return self


class _InOrder(FIFOScheduler):
    """Gives a freed worker the first trial for which no other worker is starting.

    Tune would give it the very first, and cancel that one's own worker. With trials that are shorter than a start,
    a new node would then never get to work.
    """

    def __init__(self, needs: list[Bundle]) -> None:
        super().__init__()
        self.needs = needs

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        trials: list[Trial] = tune_controller.get_trials()
        pending = [trial for trial in trials if trial.status == Trial.PENDING]
        if not pending:
            return None
        starting = slots(self.needs) - sum(trial.status == Trial.RUNNING for trial in trials) - 1
        return pending[min(max(0, starting), len(pending) - 1)]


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


@contextmanager
def _storage(folder: str | None) -> Iterator[dict[str, Any]]:
    """Yield the keys that tell Tune where to write. Checkpoints need a `folder` that every node sees."""
    with tempfile.TemporaryDirectory(prefix="rayca-tune-", ignore_cleanup_errors=True) as scratch:
        (system, path), name = store.locate(folder or scratch), f"tune-{uuid4().hex[:8]}"
        try:
            yield {"name": name, "storage_path": path, "storage_filesystem": system}
        finally:
            with suppress(OSError):
                system.delete_dir(f"{path}/{name}")


def run_trials(
    trainable: Any,
    needs: list[Bundle],
    space: dict[str, Any],
    *,
    on_result: Callable[[dict[str, Any]], None] | None = None,
    on_end: Callable[[Any], None] | None = None,
    callbacks: Sequence[tune.Callback] = (),
    checkpoints_in: str | None = None,
    **settings: Any,
) -> None:
    """Our own folder says what is done, so Tune's is thrown away. `settings` are those of `tune.TuneConfig`."""
    quiet = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(
            max(2 * slots(needs), width(needs))
        ),  # enough for an autoscaler to see the demand
    }
    refusal = Refusal(needs)
    settings["scheduler"] = settings.get("scheduler") or _InOrder(needs)
    with (
        redirect_stdout(io.StringIO()),  # Tune prints a banner even when told to be silent
        environment(quiet),
        internals.tune_retrying(*LOST),
        _storage(checkpoints_in) as storage,
    ):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(needs)),
            param_space=space,
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id, **settings
            ),
            run_config=tune.RunConfig(
                **storage,
                verbose=0,
                stop=refusal,
                callbacks=[_Listener(on_result, on_end), *callbacks],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if refusal.error:
        raise refusal.error
