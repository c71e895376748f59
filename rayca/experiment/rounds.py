"""Spending a run's trial in rounds: fit, plan, collect, and fit again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import concatenate
from rayca.experiment.data import RunData, data_of
from rayca.experiment.run import RunSettings
from rayca.protocols.method import Context
from rayca.workflows.collect import collect
from rayca.workflows.config import Config
from rayca.workflows.fit import solve
from rayca.workflows.fitted import Fit
from rayca.workflows.plan import trial_policy
from rayca.workflows.valuing import Valuer


def in_planned_rounds(config: Config, context: Context) -> RunData:
    """The first round is random. Random rounds would only add up to one trial, so they need nothing here."""
    run, horizon = config.of(RunSettings), config["horizon"]
    first, *later = np.diff(np.arange(run.rounds + 1) * (run.trial_episodes or 0) // run.rounds).tolist()
    data = data_of(run.model_copy(update={"trial_episodes": first}), None, horizon)
    for size in later:
        solution = solve(data.training, config, replace(context, from_log=data.from_log))
        policy = trial_policy(Valuer(Fit.of(solution, {}, ""), config, run.seed))
        more = collect(run.system, episodes=size, horizon=run.episode_steps or horizon, seed=run.seed, policy=policy)
        everyone = concatenate([data.training, more])
        data = RunData(everyone, from_log=np.arange(len(everyone)) < (run.log_episodes or 0))
    return data
