"""From a latent model to a policy: by planning, or by any learner on its beliefs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from rayca.core.settings import Settings
from rayca.core.types import Array, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.errors import InputError
from rayca.methods.latent.settings import LatentSettings
from rayca.policies.greedy import Standardised, survey
from rayca.policies.learning import LearningProblem, Trained
from rayca.policies.point_based import plan
from rayca.policies.policy import Policy
from rayca.protocols.findings import Curve
from rayca.protocols.learner import BoundLearner, Learner
from rayca.tabular.pomdp import Pomdp


class PlannerSettings(Settings):
    beliefs: int = Field(default=200, ge=1, le=5000)


class Planner(Learner):
    """Point-based value iteration. It reads a tabular model's tables, and takes no steps."""

    settings, seconds = PlannerSettings, 0.0

    def train(self, problem: LearningProblem, settings: PlannerSettings, rng: Rng) -> Trained:
        model = problem.world.simulator
        if not isinstance(model, Pomdp) or problem.world.filter is not model:
            raise InputError("the planner needs a tabular model and its own beliefs.\nChoose learner=dqn.")
        return Trained(
            plan(model, rng, discount=problem.discount, beliefs=settings.beliefs, sign=problem.world.sign).rule, 0
        )


def plans(learner: BoundLearner, horizon: int) -> bool:
    """One decision is solved exactly, unless a learner was asked for."""
    return isinstance(learner.learner, Planner) or (learner.common.learner is None and horizon == 1)


def planned(model: Pomdp, learner: BoundLearner, rng: Rng, charge: Array | float = 0.0) -> Policy:
    settings = learner.settings if isinstance(learner.settings, PlannerSettings) else PlannerSettings()
    return plan(
        model,
        rng,
        discount=learner.common.discount or 1.0,
        beliefs=settings.beliefs,
        charge=charge,
        sign=learner.common.sign,
    )


def policy_in(model: Pomdp, learner: BoundLearner, settings: LatentSettings, seed: int) -> tuple[Policy, Curve]:
    if plans(learner, model.horizon):
        return planned(model, learner, stream(seed, "plan")), ()
    world, rng = model.world(), stream(seed, "train")
    features, rewards = survey(world, rng)
    # Beliefs share one scale: a rare state's probability must not be blown up.
    scale = np.full(features.shape[1], float(features.std(axis=0).max()) or 1.0)
    problem = learner.problem(replace(world, filter=Standardised(model, features.mean(axis=0), scale)), rewards)
    if settings.preset == "paper" and not settings.discount:
        problem = replace(problem, discount=0.9 * (model.horizon > 1))
    [trained] = parallel_calls([partial(learner.train, problem, rng)])
    return Policy(problem.world.filter, trained.rule, model.horizon), trained.curve
