"""The functions that users import. Each loads the layers it needs when it is called."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayca.core import progress
from rayca.core.observer import Observer
from rayca.errors import InputError, printable

if TYPE_CHECKING:
    import pandas as pd

    from rayca.core.store import Location
    from rayca.core.types import Episodes
    from rayca.data.columns import Columns
    from rayca.data.reader import Sources
    from rayca.data.table import Source
    from rayca.policies.policy import Policy
    from rayca.protocols.graph import Graph
    from rayca.workflows.config import Config
    from rayca.workflows.fitted import Fit
    from rayca.workflows.valuing import Valuer

_FILES_OF_A_FIT = ("model.zip", "policy.zip", "report.html")


def read(source: Source, **columns: Any) -> Episodes:
    """Read a file or DataFrame. `columns` are the column flags: `obs=["a", "b"]`, `action="dose"` and so on."""
    from rayca.core.settings import validated
    from rayca.data import reader
    from rayca.data.columns import Columns
    from rayca.data.design.review import with_objections

    return with_objections(reader.read(None, source, validated(Columns, columns, "the columns")))


def collect(
    task: str,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    expert: str | None = None,
    policy: Fit | Policy | Location | None = None,
    horizon: int | None = None,
    domain: str | Sequence[str] | None = None,
    seed: int = 0,
    out: Location | None = None,
    workers: int | None = None,
    address: str | None = None,
    wait: int | None = None,
) -> pd.DataFrame:
    """Return a trial (random actions) or, with `expert`, a log, and write it to `out` if that is given.

    With `policy`, that acts in the trial, and the column `propensity` holds the chance of each action.
    In a roll-out, `expert` is today's practice.
    An `out` that ends in a slash becomes a folder of Parquet files, and the result is then the list of those.
    """
    from rayca.core import store
    from rayca.core.settings import check_ranges
    from rayca.data import writer
    from rayca.policies.roll_out import RollOut
    from rayca.tasks import make_task
    from rayca.workflows import collect as collecting
    from rayca.workflows.collect_files import collect_files
    from rayca.workflows.fitted import model_and_policy

    acting = None if policy is None else model_and_policy(policy)[1]
    if policy is not None and (acting is None or (expert and not isinstance(acting, RollOut))):
        raise InputError("it is not clear who acts.\nGive either --expert, or a --policy that names a fit or a plan.")
    if (episodes is None) == (steps is None):
        raise InputError("the size of the data is not clear.\nGive either --episodes or --steps.")
    check_ranges(seed=seed, episodes=episodes, steps=steps, horizon=horizon, workers=workers, wait=wait)
    system, folder = make_task(str(task)), out is not None and store.names_a_folder(out)
    if folder and steps:
        raise InputError("a folder is written episode by episode.\nGive --episodes, or name a file with --out.")
    if out is not None and not folder:
        writer.check_table_path(out)
    wanted: dict[str, Any] = {
        "episodes": episodes,
        "expert": expert,
        "horizon": horizon or (acting.horizon * acting.stride if acting else None),
        "domain": domain,
        "seed": seed,
        "policy": acting,
    }
    with _workers(workers, address, wait, "collect"):
        if isinstance(acting, RollOut):
            frame = collecting.rolled_out(system, None if folder else episodes, acting, wanted)
        elif folder:
            return collect_files(system, str(out), **wanted)
        else:
            frame = writer.to_frame(collecting.collect(system, steps=steps, **wanted))
    if out is not None:
        writer.write_table(frame, out)
    return frame


def check(
    log: Source | Episodes | None = None,
    trial: Sources | None = None,
    *,
    unconfounded: bool = False,
    follow_up: float | None = None,
    sample_rows: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    wait: int | None = None,
    **columns: Any,
) -> dict[str, Any]:
    """Return what was read, how well the actions are covered, and whether log and trial agree. Nothing is fitted.

    The keys are `rows`, `episodes`, `method`, `data`, `columns`, `coverage` and `warnings`. A log adds `bounds`, and
    both files add `confounding`, `compatible`, `mismatches` and any `outside_trial`.
    """
    from rayca.core.settings import check_ranges, validated
    from rayca.data.columns import Columns
    from rayca.data.design.review import reviewed
    from rayca.data.folder import Study
    from rayca.workflows import check as checking
    from rayca.workflows.config import resolve

    check_ranges(workers=workers, wait=wait)
    most = resolve({"sample_rows": sample_rows} if sample_rows else {}, "the settings")["sample_rows"]
    study = Study.of(log, trial, validated(Columns, columns, "the columns"), unconfounded, most)
    with _workers(workers, address, wait, "check", study.is_large):
        reading, folder = study.read()
        return checking.check(reviewed(reading), follow_up, folder)


def fit(
    log: Source | Episodes | None = None,
    trial: Sources | None = None,
    *,
    unconfounded: bool = False,
    seed: int = 0,
    out: Location | None = None,
    workers: int | None = None,
    address: str | None = None,
    wait: int | None = None,
    **options: Any,
) -> Fit:
    """Fit a model and plan a policy, and leave them with `report.html` in `out` if that is given.

    `options` are the column flags (`action="dose"`), `method`, `minimise`, `level` and the keys of `--set`.
    With `workers` or `address` the work goes to Ray actors, and gives the same result.
    """
    from rayca.core.settings import check_ranges
    from rayca.data.design.review import reviewed
    from rayca.data.folder import Study
    from rayca.data.parquet import release_memory
    from rayca.workflows import fit as fitting

    check_ranges(seed=seed, workers=workers, wait=wait)
    columns, config = _columns_and_config(options)
    _check_out(out, _FILES_OF_A_FIT, log, trial)
    study, beside_rllib = (
        Study.of(log, trial, columns, unconfounded, config["sample_rows"]),
        config.ray_cpus is not None,
    )
    with _workers(workers, address, wait, "fit", study.is_large, config["device"], beside_rllib) as device:
        reading, folder = study.read()
        reading = reviewed(reading, ends_are_stated=bool(config["terminate_when"]))
        release_memory()
        with _ray_for([config]):
            fitted = fitting.fit(reading, config, seed, device, folder)
    return _saved(fitted, out)


def predict(
    fitted: Fit | Policy | Location,
    source: Source,
    *,
    out: Location | None = None,
    workers: int | None = None,
    address: str | None = None,
    wait: int | None = None,
    **columns: Any,
) -> pd.DataFrame:
    """Return a table of single decisions with `recommended` and each action's value, and write it to any `out`.

    An `out` that ends in a slash becomes a folder of Parquet files, and the result is then the list of those. The
    source is then Parquet too, of any size.
    """
    from rayca.core import outputs, store
    from rayca.core.settings import check_ranges
    from rayca.data import writer
    from rayca.data.stock import LARGE, Stock
    from rayca.workflows import predict as predicting
    from rayca.workflows.fitted import model_and_policy

    check_ranges(workers=workers, wait=wait)
    policy, roles = predicting.to_score(model_and_policy(fitted)[1], columns)
    if out is not None and store.names_a_folder(out):
        outputs.check_apart(out, source)
        if (stock := Stock.of(source, roles)) is None:
            raise InputError("a folder is written from Parquet files.\nGive those, or name a file with --out.")
        with _workers(workers, address, wait, "predict", stock.rows > LARGE):
            return predicting.predict_files(policy, stock, roles, out)
    if out is not None:
        writer.check_table_path(out, source)
    frame = predicting.predict(policy, source, roles)
    if out is not None:
        writer.write_table(frame, out)
    return frame


def assess(
    fitted: Fit | Location,
    *,
    policy: Any = None,
    trial: Sources | None = None,
    log: Source | Episodes | None = None,
    follow_up: float | None = None,
    seed: int = 0,
    out: Location | None = None,
    workers: int | None = None,
    address: str | None = None,
    wait: int | None = None,
    **columns: Any,
) -> dict[str, Any]:
    """Value a policy, and compare it with today's practice: by the fit's models or, with no model, by a new `trial`.

    `policy` is the fit's own, another fit, a function, a rule such as `"drug: age > 60; none"`, or a column's name.
    `log` replaces the fit's record of today's practice. With the plan of a roll-out, `trial` is its file so far, and
    `out` names a page to draw it on.

    The keys are `policy`, `status_quo`, `improvement`, `advice`, `checks`, `rests_on`, `horizon`, `reward`, `minimise`,
    `level` and `warnings`. A trial adds `episodes` and `effective_episodes`. A roll-out adds `episodes_left`,
    `unfinished`, `gain_so_far`, `drifted` and, with `out`, `history`.
    """
    from rayca.core import outputs, store
    from rayca.core.settings import check_ranges
    from rayca.policies.roll_out import RollOut
    from rayca.workflows import assess as assessing
    from rayca.workflows import rolling_out

    check_ranges(workers=workers, wait=wait)
    valuer, policy = _valuer(fitted, seed), _or_checkpoint(policy)
    if follow_up not in (None, valuer.found.follow_up):
        raise InputError("--follow-up: a policy is assessed for the follow-up of its fit.\nLeave it out, or fit again.")
    if not (isinstance(valuer.fit.policy, RollOut) and trial is not None and policy is None and log is None):
        if out is not None:
            raise InputError("--out: only a roll-out has a page.\nName the folder of its plan, and its --trial.")
        return assessing.assess(
            valuer, policy, trial, log, columns, partial(_workers, workers, address, wait, "assess")
        )
    if out is not None:
        outputs.check_apart(out, trial)
        outputs.check_ours([out])
    result = rolling_out.Look.at(valuer, trial, columns).result(with_history=out is not None)
    if out is not None:
        from rayca.report.pages import roll_out_page

        store.write_atomically(out, roll_out_page(result))
    return result


def plan(
    fitted: Fit | Location,
    *,
    roll_out: bool = False,
    policy: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Location | None = None,
) -> Fit:
    """Return the fit with the policy of its next trial, and with `episodes` and `power` in its summary.

    In a `roll_out`, a coin gives each episode to the policy or to today's practice. That may be another `policy`.

    The summary has the fit's keys, and `roll_out` or else `trial_cost`, `following` and, for one decision, `enrol`.
    """
    from rayca.core.settings import check_ranges
    from rayca.workflows import assess as assessing
    from rayca.workflows import plan as planning
    from rayca.workflows import rolling_out

    check_ranges(episodes=episodes)
    _check_out(out, _FILES_OF_A_FIT, fitted)
    valuer = _valuer(fitted, seed)
    if policy is not None:
        if not roll_out:
            raise InputError("--policy: only a roll-out can try another policy than the fit's.\nAdd --roll-out.")
        valuer = assessing.with_policy(valuer, _or_checkpoint(policy))
    with _ray_for([valuer.config]), _workers(None, None, None, "plan"):
        return _saved((rolling_out.plan if roll_out else planning.plan)(valuer, episodes), out)


def discover(
    source: Source | Episodes,
    *,
    lags: int = 1,
    stride: int = 1,
    forbid: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    seed: int = 0,
    out: Location | None = None,
    **options: Any,
) -> Graph:
    """Recover the causal graph, and draw it in `out` if that is given. An edge is written `"CAUSE:EFFECT"`.

    `options` are the column flags, `lasso_strength` and `device`.
    The command's JSON has `edges`, each as `[cause, effect]`, `edge_details` and `warnings`.
    """
    from dataclasses import replace

    from rayca.core.settings import check_ranges
    from rayca.data import reader
    from rayca.data.columns import ToDiscover
    from rayca.methods.structural import method as structural
    from rayca.methods.structural.findings import graph_findings
    from rayca.methods.structural.sensors import measured
    from rayca.methods.structural.settings import DiscoverySettings
    from rayca.workflows.config import unused_warnings

    check_ranges(seed=seed, lags=lags, stride=stride)
    columns, config = _columns_and_config(options)
    _check_out(out, ("graph.png", "graph.html", "graph.json"), source)
    episodes = reader.read(None, source, ToDiscover.model_validate(dict(columns))).episodes
    settings = config.of(DiscoverySettings)
    episodes = episodes if settings.as_recorded else measured(episodes, stride or 1)
    graph = structural.discover(episodes, settings, seed, lags=lags, stride=stride, forbid=forbid, require=require)
    unused = unused_warnings(dict(config.changed), ("lasso_strength", "device", "as_recorded"), "discover")
    graph = replace(graph, warnings=(*episodes.warnings, *graph.warnings, *unused))
    if out is not None:
        from rayca.core.together import write_together
        from rayca.report.pages import graph_files

        write_together(out, graph_files(graph, graph_findings(graph)))
    return graph


def augment(
    fitted: Fit | Location,
    source: Source | Episodes,
    *,
    ratio: float = 1.0,
    seed: int = 0,
    out: Location | None = None,
    **columns: Any,
) -> pd.DataFrame:
    """Return `ratio` counterfactuals for each decision, and write them to any `out`: a file, or `minari:ID`."""
    from rayca.core.settings import check_ranges
    from rayca.data import minari_datasets, writer
    from rayca.data.translate import read_like
    from rayca.methods.structural import augment as augmenting
    from rayca.workflows.fitted import model_and_policy

    check_ranges(seed=seed)
    if str(out).startswith(minari_datasets.PREFIX):
        minari_datasets.check_free(str(out))
    elif out is not None:
        writer.check_table_path(out, source)
    model = augmenting.structural(model_and_policy(fitted)[0])
    return augmenting.augment(model, read_like(model.schema, source, columns), ratio, seed, out)


def load(path: Location, *, run: str | None = None) -> Any:
    """Open a fit's folder as a `Fit`, its `policy.zip` as a policy, or its `model.zip` as a model.

    With `run`, `path` is the folder of a sweep with `keep: true`, and `run` a `run_id` or the start of one.
    """
    from rayca.workflows import fitted

    if run is not None:
        from rayca.experiment.results import find_kept

        path = find_kept(path, str(run))
    return fitted.load(path)


def evaluate(
    fitted: Fit | Policy | Location | Callable[[Any], Any],
    task: str,
    *,
    domain: str | Sequence[str] | None = None,
    episodes: int = 1000,
    horizon: int | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Score a fit or a policy in the true task.

    The policy may be a plain function from an observation to an action, or the `module:function` of one. It has no
    memory, and uses the task's own labels. It gets the value of a lone column, or else a tuple that can also be
    indexed by column name.

    The keys are `return` and `return_se` and, where they apply, `success`, `js`, `shd`, `mse`, `pcc`,
    `counterfactual_error` and `spread`.
    """
    from rayca.core.settings import check_ranges
    from rayca.tasks import make_task
    from rayca.workflows import evaluate as evaluating

    check_ranges(seed=seed, episodes=episodes, horizon=horizon)
    domains = domain if domain is None or isinstance(domain, str) else ",".join(domain)
    return evaluating.evaluate(_or_checkpoint(fitted), make_task(str(task)), domains, episodes, horizon, seed)


