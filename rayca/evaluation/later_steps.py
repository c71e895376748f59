"""Whether a log and a trial that begin alike part later, in a way that the log's choices cannot explain.

Later outcomes differ wherever a decision maker knew more, or acted otherwise before. So this test speaks only of a
log whose choices show no hidden knowledge, and compares only steps whose past choices were as likely in either file.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy
from scipy import special

from rayca.core.types import Array, Column, Episodes
from rayca.data.design.association import Adjusted, past, recorded, variable_of
from rayca.errors import quoted
from rayca.tabular.alphabet import Alphabet

_MOST_STEPS = 50_000  # of each file
_BINS = 16
_LARGE = 0.25  # standard deviations, as for a check of the model
_EACH_ACTION = 1.645  # standard errors
_UNEXPLAINED = 0.01


def later_differences(episodes: Episodes, alphabet: Alphabet) -> Iterator[tuple[float, int, str]]:
    """Yield a p-value, the number of tests behind it, and what was found."""
    files = [episodes.select(episodes.confounded == flag) for flag in (True, False)]
    files = [each.select(each.first_steps < _MOST_STEPS) for each in files]
    if min(each.lengths.max() for each in files) < 2 or any(map(_remembers, files)):
        return
    taken = np.concatenate([alphabet.action_indices(each.actions) for each in files])
    time = np.concatenate([np.arange(len(each.actions)) - each.first_steps[each.episode_of_step] for each in files])
    in_log = np.arange(len(time)) < len(files[0].actions)
    strata = _strata(files, alphabet, taken, time, in_log)
    for name, values in _outcomes(files):
        first = _shift(values, strata, in_log, time == 0)
        for start in 2 ** np.arange(int(np.log2(time.max())) + 1):
            size, error = _shift(values, strata, in_log, time >= start)
            by_action = [_shift(values, strata, in_log, (time >= start) & (taken == at)) for at in np.unique(taken)]
            shown = [np.sign(size) * own / spread for own, spread in by_action if spread < np.inf]
            alike_at_first = abs(first[0]) < max(_EACH_ACTION * 2 * first[1], _LARGE / 2)
            large = alike_at_first and abs(size) > _LARGE and min(shown, default=0) > _EACH_ACTION
            log, trial = (np.nanmean(values[(time >= start) & rows]) if large else 0 for rows in (in_log, ~in_log))
            p = 2 * special.ndtr(-abs(size - first[0]) / np.hypot(error, first[1])) if large else 1.0
            yield (
                float(p),
                1,
                f"From decision {start + 1} on, {name} has a mean of {trial:.3g} in the trial and {log:.3g} in the "
                "log. The first decisions agree, and it differs after every action.",
            )


def chosen_by_chance(episodes: Episodes) -> bool:
    """Whether nothing that was recorded predicts the actions."""
    sample = Adjusted(episodes, False, without=[*(each.name for each in episodes.schema.observations), "past"])
    seen = recorded(episodes, sample.steps)
    return _predict_nothing(sample, [*seen, *past(episodes, sample.steps)])


def _remembers(episodes: Episodes) -> bool:
    """Something hidden that lasts, and that a decision maker sees, ties each action to the last step."""
    sample = Adjusted(episodes, False, without=["past"])
    return not _predict_nothing(sample, past(episodes, sample.steps)[1:])


def _predict_nothing(sample: Adjusted, columns: list[tuple[Column, Array]]) -> bool:
    return all(sample.link(variable_of(*each)).action * len(columns) > _UNEXPLAINED for each in columns)


def _strata(files: list[Episodes], alphabet: Alphabet, taken: Array, time: Array, in_log: Array) -> Array:
    """Group the steps by their time, their action, and the odds that their actions so far are the log's."""
    odds = []
    for own, actions in zip(files, np.split(taken, [in_log.sum()]), strict=True):
        rows = alphabet.symbols(own.observations[own.row_of_step], np.nan, np.nan)[:, : len(alphabet.observations)]
        odds.append((rows, np.eye(len(alphabet.actions))[actions]))
    seen = np.vstack([rows for rows, _ in odds])
    log, trial = (_chances(seen, rows, flags)[np.arange(len(taken)), taken] for rows, flags in odds)
    total = pd.Series(np.log(log / trial)).groupby(np.cumsum(time == 0)).cumsum().to_numpy()
    width = max(total.std() * 4 / _BINS, _LARGE)
    return pd.MultiIndex.from_arrays([time, taken, np.round(total / width)]).factorize()[0]


def _chances(wanted: Array, seen: Array, taken: Array) -> Array:
    """Return each action's chance by naive Bayes, with each column's counts pulled towards the overall shares."""
    shares = (taken.sum(axis=0) + 1) / (len(taken) + taken.shape[1])
    odds = np.tile(np.log(shares), (len(wanted), 1))
    for known, asked in zip(seen.T, wanted.T, strict=True):
        counts = np.tile(_BINS * shares, (max(known.max(), asked.max()) + 1, 1))
        np.add.at(counts, known, taken)
        odds += np.log(counts / counts.sum(axis=1, keepdims=True) / shares)[asked]
    return special.softmax(odds, axis=1)


def _outcomes(files: list[Episodes]) -> Iterator[tuple[str, Array]]:
    schema = files[0].schema
    yield quoted(schema.reward), np.concatenate([each.rewards for each in files])
    following = np.vstack([each.observations[each.row_of_step + 1] for each in files])
    for column, values in zip(schema.observations, following.T, strict=True):
        if column.labels is None:
            yield f"the next {quoted(column.name)}", values
        for code, label in enumerate((column.labels or ())[:_BINS]):
            yield (
                f"the next {quoted(column.name)} being {quoted(label)}",
                np.where(np.isnan(values), np.nan, values == code),
            )


def _shift(values: Array, strata: Array, in_log: Array, rows: Array) -> tuple[float, float]:
    """Return the trial's mean rank less the log's within strata, in standard deviations, and its standard error."""
    rows = rows & ~np.isnan(values)
    if not rows.any() or not np.ptp(values[rows]):
        return 0.0, np.inf
    ranks, own = scipy.stats.rankdata(values[rows]), strata[rows]
    rank, trial = (
        each - (np.bincount(own, each) / np.bincount(own).clip(min=1))[own]
        for each in (ranks / ranks.std(), 1.0 * ~in_log[rows])
    )
    if (weight := trial @ trial) < 2:
        return 0.0, np.inf
    return float(trial @ rank / weight), float(1 / np.sqrt(weight))
