"""Signs that a row is not one case with its whole outcome: weights, counts, censoring, and unexplained ends."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import scipy

from rayca.core.types import Array
from rayca.data.design.association import ALPHA, MATERIAL, Variable
from rayca.data.design.study_file import StudyFile
from rayca.data.unused import as_flag, words
from rayca.errors import InputError, quoted

_CASES = "people|persons|patients|subjects|participants|users|visitors|customers|cases|rows|obs|observations|trials"
_COUNT = re.compile(
    rf"n|nn|num|cnt|counts?|freq(uency)?|(sample|group|cell) size"
    rf"|((n|no|num|number|count|total)( of)? ?)?({_CASES})(?<!^obs)"
    r"|(row|case|patient|person|user|cell) count"
)
_WEIGHT = re.compile(
    r".*(weight|wgt|wght|gewicht|\bpond|\bpoids|\bpeso\b).*|.*\b(i?p?t?wt?s?|sw|expansion|raking)\b.*|wt.*|.*wt"
)
_CHANCE = re.compile(r".*(propens|pscore|probab|chance).*|.*\b(p|ps|prob)\b.*")
_CENSORING = re.compile(r".*censor.*|.*\b(cens|cnsr|events?)\b.*")
_AN_END = re.compile(
    r".*\b(status|died|dead|death|deceased|alive|observed|delta|fail(ed|ure)?|relapsed?|recur(red|rence)?|progress(ed|ion)"
    r"|churn(ed)?|ended|ongoing|lost|fustat)\b.*"
)
_DURATION = re.compile(
    r".*(time|surviv|duration|tenure|follow).*|.*\b(days?|weeks?|months?|years?|hours?|os|pfs|dfs)\b.*"
)
_FEW_VALUES, _FEW_EPISODES, _FEW_ROWS = 8, 5, 100
_LIKE_A_BODY = 0.5  # a column that scatters less than this beside its mean may be a body's weight


def refuse_counts(file: StudyFile) -> None:
    """A table of counts says so, or has each combination of its other cells once where chance would repeat many."""
    if not file.one_decision or file.table.roles.count:
        return
    steps = file.at_every_step.steps
    for name in file.unused:
        cells, named = file.table.column(name, file.rows[steps]), _COUNT.fullmatch(words(name))
        if not (named or (pd.api.types.is_integer_dtype(cells) and not cells.is_monotonic_increasing)):
            continue
        counts = file.cells(name, steps).numbers
        if not (counts >= 0).all() or (counts % 1).any() or counts.max() <= 1:
            continue
        if _is_tabulated(file, name, steps) or (named and _counts_matter(file, counts)):
            raise InputError(
                f"{file.name}, column {quoted(name)}: it looks like a count of cases, and each row would be taken as "
                f"one.\nIf a row stands for so many identical cases, pass {as_flag('count', name)}. If its outcome is "
                f"their total or mean, give each case a row. Otherwise pass {as_flag('ignore', name)}."
            )


def _counts_matter(file: StudyFile, counts: Array) -> bool:
    """Whether the rows are few, or weighing them moves the answer, or those with large counts scatter as means do."""
    sample = file.at_every_step
    if len(counts) < _FEW_ROWS or not (np.ptp(counts) and sample.outcomes.size):
        return True
    steadier = scipy.stats.spearmanr(counts, np.abs(sample.outcomes[:, 0]), alternative="less").pvalue < ALPHA
    return bool(steadier or _moves(sample.shift(counts + 1e-9, levels=False)))


def _moves(shift: tuple[float, float]) -> bool:
    return shift[0] > MATERIAL and bool(2 * scipy.stats.norm.sf(shift[1]) < ALPHA)


def _is_tabulated(file: StudyFile, name: str, steps: Array) -> bool:
    pairs, columns = len(steps) * (len(steps) - 1) / 2, {}  # those that chance would make equal
    for other in (each for each in (*file.table.roles.names, *file.unused) if each != name):
        sizes = np.bincount(codes := file.codes(other, steps) + 1)
        if sizes.max() > 1 or other in file.table.roles.reward:  # a row's number tells no cases apart
            pairs, columns[other] = pairs * float(sizes @ (sizes - 1)) / max(len(steps) * (len(steps) - 1), 1), codes
        if pairs < -np.log(ALPHA):
            return False
    return not pd.DataFrame(columns).duplicated().any()


def refuse_weights(file: StudyFile) -> None:
    """Stop at an unused column that is called a weight or a chance, if weighing by it moves the answer."""
    for name in file.unused if file.table.roles.reward else ():
        is_chance = _CHANCE.fullmatch(words(name)) and file.kind != "log" and not file.has_chances
        if not (is_chance or (_WEIGHT.fullmatch(words(name)) and not file.table.roles.weight)):
            continue
        sample = file.at_every_step
        values, kind = file.variable(name, sample.steps)
        known = values[~np.isnan(values)]
        if kind == "labels" or len(known) < len(values) / 2 or known.min() < 0 or not np.ptp(known):
            continue
        values, ignoring = np.nan_to_num(values, nan=known.mean()), as_flag("ignore", name)
        if is_chance and known.min() > 0 and _moves(sample.shift(1 / values, levels=False)):
            raise InputError(
                f"{file.name}, column {quoted(name)}: it looks like a propensity, and weighing by it changes the "
                f"answer.\nIf it is the chance of the action that was taken, pass {as_flag('propensity', name)}. "
                f"Otherwise pass {ignoring}."
            )
        scattered = known.std() > _LIKE_A_BODY * known.mean()
        if not is_chance and any(
            _moves(sample.shift(values + 1e-9 * known.mean(), each)) for each in {False, scattered}
        ):
            raise InputError(
                f"{file.name}, column {quoted(name)}: it looks like a sampling weight, and weighing by it changes the "
                f"answer.\nIf it is how much of the population a row stands for, pass {as_flag('weight', name)}. For "
                f"the answer among these rows as they are, pass {ignoring}. Name a measurement in --obs."
            )


def refuse_censoring(file: StudyFile) -> None:
    """The mean of times that were cut short says how long cases were followed, and not how long they lasted."""
    roles, steps = file.table.roles, file.at_every_step.steps
    times = file.episodes.rewards[steps]
    if roles.event or not (file.one_decision and roles.reward):
        return
    if times.min() < 0 or len(np.unique(times)) < _FEW_VALUES:
        return
    timed = _DURATION.fullmatch(words(roles.reward[0]))
    for name in (*file.unused, *(name for name in roles.obs if not file.table.columns.ignores(name))):
        codes = file.codes(name, steps)
        if not 1 <= codes.max() <= 2 or not (longest := codes == codes[times.argmax()]).any():
            continue
        said = [words(name), *(words(str(cell)) for cell in file.cells(name, steps).factorised[1])]
        sure, likely = (any(map(pattern.fullmatch, said)) for pattern in (_CENSORING, _AN_END))
        if name in roles.obs and not (timed and (sure or (_AN_END.fullmatch(said[0]) and " " not in said[0]))):
            continue
        # A study that ends on one day leaves many cases with the longest time, and all of them have one flag.
        at_end = times == times.max()
        piled = timed and longest[at_end].all() and longest.mean() ** at_end.sum() < ALPHA**2
        # A flag of any name is suspect if it goes with the action too, as it does where follow-up differs by arm.
        by_arm = (
            timed and name not in roles.obs and file.at_every_step.link(Variable(1.0 * codes, "labels")).action < ALPHA
        )
        linked = (sure or likely or by_arm) and scipy.stats.mannwhitneyu(times[longest], times[~longest]).pvalue < ALPHA
        if piled or linked or ((sure or likely) and timed) or "cens" in " ".join(said):
            raise InputError(
                f"{file.name}, column {quoted(name)}: it looks like a flag of censoring. If some of the times in "
                f"{quoted(roles.reward[0])} ended before the event, their mean favours whichever action was followed "
                f"for longer.\nIf it says whether the time ended in the event, pass {as_flag('event', name)}. "
                f"If the column is no such flag, pass {as_flag('ignore', name)}."
            )


def refuse_unexplained_ends(file: StudyFile) -> None:
    """An episode that ended by itself earns no more, and one that was cut off would have gone on earning."""
    if (short := file.timeline.unexplained) >= _FEW_EPISODES and file.table.roles.reward:
        raise InputError(
            f"{file.name}: {short:,} episodes are shorter than the longest, and nothing says whether they ended by "
            "themselves or were cut off. The best policy depends on which.\nName a column that is true on the last row "
            'of each that ended by itself with --terminated. If all were cut off, pass --terminated "".'
        )
