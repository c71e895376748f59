"""Cases that stand in a file more than once, as after a join, or in two files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import scipy
from scipy import special

from rayca.core.types import Array, Episodes, stream
from rayca.data.design.association import ALPHA
from rayca.data.design.reuse import digests
from rayca.data.design.study_file import StudyFile
from rayca.errors import InputError, quoted

_FEWEST_KEYS = 20  # and two for each action, since a price may well follow from the action alone
_ALIKE = 0.75  # of the keys that repeat; the others may belong to several cases
_HARMLESS = 1.05  # times the variance
_MOST_ROWS = 200_000  # the first, since a join leaves its repeats side by side
_BEYOND_CHANCE = 10  # rows in the same order, and ten times as many in any


def refuse_repeats(file: StudyFile) -> None:
    """Rows that share a key agree in their action and outcome, where those with neighbouring keys do not."""
    data, roles = file.episodes, file.table.roles
    if roles.cluster or roles.count or not roles.reward:
        return
    if file.one_decision or not roles.time:
        steps = np.arange(min(len(data.actions), _MOST_ROWS))
        seen = data.observations[data.row_of_step[steps], : 0 if file.one_decision else None].T
        action, outcome = _joined([*data.actions[steps].T, *seen]), data.rewards[steps]
    else:  # a repeated step has a repeated time, which the reader refuses, so only whole episodes are left
        steps, action, outcome = (each[:_MOST_ROWS] for each in (data.first_steps, digests(data), data.returns))
    fewest = max(_FEWEST_KEYS, min(len(steps), _FEWEST_KEYS * len(np.unique(data.actions[steps, 0]))) // 10)
    # In episodes, equal situations may well lead to equal steps, but hardly to equal measured rewards.
    by_reward = [("reward", _joined([outcome]), action)] * bool(file.one_decision or (outcome % 1).any())
    shuffled = stream(0, "repeats").permutation(len(steps))
    for name, key, witness in (*((name, key, outcome) for name, key in _keys(file, steps)), *by_reward):
        sizes = np.bincount(key + 1)[1:]
        if len(sizes) < fewest or sizes @ sizes <= _HARMLESS * sizes.sum():
            continue
        order = shuffled[np.argsort(key[shuffled], kind="stable")][(key < 0).sum() :]
        # One pair of rows for each key, so that a common one, such as a reward of 0, cannot speak for all.
        firsts = np.cumsum(sizes) - sizes
        tied, apart = (order[each + np.arange(2)[:, None]] for each in (firsts[sizes > 1], firsts[1:] - 1))
        repeated = np.equal(*action[tied]) & np.equal(*outcome[tied])
        within, between = (np.equal(*witness[each]) for each in (tied, apart))
        chance = scipy.stats.hypergeom.sf(
            within.sum() - 1, len(within) + len(between), within.sum() + between.sum(), len(within)
        )
        if repeated.mean() >= _ALIKE and chance < ALPHA / 10:
            one, other = np.sort(file.table.frame.index[file.rows[steps[tied[:, repeated.argmax()]]]])
            raise InputError(
                f"{file.name}, row {other}: it repeats row {one}. About {(sizes[sizes > 1] - 1) @ repeated:,} of "
                f"{len(steps):,} repeat another's {name}, action and outcome, as after a join, and would count as "
                "new cases.\n"
                "Remove the duplicates. If each is a decision of its own, name what they share with --cluster."
            )


def _keys(file: StudyFile, steps: Array) -> Iterator[tuple[str, Array]]:
    """Yield what may tell the cases apart: each column, and several together."""
    roles = file.table.roles
    names = [*file.unused, *roles.obs] if file.one_decision else () if roles.time else roles.episode
    keys = {name: file.codes(name, steps) for name in names}
    yield from ((quoted(name), key) for name, key in keys.items())
    repeating = [key for key in keys.values() if key.max() + 1 < len(key)]
    observed = [keys[name] for name in roles.obs if name in keys and file.unused]
    for what, columns in (("columns", repeating), ("observations", observed)):
        # Coarse columns coincide by chance, and the outcome may follow from them.
        if columns[1:] and _coinciding(key := _joined(columns)) > 3 * np.prod([*map(_coinciding, columns)]):
            yield what, key


def _coinciding(key: Array) -> float:
    """Return the chance that two rows have the same key."""
    sizes = np.bincount(key + 1)
    return float(sizes @ (sizes - 1) / max(len(key) * (len(key) - 1), 1))


def _joined(columns: Sequence[Array] | Array) -> Array:
    """Number the combinations, in the order of the first column and then of the next."""
    key = np.zeros(len(columns[0]), dtype=np.int64)
    for values in columns:
        codes = pd.factorize(values, sort=True)[0] + 1
        key = pd.factorize(key * (codes.max() + 1) + codes, sort=True)[0]
    return key


def refuse_shared_cases(files: Sequence[tuple[str, Episodes]]) -> None:
    hashed = [(name, episodes, digests(episodes, np.uint64)) for name, episodes in files] if files[1:] else []
    for (one, first, ours), (other, second, theirs) in combinations(hashed, 2):
        if _are_equal(ours, theirs) or _share_cases(ours, theirs) or _is_rounded_copy(first, second):
            raise InputError(
                f"{other}: it has the same rows as {one}, or many of them, so those would count twice.\n"
                "Give each case once: as --trial if chance chose its actions, and otherwise as --log."
            )


def _are_equal(ours: Array, theirs: Array) -> bool:
    if len(ours) > 10 * _BEYOND_CHANCE:
        ours, theirs = np.sort(ours), np.sort(theirs)
    return len(ours) > _BEYOND_CHANCE and np.array_equal(ours, theirs)


def _is_rounded_copy(one: Episodes, other: Episodes) -> bool:
    alike = len(one.rewards) > _BEYOND_CHANCE and np.array_equal(one.actions, other.actions)
    return bool(alike and np.abs(one.rewards - other.rewards).max() < one.rewards.std() / 10)


def _share_cases(ours: Array, theirs: Array) -> bool:
    """Of the cases that occur just twice, chance cannot put many across the files and few within (Cauchy-Schwarz)."""
    codes = pd.factorize(np.concatenate([ours, theirs]))[0]
    within, across, others = np.bincount(
        np.bincount(codes[: len(ours)], minlength=codes.max() + 1)[np.bincount(codes) == 2], minlength=3
    )
    most = 2 * np.sqrt((within + 3) * (others + 3))
    return bool(across > 2 * most and special.pdtrc(across - 1, most) < ALPHA)
