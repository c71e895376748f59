"""Training a policy inside a structural model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.methods.structural.caution import Caution, Cloud, Fenced
from rayca.methods.structural.imitating import seldom_changed
from rayca.methods.structural.limits import Limits
from rayca.methods.structural.model.counterfactuals import augmentation
from rayca.methods.structural.model.mechanisms import LocationScale
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.methods.structural.settings import StructuralSettings
from rayca.policies.greedy import Standardised, standardised, survey
from rayca.policies.learning import Experience, LearningProblem, Trained
from rayca.policies.policy import Policy
from rayca.protocols import parts
from rayca.protocols.learner import BoundLearner
from rayca.simulation.world import World

MAX_LEARNING_HORIZON = 1000
_REACH = 0.6
_STEPS_ACROSS_DOMAINS = 768_000  # DQN's own default serves one domain
_STEPS_FOR_THE_ACTOR = 150_000  # a hundred of its updates
_MAX_EXPERIENCE = 100_000
_FOLLOWED_EPISODES, _FOLLOWED_STEPS = 64, 100


def can_steer(model: StructuralModel) -> bool:
    amounts = all(column.labels is None for column in model.schema.actions)
    return amounts and isinstance(model.dynamics.mechanism, LocationScale)


def learner_for(model: StructuralModel, settings: StructuralSettings, learner: BoundLearner) -> BoundLearner:
    """Amounts go to the actor, unless the user names a learner or a grid, or allows too few steps for it."""
    enough = (getattr(learner.settings, "learner_steps", None) or _STEPS_FOR_THE_ACTOR) >= _STEPS_FOR_THE_ACTOR
    if can_steer(model) and enough and settings.learner is None and "action_grid" not in settings.model_fields_set:
        return replace(learner, name="actor", learner=parts.learner("actor"))
    return learner


def train(
    model: StructuralModel, episodes: Episodes, settings: StructuralSettings, learner: BoundLearner, seed: int
) -> tuple[Policy, Trained]:
    """Train across the fitted domains and somewhat beyond, with the domain hidden behind the filter."""
    rng, wider = stream(seed, "train"), replace(model, reach=_REACH)
    world = learning_world(wider, episodes, settings, settings.horizon)
    if learner.name == "actor" and can_steer(model):
        problem = steering_problem(world, episodes, learner, _doubt(world, model, episodes), rng)
    else:
        world = standardised(world, survey(world, rng)[0])
        problem = replace(
            learner.problem(world, episodes.rewards),
            experience=_experience(world, model, episodes, settings, rng),
            steps=_STEPS_ACROSS_DOMAINS if learner.name == "dqn" and model.dynamics.embeddings.size else None,
        )
    trained = learner.train(problem, rng)
    return Policy(problem.world.filter, trained.rule, model.horizon), trained


def learning_world(
    model: StructuralModel, episodes: Episodes, settings: StructuralSettings, horizon: int | None
) -> World:
    # Where most episodes ended by themselves, a good policy's will be longer than any in the data.
    longest = int(episodes.lengths.max()) * (3 if episodes.terminated.mean() > 0.5 else 1)
    horizon = max(horizon or 1, longest) if episodes.terminated.any() else horizon or longest
    price = settings.caution * float(np.sqrt(np.mean(episodes.rewards**2)))
    # A formula may speak of a goal or a failure far outside the data.
    fenced = price and not (model.outcomes.reward_formula or model.outcomes.terminate_when)
    simulator = (Fenced if fenced else Caution)(model, price, settings.sign, Limits.of(model, episodes, settings))
    return replace(model.world(settings.action_grid), simulator=simulator, horizon=min(horizon, MAX_LEARNING_HORIZON))


def steering_problem(
    world: World, episodes: Episodes, learner: BoundLearner, doubt: float, rng: Rng
) -> LearningProblem:
    """A linear model that no network could beat is trusted between the data, and a network only near them."""
    from rayca.methods.structural.smooth import SmoothModel  # loads torch

    plain = world.simulator
    assert isinstance(plain, Caution)
    dynamics = plain.model.dynamics
    rows = Transitions.of(episodes, dynamics.inputs.history)
    rows = rows.select(rng.permutation(len(rows))[:_MAX_EXPERIENCE])
    counted = ~(dynamics.lingering & dynamics.inputs.remembered)  # or a new controller would pay for its rhythm alone
    cloud = None if dynamics.is_linear else Cloud.of(dynamics.inputs(rows.state, rows.action), counted, rng)
    caution = Caution(plain.model, plain.price, plain.sign, plain.limits, cloud)
    world = standardised(replace(world, simulator=caution), np.hstack([rows.state, dynamics.embeddings[rows.domain]]))
    assert isinstance(world.filter, Standardised)
    # Imitating a step test means repeating the last action, which takes a learner long to unlearn.
    rows = replace(rows, action=np.where(seldom_changed(episodes), rows.action.mean(axis=0), rows.action))
    smooth = partial(SmoothModel, caution, rows, world.filter, plain.sign, doubt)
    return replace(learner.problem(world, episodes.rewards), smooth=smooth)


def _doubt(world: World, model: StructuralModel, episodes: Episodes) -> float:
    """Return how far the filter's estimate typically lies from the embedding, along some of the episodes."""
    embeddings, some = (
        model.dynamics.embeddings,
        episodes.select(slice(None, None, 1 + len(episodes) // _FOLLOWED_EPISODES)),
    )
    if not embeddings.size:
        return 0.0
    memory, errors = world.filter.start(some.observations[some.first_rows]), []
    for time in range(min(_FOLLOWED_STEPS, int(some.lengths.max()))):
        alive: Array = np.flatnonzero(some.lengths > time)
        steps = some.first_steps[alive] + time
        seen = some.observations[some.row_of_step[steps] + 1]
        memory[alive] = world.filter.update(memory[alive], some.actions[steps], seen, some.rewards[steps])
        errors.append(world.filter.features(memory[alive])[:, -embeddings.shape[1] :] - embeddings[some.domains[alive]])
    return float(np.sqrt(np.mean(np.vstack(errors) ** 2)))


def _experience(
    world: World, model: StructuralModel, episodes: Episodes, settings: StructuralSettings, rng: Rng
) -> Experience:
    """Return the real transitions and their counterfactuals, as seen by a filter that knows the domain."""
    inputs, embeddings = model.dynamics.inputs, model.dynamics.embeddings
    real = Transitions.of(episodes, inputs.history).complete()
    real = real.select(rng.permutation(len(real))[:_MAX_EXPERIENCE])
    found = []
    for rows in (real, augmentation(model, real, embeddings, settings.augment_ratio, rng)):
        states = rows.state, inputs.after(rows.state, rows.action, rows.following)
        now, then = (world.filter.features(np.hstack([each, embeddings[rows.domain]])) for each in states)
        found.append((now, world.choices.nearest(rows.action), settings.sign * rows.reward, then, rows.terminated))
    return Experience(*map(np.concatenate, zip(*found, strict=True)))
