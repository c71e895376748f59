"""Checking a model of one decision, where the trial needs no rollouts to show what an action does."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.errors import quoted
from rayca.evaluation.diagnostics import is_flaw
from rayca.evaluation.estimate import Estimate, Influence
from rayca.protocols.findings import Check
from rayca.tabular.alphabet import Alphabet

FEW_ROWS, _FEW_CASES = 10, 0.1


def against_the_trial(episodes: Episodes, alphabet: Alphabet, chosen: Array, values: Array) -> list[Check]:
    """Hold what the model says of each action, where the policy takes it, against the trial's own rows.

    `chosen` is the policy's action in each episode, and `values` is what the model says of that.
    """
    trial, rewards = ~episodes.confounded, episodes.rewards
    taken, names = alphabet.action_indices(episodes.actions), alphabet.action_names
    if not trial.any():
        return [Check(name="support", passed=False, detail="There is no trial to hold the model against.")]
    shares, rows = np.bincount(chosen, minlength=len(names)) / len(chosen), trial & (taken == chosen)
    sizes, checks = np.bincount(chosen[rows], minlength=len(names)), [supported(names, chosen, taken[rows])]
    if rows.any():
        weights = (shares / np.maximum(sizes, 1))[chosen[rows]]
        seen, said = (np.average(each[rows], weights=weights) for each in (rewards, values))
        gap = Estimate(
            said - seen, {"rows": Influence(rewards[trial].std() * weights / weights.sum(), trial.sum() - 1)}
        )
        detail = (
            f"The {rows.sum():,} trial rows that agree with the policy have {seen:,.4g}, and the model {said:,.4g}."
        )
        checks.append(Check(name="returns", passed=not is_flaw(gap), detail=detail))
    return checks


def supported(names: list[str], chosen: Array, agreeing: Array, evidence: str = "trial") -> Check:
    """`chosen` is the policy's action in each case, and `agreeing` that of each trial row which took it."""
    shares = np.bincount(chosen, minlength=len(names)) / len(chosen)
    thin = (np.bincount(agreeing, minlength=len(names)) < FEW_ROWS) & (shares > 0)
    if not thin.any():
        return Check(
            name="support",
            passed=True,
            detail=f"At least {FEW_ROWS} rows of the {evidence} bear out each action that the policy takes.",
        )
    detail = f"For {shares[thin].sum():.0%} of the cases, under {FEW_ROWS} rows bear out the policy's action: "
    named = ", ".join(quoted(names[at]) for at in np.flatnonzero(thin)[:5])
    return Check(name="support", passed=shares[thin].sum() <= _FEW_CASES, detail=f"{detail}{named}.")


def trial_warnings(episodes: Episodes, alphabet: Alphabet) -> list[str]:
    """Say so if there is no trial, or if it leaves actions out."""
    tried = np.unique(alphabet.action_indices(episodes.actions[~episodes.confounded[episodes.episode_of_step]]))
    if not len(tried):
        return [
            "There is no trial. A confounded log alone gives bounds, and cannot say which action is better. They take "
            f"every reward to lie between {alphabet.reward.values[0]:.4g} and {alphabet.reward.values[-1]:.4g}, as the "
            "log's do."
        ]
    untried = [quoted(name) for at, name in enumerate(alphabet.action_names) if at not in tried]
    return [f"The trial never takes {', '.join(untried[:5])}, so the data do not settle what it does."] * bool(untried)
