"""What Ray gains and costs on this machine's cores."""

import tempfile
import time
from contextlib import closing, nullcontext
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from ray import tune

import rayca
from benchmarks import fits
from benchmarks.bowl import OPTIMUM
from benchmarks.decision_problems import PROBLEMS
from benchmarks.measuring import Figures, fastest, peak_megabytes, timed
from rayca.core import workers
from rayca.core.observer import Observer
from rayca.data.columns import Columns
from rayca.data.reader import read
from rayca.distributed.actors import on_ray
from rayca.distributed.ranks import on_ranks
from rayca.distributed.runtime import connected, embedded, environment
from rayca.distributed.search import run_search
from rayca.experiment.grid import load_grid
from rayca.experiment.results import read_rows
from rayca.experiment.search import Record, winner
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import Slices, full_pass
from rayca.tabular.alphabet import Alphabet
from rayca.tasks import make_task
from rayca.workflows.collect import collect
from rayca.workflows.config import resolve
from rayca.workflows.fit import fit
from tests.local_cluster import ColdCluster


def seconds_a_run(folder: str) -> float:
    """Start-up is left out: the clock starts when the second run has finished."""
    ends = sorted(file.stat().st_mtime for file in Path(folder, "results").iterdir())
    return (ends[-1] - ends[1]) / (len(ends) - 2)


def sweep() -> Figures:
    settings = {"expert": "noisy_good", "log_episodes": 8192, "trial_episodes": 32, "preset": "single"}
    config, each = {"task": "tiger", "settings": settings, "seeds": {"first": 1000, "count": 48}}, []
    for serial in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            rayca.sweep(config, folder, serial=serial)
            each.append(seconds_a_run(folder))
    return {"serial_seconds_a_run": each[0], "speed_up": each[0] / each[1]}


def tiny_runs() -> Figures:
    """The overhead is all the cores' time, start-up included, that is not spent inside runs."""
    settings = {"trial_episodes": 4, "preset": "single", "states": 1, "updates": 1}
    with tempfile.TemporaryDirectory() as folder:
        config = {"task": "door", "settings": settings, "seeds": {"first": 1000, "count": 20_000}}
        seconds, result = timed(partial(rayca.sweep, config, folder), time.perf_counter)
        driver, inside = peak_megabytes(), read_rows(folder)["cpu_seconds"].sum()
    assert result["done"] == 20_000
    return {
        "milliseconds_inside_a_run": inside / 20,
        "milliseconds_of_overhead_a_run": (seconds * psutil.cpu_count() - inside) / 20,
        "driver_megabytes": driver,
    }


def passes() -> Figures:
    """One exact pass over 5 million steps; and exact EM on the actors, given ten times the serial default's time."""
    episodes = collect(make_task("tiger"), episodes=100_000, expert="noisy_good", seed=1000)
    parts = Slices(Corpus.of(episodes, Alphabet.of(episodes, 12)))
    layout = Layout(parts.corpus.form, 32)
    tables = layout.random(np.random.default_rng(1000))
    one_pass = partial(full_pass, parts, [(layout, tables)])
    serial = fastest(one_pass, 3, time.perf_counter)[0]
    default, model = timed(partial(fits.fit_model, episodes, "single", 1000), time.perf_counter)
    with on_ray(2, None, None, "benchmark"):
        sharded = fastest(one_pass, 5, time.perf_counter)[0]
        for _ in range(count := int(10 * default / sharded)):
            tables = layout.maximised(full_pass(parts, [(layout, tables)])[0][1])
    return {
        "serial_pass_seconds": serial,
        "speed_up": serial / sharded,
        "serial_default": {"seconds": default, "nats_below_the_truth": fits.shortfall(model)},
        "sharded_exact_em": {
            "seconds": count * sharded,
            "nats_below_the_truth": fits.shortfall(layout.to_pomdp(tables, 50)),
        },
    }


