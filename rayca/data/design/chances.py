"""Whether the actions were taken as often as their propensities say."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from rayca.core.projection import flags_of
from rayca.core.types import Array, Column
from rayca.data.assignment import NOT_PROPENSITIES
from rayca.data.design.association import ALPHA, recorded
from rayca.data.design.study_file import StudyFile
from rayca.errors import InputError, quoted

_SLACK = 0.03  # of a sum of weights, since chances are rounded, and some are themselves estimates
_MOST_GROUPS = 16


def refuse_wrong_chances(file: StudyFile) -> None:
    """In any group of cases, one over the chance of an action adds up, over those who got it, to at most their number.

    That holds whatever the chances rest on, and fails for a column that the action changed.
    """
    data = file.episodes
    if data.propensities is None or not all(column.labels for column in data.schema.actions):
        return
    sample = file.at_every_step
    known = ~np.isnan(data.propensities[sample.steps])
    if not known.any():
        return
    where = f"{file.name}, column {quoted(file.table.roles.propensity[0])}"
    _refuse_gaps_and_certainties(file, data.propensities[sample.steps], where)
    steps, chances = sample.steps[known], data.propensities[sample.steps][known]
    actions, taken, counts = np.unique(data.actions[steps], axis=0, return_inverse=True, return_counts=True)
    common = np.argsort(-counts)[:_MOST_GROUPS]
    # Those who were left out for lack of an outcome are missing from their arm's sum, and swell the others' share.
    lost = max((gone / size for dropout in data.dropouts for _, gone, size in dropout.arms), default=0.0)
    limit = (1 + _SLACK) / (1 - min(lost, 0.99))
    excess = (taken[:, None] == common) / chances[:, None] - limit
    units = flags_of(sample.units[known]).T

    def p_values(terms: Array, spread: Array) -> Array:
        by_unit = units @ terms
        return special.ndtr(-by_unit.sum(axis=0) / np.sqrt(np.maximum((by_unit**2).sum(axis=0), spread) + 1e-300))

    def p_of(group: Array) -> Array:
        return p_values(excess * group[:, None], (excess**2).mean(axis=0) * group.sum())

    cure = (
        "A propensity is the chance of the action that the row got. If the column holds the chance of the treatment, "
        f"write one minus that on the other rows. If rows were lost, put them back. {NOT_PROPENSITIES}"
    )
    if (overall := p_of(np.ones(len(steps)))).min() * len(overall) < ALPHA / 3:
        at = int(overall.argmin())
        raise InputError(
            f"{where}: by these propensities, {quoted(data.schema.action_name(actions[common[at]]))} was taken "
            f"{excess[:, at].mean() + limit:.2f} times as often as it can have been.\n{cure}"
        )
    # Where one action is likely, the others are unlikely, and must turn up as often as what is left of the chance.
    unmet = np.where(chances > 0.5, (1 - chances) / chances, -limit * (chances < 0.5)) - _SLACK
    if p_values(unmet[:, None], np.sum((chances > 0.5) * (1 - chances) / chances**2))[0] < ALPHA / 3:
        raise InputError(f"{where}: too many of the propensities are over a half to be those of one study.\n{cure}")
    if len(actions) == 2 and any(np.ptp(chances[taken == at]) for at in (0, 1)):
        # Of two actions, each row gives the chance of both, and rows with like chances must bear them out.
        second = np.where(taken == 1, chances, 1 - chances)
        near = (1 - np.abs(second[:, None] - np.linspace(0, 1, 11)) * 10).clip(min=0)
        apart, spread = near * (taken - second)[:, None], (second * (1 - second)) @ near**2
        terms = apart * np.sign(apart.sum(axis=0)) - (limit - 1) / 2
        if p_values(terms, spread).min() * 2 * near.shape[1] < ALPHA / 3:
            raise InputError(f"{where}: the actions were not taken as often as these propensities say.\n{cure}")
    seen = recorded(data, steps)
    if file.one_decision and not file.has_chances:  # `refuse_unbalanced` has a sharper test of a coin
        seen = []
    if data.schema.domain and (file.kind == "measurement" or file.has_chances):
        seen.append((data.schema.domain, 1.0 * data.domains[data.episode_of_step[steps]]))
    tests = [
        (p, column.name, common[at])
        for column, values in seen
        for group in _groups(column, values)
        for at, p in enumerate(p_of(group))
    ]
    if tests and (worst := min(tests))[0] * len(tests) < ALPHA / 3:
        raise InputError(
            f"{file.name}, column {quoted(worst[1])}: it goes with "
            f"{quoted(data.schema.action_name(actions[worst[2]]))}, and by the propensities it should not. The action "
            "may have changed it, and adjusting for it would then hide part of the effect.\n"
            "Leave it out of --obs if it was recorded after the decision. Otherwise correct the propensities."
        )


def _refuse_gaps_and_certainties(file: StudyFile, chances: Array, where: str) -> None:
    sample = file.at_every_step
    if file.has_chances and (blank := np.isnan(chances).mean()) > _SLACK / 3:
        raise InputError(
            f"{where}: {blank:.0%} of its cells are empty, and the others vary, so those cannot be guessed.\n"
            "Fill them, or give the rows that chance alone decided as a --trial of their own."
        )
    certain = file.one_decision and file.kind != "measurement" and (chances == 1).all()
    if certain and sample.actions.var(axis=0).sum() > sample.taken.var(axis=0).sum() / 2:
        raise InputError(
            f"{where}: by these propensities every action was certain, yet the recorded columns do not decide it, "
            f"so something else did.\nGive the file as --log. {NOT_PROPENSITIES}"
        )


def _groups(column: Column, values: Array) -> Iterator[Array]:
    known = values[~np.isnan(values)]
    if len(known) < len(values):
        yield from (np.isnan(values), ~np.isnan(values))
    if column.labels:
        distinct, counts = np.unique(known, return_counts=True)
        yield from (values == label for label in distinct[np.argsort(-counts)[:_MOST_GROUPS]])
    elif len(known):
        for cut in np.unique(np.quantile(known, [0.2, 0.5, 0.8], method="nearest")):
            yield from (values < cut if cut == known.max() else values > cut, values <= cut)
