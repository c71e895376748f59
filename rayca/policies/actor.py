"""A controller that learns from the gradient of short rollouts, with a learned value at their end.

That is the idea of SHAC (Xu et al., 2022). Imitation of the log is its starting point, and a candidate.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rayca.core.torch_backend import Backend
from rayca.core.torch_training import MaskedMlps, Optimiser
from rayca.core.types import Array, Rng
from rayca.errors import InputError
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.policies.steering import OVERSHOOT, Smooth, Steering

_HIDDEN, _BATCH, _AHEAD = (64, 64), 128, 12
STEPS = 900 * _BATCH * _AHEAD
_IMITATING_UPDATES, _WARMING_SHARE, _CHECKPOINTS = 1200, 0.06, 6
_RATE, _CRITIC_RATE, _CRITIC_UPDATES, _TRACE = 0.004, 0.005, 2, 0.95
_RESTARTED = 0.15  # of the rollouts, at each update: the rest go on, and show where the policy itself leads
_SCORED_STEPS = 30_000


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
    for _ in range(updates):
        batch = backend.pick(rows, 2 * _BATCH)
        shares = OVERSHOOT * torch.addcmul(base, gain, network(features[batch])).tanh()
        optimiser.step((((shares - wanted[batch]) / spread).abs() ** power).mean())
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
    for _ in range(updates):
        batch = backend.pick(rows, 2 * _BATCH)
        logs = torch.cat([head.log_softmax(dim=2) for head in network(features[batch]).split(sizes, dim=2)], dim=2)
        optimiser.step(-(logs * taken[batch]).mean())
    return network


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
        with torch.set_grad_enabled(acting is not None):
            features, returns, alive, pushes = self._rollout()
        if acting:
            # A saturated output has no gradient, and could never come back.
            acting.differentiate(1e-3 * (pushes.abs() - 2).relu().square().mean() - returns[0].mean())
            norm = torch.nn.utils.clip_grad_norm_(acting.parameters, 1.0)
            if norm.isfinite():
                acting.apply()
        seen, wanted, weights = (each.detach().flatten(0, 1) for each in (features, returns, alive))
        for part in range(_CRITIC_UPDATES):
            own = slice(part, None, _CRITIC_UPDATES)
            judging.step((weights[own] * (self._value(seen[own]) - wanted[own]).square()).mean())

    def _value(self, features: Tensor) -> Tensor:
        return 5 * self.critic(features.flatten(0, -2))[0, :, 0].view(features.shape[:-1])

    def _rollout(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each step's features, its lambda-return, the chance of reaching it, and the actor's raw output."""
        visited, features, steps = [self.state], [self.smooth.features(self.state)], []
        for _ in range(_AHEAD):
            push = self.actor(features[-1])[0]
            shares = OVERSHOOT * push.tanh()
            action = torch.addcmul(self.middle, self.half, shares + (shares.clamp(-1, 1) - shares).detach())
            visited.append(state := self.smooth.step(visited[-1], action))
            features.append(self.smooth.features(state))
            steps.append((action, push))
        seen, (actions, pushes), states = (
            torch.stack(features),
            map(torch.stack, zip(*steps, strict=True)),
            torch.cat(visited),
        )
        outcomes = self.smooth.outcomes(states[:-_BATCH], actions.flatten(0, 1), states[_BATCH:])
        rewards, going_on = (each.view(_AHEAD, _BATCH) for each in outcomes)
        values, kept = self._value(seen[1:]), self.discount * going_on
        near, returns = rewards / self.unit + (1 - _TRACE) * kept * values, [values[-1]]
        for own, share in zip(near.unbind()[::-1], (_TRACE * kept).unbind()[::-1], strict=True):
            returns.append(own + share * returns[-1])
        alive = going_on.detach().cumprod(dim=0)
        goes_on = self.backend.tensor(self.backend.rng.random(_BATCH)) < (1 - _RESTARTED) * alive[-1]
        self.state = torch.where(goes_on[:, None], state.detach(), self.smooth.starts(_BATCH))
        reached = torch.cat([torch.ones_like(alive[:1]), alive[:-1]])
        return seen[:-1], torch.stack(returns[:0:-1]), reached, pushes
