"""The chance that a trial settles whether a policy beats today's practice."""

from __future__ import annotations

import numpy as np
from scipy import special

from rayca.core.types import Array
from rayca.evaluation.off_policy import FEWEST_EFFECTIVE, Measurement
from rayca.protocols.findings import Value

WANTED_POWER = 0.8
SIZES = np.array([size * 10**digits for digits in range(4) for size in (20, 30, 40, 50, 60, 80, 100, 150)])
_NEARLY_ALL = 0.95  # of the power that the largest trial would have


def power(rehearsal: Measurement, gain: Value, today: Value, level: float, episodes: Array) -> Array:
    """It is averaged over the improvements that the fit leaves possible, and counts `keep` as well as `adopt`.

    A fit with no interval is taken to know the improvement no better than one episode would.
    """
    critical = special.ndtri((1 + level) / 2)
    count = len(rehearsal.terms)
    variance, effective = rehearsal.estimate.error**2 * count, rehearsal.effective / count * episodes
    centre, spread = gain.estimate, np.sqrt(variance)
    if gain.limits:
        centre, spread = sum(gain.limits) / 2, np.ptp(gain.limits) / (2 * critical)
    own = special.stdtrit(np.maximum(effective - 1, 1), (1 + level) / 2) * np.sqrt(variance / episodes)
    margin, scatter = np.hypot(own, np.ptp(today.limits or 0) / 2), np.sqrt(spread**2 + variance / episodes)
    settled = sum(special.ndtr((side * centre - margin) / scatter.clip(min=1e-300)) for side in (1, -1))
    return settled * (effective >= FEWEST_EFFECTIVE)


def episodes_needed(rehearsal: Measurement, gain: Value, today: Value, level: float) -> int:
    """Where the log itself is too small for the wanted power, stop once more episodes would add little."""
    powers = power(rehearsal, gain, today, level, SIZES)
    return int(SIZES[(powers >= min(WANTED_POWER, _NEARLY_ALL * powers[-1])).argmax()])
