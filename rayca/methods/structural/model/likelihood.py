"""Training a location-scale mechanism: by likelihood or, if it is deterministic, by squared error."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from rayca.core.network import Network
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_course import Watch
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser, minimise
from rayca.core.types import Array
from rayca.methods.structural.model.loss import Batch, components, loss_and_slopes
from rayca.methods.structural.model.mechanisms import LocationScale
from rayca.methods.structural.model.problem import DECAY_ROWS, DomainEmbedding, MechanismSettings, Problem, Trained

_HIDDEN, _BATCH = {"linear": (), "small": (24,), "large": (48, 48)}, 256
_NUDGE, _MOST_NUDGE = 0.2, 0.03  # of what a linear fit misses of an input, and of its scatter
_COMPONENTS = {"flow": 4, "gaussian": 1, "deterministic": 0}


def train_location_scale(problem: Problem, settings: MechanismSettings, backend: Backend, watch: Watch) -> Trained:
    count, embedding = _COMPONENTS[settings.mechanism], DomainEmbedding(problem, backend)
    first = [np.zeros(count), np.linspace(-1, 1, count), np.full(count, np.log(0.6))]
    mixtures = backend.parameter(np.tile(first, (len(problem.mask), 1, 1)))
    hidden, large = _HIDDEN[settings.network or "small"], settings.network == "large"
    networks = MaskedMlps(backend, problem.mask, (*hidden, 2 * (1 + embedding.size)), skip=bool(hidden))
    reach = np.minimum(_NUDGE * problem.blur, _MOST_NUDGE)

    def loss(picked: Tensor, learning: bool) -> float:
        rows = picked.numpy(force=True)
        seen, wanted, nudged = problem.inputs[rows], problem.targets[rows], np.zeros(len(rows), dtype=bool)
        if large and learning:
            # Measurements often lie on a surface, as a sine and a cosine do. Half the rows are nudged off it, with
            # the same outcome, so that a rollout which strays is drawn back.
            nudged = (backend.batch[backend.held] + optimiser.done) % 2 == 1
            nudge = nudged[:, None] * reach * backend.noise(len(reach)).numpy(force=True).T
            seen, wanted = seen + nudge, wanted - nudge @ problem.slopes
        batch = Batch(np.ascontiguousarray(wanted), problem.domains[rows], nudged, problem.shifts, large)
        trace, coordinates = (
            networks.plain.traced(backend.tensor(seen)),
            embedding() if embedding.size else embedding.raw,
        )
        value, slopes = loss_and_slopes(
            batch, *(each.numpy(force=True) for each in (trace.outputs, coordinates, mixtures))
        )
        if learning:
            of_heads, of_coordinates, of_mixtures = map(backend.view, slopes)
            mixtures.grad = of_mixtures if count else None
            networks.differentiate(trace, of_heads)
            if embedding.size:
                coordinates.backward(of_coordinates)
        return value

    def export() -> Trained:
        open_heads = np.hstack([to_numpy(embedding.gate)[:, 0]] * 2)
        open_heads[:, 1 + embedding.size :] *= bool(count)
        noise = to_numpy(mixtures).astype(float)
        for own in noise if count else ():
            weights, means, deviations, mean, spread = components(own)
            own[:] = weights, (means - mean) / spread, deviations / spread
        return LocationScale(gated(networks.export(), open_heads), *noise.swapaxes(0, 1)), to_numpy(embedding())

    updates = max(1, round(settings.updates * {"linear": 1 / 3, "large": 4 / 3}.get(settings.network or "", 1)))
    optimiser = Optimiser([*embedding.parameters(), mixtures], settings.learning_rate, updates)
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