def transfer(
    fitted: Fit | Location,
    data: Source | Episodes | None = None,
    *,
    task: str | None = None,
    target: str | None = None,
    seed: int = 0,
    out: Location | None = None,
    **options: Any,
) -> Fit:
    """Take a structural or sequence fit to a new site. Its policy already adapts within an episode; this goes further.

    With `data`, a small unconfounded file from the site, only the domain embedding is refitted. With `task`,
    the policy goes on training in that task's domain `target`, beside one trained from scratch.
    The summary gains `adaptation`, with a structural fit's `embedding`, or else `warm_start`.
    """
    from rayca.core.settings import check_ranges
    from rayca.data.design.review import reviewed
    from rayca.data.translate import for_model, read_like
    from rayca.tasks import make_task
    from rayca.workflows import transfer as transferring
    from rayca.workflows.fitted import Fit

    if (data is None) == (task is None):
        raise InputError("the new site is not clear.\nGive either --data or --task.")
    check_ranges(seed=seed)
    columns, changes = _columns_and_settings(options)
    _check_out(out, _FILES_OF_A_FIT, fitted, data)
    source = fitted if isinstance(fitted, Fit) else load(fitted)
    if not isinstance(source, Fit) or source.model is None:
        raise InputError("a transfer needs both the model and the policy.\nName the folder of the fit.")
    config = transferring.continued(source, changes if task is None else {"horizon": None} | changes)
    if data is None:
        moved = transferring.warm_start(source.solution, make_task(task or ""), target, config, seed)
        return _saved(
            transferring.as_fit(moved, config, changes, source.config | {"stride": None}, source.fingerprint), out
        )
    schema = source.model.schema
    episodes = for_model(
        schema, reviewed(read_like(schema, data, columns.model_dump(exclude_unset=True)), "unconfounded")
    )
    with _ray_for([config]):
        moved = transferring.few_shot(source.solution, episodes, config, seed)
    stored = config.values | {"seed": seed}
    return _saved(transferring.as_fit(moved, config, changes, stored, episodes.fingerprint()), out)


