"""The exact posterior for a single decision.

In each context, P(y | do a) = P_log(a, y) + (1 - P_log(a)) θ_a(y). The first term is those who would choose
a by themselves, whom the log shows. θ_a is what a does to everyone else, which only the trial can show.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Rng
from rayca.tabular.contexts import Context, as_pomdp
from rayca.tabular.first_decisions import FirstDecisions
from rayca.tabular.pomdp import Pomdp

_DRAWS, _BURN_IN, _CELLS_AT_ONCE = 4000, 100, 20_000
_PRIOR_COUNT = 2.0  # over a reward's levels, shared out as all the data have them


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Pomdp  # its mean: a state for each context, and then one for each reward
    contexts: list[Context]
    context_of: Array  # (episodes,)
    shares: Array  # (draws, contexts)
    values: Array  # (draws, contexts, actions)


def infer(data: FirstDecisions, rng: Rng) -> Posterior:
    contexts, context_of = data.contexts()
    counts = np.zeros((2, len(contexts), len(data.alphabet.actions), len(data.alphabet.reward)), dtype=np.int64)
    np.add.at(counts, (data.confounded.astype(int), context_of, data.action, data.reward), 1)
    values, outcomes = _sample(counts[1], counts[0], data.alphabet.reward.values, rng)
    sizes = counts.sum(axis=(0, 2, 3))
    model = as_pomdp(data, contexts, context_of, outcomes, counts[int(data.confounded.any())].sum(axis=2) + 1.0)
    return Posterior(model, contexts, context_of, rng.dirichlet(sizes, len(values)), values)


def _sample(log: Array, trial: Array, rewards: Array, rng: Rng) -> tuple[Array, Array]:
    """Gibbs-sample what each trial subject would have chosen. Return value draws, and the mean P(y | do a)."""
    (contexts, actions, levels), seen = log.shape, (log + trial).sum(axis=(0, 1))
    prior = _PRIOR_COUNT * (seen + 2 / levels) / (seen.sum() + 2)
    chains = int(np.clip(_CELLS_AT_ONCE // (contexts * actions * (actions + levels)), 4, 100))
    burn_in, kept = _BURN_IN * bool(log.any()), min(_DRAWS // chains, 200)
    willing, elsewhere = np.zeros((chains, *log.shape), dtype=np.int64), np.zeros((chains, contexts, actions))
    values, total = [], np.zeros(log.shape)
    for sweep in range(burn_in + kept):
        chosen = _dirichlet((log + willing).sum(axis=3) + elsewhere + _PRIOR_COUNT, rng) * log.any()
        own = chosen[..., None] * _dirichlet(log + willing + prior, rng)
        outcome = own + (1 - chosen[..., None]) * _dirichlet(trial - willing + prior, rng)
        if log.any():
            willing = rng.binomial(trial, np.clip(own / outcome, 0, 1))
            others = chosen[:, :, None] * (1 - np.eye(actions)) + 1e-300
            elsewhere = rng.multinomial((trial - willing).sum(axis=3), others / others.sum(axis=3, keepdims=True)).sum(
                axis=2
            )
        if sweep >= burn_in:
            values.append(outcome @ rewards)
            total += outcome.mean(axis=0)
    return np.concatenate(values), total / kept


def _dirichlet(concentration: Array, rng: Rng) -> Array:
    weights = rng.gamma(concentration) + 1e-100
    return weights / weights.sum(axis=-1, keepdims=True)
