"""Training a policy inside a model or, as a reference, inside the true task."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.errors import InputError, quoted
from rayca.models.structural.counterfactuals import augmentation
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.policies.greedy import Greedy, Standardised, random_picks, standardised, survey
from rayca.policies.learning import Checkpoints, Experience, Learner, LearningProblem
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout
from rayca.simulation.world import World
from rayca.tabular.pomdp import Pomdp
from rayca.tasks.task import Task
from rayca.training.worlds import Cautious, model_world, task_world
from rayca.workflows.config import FitConfig

RAY_LEARNERS: dict[str, Learner] = {}
"""Filled by `rayca.distributed.rllib` when it is imported, since this layer may not import Ray."""

MAX_LEARNING_HORIZON = 1000
_REACH = 0.6
_STEPS_ACROSS_DOMAINS = 768_000  # DQN's own default serves one domain
_MAX_EXPERIENCE = 100_000
_IMAGINED_EPISODES = 500


def teach(name: str, lesson: LearningProblem, rng: Rng) -> Checkpoints:
    if name in RAY_LEARNERS:
        return RAY_LEARNERS[name](lesson, rng)
    from rayca.policies.dqn import train_dqn  # loads torch
    from rayca.policies.dreamer import train_dreamer

    return {"dqn": train_dqn, "dreamer": train_dreamer}[name](lesson, rng)


def lesson_in(world: World, config: FitConfig, rewards: Array) -> LearningProblem:
    """The default discount looks about half an episode ahead."""
    discount = config.discount or (0.9 if config.preset == "paper" and isinstance(world.simulator, Pomdp) else None)
    return LearningProblem(
        world,
        discount or max(0.9, 1 - 1.7 / world.horizon) * (world.horizon > 1),
        reward_unit=float(np.sqrt(np.mean(rewards**2))) or 1.0,
        steps=config.learner_steps,
        env_runners=config.env_runners,
        device=config.device,
    )


def in_latent_model(model: Pomdp, learner: str, config: FitConfig, seed: int) -> Policy:
    world, rng = model_world(model), stream(seed, "train")
    features, rewards = survey(world, rng)
    # Beliefs share one scale: a rare state's probability must not be blown up.
    spread = np.full(features.shape[1], float(features.std(axis=0).max()) or 1.0)
    world = replace(world, filter=Standardised(model, features.mean(axis=0), spread))
    return Policy(world.filter, teach(learner, lesson_in(world, config, rewards), rng).best, model.horizon)


def in_structural_model(model: StructuralModel, episodes: Episodes, config: FitConfig, seed: int) -> Policy | None:
    """Train across the fitted domains and somewhat beyond, with the domain hidden behind the filter."""
    if config.learner == "none" or model.schema.reward is None:
        return None
    rng = stream(seed, "train")
    world = learning_world(replace(model, reach=_REACH), episodes, config)
    world = standardised(world, survey(world, rng)[0])
    lesson = replace(
        lesson_in(world, config, episodes.rewards), experience=_experience(world, model, episodes, config, rng)
    )
    if config.learner in (None, "dqn") and model.dynamics.embeddings.size:
        lesson = replace(lesson, steps=lesson.steps or _STEPS_ACROSS_DOMAINS)
    return Policy(world.filter, teach(config.learner or "dqn", lesson, rng).best, model.horizon)


def learning_world(model: StructuralModel, episodes: Episodes, config: FitConfig) -> World:
    # Where most episodes ended by themselves, a good policy's will be longer than any in the data.
    longest = int(episodes.lengths.max()) * (3 if episodes.terminated.mean() > 0.5 else 1)
    horizon = max(config.horizon or 1, longest) if episodes.terminated.any() else config.horizon or longest
    price = config.caution * float(np.sqrt(np.mean(episodes.rewards**2)))
    world = model_world(model, config.action_grid)
    return replace(world, simulator=Cautious(model, price), horizon=min(horizon, MAX_LEARNING_HORIZON))


def _experience(world: World, model: StructuralModel, episodes: Episodes, config: FitConfig, rng: Rng) -> Experience:
    """Return the real transitions and their counterfactuals, as seen by a filter that knows the domain."""
    real, embeddings = Transitions.of(episodes).complete(), model.dynamics.embeddings
    real = real.select(rng.permutation(len(real))[:_MAX_EXPERIENCE])
    parts = []
    for rows in (real, augmentation(model, real, embeddings, config.augment_ratio, rng)):
        now, then = (
            world.filter.features(np.hstack([each, embeddings[rows.domain]])) for each in (rows.state, rows.following)
        )
        parts.append((now, world.choices.nearest(rows.action), rows.reward, then, rows.terminated))
    return Experience(*map(np.concatenate, zip(*parts, strict=True)))


def in_true_task(task: Task, config: FitConfig, seed: int) -> tuple[Policy, int]:
    """V-DQN. Return its policy, and the real steps that it took to come within 2% of its best score."""
    rng, world = stream(seed, "train"), task_world(task, action_grid=config.action_grid)
    world = replace(world, horizon=config.horizon or world.horizon)
    features, rewards = survey(world, rng)
    world = standardised(world, features)
    checkpoints = teach(
        "dqn", replace(lesson_in(world, config, rewards), real=True, steps=config.learner_steps or 80_000), rng
    )
    scores = [score for _, score in checkpoints.curve]
    enough = max(scores) - 0.02 * (max(scores) - min(scores))
    return Policy(world.filter, checkpoints.best, world.horizon), steps_to_reach(checkpoints.curve, enough) or 0


def steps_to_reach(curve: list[tuple[int, float]], score: float) -> int | None:
    return next((steps for steps, reached in curve if reached >= score), None)


def imagine(model: StructuralModel, policy: Policy, seed: int) -> dict[str, Any]:
    """Return what the model expects of the policy, with a warning if that rests on states unlike the data."""
    rng, choices = stream(seed, "imagine"), model_world(model).choices
    count = max(10, min(_IMAGINED_EPISODES, 200_000 // model.horizon))
    played = rollout(model, Actor(policy), count, rng)
    at_random = rollout(
        model, lambda state, _, __, luck: choices.actions(random_picks(choices, len(state), luck)), count, rng
    )
    outside = policy.filter.unfamiliar(played.observations)
    notes = []
    if (share := outside.any(axis=1).mean()) > 0.05:
        name = quoted(model.schema.observations[outside.mean(axis=0).argmax()].name)
        notes.append(
            f"In the model, the policy spends {share:.0%} of its steps outside the range of the data, mostly in "
            f"{name}. The model is guessing there; collect data nearer to how the policy acts."
        )
    return {
        "policy": {"estimate": float(played.returns.mean())},
        "random_return": float(at_random.returns.mean()),
        "warnings": notes,
    }


def ensemble_value(own: float, refits: list[StructuralModel], policy: Policy, seed: int) -> dict[str, Any]:
    """Return the policy's value in models that it was not trained in, with a 90% interval from their spread."""
    count = max(10, min(_IMAGINED_EPISODES, 200_000 // policy.horizon))
    others = [
        rollout(each, Actor(policy), count, stream(seed, "imagine", at + 1)).returns.mean()
        for at, each in enumerate(refits)
    ]
    mean, spread = float(np.mean(others)), float(np.std([own, *others], ddof=1))
    margin = float(special.stdtrit(len(others), 0.95) * spread * np.sqrt(1 + 1 / len(others)))
    return {"estimate": mean, "low": mean - margin, "high": mean + margin, "rests_on": "the model"}


def dqn_rule(policy: Policy | None, config: FitConfig) -> tuple[Standardised, Greedy]:
    """Return the parts of a policy that DQN can go on training."""
    if policy is None or config.learner not in (None, "dqn"):
        raise InputError("only a policy of our own DQN can be trained further.\nFit again with learner=dqn.")
    assert isinstance(policy.filter, Standardised)
    assert isinstance(policy.rule, Greedy)
    return policy.filter, policy.rule
