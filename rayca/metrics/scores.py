"""Scores that no widening can improve. Each takes numbers, or whole columns of results."""

from __future__ import annotations

from typing import Any

import numpy as np


def interval_score(low: Any, high: Any, truth: Any, level: Any) -> Any:
    """Return Gneiting and Raftery's score (2007): the width, and a penalty for a miss. True quantiles minimise it."""
    return high - low + 2 / (1 - level) * (np.maximum(low - truth, 0) + np.maximum(truth - high, 0))


def advice_regret(gain: Any, adopted: Any) -> Any:
    """Return what following the advice loses, against knowing the policy's true gain over today's practice."""
    return np.maximum(gain, 0) - adopted * gain
