"""The part of the reward that a latent model's states leave to chance.

In the model, an action moves the reward only by moving the state. That part is thus forced to be the same for every
action, and no draw of the tables doubts it. On coin flips it is all of the reward, and every effect then comes out as
surely next to nothing. It is also where a confounder that the fit missed would lie, so only the trial can vouch for it.
"""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes, Rng
from rayca.tabular.pomdp import Pomdp

_TRIAL_STEPS = 200_000


def return_errors(model: Pomdp, episodes: Episodes, arrivals: Array, draws: int, rng: Rng) -> Array:
    """Draw how much more some policies earn than the model says, shape (draws, policies).

    `arrivals`, shape (policies, actions, Z), is how often an episode of each takes an action and reaches a state.
    """
    trial = episodes.select(np.flatnonzero(~episodes.confounded)[: max(100, _TRIAL_STEPS // model.horizon)])
    if not len(trial):
        return np.zeros((draws, len(arrivals)))
    alphabet = model.alphabet
    levels, chances = alphabet.reward.values, model.emission[alphabet.rows(len(alphabet.observations))]
    means = levels @ chances
    binning = ((episodes.rewards - levels[alphabet.reward.nearest(episodes.rewards)]) ** 2).mean()
    left = ((levels[:, None] - means) ** 2 * chances).sum(axis=0) + binning
    reached, taken = _reached(model, trial), np.eye(len(alphabet.actions))[alphabet.action_indices(trial.actions)]
    sizes = np.maximum(taken.T @ reached, 1)
    residuals = taken.T @ (reached * (trial.rewards[:, None] - means)) / sizes
    centre, weights = (
        (arrivals * residuals).sum(axis=(1, 2)),
        (arrivals * np.sqrt(left / sizes)).reshape(len(arrivals), -1),
    )
    variance = (weights**2).sum(axis=1)
    centre *= 1 - variance / np.maximum(centre**2, variance + 1e-300)  # less what chance explains (James and Stein)
    return centre + rng.standard_normal((draws, weights.shape[1])) @ weights.T


def _reached(model: Pomdp, episodes: Episodes) -> Array:
    """Return the belief after each decision."""
    found = np.empty((len(episodes.actions), len(model.initial)))
    beliefs = model.start(episodes.observations[episodes.first_rows])
    for time in range(episodes.lengths.max()):
        alive = np.flatnonzero(episodes.lengths > time)
        steps = episodes.first_steps[alive] + time
        seen = episodes.observations[episodes.row_of_step[steps] + 1]
        found[steps] = beliefs[alive] = model.update(
            beliefs[alive], episodes.actions[steps], seen, episodes.rewards[steps]
        )
    return found
