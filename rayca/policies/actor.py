"""A controller that learns from the gradient of short rollouts, with a learned value at their end.

That is the idea of SHAC (Xu et al., 2022). Imitation of the log is its starting point, and a candidate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import MaskedMlps, Trace
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array, Rng
from rayca.errors import InputError
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.policies.steering import OVERSHOOT, PullBack, Smooth, Steering

_HIDDEN, _BATCH, _AHEAD = (64, 64), 128, 12
STEPS = 900 * _BATCH * _AHEAD
_IMITATING_UPDATES, _WARMING_SHARE, _CHECKPOINTS = 1200, 0.06, 6
_RATE, _CRITIC_RATE, _CRITIC_UPDATES, _TRACE = 0.004, 0.005, 2, 0.95
_RESTARTED = 0.15  # of the rollouts, at each update: the rest go on, and show where the policy itself leads
_SCORED_STEPS = 30_000
_VALUE_SCALE = 5  # of the critic's output
_SATURATED, _SATURATION_COST = 2, 1e-3  # an output beyond this has no gradient, and could never come back


def train_actor(problem: LearningProblem, steps: int, rng: Rng) -> Trained:
    if problem.smooth is None:
        raise InputError("learner=actor needs a structural model, and actions that are all continuous.\nChoose dqn.")
    backend, world = Backend(problem.device, rng), problem.world
    smooth, limits = problem.smooth(backend), np.hstack([head[[0, -1]] for head in world.choices.heads])
    learning = _Learning(smooth, limits, problem, backend)
    checkpoints = Checkpoints(world, rng, episodes=int(np.clip(_SCORED_STEPS // world.horizon, 16, 192)))
    updates = -(-steps // (_BATCH * _AHEAD))
    scored = {0, *range(updates // 2, updates, max(1, updates // (2 * _CHECKPOINTS)))}
    warming = int(_WARMING_SHARE * updates)
    acting = Optimiser(learning.actor.parameters(), _RATE, updates - warming, momentum=0.7)
    judging = Optimiser(learning.critic.parameters(), _CRITIC_RATE, updates * _CRITIC_UPDATES, floor=0.1)
    for update in range(updates):
        if update in scored:
            checkpoints.offer(update * _BATCH * _AHEAD, Steering(learning.actor.export(), limits))
        learning.update(acting if update >= warming else None, judging)
    checkpoints.offer(updates * _BATCH * _AHEAD, Steering(learning.actor.export(), limits))
    return checkpoints.trained()


def imitator(
    features: Tensor, actions: Tensor, limits: Array, backend: Backend, masks: Array, updates: int, rough: bool
) -> MaskedMlps:
    """Fit a controller for each mask. A `rough` one is a learner's start, and follows switches by absolute error.

    One that will steer keeps the mean dose by squared error, and learns gently, or it acts wildly just off the data.
    """
    power, rate, decay = (1, 0.02, 0.0) if rough else (2, 0.005, 0.1)
    network = MaskedMlps(backend, masks, (*_HIDDEN, actions.shape[1]), skip=True)
    wanted = (actions - backend.tensor(limits.mean(axis=0))) / backend.tensor(np.ptp(limits, axis=0) / 2 + 1e-30)
    wanted, rows = wanted.clamp(-1, 1), np.arange(len(features))
    optimiser = Optimiser(network.parameters(), rate, updates, decay=decay)
    # A log may keep to a sliver of the range, so the network works around its mean and at its scale.
    middle, spread = wanted.mean(dim=0) / OVERSHOOT, wanted.std(dim=0) + 1e-6
    base, gain = middle.atanh(), (2 * spread / (1 - middle**2)).clamp(max=1)
    size = power * OVERSHOOT * gain / spread**power / (2 * _BATCH * len(masks) * len(spread))
    for batch in backend.batches(rows, updates, 2 * _BATCH):
        trace = network.plain.traced(features[batch])
        squashed = torch.addcmul(base, gain, trace.outputs).tanh()
        missed = OVERSHOOT * squashed - wanted[batch]
        network.differentiate(trace, size * (missed.sign() if rough else missed) * (1 - squashed.square()))
        optimiser.apply()
    assert network.skip is not None
    for last in (network.weights[-1], network.biases[-1], network.skip):
        last.data *= gain
    network.biases[-1].data += base
    return network


def classifier(
    features: Tensor, picks: Array, sizes: list[int], backend: Backend, masks: Array, updates: int
) -> MaskedMlps:
    """Fit the scores of each head's choices, for each mask."""
    network = MaskedMlps(backend, masks, (*_HIDDEN, sum(sizes)), skip=True)
    taken = backend.tensor(np.hstack([np.eye(size)[pick] for size, pick in zip(sizes, picks.T, strict=True)]))
    optimiser, rows = Optimiser(network.parameters(), 0.02, updates, decay=0.1), np.arange(len(features))
    for batch in backend.batches(rows, updates, 2 * _BATCH):
        trace = network.plain.traced(features[batch])
        chances = torch.cat([head.softmax(dim=2) for head in trace.outputs.split(sizes, dim=2)], dim=2)
        network.differentiate(trace, (chances - taken[batch]) / chances.numel())
        optimiser.apply()
    return network


