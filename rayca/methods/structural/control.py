"""Training a policy inside a structural model, and what the model expects of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes, Rng, Step, stream
from rayca.errors import quoted
from rayca.methods.structural.settings import StructuralSettings
from rayca.models.structural.counterfactuals import augmentation
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.policies.greedy import random_picks, standardised, survey
from rayca.policies.learning import Experience, Trained
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import Findings, Value
from rayca.protocols.learner import BoundLearner
from rayca.simulation.rollout import rollout
from rayca.simulation.world import World
from rayca.training.worlds import Wrapper

MAX_LEARNING_HORIZON = 1000
_REACH = 0.6
_STEPS_ACROSS_DOMAINS = 768_000  # DQN's own default serves one domain
_MAX_EXPERIENCE = 100_000
_IMAGINED_EPISODES = 500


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
        experience=_experience(world, model, episodes, settings.augment_ratio, rng),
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
    simulator = SupportPenalty(model, settings.caution * float(np.sqrt(np.mean(episodes.rewards**2))))
    return replace(model.world(settings.action_grid), simulator=simulator, horizon=min(horizon, MAX_LEARNING_HORIZON))


def _experience(world: World, model: StructuralModel, episodes: Episodes, ratio: float, rng: Rng) -> Experience:
    """Return the real transitions and their counterfactuals, as seen by a filter that knows the domain."""
    real, embeddings = Transitions.of(episodes).complete(), model.dynamics.embeddings
    real = real.select(rng.permutation(len(real))[:_MAX_EXPERIENCE])
    parts = []
    for rows in (real, augmentation(model, real, embeddings, ratio, rng)):
        now, then = (
            world.filter.features(np.hstack([each, embeddings[rows.domain]])) for each in (rows.state, rows.following)
        )
        parts.append((now, world.choices.nearest(rows.action), rows.reward, then, rows.terminated))
    return Experience(*map(np.concatenate, zip(*parts, strict=True)))


def judged(
    findings: Findings,
    model: StructuralModel,
    policy: Policy,
    settings: StructuralSettings,
    seed: int,
    refits: Sequence[StructuralModel] = (),
) -> Findings:
    """Add what the model expects of the policy, with a warning if that rests on states unlike the data."""
    rng, choices = stream(seed, "imagine"), model.world().choices
    count = max(10, min(_IMAGINED_EPISODES, 200_000 // model.horizon))
    played = rollout(model, Actor(policy), count, rng)
    at_random = rollout(
        model, lambda state, _, __, luck: choices.actions(random_picks(choices, len(state), luck)), count, rng
    )
    outside, notes = policy.filter.unfamiliar(played.observations), list(findings.warnings)
    if (share := outside.any(axis=1).mean()) > 0.05:
        name = quoted(model.schema.observations[outside.mean(axis=0).argmax()].name)
        notes.append(
            f"In the model, the policy spends {share:.0%} of its steps outside the range of the data, mostly in "
            f"{name}. The model is guessing there; collect data nearer to how the policy acts."
        )
    if any(column.labels is None for column in model.schema.actions):
        notes.append(
            f"The policy takes each continuous action from {settings.action_grid} evenly spaced values (action_grid)."
        )
    others = [
        rollout(each, Actor(policy), count, stream(seed, "imagine", at + 1)).returns.mean()
        for at, each in enumerate(refits)
    ]
    return findings.but(
        policy=_value(played.returns.mean(), others),
        random_return=at_random.returns.mean(),
        source="The brackets hold a 90% interval from refits. " * bool(refits)
        + "These figures rest on the model: they cannot show what it has wrong.",
        warnings=tuple(dict.fromkeys(notes)),
    )


def _value(own: float, others: list[float]) -> Value:
    """Return the policy's value in the models that it was not trained in, with a 90% interval from their scatter."""
    if not others:
        return Value(estimate=own)
    mean, deviation = float(np.mean(others)), np.std([own, *others], ddof=1)
    margin = special.stdtrit(len(others), 0.95) * deviation * np.sqrt(1 + 1 / len(others))
    return Value(estimate=mean, low=mean - margin, high=mean + margin, rests_on="the model")
