"""How much of the outcome a regression's form cannot follow, as against noise, which no form could."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, stream
from rayca.methods.effects.model.regression import Sample
from rayca.methods.effects.model.surface import Surface

_WAVES, _MOST_ROWS, _FEWEST_ROWS = 160, 4000, 20
_SHARES = np.linspace(0, 0.9, 31)  # of the residuals' variance


def misfit(residuals: Sample, surface: Surface) -> Array:
    """Return, for each action, the variance of the smooth part of its residuals.

    That part is a Gaussian process, in random Fourier features, over the columns as far as the regression uses them.
    """
    features, found = residuals.features, np.zeros(len(surface.coding))
    if not (width := features.shape[1]):
        return found
    rng, some = stream(0, "misfit"), features[:: 1 + len(features) // 200]
    before, others = surface.index(some), rng.permutation(some)
    moves = np.array(
        [(surface.index(np.where(np.arange(width) == at, others, some)) - before).std() for at in range(width)]
    )
    scales = np.sqrt(moves / (moves.sum() or 1))
    frequencies, phases = scales[:, None] * rng.normal(size=(width, _WAVES)), rng.uniform(0, 2 * np.pi, _WAVES)
    frequencies *= rng.choice([0.7, 1.4, 2.8], _WAVES)
    for action in range(len(found)):
        rows = np.flatnonzero(residuals.action == action)
        if len(rows := rows[:: 1 + len(rows) // _MOST_ROWS]) >= _FEWEST_ROWS and np.ptp(left := residuals.target[rows]):
            found[action] = _smooth_variance(np.cos(features[rows] @ frequencies + phases), left - left.mean())
    return found


def _smooth_variance(waves: Array, left: Array) -> float:
    """Return its posterior mean, with every share of the variance as likely beforehand."""
    waves = waves - waves.mean(axis=0)
    if (spread := np.sqrt(waves.var(axis=0).sum())) < 1e-6:
        return 0.0
    sizes, directions = np.linalg.eigh(waves.T @ waves / spread**2)
    along, ratios = (left @ waves / spread) @ directions, (_SHARES / (1 - _SHARES))[:, None]
    unexplained = (left @ left - (ratios * along**2 / (1 + ratios * sizes)).sum(axis=1)).clip(min=1e-300)
    evidence = -0.5 * (len(left) * np.log(unexplained) + np.log1p(ratios * sizes).sum(axis=1))
    return float(np.average(_SHARES, weights=np.exp(evidence - evidence.max())) * left.var())