def solve(file: Location, *, beliefs: int = 400, seed: int = 0) -> dict[str, Any]:
    """Plan in a `.pomdp` file. `value` is the discounted value at its start, of the best policy that was found.

    The other keys are `values` (`reward` or `cost`), `discount`, `first_action`, `states`, `actions`, `observations`.
    """
    from rayca.core.settings import check_ranges
    from rayca.methods.latent import pomdp_files

    check_ranges(seed=seed, beliefs=beliefs)
    return pomdp_files.solve(file, beliefs, seed)


def export(fitted: Fit | Policy | Location, out: Location, *, discount: float = 0.95) -> None:
    """Write the policy as an `.onnx` file or, under any other name, a latent model as a `.pomdp` file."""
    from rayca.core import store
    from rayca.core.outputs import check_apart, write_output
    from rayca.workflows.fitted import minimised, model_and_policy

    if isinstance(fitted, str | os.PathLike):
        check_apart(out, fitted, [store.join(fitted, name) for name in _FILES_OF_A_FIT])
    model, policy = model_and_policy(fitted)
    if store.name_of(out).lower().endswith(".onnx"):
        from rayca.onnx_export.onnx_file import as_onnx

        write_output(out, as_onnx(policy))
    else:
        from rayca.methods.latent import pomdp_files

        pomdp_files.export(model, out, discount, minimised(fitted))


