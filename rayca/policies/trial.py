"""The policy of a planned trial: it mostly follows a candidate, and knows the chance of each action that it takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.store import Location
from rayca.core.types import Array, Rng
from rayca.policies.greedy import random_picks
from rayca.policies.policy import Actor, Policy
from rayca.policies.session import Session
from rayca.policies.terms import Terms
from rayca.simulation.world import Choices

SAME_AMOUNT = 0.01  # of an action's range: a recorded amount this near the policy's counts as the policy's
_OTHER_AMOUNT = 0.05
_MOST_CHANCE = 0.5  # of leaving the candidate, at one step and in a whole episode
_BLIND, _BLIND_ONCE_LEFT, _RATE_ONCE_LEFT = 0.05, 0.4, 0.5


@dataclass(frozen=True, eq=False)
class TrialPolicy(Policy):
    """`filter` and `rule` are the candidate's. It is left where alternatives differ, and now and then blindly.

    An episode that has left the candidate no longer measures it, so from there on it explores more.
    """

    rivals: tuple[Policy, ...]  # the alternatives, under their stored name
    choices: Choices
    terms: Terms | None
    rate: float  # the chance of leaving where every alternative disagrees
    seed: int

    def actor(self, horizon: int | None = None, rng: Rng | None = None) -> TrialActor:
        return TrialActor(self, horizon, rng or np.random.default_rng())

    def session(self, seed: int | None = None, *, episode: object = None, record: Location | None = None) -> Session:
        """Begin one episode. After each `act`, record the session's `propensity` beside the action."""
        return Session(self, self.actor(rng=np.random.default_rng(seed)), episode, record)


def spans(policy: Policy, choices: Choices) -> Array:
    """Return each action column's range, or 0 where it has labels."""
    ranges = np.hstack([np.ptp(head, axis=0) for head in choices.heads])
    return ranges * [column.labels is None for column in policy.schema.actions]


class TrialActor(Actor):
    def __init__(self, policy: TrialPolicy, horizon: int | None, rng: Rng) -> None:
        super().__init__(policy, horizon)
        self.trial, self.rng, self.others = policy, rng, [Actor(each, horizon) for each in policy.rivals]
        self.spans = spans(policy, policy.choices)
        self.staying, self.left = np.ones(1), np.zeros(1, dtype=bool)
        self.doubt = self.recorded = np.zeros((1, 1))

    def __call__(self, state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        self.rng = rng
        return self.act(observation, reward)

    def act(self, observation: Array, reward: Array) -> Array:
        chosen, count = super().act(observation, reward), len(observation)
        blind, spread = self._blind(observation)
        options = np.stack([chosen, *(each.act(observation, reward) for each in self.others), blind], axis=1)
        chances = self._chances(options)
        action = options[np.arange(count), (chances.cumsum(axis=1)[:, :-1] <= self.rng.random((count, 1))).sum(axis=1)]
        same = (options[:, :-1] == action[:, None]).all(axis=2)
        self.propensity = (
            (chances[:, :-1] * same).sum(axis=1) + chances[:, -1] * spread * self._is_choice(action)
        ).clip(max=1)
        self.staying, self.left = self.staying * chances[:, 0], self.left | ~same[:, 0]
        self.took(action)
        return action

    def took(self, action: Array) -> None:
        super().took(action)
        for each in self.others:
            each.took(action)

    def _chances(self, options: Array) -> Array:
        """Return the chance of the candidate's action, of each alternative's, and of a blind one."""
        apart = np.abs(options[:, 1:-1] - options[:, :1]) > _OTHER_AMOUNT * self.spans
        votes = apart.any(axis=2) / max(1, len(self.others))
        # A blind amount can be a jolt, so a plant gets one only where there are no alternatives to learn from.
        blind = np.where(self.left, _BLIND_ONCE_LEFT, _BLIND) * (not (self.spans.any() and self.others))
        weights = np.column_stack([votes, blind + np.zeros(len(options))])
        self.doubt, rate = weights.sum(axis=1), self.trial.rate
        room = np.where(self.left, _MOST_CHANCE, 1 - (1 - _MOST_CHANCE) / self.staying.clip(min=1e-9)).clip(min=0)
        leaving = np.minimum(np.where(self.left, max(rate, _RATE_ONCE_LEFT), rate) * self.doubt, room)
        return np.column_stack([1 - leaving, weights * (leaving / self.doubt.clip(min=1e-12))[:, None]])

    def _blind(self, observation: Array) -> tuple[Array, Array]:
        """Draw among the allowed choices, and return the chance of each."""
        choices, terms, count = self.trial.choices, self.trial.terms, len(observation)
        if terms is None:
            return choices.actions(random_picks(choices, count, self.rng)), np.full(count, 1 / np.prod(choices.sizes))
        self.recorded = (
            np.where(np.isnan(observation), self.recorded, observation) if self.steps_taken > 1 else observation
        )
        allowed = terms.allowed(self.recorded)
        picks = (self.rng.random(allowed.shape) + allowed).argmax(axis=1)
        return choices.heads[0][picks], 1 / allowed.sum(axis=1)

    def _is_choice(self, action: Array) -> Array:
        choices = self.trial.choices
        return (choices.actions(choices.nearest(action)) == action).all(axis=1)
