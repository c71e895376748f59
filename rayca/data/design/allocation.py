"""Whether the actions rest on something that the fit would not adjust for, or go with something that it should not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import special

from rayca.core.types import Array, Episodes, label_key
from rayca.data.design.association import ALPHA, MATERIAL, Adjusted, Link, Variable, past, recorded, variable_of
from rayca.data.design.study_file import Kind, StudyFile
from rayca.data.unused import as_flag, words
from rayca.errors import InputError, quoted

_LEVEL = 3 * ALPHA  # a finding must also matter to the answer, which most false ones do not
_SUSPECT = 0.05  # in a log, so weak a link to the action is enough for a column that surely goes with the outcome
_SORTED = 0.2  # of the changes from row to row that a shuffled file would have
_FIXED_BEFOREHAND = re.compile(
    r"(obs )?(age|sex|gender|site|cent(re|er)|clinic|hospital|ward|store|school|region|country|strat(um|a)"
    r"|block|cohort|wave|round|period|phase|day|date|week|month|year)( (id|name|group|band|code))?"
    r"|.*\b(baseline|pre|prior|previous)\b.*"
)
_CAME_AFTER = re.compile(
    r"(?!.*(expect|predict))"
    r".*(post|\b(after|follow ?up|final|outcome|next|adverse|side effects?))\b(?! ?code| office).*"
)
_CHANCES = "give each row's chance with --propensity"


def refuse_left_out(file: StudyFile) -> None:
    """Stop at an unused column, or a time, that predicts the action and could change the answer."""
    if file.has_chances:
        return
    links = dict(_links(file))
    level = _LEVEL / max(1, len(links))
    names = [
        name
        for name, link in links.items()
        if link.bias > MATERIAL
        and (link.action < level or (file.kind == "unconfounded" and link.action < _SUSPECT and link.outcome < level))
    ]
    if not names:
        return
    if None in names and len(names) == 1:
        raise InputError(
            f"{file.name}: the actions' shares change with the order of the rows, as if the allocation changed over "
            f"time or from file to file.\nAdd a column of the period and name it with --domain, or {_CHANCES}. "
            "Only if the order has nothing to do with when or where the actions were chosen, shuffle the rows."
        )
    refuse_columns(file.name, sorted(filter(None, names), key=lambda name: links[name].action), file.kind)


def refuse_columns(file: str, columns: list[str], kind: Kind) -> NoReturn:
    others = f" So do {', '.join(map(quoted, columns[1:6]))}." if columns[1:] else ""
    uses = ["name it in --obs, in every file", "name it with --domain if it is a site, or a period such as a week"]
    uses = [*uses * (kind != "measurement"), "name it with --cluster if its groups were assigned whole"]
    raise InputError(
        f"{file}, column {quoted(columns[0])}: it predicts the action, and leaving it out could change the answer."
        f"{others}\nIf it was known before the decision: {'; '.join(uses)}; or, if the chances depended on it, "
        f"{_CHANCES}. If it came afterwards, it may be an --event or what was --received; if neither, "
        f"pass {as_flag('ignore', ','.join(columns))}."
    )


def left_out(file: StudyFile) -> list[str]:
    """Return the unused columns that may have come before the action."""
    steps = file.at_every_step.steps
    return [name for name in file.unused if not _follows_the_action(file, name, file.variable(name, steps), steps)]


def _links(file: StudyFile) -> Iterator[tuple[str | None, Link]]:
    """None stands for the order of the rows."""
    roles, columns, first = file.table.roles, file.table.columns, file.at_first_steps
    drifts = file.one_decision or file.kind != "unconfounded"  # a controller may well improve as its log goes on
    ordered = False
    for name in (*file.unused, *(name for name in (*roles.time, *roles.episode) if not columns.ignores(name))):
        variable = file.variable(name, first.steps)
        if name in roles.time or (name in roles.episode and variable.kind == "numbers"):
            variable = variable._replace(kind="time" if name in roles.time else "order")
        ordered |= variable.kind != "labels" and _is_monotone(variable.values)
        if variable.kind == "order" and _is_sorted(file.episodes, first.steps[np.argsort(variable.values)]):
            continue
        if variable.kind in ("order", "time") and not file.one_decision:
            if drifts:
                yield name, first.link(variable)
        elif name not in roles.episode or variable.kind == "order":
            every = file.at_every_step
            variable = variable if every is first else file.variable(name, every.steps)
            if not _follows_the_action(file, name, variable, every.steps):
                yield name, every.link(variable)
    rows = file.rows[first.steps]
    unexplained = file.one_decision and not (ordered or columns.ignore or roles.count)
    if unexplained and not _is_sorted(file.episodes, first.steps[np.argsort(rows)]):
        yield None, first.link(Variable(1.0 * rows, "order"))


def _is_monotone(values: Array) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _is_sorted(episodes: Episodes, steps: Array) -> bool:
    """Whether, in this order, the rows were sorted by their action or their outcome."""
    for values in (episodes.actions[steps, 0], episodes.rewards[steps]):
        halves = values > np.median(values) if np.median(values) < values.max() else values == values.max()
        if 0 < np.count_nonzero(np.diff(halves)) < _SORTED * 2 * halves.var() * len(halves) or _is_monotone(values):
            return True
    return False


def _follows_the_action(file: StudyFile, name: str, variable: Variable, steps: Array) -> bool:
    """Recognise a later measurement, the action under another name, and the outcome on another scale."""
    data, header = file.episodes, file.table.header
    if variable.kind == "time" or _FIXED_BEFOREHAND.fullmatch(words(name)):
        return False
    if _CAME_AFTER.fullmatch(words(name)) or any(_are_one(variable.values, each) for each in data.actions[steps].T):
        return True
    if not file.one_decision:
        following = data.observations[data.row_of_step[steps] + 1]
        return any(_are_one(variable.values[~np.isnan(each)], each[~np.isnan(each)]) for each in following.T)
    if variable.kind != "numbers":
        return False
    # Such as a visit and what it brought in: no case has more of one than another case, and less of the other.
    spans = pd.Series(data.rewards[steps]).groupby(variable.values).agg(["min", "max"]).to_numpy()
    follows = header.index(name) > header.index(file.table.roles.action[0]) or len(np.unique(spans)) > len(spans) + 1
    return follows and (_is_monotone(spans.ravel()) or _is_monotone(spans[::-1].ravel()))


def _are_one(one: Array, other: Array) -> bool:
    """Whether two columns are equal, or have the same few groups under other labels."""
    (ours, labels), theirs = pd.factorize(one), pd.factorize(other)[0]
    alike = 2 * len(labels) <= len(one) and np.array_equal(ours, theirs)
    return len(one) > 1 and bool(alike or np.allclose(one, other, rtol=1e-4))


def refuse_unbalanced(file: StudyFile) -> None:
    """In a trial with no propensities but a coin's, stop at a recorded column that predicts the action.

    A fit cannot tell whether the action changed it. A measurement takes the actions' shares for their chances.
    """
    data, measuring = file.episodes, file.kind == "measurement"
    if file.has_chances or not (measuring or (file.kind == "trial" and file.one_decision)):
        return
    if not measuring and not all(each.labels for each in data.schema.actions):
        return
    asked = [
        column.name
        for column in data.schema.observations
        if measuring
        or not (file.table.columns.was_assigned_by(column.name) or _FIXED_BEFOREHAND.fullmatch(words(column.name)))
    ]
    if not (asked or measuring):
        return
    sample = Adjusted(data, file.one_decision, without=[*asked, "past"])
    seen = recorded(data, sample.steps)
    columns = [pair for pair in seen if pair[0].name in asked] + ([] if file.one_decision else past(data, sample.steps))
    links = [(sample.link(variable_of(column, values)), column) for column, values in columns]
    found = [(link, column) for link, column in links if link.action * len(links) < _LEVEL]
    if not (found := [pair for pair in found if measuring or pair[0].bias > MATERIAL]):
        return
    column = min(found, key=lambda pair: pair[0].action)[1]
    if measuring:
        raise InputError(
            f"{file.name}: {quoted(column.name)} predicts the action, so the actions' shares are not their chances.\n"
            f"To measure a policy, {_CHANCES}. Without propensities, give the file to rayca fit."
        )
    received = any(
        {*map(label_key, column.labels or ())} == {*map(label_key, it.labels or ())} for it in data.schema.actions
    )
    raise InputError(
        f"{file.name}, column {quoted(column.name)}: it predicts the action, which in a randomised trial nothing known "
        "beforehand does. If the action changed it, adjusting for it would give a wrong effect.\n"
        f"{'If it is what was really taken, name it with --received. ' * received}"
        "Leave it out of --obs if it was recorded after the decision. If the chances "
        f"depended on it, pass {as_flag('assigned-by', ','.join(each.name for _, each in found))}."
    )


def refuse_pooling(episodes: Episodes, method: str, by_site: bool) -> None:
    """Stop a method that takes every unconfounded action to rest on the recorded history, where one did not."""
    trial = episodes.select(~episodes.confounded)
    if not len(trial):
        return
    sample = Adjusted(trial, first_only=True, without=[] if by_site else ["site"])
    owners, cure = trial.episode_of_step[sample.steps], "Add a column that says so to --obs, or fit the parts apart."
    for what, groups in (("file", trial.files), ("site", None if by_site else trial.domains)):
        if groups is not None and np.ptp(groups):
            link = sample.link(Variable(1.0 * groups[owners], "labels"))
            if link.action < ALPHA and link.outcome < _SUSPECT and link.bias > MATERIAL:
                raise InputError(
                    f"both the actions' shares and the outcomes differ by {what}, and {method} would pool them.\n{cure}"
                )
    if trial.propensities is not None and np.ptp(chances := np.nan_to_num(trial.propensities[sample.steps], nan=1)):
        bias, z = sample.shift(1 / chances, levels=True)
        if bias > MATERIAL and 2 * special.ndtr(-z) * sample.taken.shape[1] < ALPHA:
            raise InputError(
                f"the propensities rest on something that is not recorded and that moves the outcome, and {method} "
                "does not weigh by them.\nAdd what they rest on to --obs, or give the file as --log."
            )
