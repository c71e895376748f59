"""Training a location-scale mechanism: by likelihood or, if it is deterministic, by squared error."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rayca.core.network import Network
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_course import Watch
from rayca.core.torch_training import MaskedMlps, Optimiser, minimise
from rayca.core.types import Array
from rayca.methods.structural.model.mechanisms import LOG_SCALE_LIMIT, LocationScale
from rayca.methods.structural.model.problem import DECAY_ROWS, DomainEmbedding, MechanismSettings, Problem, Trained

_HIDDEN, _BATCH = {"linear": (), "small": (24,), "large": (48, 48)}, 256
_SMALL_ERROR, _SCALE_WEIGHT = 0.1, 0.01
_NUDGE = 0.03  # of a measurement's scatter
_COMPONENTS = {"flow": 4, "gaussian": 1, "deterministic": 0}


class _Mixture(nn.Module):
    """Each effect's noise, held at mean 0 and variance 1 so that location and scale mean what they say."""

    def __init__(self, effects: int, components: int, backend: Backend) -> None:
        super().__init__()
        start = np.zeros((3, effects, 1, components))
        start[1], start[2] = np.linspace(-1, 1, components), np.log(0.6)
        self.raw = backend.parameter(start)

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        weights, means, deviations = self.raw[0].softmax(dim=2), self.raw[1], self.raw[2].exp() + 0.03
        means = means - (weights * means).sum(dim=2, keepdim=True)
        deviation = (weights * (means.square() + deviations.square())).sum(dim=2, keepdim=True).sqrt()
        return weights, means / deviation, deviations / deviation

    def log_density(self, noise: Tensor) -> Tensor:
        weights, means, deviations = (part.transpose(1, 2) for part in self.parts())
        return ((weights / deviations).log() - ((noise[:, None] - means) / deviations).square() / 2).logsumexp(dim=1)


def train_location_scale(problem: Problem, settings: MechanismSettings, backend: Backend, watch: Watch) -> Trained:
    effects, components = len(problem.mask), _COMPONENTS[settings.mechanism]
    embedding, mixture = DomainEmbedding(problem, backend), _Mixture(effects, components, backend)
    hidden, large = _HIDDEN[settings.network or "small"], settings.network == "large"
    networks = MaskedMlps(backend, problem.mask, (*hidden, 2 * (1 + embedding.size)), skip=bool(hidden))
    inputs, targets, domains = map(backend.tensor, (problem.inputs, problem.targets.T, problem.domains))

    slopes, is_state = backend.tensor(problem.slopes), backend.tensor(1.0 * (np.arange(inputs.shape[1]) < effects))

    def loss(rows: Tensor) -> Tensor:
        coordinates, seen, wanted = embedding()[domains[rows]], inputs[rows], targets[:, rows]
        if large:
            # Measurements often lie on a surface, as a sine and a cosine do. Half the rows are nudged off it, with
            # the same outcome, so that a rollout which strays is drawn back.
            nudged = (rows * backend.ranks + backend.rank + optimiser.done) % 2 * torch.is_grad_enabled()
            nudge = _NUDGE * nudged[:, None] * is_state * backend.noise(inputs.shape[1]).T
            seen, wanted = seen + nudge, wanted - (nudge @ slopes).T
        location, log_scale = (embedding.combine(heads, coordinates) for heads in networks(seen).chunk(2, dim=2))
        error = wanted - location
        if not components:
            return error.square().mean()
        log_scale = LOG_SCALE_LIMIT * (log_scale / LOG_SCALE_LIMIT).tanh()
        if not large:
            return (log_scale - mixture.log_density(error * (-log_scale).exp())).mean()
        # A likelihood lets a network give up where it errs, and call that noise. Here the mean cannot.
        surprise = (1 - nudged) * (log_scale - mixture.log_density(error.detach() * (-log_scale).exp()))
        return (error.square() + _SMALL_ERROR**2).sqrt().mean() + _SCALE_WEIGHT * surprise.mean()

    def export() -> Trained:
        open_heads = np.hstack([to_numpy(embedding.gate)[:, 0]] * 2)
        open_heads[:, 1 + embedding.size :] *= bool(components)
        noise = (to_numpy(part)[:, 0].astype(float) for part in mixture.parts())
        return LocationScale(gated(networks.export(), open_heads), *noise), to_numpy(embedding())

    updates = max(1, round(settings.updates * {"linear": 1 / 3, "large": 4 / 3}.get(settings.network or "", 1)))
    optimiser = Optimiser([*embedding.parameters(), *mixture.parameters()], settings.learning_rate, updates)
    optimiser.add(networks.parameters(), decay=DECAY_ROWS / len(problem.training) / (10 if large else 1))
    minimise(backend, optimiser, loss, problem.training, problem.stopping, _BATCH, watch, export)
    return export()


def gated(network: Network, open_heads: Array) -> Network:
    """Zero the heads that training never used, such as the domain's where it is no parent."""
    gate = open_heads[:, None].astype(np.float32)
    return replace(
        network,
        weights=(*network.weights[:-1], network.weights[-1] * gate),
        biases=(*network.biases[:-1], network.biases[-1] * gate),
        skip=None if network.skip is None else network.skip * gate,
    )
