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
from rayca.tasks import make_task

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


def ceiling(seeds: Iterable[int] = range(FIRST_SEED, FIRST_SEED + 20)) -> Figures:
    """Were the model at fault, the true system's answers to the other action would help where ours do not."""
    system, sets = make_task(_TASK).simulator, []
    for seed in seeds:
        real = rayca.read(rayca.collect(_TASK, steps=_STEPS, seed=seed))
        before, other = (np.tile(each, (_RATIO, 1)) for each in (real.observations[real.row_of_step], 1 - real.actions))
        step, none = system.step(before, other, np.random.default_rng(seed)), np.zeros(len(before), dtype=int)
        seen = np.stack([before, step.observation], axis=1).reshape(2 * len(before), -1)
        made = Episodes(real.schema, none + 1, seen, other, step.reward, step.terminated, none > 0, none)
        sets += [concatenate([real, made]), rayca.read(rayca.collect(_TASK, steps=(1 + _RATIO) * _STEPS, seed=seed))]
    true, more = np.reshape(returns_after("DQN", sets, _TASK, _UPDATES), (-1, 2)).T
    return {"the true system's answers": true.tolist(), "as many real steps": more.tolist()}
