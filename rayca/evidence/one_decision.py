"""Checking a model of one decision, where the trial needs no rollouts to show what an action does."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.errors import quoted
from rayca.evidence.reproduction import Gap
from rayca.protocols.findings import Check
from rayca.tabular.alphabet import Alphabet

_FEW_ROWS, _FEW_CASES = 10, 0.1


def against_the_trial(episodes: Episodes, alphabet: Alphabet, chosen: Array, values: Array) -> list[Check]:
    """Hold what the model says of each action, where the policy takes it, against the trial's own rows.

    `chosen` is the policy's action in each episode, and `values` is what the model says of that.
    """
    trial, rewards = ~episodes.confounded, episodes.rewards
    taken, names = alphabet.action_indices(episodes.actions), alphabet.action_names
    if not trial.any():
        return [Check(name="support", passed=False, detail="There is no trial to hold the model against.")]
    shares, rows = np.bincount(chosen, minlength=len(names)) / len(chosen), trial & (taken == chosen)
    sizes = np.bincount(chosen[rows], minlength=len(names))
    thin = (sizes < _FEW_ROWS) & (shares > 0)
    detail = f"For {shares[thin].sum():.0%} of the cases, under {_FEW_ROWS} trial rows bear out the policy's action"
    named = f": {', '.join(quoted(names[at]) for at in np.flatnonzero(thin)[:5])}." if thin.any() else "."
    checks = [Check(name="support", passed=shares[thin].sum() <= _FEW_CASES, detail=detail + named)]
    if rows.any():
        weights = (shares / np.maximum(sizes, 1))[chosen[rows]]
        seen, said = (np.average(each[rows], weights=weights) for each in (rewards, values))
        gap = Gap(said - seen, rewards[trial].std() * np.linalg.norm(weights) / weights.sum(), int(trial.sum()) - 1)
        detail = (
            f"The {rows.sum():,} trial rows that agree with the policy have {seen:,.4g}, and the model {said:,.4g}."
        )
        checks.append(Check(name="returns", passed=gap.by_chance, detail=detail))
    return checks
