"""Fitting the weights by the exact likelihood of log and trial together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_course import Watch
from rayca.core.torch_training import Loss, Optimiser, minimise
from rayca.core.types import Array
from rayca.methods.sequence.model.network import HIDDEN, Weights
from rayca.methods.sequence.model.steps import Steps

_BATCH_STEPS, _RATE, _DECAY_STEPS = 512, 0.012, 15_000
_STEPS_PER_UPDATE, _FEWEST_UPDATES, _MOST_UPDATES = 60, 800, 2400
_SITE_HIDDEN = 0.25  # of the episodes: the policy is not told its site
_SITE_UPDATES = 150
# A hidden value's own biases learn fast and its own slopes slowly, so that it means one thing in all situations.
_OWN_SLOPES, _OWN_BIASES = 0.3, 3.0
# The bins of a continuous reward are ordered. So they learn mostly by a tilt of their mean and one of their spread.
_EACH_BIN, _TILTS = 0.1, (2.0, 0.5)


def train(
    sites: Array,
    used: Array,
    start: Weights,
    updates: int | None,
    rate: float | None,
    steps: Steps,
    backend: Backend,
    watch: Watch,
) -> Weights:
    """Fit the episodes `used`. A tenth of them only tell when to stop."""
    shuffled, size = backend.rng.permutation(used), int(steps.lengths[used].sum())
    learned = {name: backend.parameter(value) for name, value in vars(start).items() if name not in ("groups", "heads")}
    groups, several, heads = backend.tensor(start.groups), len(start.sites) > 2, _Heads(steps, start, backend)

    def assembled() -> Weights:
        return Weights(**learned, heads=heads(), groups=groups)

    def told(chosen: Array) -> Array:
        hidden = (backend.rng.random(len(chosen)) < _SITE_HIDDEN) & torch.is_grad_enabled()
        return np.where(hidden | (not several), -1, sites[chosen])

    def export() -> Weights:
        return Weights(**{name: to_numpy(value) for name, value in vars(assembled()).items()})

    batch = max(4, round(_BATCH_STEPS / steps.lengths[used].mean()))
    stopping, training = np.split(shuffled, [min(max(1, len(used) // 10), 3 * batch)])
    updates = updates or int(np.clip(size // _STEPS_PER_UPDATE, _FEWEST_UPDATES, _MOST_UPDATES))
    optimiser = Optimiser(
        [*learned.values(), heads.own, heads.shared], rate or _RATE, updates, decay=_DECAY_STEPS / size
    )
    loss = _loss(steps, assembled, told, backend)
    minimise(backend, optimiser, loss, _balanced(training, steps), stopping, batch, watch, export)
    return export()


class _Heads:
    """The last layer, as it is learned. Most of what one hidden value learns holds for all."""

    def __init__(self, steps: Steps, start: Weights, backend: Backend) -> None:
        (_, states, width), levels = start.heads.shape, steps.encoding.alphabet.reward
        tilts, pace = np.zeros((len(_TILTS), width)), np.ones((HIDDEN + 1, 1, width + len(_TILTS)))
        if levels.binned:
            rewards, bins = (
                levels.values[steps.targets.outcome % len(levels)],
                states + np.arange(steps.encoding.outcomes),
            )
            standard = np.resize((levels.values - rewards.mean()) / (rewards.std() or 1), len(bins))
            tilts[:, bins], pace[:-1, :, bins] = [_TILTS[0] * standard, _TILTS[1] * (standard**2 - 1) / 2], _EACH_BIN
        first = np.pad(start.heads, ((0, 0), (0, 0), (0, len(_TILTS))))
        self.own, self.shared = backend.parameter(first), backend.parameter(0 * first[:, :1])
        self.own_pace = backend.tensor(pace * np.append(np.full(HIDDEN, _OWN_SLOPES), _OWN_BIASES)[:, None, None])
        self.shared_pace = backend.tensor(pace * (np.arange(pace.shape[2]) >= states))
        self.tilts = backend.tensor(tilts)

    def __call__(self) -> Tensor:
        free, tilted = (self.own_pace * self.own + self.shared_pace * self.shared).split(
            [*self.tilts.shape[::-1]], dim=2
        )
        return free + tilted @ self.tilts


def site_of(steps: Steps, used: Array, weights: Weights, backend: Backend) -> Array:
    """Return the row of `sites` that explains a new site's episodes: a mixture, or an extension, of the fitted ones."""
    fixed = Weights(**{name: backend.tensor(value) for name, value in vars(weights).items()})
    shares, apart = backend.parameter(np.zeros(len(weights.sites) - 1)), fixed.sites[:-1] - fixed.sites[-1]
    loss = _loss(steps, lambda: replace(fixed, sites=fixed.sites[-1:] + shares @ apart), np.zeros_like, backend, False)
    optimiser, size = Optimiser([shares], 0.1, _SITE_UPDATES), steps.lengths[used].sum()
    batch = max(4, round(_BATCH_STEPS / steps.lengths[used].mean()))
    for _ in range(_SITE_UPDATES):
        shares.grad = shares.detach() / size  # of the prior, to which the loss adds its own
        loss(backend.pick(used, batch), True)
        optimiser.apply()
    return to_numpy(fixed.sites[-1] + shares @ apart)


def _loss(
    steps: Steps, weights: Callable[[], Weights], sites: Callable[[Array], Array], backend: Backend, trial: bool = True
) -> Loss:
    def loss(_: Tensor, learning: bool) -> float:
        # A rank that holds none of the batch still needs gradients to exchange, and they count for nothing.
        batch, held = backend.batch, backend.held if backend.held.any() else np.arange(len(backend.batch)) == 0
        chosen = batch[held]
        with torch.set_grad_enabled(learning):
            outputs = weights().outputs(*map(backend.tensor, steps.shown(chosen, sites(batch)[held])))
        choosing, following = (each.numpy(force=True) for each in outputs)
        found = steps.scored(chosen, choosing, following, trial)
        # Ranks are averaged by their shares of the episodes, and every step of the batch must count alike.
        share = -1 / float(steps.lengths[batch].sum() * held.mean())
        if learning:
            torch.autograd.backward(outputs, [backend.view(each).mul_(share) for each in found.gradients])
        return share * float(found.totals.sum())

    return loss


def _balanced(episodes: Array, steps: Steps) -> Array:
    """Repeat the trial until each regime counts by the root of its size. Only the trial says what actions do."""
    trial = ~steps.confounded[episodes]
    return np.repeat(episodes, np.where(trial, max(1, round(np.sqrt((~trial).sum() / max(trial.sum(), 1)))), 1))
