"""From whatever a user names to a Gymnasium environment."""

import os
from dataclasses import replace
from typing import Any

from rayca.core import store
from rayca.core.registry import TASKS
from rayca.errors import InputError
from rayca.protocols.model import HasDomains
from rayca.simulation.env import WorldEnv, WorldVectorEnv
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
