"""The paper's own fitter (appendix D): tables of logits, trained by Adam in torch."""

from __future__ import annotations

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array, Rng
from rayca.methods.latent.model.corpus import Corpus
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

_EPOCHS, _STEPS, _BATCH, _RATE = 500, 50, 32, 0.01
_SLOW_AFTER, _STOP_AFTER = 10, 20  # epochs without improvement

LogTables = tuple[Tensor, Tensor, Tensor, Tensor]


@threadpool_limits.wrap(1)  # the tables are too small to share, and one thread rounds alike on any machine
def fit_adam(corpus: Corpus, horizon: int, states: int, updates: int | None, device: str, rng: Rng) -> Pomdp:
    """Half of a minibatch comes from each regime, weighted to its true size."""
    backend, alphabet = Backend(device, rng), corpus.alphabet
    actions = len(alphabet.actions)
    shapes = (states,), (actions, states, states), (alphabet.missing, states), (actions, states)
    logits = [backend.parameter(rng.normal(size=shape)) for shape in shapes]
    optimiser = Optimiser(logits, _RATE, 1, floor=1)
    regimes = corpus.minibatches(episodes=_BATCH // len(np.unique(corpus.confounded)))
    # A minibatch's loss is too noisy to show a plateau, so one fixed sample is scored after each epoch.
    # The regimes count alike in it: the log levels off long before the trial has been learned.
    watched = regimes.draw(rng, 16)[0]

    def loss(episodes: Array, weights: Array) -> Tensor:
        each = _log_likelihood(_normalised(logits, alphabet), corpus, episodes.ravel(), backend)
        return -(each @ backend.tensor(weights.ravel() / weights.sum()))

    best, stale = np.inf, 0
    for _ in range(-(-updates // _STEPS) if updates else _EPOCHS):
        for _ in range(_STEPS):
            optimiser.step(loss(*regimes.draw(rng)))
        with torch.no_grad():
            current = float(loss(watched, np.ones(watched.shape)))
        best, stale = (current, 0) if current < best - 1e-4 * abs(current) else (best, stale + 1)
        if stale == _SLOW_AFTER:
            optimiser.peak /= 10
        if stale == _STOP_AFTER:
            break
    tables = _normalised([each.double() for each in logits], alphabet)
    initial, transition, emission, logging = (to_numpy(table.exp()) for table in tables)
    return Pomdp(alphabet, initial, transition, emission, logging, horizon)


def log_likelihood(model: Pomdp, corpus: Corpus, device: str = "auto") -> float:
    """Return the log-likelihood of a corpus, as this fitter computes it."""
    backend = Backend(device, np.random.default_rng(0))
    initial, transition, emission, logging = (
        backend.tensor(table).log() for table in (model.initial, model.transition, model.emission, model.logging)
    )
    each = _log_likelihood((initial, transition, emission, logging), corpus, np.arange(len(corpus.repeats)), backend)
    return float(to_numpy(each) @ corpus.repeats)


def _normalised(logits: list[Tensor] | list[torch.nn.Parameter], alphabet: Alphabet) -> LogTables:
    initial, transition, emission, logging = logits
    channels = [part.log_softmax(dim=0) for part in emission.split(np.diff(alphabet.offsets).tolist())]
    return initial.log_softmax(dim=0), transition.log_softmax(dim=2), torch.cat(channels), logging.log_softmax(dim=0)


def _log_likelihood(tables: LogTables, corpus: Corpus, episodes: Array, backend: Backend) -> Tensor:
    """Run the forward recursion. Past an episode's end nothing is seen, which multiplies its likelihood by 1."""
    initial, transition, emission, logging = tables
    data, (actions, states) = corpus.sequences, logging.shape
    first, last = data.starts[episodes], data.starts[episodes + 1] - 1
    rows = first + np.arange((last - first).max() + 1)[:, None]
    inside, rows = rows <= last, np.minimum(rows, last)
    # Which rows of the emission and logging tables apply at each time, as one matrix product.
    applies = np.zeros((*rows.shape, len(emission) + actions + 2), dtype=np.float32)
    indices = np.dstack([data.symbols[rows], len(emission) + 1 + data.choices[rows]])
    np.put_along_axis(applies, indices, inside[..., None], axis=2)
    nothing = initial.new_zeros(1, states)
    log_evidence = backend.tensor(applies) @ torch.cat([emission, nothing, logging, nothing]).clamp(min=-60)
    shift = log_evidence.detach().amax(dim=2, keepdim=True)
    taken = backend.tensor(np.eye(actions)[data.actions[rows] % actions])
    evidence = (taken[..., None] * (log_evidence - shift).exp()[:, :, None]).unbind()
    stacked, belief, scales = transition.exp().reshape(-1, states), initial.exp().expand(len(episodes), -1), []
    for step in evidence:
        belief = (belief[:, None] * step).flatten(1) @ stacked
        scales.append(belief.detach().sum(dim=1, keepdim=True))  # a constant factor needs no gradient
        belief = belief / scales[-1]
    return belief.sum(dim=1).log() + (torch.stack(scales).log() + shift).sum(dim=0)[:, 0]
