"""Treating at most a share of the cases: those who gain most."""

from __future__ import annotations

import numpy as np

from rayca.core.types import Array
from rayca.evaluation.selection import unsettled
from rayca.methods.effects.rule import benefits
from rayca.methods.effects.valuation import Choice, Valuation
from rayca.protocols.findings import AtBudget, Checked, Findings, Studied

_BUDGETS = np.arange(21) / 20


def within(free: Valuation, share: float) -> Choice:
    """Each fold finds its own threshold: one for all would favour the folds whose luck had left them out of it."""
    reference, fitted, sign = free.cases.reference, free.fitted, free.cases.settings.sign
    assert reference is not None
    gains = benefits(fitted.values, free.chosen, reference, sign)
    least, again = (
        _threshold(gains, free.shares, share),
        benefits(fitted.held_out, free.choice.held_out, reference, sign),
    )
    by_fold = [
        _threshold(again[rows], free.shares[rows], share) if free.shares[rows].any() else least
        for rows in (fitted.folds == fold for fold in range(fitted.folds.max() + 1))
    ]
    return Choice(
        np.where(gains > least, free.chosen, reference),
        np.where(again > np.array(by_fold)[fitted.folds], free.choice.held_out, reference),
        {"least_benefit": least},
    )


def _threshold(gains: Array, weights: Array, share: float) -> float:
    """It lies halfway between two cases, so that rounding cannot move one across. Cases that tie stay together."""
    distinct, kind = np.unique(-gains[weights > 0].round(12), return_inverse=True)
    affordable = int((np.bincount(kind, weights[weights > 0]).cumsum() <= (share + 1e-9) * weights.sum()).sum())
    ends = np.concatenate([[distinct[0] - np.abs(distinct).max() / 50], distinct, [0.0]])
    return max(0.0, float(-ends[affordable : affordable + 2].mean())) if affordable < len(distinct) else 0.0


def findings(free: Valuation, valued: Valuation) -> Findings:
    cases, reference, curve = free.cases, free.cases.reference, []
    assert reference is not None
    assert cases.settings.budget
    for share in np.union1d(_BUDGETS, [cases.settings.budget]) if free.trial.any() else ():
        choice = within(free, share)
        gain = unsettled(
            free.estimate([(choice.held_out, 1.0), (reference, -1.0)]), free.mean(choice.held_out != choice.chosen)
        )
        stated = (gain * cases.settings.sign).value(cases.settings.level)
        curve.append(AtBudget(budget=share, share=free.mean(choice.chosen != reference), **dict(stated)))
    spent, notes = valued.mean(cases.action != reference), []
    if spent > cases.settings.budget + 2 * np.sqrt(valued.shares**2 @ np.full(len(cases), 0.25)):
        notes.append(f"Today's practice treats {spent:.0%} of the cases, so it is not within the budget itself.")
    return Findings.of(Studied(gain_curve=curve or None), Checked(warnings=notes))
