"""Graph recovery: its accuracy, its cost as the data grows, and both beside tigramite's PCMCI."""

from functools import partial

import numpy as np
import pandas as pd

import rayca
from benchmarks.measuring import SEEDS, Figures, keep_to_one_core, peak_megabytes, timed
from rayca.tasks import TASKS, make_task
from tests.systems import NONLINEAR_EDGES, nonlinear, pure_noise, simulate

Edges = set[tuple[str, str]]


def task_table(name: str, seed: int) -> pd.DataFrame:
    return rayca.collect(name, steps=make_task(name).steps, seed=seed)


def discovered(table: pd.DataFrame, seed: int) -> tuple[float, Edges]:
    seconds, graph = timed(partial(rayca.discover, table, seed=seed))
    return seconds, {(cause, effect) for cause, effect in graph.edges}


def accuracy() -> Figures:
    systems = {name: (partial(task_table, name), edges) for name in TASKS.built_in if (edges := make_task(name).edges)}
    systems |= {"nonlinear": (nonlinear, NONLINEAR_EDGES), "pure noise": (pure_noise, set())}
    found = {}
    for name, (table, truth) in systems.items():
        runs = [discovered(table(seed), seed) for seed in SEEDS]
        missed, false, seconds = np.mean(
            [(len(truth - edges), len(edges - truth), took) for took, edges in runs], axis=0
        )
        found[name] = {"true_edges": len(truth), "missed": missed, "false": false, "seconds": seconds}
    return found


def growth() -> Figures:
    """The graph and the mechanisms of a ring of 50 variables, each driven by itself and its neighbour."""
    names = [f"obs_{number}" for number in range(50)]
    truth = {(names[at - back], name) for at, name in enumerate(names) for back in (0, 1)}

    def step(state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return 0.5 * state + np.tanh(np.roll(state, 1, axis=0)) * 0.6 + 0.5 * noise

    found = {}
    for rows in (25_000, 100_000):
        seconds, fitted = timed(partial(rayca.fit, trial=simulate(step, names, 1000, episodes=rows // 40), seed=1000))
        shd = len(truth ^ {(cause, effect) for cause, effect in fitted.summary["edges"]})
        found[f"{rows} rows"] = {"shd": shd, "seconds": seconds, "peak_megabytes": peak_megabytes()}
    return found


def pcmci(table: pd.DataFrame, truth: Edges, linear: bool) -> tuple[float, int]:
    """Return PCMCI's time and SHD. It is told which links are possible, and given the threshold that suits it best.

    Its nonlinear test runs at a fixed threshold, which spares it the 500 shuffles of its default.
    """
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.cmiknn import CMIknn
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    names = [name for name in table if name.startswith(("obs", "action", "domain"))]
    numbers = table.assign(domain=pd.factorize(table["domain"], sort=True)[0])[names].astype(float).ffill()
    series = {at: rows.to_numpy() for at, (_, rows) in enumerate(numbers.groupby(table["episode"]))}
    links = {
        at: {(cause, -1): "-?>" for cause in range(len(names))} if name.startswith("obs") else {}
        for at, name in enumerate(names)
    }
    test = ParCorr() if linear else CMIknn(significance="fixed_thres", workers=1)
    search = PCMCI(DataFrame(series, analysis_mode="multiple"), test)
    level = 0.05 if linear else 0.01
    seconds, result = timed(
        partial(search.run_pcmci, link_assumptions=links, tau_min=1, tau_max=1, pc_alpha=level, alpha_level=level)
    )
    evidence = np.abs(result["val_matrix"][:, :, 1])
    graphs = [{(names[i], names[j]) for i, j in np.argwhere(evidence > cut)} for cut in np.unique(evidence)]
    return seconds, min(len(truth ^ edges) for edges in graphs)


def peers() -> Figures:
    keep_to_one_core()
    discovered(pure_noise(0), 0)
    found = {}
    for name in ("var", "inventory"):
        table, truth = task_table(name, SEEDS[0]), set(make_task(name).edges)
        seconds, edges = discovered(table, SEEDS[0])
        found[name] = {"rayca": {"seconds": seconds, "shd": len(edges ^ truth)}}
        for test, linear in (("ParCorr", True), ("CMIknn", False)):
            theirs, shd = pcmci(table, truth, linear)
            found[name][test] = {"seconds": theirs, "shd": shd, "times_rayca": theirs / seconds}
    return found
