"""What counterfactual data are worth to an outside offline learner, measured as Sun et al. (2024) do."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import rayca
from benchmarks.decisions import FIRST_SEED
from benchmarks.measuring import Figures
from benchmarks.offline_peers import returns_after
from rayca.core.types import concatenate
from rayca.plugins import Episodes

_TASK, _STEPS, _RATIO, _UPDATES = "cartpole-noisy-sd", 500, 4, 1500


def _one_step_rollouts(fitted: object, made: Episodes, seed: int) -> Episodes:
    """The same states and other actions, with fresh noise in place of the recorded one."""
    before = made.observations[made.first_rows]
    step = fitted.model.step(before, made.actions, np.random.default_rng(seed))
    seen = np.stack([before, step.observation], axis=1).reshape(made.observations.shape)
    return replace(made, observations=seen, rewards=step.reward, terminated=step.terminated)


def data_sets(seed: int) -> dict[str, Episodes]:
    real = rayca.collect(_TASK, steps=_STEPS, seed=seed)
    fitted = rayca.fit(trial=real, learner="none", network="small", lags=1, seed=seed)
    made = rayca.read(rayca.augment(fitted, real, ratio=_RATIO, seed=seed), ignore="synthetic,factual_row")
    real = rayca.read(real)
    return {
        "real data alone": real,
        "model rollouts": concatenate([real, _one_step_rollouts(fitted, made, seed)]),
        "counterfactuals": concatenate([real, made]),
    }


def worth(seeds: Iterable[int] = range(FIRST_SEED, FIRST_SEED + 20)) -> Figures:
    """d3rlpy's Double DQN makes as many updates on each."""
    sets = {(seed, name): data for seed in seeds for name, data in data_sets(seed).items()}
    returns = pd.Series(
        returns_after("DQN", list(sets.values()), _TASK, _UPDATES), pd.MultiIndex.from_tuples(sets)
    ).unstack()
    ours = returns["counterfactuals"]
    return {
        name: {"return": own.mean(), "median": own.median()}
        | ({} if name == ours.name else {"p": stats.wilcoxon(ours, own).pvalue})
        for name, own in returns.items()
    }
