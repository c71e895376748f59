"""Training a policy inside a structural model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Step, stream
from rayca.methods.structural.settings import StructuralSettings
from rayca.models.structural.counterfactuals import augmentation
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.policies.greedy import standardised, survey
from rayca.policies.learning import Experience, Trained
from rayca.policies.policy import Policy
from rayca.protocols.learner import BoundLearner
from rayca.simulation.world import World
from rayca.training.worlds import Wrapper

MAX_LEARNING_HORIZON = 1000
_REACH = 0.6
_STEPS_ACROSS_DOMAINS = 768_000  # DQN's own default serves one domain
_MAX_EXPERIENCE = 100_000


class SupportPenalty(Wrapper):
    """A structural model that charges for leaving the bulk of its data, where it knows nothing.

    A log of random play may never reach the end of a track, so the model cannot know that there is one.
    """

    def __init__(self, model: StructuralModel, price: float) -> None:
        super().__init__(model)
        self.dynamics, self.price = model.dynamics, price

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step = self.inner.step(state, action, rng)
        distance = self.dynamics.excess(step.observation, of_bulk=True).max(axis=1)
        charge = self.price * np.minimum(1, distance / 2)  # bounded, so that ending the episode does not pay
        return step._replace(reward=step.reward - charge)


def train(
    model: StructuralModel, episodes: Episodes, settings: StructuralSettings, learner: BoundLearner, seed: int
) -> tuple[Policy, Trained]:
    """Train across the fitted domains and somewhat beyond, with the domain hidden behind the filter."""
    rng = stream(seed, "train")
    world = learning_world(replace(model, reach=_REACH), episodes, settings, settings.horizon)
    world = standardised(world, survey(world, rng)[0])
    problem = replace(
        learner.problem(world, episodes.rewards),
        experience=_experience(world, model, episodes, settings, rng),
        steps=_STEPS_ACROSS_DOMAINS if learner.name == "dqn" and model.dynamics.embeddings.size else None,
    )
    trained = learner.train(problem, rng)
    return Policy(world.filter, trained.rule, model.horizon), trained


def learning_world(
    model: StructuralModel, episodes: Episodes, settings: StructuralSettings, horizon: int | None
) -> World:
    # Where most episodes ended by themselves, a good policy's will be longer than any in the data.
    longest = int(episodes.lengths.max()) * (3 if episodes.terminated.mean() > 0.5 else 1)
    horizon = max(horizon or 1, longest) if episodes.terminated.any() else horizon or longest
    simulator = SupportPenalty(model, settings.sign * settings.caution * float(np.sqrt(np.mean(episodes.rewards**2))))
    return replace(model.world(settings.action_grid), simulator=simulator, horizon=min(horizon, MAX_LEARNING_HORIZON))


def _experience(
    world: World, model: StructuralModel, episodes: Episodes, settings: StructuralSettings, rng: Rng
) -> Experience:
    """Return the real transitions and their counterfactuals, as seen by a filter that knows the domain."""
    real, embeddings = Transitions.of(episodes).complete(), model.dynamics.embeddings
    real = real.select(rng.permutation(len(real))[:_MAX_EXPERIENCE])
    parts = []
    for rows in (real, augmentation(model, real, embeddings, settings.augment_ratio, rng)):
        now, then = (
            world.filter.features(np.hstack([each, embeddings[rows.domain]])) for each in (rows.state, rows.following)
        )
        parts.append((now, world.choices.nearest(rows.action), settings.sign * rows.reward, then, rows.terminated))
    return Experience(*map(np.concatenate, zip(*parts, strict=True)))
