"""From whatever a user names to a Gymnasium environment."""

import os
from dataclasses import replace
from typing import Any

from rayca.core import store
from rayca.errors import InputError
from rayca.simulation.env import WorldEnv, WorldVectorEnv
from rayca.tabular.pomdp import Pomdp
from rayca.tasks import TASKS, make_task
from rayca.training.worlds import model_world, task_world
from rayca.workflows.fitted import model_and_policy, structural_model


def environment(
    source: Any, num_envs: int | None, domain: str | None, horizon: int | None
) -> WorldEnv | WorldVectorEnv:
    named = isinstance(source, str | os.PathLike)
    if named and (source in TASKS or not (store.is_folder(source) or str(source).endswith(".zip"))):
        world = task_world(make_task(str(source)), domain)
    else:
        model, _ = model_and_policy(source)
        if model is None:
            raise InputError("a policy is not an environment.\nPass the fit, or its model.")
        world = model_world(model if domain is None else structural_model(model).in_domain(domain))
    world = replace(world, horizon=horizon or world.horizon)
    amounts = all(column.labels is None for column in world.simulator.schema.actions)
    continuous = amounts and not isinstance(world.simulator, Pomdp)
    return WorldEnv(world, continuous) if num_envs is None else WorldVectorEnv(world, num_envs, continuous)
