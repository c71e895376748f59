"""The model-free reference: a learner that trains in the true task."""

from __future__ import annotations

from dataclasses import replace

from rayca.core.types import Episodes, stream
from rayca.protocols.findings import Findings
from rayca.protocols.method import Context, Method, Solution
from rayca.workflows.worlds import GridSettings, task_world

_STEPS = 80_000


class InTrueTask(Method):
    """V-DQN, unless `learner` names another."""

    settings, version, needs_task = GridSettings, 2, True

    def fit(self, episodes: Episodes, settings: GridSettings, context: Context) -> Solution:
        assert context.task
        if context.learner is None:
            return Solution(None, None)
        world = task_world(context.task, action_grid=settings.action_grid)
        world = replace(world, horizon=settings.horizon or world.horizon)
        policy, trained = context.learner.learn(world, stream(context.seed, "train"), real=True, steps=_STEPS)
        row = {
            "samples": trained.steps,
            "episodes": None,
            "training_samples_to_goal": trained.steps_to(trained.goal, with_scoring=False) if trained.curve else None,
        }
        return Solution(None, policy, Findings(curves={"in the true task": trained.curve}), row)