def make_env(source: Any, *, num_envs: int | None = None, domain: str | None = None, horizon: int | None = None) -> Any:
    """Return a Gymnasium environment or, with `num_envs`, a vector environment.

    `source` is a fit, a model, the folder of a fit, or a task. The observations are beliefs for a latent model;
    for a sequence model, its inputs and beliefs; and for a structural one, the measurements, any history and the
    estimate of the domain's embedding. A vector environment restarts an episode at the step after its end.
    """
    from rayca.core.settings import check_ranges
    from rayca.workflows.environments import environment

    check_ranges(num_envs=num_envs, horizon=horizon)
    return environment(source, num_envs, domain, horizon)


def from_rllib(checkpoint: Location, source: Any = None) -> Policy:
    """Return the policy in a checkpoint of RLlib's. Its files are pickles, so open only those that you trust.

    `source` is what `make_env` takes. It is needed if the algorithm's config does not name its environment.
    """
    from rayca.distributed.checkpoints import policy_in

    return policy_in(Path(checkpoint).expanduser(), source)


def to_rllib(source: Source | Episodes, out: Location, **columns: Any) -> None:
    """Write a log, or the counterfactuals of `augment`, as the Parquet file that RLlib's offline algorithms read."""
    from rayca.data import writer
    from rayca.workflows.environments import as_transitions

    writer.check_table_path(out, source)
    writer.write_table(as_transitions(read(source, **columns)), out)