def fits_on_actors() -> Figures:
    """The default fit on two actors, over its time on one core. Both sides first do one fit, to load their code."""
    log = rayca.collect("gridworld", episodes=8192, expert="shortest_path", seed=1000)
    problem, rng = PROBLEMS["smooth effect"], np.random.default_rng(1000)
    data = {
        "gridworld": {"log": log, "trial": rayca.collect("gridworld", episodes=128, seed=1000)},
        "cartpole": {"trial": rayca.collect("cartpole-windy-hd", steps=6000, seed=1000)},
        "sepsis": {
            "log": rayca.collect("sepsis", episodes=5000, expert="doctor", seed=1000),
            "trial": rayca.collect("sepsis", episodes=200, seed=1000),
        },
        "one decision": {"log": problem.rows(200_000, True, rng), "trial": problem.rows(1000, False, rng)},
    }
    found: Figures = {}
    for (name, files), method in zip(data.items(), ("augmented", "acamda-flow", "sequence", "effects"), strict=True):
        reading, config = read(files.get("log"), files["trial"], Columns()), resolve({}, "")
        brief, seconds, summaries = resolve({"method": method, "updates": 10, "learner_steps": 1000}, ""), [], []
        for pool in (nullcontext(), on_ray(2, None, None, "benchmark")):
            with pool:
                fit(reading, brief, 1000, "cpu")
                taken, fitted = timed(partial(fit, reading, config, 1000, "cpu"), time.perf_counter)
            seconds.append(taken)
            summaries.append(fitted.summary)
        found[name] = {"one_core": seconds[0], "two_actors": seconds[1], "share": seconds[1] / seconds[0]}
        found[name]["same_result"] = summaries[0] == summaries[1]
    return found


def searchers() -> Figures:
    """TPE and random search, with 48 trials each, on a cluster that has no workers at first."""
    space, distances = {key: {"uniform": [0, 1]} for key in OPTIMUM}, {"optuna": [], "random": []}
    config = {"task": "door", "settings": {"method": "benchmarks.bowl:Bowl", "trial_episodes": 4}, "seeds": [0]}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ColdCluster(Path(folder))) as cluster,
        environment(cluster.environment),
        connected(cluster.address),
    ):
        for seed, algorithm in product(range(1000, 1008), distances):
            grid = load_grid(
                config | {"search": {"space": space, "algorithm": algorithm, "trials": 48, "seed": seed}}, {}
            )
            run_search(grid, grid.search, record := Record(folder, grid.search, grid.runs[0]), Observer(), [])
            assert len(record.trials) == 48
            distances[algorithm].append((-winner(record.trials)["scores"][-1]) ** 0.5)
    return {
        "distances_from_the_optimum": distances,
        "medians": {name: float(np.median(each)) for name, each in distances.items()},
        "seeds_that_tpe_wins": int(np.less(*distances.values()).sum()),
    }


def _exchange(_: object = None) -> None:
    import torch

    torch.distributed.all_reduce(torch.ones(1))


def ranks() -> Figures:
    """Inside a Tune trial, three trainings in a row that only exchange one number between two ranks, over gloo."""

    def ours(config: dict[str, str]) -> Figures:
        ends = [time.perf_counter()]
        with on_ranks(2):
            for _ in range(3):
                workers.current().together(_exchange, [None, None], "cpu")
                ends.append(time.perf_counter())
        return {"seconds": np.diff(ends).tolist()}

    def ray_train(config: dict[str, str]) -> Figures:
        ends = [time.perf_counter()]
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        for at in range(3):
            running = RunConfig(name=f"training-{at}", storage_path=config["folder"])
            TorchTrainer(_exchange, scaling_config=ScalingConfig(num_workers=2), run_config=running).fit()
            ends.append(time.perf_counter())
        return {"seconds": np.diff(ends).tolist()}

    found: Figures = {}
    with tempfile.TemporaryDirectory() as folder, embedded(dashboard=False, num_cpus=4, num_gpus=2):
        for trial, needs in ((ours, [{"CPU": 1, "GPU": 1}] * 2), (ray_train, [{"CPU": 1}])):
            tuner = tune.Tuner(
                tune.with_resources(trial, tune.PlacementGroupFactory(needs)),
                param_space={"folder": folder},
                run_config=tune.RunConfig(storage_path=folder, verbose=0),
            )
            found[f"{trial.__name__}_seconds"] = tuner.fit()[0].metrics["seconds"]
    return found