class _Step(NamedTuple):
    trace: Trace  # of the actor
    action: Tensor
    following: Tensor
    pull_back: PullBack


class _Learning:
    def __init__(self, smooth: Smooth, limits: Array, problem: LearningProblem, backend: Backend) -> None:
        self.smooth, self.backend, self.discount = smooth, backend, problem.discount
        self.unit, self.state = problem.value_unit, smooth.starts(_BATCH)
        self.middle, self.half = backend.tensor(limits.mean(axis=0)), backend.tensor(np.ptp(limits, axis=0) / 2)
        states, actions = smooth.logged()
        everything = np.ones((1, (features := smooth.features(states)).shape[1]), dtype=bool)
        self.actor = imitator(features, actions, limits, backend, everything, _IMITATING_UPDATES, rough=True)
        self.critic = MaskedMlps(backend, everything, (*_HIDDEN, 1))

    def update(self, acting: Optimiser | None, judging: Optimiser) -> None:
        steps = self._rollout()
        states = torch.stack([self.state, *(each.following for each in steps)]).requires_grad_(bool(acting))
        actions = torch.stack([each.action for each in steps]).requires_grad_(bool(acting))
        features = self.smooth.features(states.flatten(0, 1))
        returns, alive = self._returns(states, actions, features[_BATCH:])
        goes_on = self.backend.tensor(self.backend.rng.random(_BATCH)) < (1 - _RESTARTED) * alive[-1]
        self.state = torch.where(goes_on[:, None], steps[-1].following, self.smooth.starts(_BATCH))
        seen = features[:-_BATCH].detach()
        if acting:
            slopes = torch.autograd.grad(-returns[0].mean(), (states, actions), materialize_grads=True)
            trace = self.actor.plain.traced(seen)
            self.actor.differentiate(trace, self._through_time(steps, trace.outputs, *slopes))
            if torch.nn.utils.clip_grad_norm_(acting.parameters, 1.0).isfinite():
                acting.apply()
        wanted, reached = returns.detach().view(-1, 1), torch.cat([torch.ones_like(alive[:1]), alive[:-1]]).view(-1, 1)
        for part in range(_CRITIC_UPDATES):
            trace = self.critic.plain.traced(seen[own := slice(part, None, _CRITIC_UPDATES)])
            missed = reached[own] * (_VALUE_SCALE * trace.outputs - wanted[own])
            self.critic.differentiate(trace, 2 * _VALUE_SCALE / missed.numel() * missed)
            judging.apply()

    def _rollout(self) -> list[_Step]:
        state, steps = self.state, []
        for _ in range(_AHEAD):
            trace = self.actor.plain.traced(self.smooth.features(state))
            action = torch.addcmul(self.middle, self.half, (OVERSHOOT * trace.outputs[0].tanh()).clamp(-1, 1))
            state, pull_back = self.smooth.step(state, action)
            steps.append(_Step(trace, action, state, pull_back))
        return steps

    def _returns(self, states: Tensor, actions: Tensor, later: Tensor) -> tuple[Tensor, Tensor]:
        """Return each step's lambda-return, and the chance of getting past it. `later` has the features after each."""
        outcomes = self.smooth.outcomes(*(each.flatten(0, 1) for each in (states[:-1], actions, states[1:])))
        rewards, going_on, values = (each.view(_AHEAD, _BATCH) for each in (*outcomes, self.critic.plain(later)))
        values, kept = _VALUE_SCALE * values, self.discount * going_on
        near, returns = rewards / self.unit + (1 - _TRACE) * kept * values, [values[-1]]
        for own, share in zip(near.unbind()[::-1], (_TRACE * kept).unbind()[::-1], strict=True):
            returns.append(own.addcmul(share, returns[-1]))
        return torch.stack(returns[:0:-1]), going_on.detach().cumprod(dim=0)

    def _through_time(self, steps: list[_Step], outputs: Tensor, of_states: Tensor, of_actions: Tensor) -> Tensor:
        """Turn the direct slopes in the states and actions into the whole slope in the actor's outputs.

        An action at its limit keeps the slope that it would have without one.
        """
        pushes = outputs.view_as(of_actions)
        gains = OVERSHOOT * self.half * (1 - pushes.tanh().square())
        found = 2 * _SATURATION_COST / pushes.numel() * (pushes - pushes.clamp(-_SATURATED, _SATURATED))
        slope = of_states[-1]
        for step, of_push, gain, direct, of_action in [
            *zip(steps, found, gains, of_states[:-1], of_actions, strict=True)
        ][::-1]:
            slope, by_later = step.pull_back(slope)
            of_features = self.actor.plain.pulled_back(step.trace, of_push.addcmul_(gain, of_action + by_later)[None])
            slope += direct + self.smooth.of_state(of_features)
        return found.view_as(outputs)
