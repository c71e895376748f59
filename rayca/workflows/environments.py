"""From whatever a user names to a Gymnasium environment, and from episodes to an offline learner's rows."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rayca.core import store
from rayca.core.registry import TASKS
from rayca.core.types import Episodes
from rayca.errors import InputError
from rayca.protocols.model import HasDomains
from rayca.simulation.env import WorldEnv, WorldVectorEnv
from rayca.simulation.world import Observed
from rayca.tasks import make_task
from rayca.workflows.fitted import minimised, model_and_policy
from rayca.workflows.worlds import task_world


def environment(
    source: Any, num_envs: int | None, domain: str | None, horizon: int | None
) -> WorldEnv | WorldVectorEnv:
    named = isinstance(source, str | os.PathLike)
    if named and (source in TASKS.built_in or not (store.is_folder(source) or str(source).endswith(".zip"))):
        world = task_world(make_task(str(source)), domain)
    else:
        model, _ = model_and_policy(source)
        if model is None:
            raise InputError("a policy is not an environment.\nPass the fit, or its model.")
        if domain is not None:
            if not isinstance(model, HasDomains):
                raise InputError("this model has no domains.\nLeave domain out, or fit a structural model.")
            model = model.in_domain(domain)
        world = replace(model.world(), sign=-1 if minimised(source) else 1)
    world = replace(world, horizon=horizon or world.horizon)
    continuous = all(column.labels is None for column in world.simulator.schema.actions) and not world.only_choices
    return WorldEnv(world, continuous) if num_envs is None else WorldVectorEnv(world, num_envs, continuous)


def as_transitions(episodes: Episodes) -> pd.DataFrame:
    """Return a row for each step, in RLlib's words. One that led to nothing recorded counts only as an end."""
    rows, seen, owner = episodes.row_of_step, Observed(episodes.schema), episodes.episode_of_step
    kept = ~np.isnan(episodes.observations[rows]).any(axis=1)
    kept &= episodes.ended | ~np.isnan(episodes.observations[rows + 1]).any(axis=1)
    now, then = (seen.features(np.nan_to_num(episodes.observations[at])).astype(np.float32) for at in (rows, rows + 1))
    labelled = all(column.labels for column in episodes.schema.actions)
    actions = episodes.actions.astype(np.int64 if labelled else np.float32)
    last = np.append((np.diff(owner) != 0) | ~kept[1:], True)
    return pd.DataFrame(
        {
            "eps_id": np.cumsum(np.roll(last, 1)).astype(str),
            "obs": list(now),
            "actions": actions[:, 0] if labelled and actions.shape[1] == 1 else list(actions),
            "rewards": episodes.rewards,
            "new_obs": list(then),
            "terminateds": episodes.ended,
            "truncateds": last & ~episodes.ended,
        }
    )[kept]
