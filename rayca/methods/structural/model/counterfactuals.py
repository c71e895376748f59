"""Counterfactual transitions, by abduction, action and prediction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions


def other_actions(model: StructuralModel, actions: Array, rng: Rng) -> Array:
    """Draw, for each row, a different action from the range of the data."""
    discrete = np.array([column.labels is not None for column in model.schema.actions])
    low, high = model.action_range
    others, same = actions.copy(), np.ones(len(actions), dtype=bool)
    while same.any() and (high > low).any():
        drawn = rng.uniform(low, high + discrete, (same.sum(), len(low)))
        others[same] = np.where(discrete, np.floor(drawn), drawn)
        same = (others == actions).sum(axis=1) == len(low)
    return others


def counterfactuals(
    model: StructuralModel, factual: Transitions, embedding: Array, actions: Array, rng: Rng
) -> Transitions:
    """Return what would have followed `actions`. The reward keeps the part that the model cannot explain."""
    following = model.dynamics.counterfactual(factual.state, factual.action, factual.following, actions, embedding, rng)
    factual_reward, factual_logit = model.consequences(factual.state, factual.action, factual.following)
    reward, logit = model.consequences(factual.state, actions, following)
    # Termination is logit > noise. Draw that noise from its logistic law, given what did happen.
    chance = (1 + np.tanh(factual_logit / 2)) / 2
    quantile = rng.uniform(np.where(factual.terminated, 0, chance), np.where(factual.terminated, chance, 1))
    ended = np.where(logit == factual_logit, factual.terminated, (1 + np.tanh(logit / 2)) / 2 > quantile)
    factual_reward = model.paid(factual.state, factual.action, factual.following, factual_reward, factual.terminated)
    reward = model.paid(factual.state, actions, following, reward, ended)
    return replace(
        factual, action=actions, following=following, reward=factual.reward + reward - factual_reward, terminated=ended
    )


def augmentation(model: StructuralModel, rows: Transitions, embeddings: Array, ratio: float, rng: Rng) -> Transitions:
    """Return `ratio` counterfactuals for each complete transition. `embeddings` has a row for each of their domains."""
    complete = rows.complete()
    factual = complete.select(np.sort(np.resize(rng.permutation(len(complete)), round(ratio * len(complete)))))
    return counterfactuals(model, factual, embeddings[factual.domain], other_actions(model, factual.action, rng), rng)