def trainable(*, watch: bool = True, **fixed: Any) -> Callable[[dict[str, Any]], None]:
    """Return a Tune trainable that does one run of a sweep, and reports its row.

    Its `config` and `fixed` take a run's keys. While a model trains it reports `validation_score` and saves
    checkpoints, and the last checkpoint is the fit. With `watch=False` it reports the row alone, and saves nothing.
    """
    from rayca.distributed.trainable import trainable

    return trainable(fixed, watch, (os.getcwd(),))


def register_rllib_env() -> str:
    """Register our environments with RLlib, and return the name. Pass `env_config={"env": rayca.make_env(...)}`."""
    from rayca.distributed.rllib import register_env

    return register_env()


def sweep(
    config: Location | Mapping[str, Any],
    out: Location,
    *,
    address: str | None = None,
    wait: int | None = None,
    serial: bool = False,
    dry_run: bool = False,
    observer: Observer | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Do the runs of a grid that `out` does not hold yet: with Ray Tune or, if `serial`, in this process.

    With `dry_run`, only count them and estimate their cost, as `estimated_cpu_seconds`.
    The keys are `runs`, `done`, `failed`, `reused`, `dashboard`, `errors`, `warnings` and any `search`.
    """
    from rayca.core.settings import check_ranges
    from rayca.distributed.sweep import sweep_on_ray
    from rayca.experiment import cost
    from rayca.experiment import sweep as sweeping
    from rayca.experiment.grid import load_grid

    check_ranges(wait=wait)
    grid = load_grid(config, overrides)
    if dry_run:
        return cost.dry_run(grid, out)
    if not serial:
        return sweep_on_ray(grid, out, address, wait, observer or Observer())
    if grid.search or any(run.config["gpus"] > 1 for run in grid.runs):
        raise InputError("a search, or a run on several GPUs, needs Ray.\nLeave --serial out.")
    with _ray_for(run.config for run in grid.runs):
        result = sweeping.sweep(grid, out, sweeping.run_serially, observer or Observer())
    unheard = ["Callbacks belong to Ray Tune, so with --serial none was called."] * bool(grid.callbacks)
    return result | {"warnings": result["warnings"] + unheard}


def compact(folder: Location) -> int:
    """Merge a finished sweep's rows into one small file, and return their number."""
    from rayca.experiment import results

    return results.compact(folder)


def compare(*folders: Location, by: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the paired Wilcoxon tests of one or more sweeps. `by` names settings to compare, beside the method."""
    import pandas as pd

    from rayca.report.study import Study

    return pd.DataFrame(Study.load(folders, by).comparisons)


def write_report(*folders: Location, out: Location | None = None, by: Sequence[str] | None = None) -> dict[str, Any]:
    """Write the page of one or more sweeps, by default to `report.html` in the first, and return its tests.

    Its figures and tables go in a folder beside it. The keys are `report`, `files`, `warnings` and `comparisons`,
    each with `metric`, `method`, `baseline`, `cell`, `n`, `mean_difference`, `effect_size`, `p_value`, `p_holm` and
    `outcome`.
    """
    from rayca.core import store
    from rayca.core.outputs import check_ours
    from rayca.report.pages import sweep_files
    from rayca.report.study import Study

    study = Study.load(folders, by)
    path = str(out or store.join(folders[0], "report.html"))
    (page, files), beside = (
        sweep_files(study),
        store.renamed(path, store.name_of(path).removesuffix(".html") + "_files"),
    )
    check_ours([path] if store.is_file(path) else (store.join(beside, name) for name in files))
    store.write_atomically(path, page)
    for name, content in files.items():
        store.write_atomically(store.join(beside, name), content)
    return {"comparisons": study.comparisons, "warnings": study.warnings, "report": path, "files": beside}


@contextmanager
def _workers(
    count: int | None,
    address: str | None,
    wait: int | None,
    name: str,
    large: bool = False,
    device: str = "cpu",
    beside_rllib: bool = False,
) -> Iterator[str]:
    """Yield the workers' device. Ray takes seconds to start, so it waits for a request or for a `large` input."""
    with progress.shown():
        if count is None and address is None and not large:
            from rayca.core.workers import on_threads

            with on_threads():
                yield device
        else:
            from rayca.distributed.actors import on_ray

            with on_ray(count, address, wait, name, device, beside_rllib) as reserved:
                yield reserved


def _ray_for(configs: Iterable[Config]) -> AbstractContextManager[Any]:
    """Start one Ray for all the learners that need it."""
    if all(config.ray_cpus is None for config in configs):
        return nullcontext()
    from rayca.distributed.runtime import connected

    return connected(None, dashboard=False)


def _or_checkpoint(given: Any) -> Any:
    """A checkpoint can run code, which a fit never does, so it is opened only when it is named as one."""
    if isinstance(given, str) and given.startswith("rllib:"):
        return from_rllib(given.removeprefix("rllib:"))
    if isinstance(given, str | os.PathLike) and os.path.isfile(Path(given, "rllib_checkpoint.json")):
        raise InputError(
            f"{printable(str(given))}: this is a checkpoint of RLlib's.\nIf you trust it, write rllib: before it."
        )
    return given


def _valuer(fitted: Fit | Location, seed: int) -> Valuer:
    from rayca.core.settings import check_ranges
    from rayca.workflows.fit import config_of
    from rayca.workflows.fitted import Fit
    from rayca.workflows.valuing import Valuer

    check_ranges(seed=seed)
    if not isinstance(opened := fitted if isinstance(fitted, Fit) else load(fitted), Fit):
        raise InputError("this needs both the model and the policy.\nName the folder of the fit.")
    return Valuer(opened, config_of(opened, {"device": "auto"}), seed)


def _check_out(out: Location | None, names: Iterable[str], *inputs: object) -> None:
    """Refuse, before any work is done, a folder that could not or should not get these files."""
    from rayca.core import store
    from rayca.core.outputs import check_apart, check_ours

    if out is not None:
        files = [store.join(out, name) for name in names]
        for each in (out, *files):
            check_apart(each, *inputs)
        store.check_folder(out)
        check_ours(files)


def _saved(fitted: Fit, out: Location | None) -> Fit:
    if out is not None:
        from rayca.core.together import write_together
        from rayca.report.pages import fit_page

        write_together(out, fitted.files() | {"report.html": fit_page(fitted)})
    return fitted


def _columns_and_settings(options: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
    from rayca.core.settings import validated
    from rayca.data.columns import Columns

    columns = {key: value for key, value in options.items() if key in Columns.model_fields}
    return validated(Columns, columns, "the columns"), {key: options[key] for key in options if key not in columns}


def _columns_and_config(options: Mapping[str, Any]) -> tuple[Columns, Config]:
    from rayca.workflows.config import resolve

    columns, settings = _columns_and_settings(options)
    return columns, resolve(settings, "the settings")
