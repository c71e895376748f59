"""Cells that read well, and are not data: codes for a missing value, totals, and stray text among numbers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

from rayca.core.types import Array
from rayca.data.cells import Cells
from rayca.data.table import Table
from rayca.errors import InputError, printable, quoted

Role = Literal["outcome", "observation", "prize"]
"""Among prizes, such as the rewards of an episode's steps, a value may well stand apart, as a penalty does."""

_FEWEST_VALUES = 8  # a column with fewer is a set of codes or prizes, among which any gap is natural
_APART, _ALONE_APART = 3, 100  # times the range of all the other values
_CODE = re.compile(r"-?(9+[678]?|8{2,}|7{2,}|6{3,})(\.9+)?|-[1-8]|[78]|-?3276[78]|65535|-?214748364[78]|4294967295")
_NO_ACTION = re.compile(r"\?+|unknown|missing|not recorded|#[a-z/0]+[!?]")
_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum)|.+ total|total \(.*\)|mean|average|overall|all|gesamt|summe"
)
_RARE = 0.02  # of a column's cells: so few are slips, and not a label of their own
_MOST_GRADES = 12  # of a scale such as 0, 1, 2, 3+, which loses nothing as labels
_EDGE_ROWS, _ROUNDED = 4, 0.005  # a mean is often shown with three digits
_PILED = 40  # cells times the gap before them, in usual gaps: more than a thin tail leaves by chance
_TOTALS = "{} marks a row of totals"


def refuse_codes(
    cells: Cells, values: Array, role: Role, is_foreign: Callable[[float], bool] = lambda _: False
) -> list[str]:
    """Stop at a number that stands for "missing", and warn of any other that lies far from the rest.

    A far prize is taken for real unless it `is_foreign` to the other files.
    """
    if cells.table.columns.has_no_codes(cells.name):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    notes = []
    for side, sizes in ((distinct, counts), (distinct[::-1], counts[::-1])):
        spelt = next((at for at, value in enumerate(side) if not _CODE.fullmatch(f"{value:.10g}")), 0)
        codes = next((at for at in range(spelt, 0, -1) if _is_code(side[at - 1 :], sizes[:at].max(), role)), 0)
        codes = codes or int(role == "outcome" and _is_stand_in(side, sizes))
        far = len(side) > _FEWEST_VALUES and _distance(side) > (_APART if sizes[0] > 1 else _ALONE_APART)
        if not (codes or far):
            continue
        odd, rest = np.split(side, [max(codes, 1)])
        problem = (
            f"{cells.table.where(int((values == odd[0]).argmax()), cells.name)}: {odd[0]:.10g} is in {sizes[0]:,} of "
            f"the cells, and the usual ones lie between {rest.min():.4g} and {rest.max():.4g}."
        )
        named = printable(",".join(f"{cells.name}={value:.10g}" for value in odd))
        cure = f'If it is a code for a missing value, pass --missing "{named}".'
        if codes or (odd[0] and sizes[0] > 1 and (role != "prize" or is_foreign(odd[0]))):
            raise InputError(f"{problem}\n{cure} If it is a real value, pass --missing {quoted(cells.name + '=')}.")
        notes.append(f"{problem} {cure}")
    return notes


def _is_stand_in(side: Array, sizes: Array) -> bool:
    """Recognise a few cells of -1 beside a yes or no, or of 0 beside a measurement that never comes near it."""
    if len(side) < 3 or sizes[0] < 2 or sizes[0] > sizes.sum() / 5:
        return False
    if side.tolist() == [-1, 0, 1]:
        return bool(sizes[0] < sizes.sum() / 10)
    return bool(side[0] == 0 and len(side) > _FEWEST_VALUES and _distance(side) > 0.5 and _breaks(side, _APART))


def _distance(side: Array) -> float:
    """How far the first value lies from the others, in units of their range."""
    return float(abs(side[0] - side[1]) / max(abs(side[-1] - side[1]), 1e-100))


def _is_code(side: Array, count: int, role: Role) -> bool:
    """`side` begins with a value that is spelt like a code, and goes on inwards through the others."""
    if len(side) < 3:  # beside one other value, as a price is beside no sale, only the longest codes are sure
        return bool(side[0] <= -99)
    if -9 < side[0] < 0:  # these are codes only where nothing else is negative
        return bool(role != "prize" and count > 1 and side[1] >= 0 and _breaks(side, 1.5))
    return (
        _distance(side) > _APART
        or (count > 1 and _distance(side) >= 0.5)
        or (count > 2 and _breaks(side, max(_APART, _PILED / count)))
    )


def _breaks(side: Array, times: float) -> bool:
    """Whether the first gap is much wider than those next to it, as it is not in a long tail."""
    gaps = np.abs(np.diff(side[: 2 * _FEWEST_VALUES]))
    return bool(gaps[0] >= times * gaps[1:].max())


def refuse_unknown_actions(cells: Cells, acted: Array) -> None:
    """An action that is not known must not become one that the policy can choose."""
    if cells.is_numeric:
        refuse_codes(cells, np.where(acted, cells.numbers, np.nan), "prize")
    elif not cells.table.columns.has_no_codes(cells.name):
        cells.require(
            acted & cells.matching(_NO_ACTION),
            "{} does not say what was done",
            "Fill the cell, or name the text with --missing and pass --drop-incomplete. "
            f"If it is a real action, pass --missing {quoted(cells.name + '=')}.",
        )


def refuse_totals(table: Table, columns: Mapping[str, Cells]) -> None:
    """A spreadsheet's total holds the sum of the rewards, or says what it is where a case has its action or its id."""
    frame, roles, cure = table.frame, table.roles, "Remove the row: it is no case."
    if len(frame) <= 2 * _EDGE_ROWS:
        return
    for cells in (columns[name] for name in (*roles.action, *roles.episode)):
        if not cells.typed and (said := cells.matching(_TOTAL)).any():
            codes = cells.factorised[0] + 1
            cells.require(said & (np.bincount(codes)[codes] <= max(1, _RARE * len(frame))), _TOTALS, cure)
    for cells in (columns[name] for name in roles.reward):
        _refuse_total_reward(table, cells, cure)


def _refuse_total_reward(table: Table, cells: Cells, cure: str) -> None:
    rewards = cells.numbers[known := np.abs(cells.numbers) < 1e30]
    if np.count_nonzero(rewards) <= 2 * _EDGE_ROWS:
        return
    total, scatter, sizes = rewards.sum(), rewards.std(), np.abs(rewards)
    largest = sizes.max()
    sizes[sizes.argmax()] = 0
    second = sizes.max()
    for at in (0, *range(len(known) - _EDGE_ROWS, len(known))):
        reward = cells.numbers[at] if known[at] else 0.0
        rest, next_largest = total - reward, second if abs(reward) == largest else largest
        if np.isclose(reward, rest, rtol=1e-4) and abs(rest) > 2 * next_largest:
            cells.refuse(np.arange(len(known)) == at, "{} is the total of all the other rows", cure)
        # A surname may be Mean, so a word in another column counts only beside a reward that bears it out.
        is_mean = np.isclose(reward, rest / (len(rewards) - 1), rtol=_ROUNDED, atol=_RARE * scatter)
        for name in table.names if is_mean or abs(reward) > 2 * next_largest else ():
            if not table.columns.ignores(name) and _TOTAL.fullmatch(
                str(table.column(name).iloc[at]).strip(" :").lower()
            ):
                Cells(table, name).refuse(np.arange(len(known)) == at, _TOTALS, cure)


def stray_text(parts: Sequence[Cells], used: Sequence[Array], fewest_cells: int = 4) -> list[str]:
    """Stop where a few cells, such as "90+" or "#DIV/0!", would turn numbers into labels. Warn of other mixtures."""
    texts = [rows & np.isnan(cells.numbers) & ~cells.gaps for cells, rows in zip(parts, used, strict=True)]
    numbers = np.concatenate([cells.numbers[rows] for cells, rows in zip(parts, used, strict=True)])
    count, numbers = sum(each.sum() for each in texts), numbers[~np.isnan(numbers)]
    if not 0 < count < len(numbers):
        return []
    cells, where = next((cells, each) for cells, each in zip(parts, texts, strict=True) if each.any())
    text, size = cells.series.iloc[int(where.argmax())], count + len(numbers)
    if (size >= fewest_cells and count <= max(1, _RARE * size)) or len(np.unique(numbers)) > _MOST_GRADES:
        cells.refuse(
            where,
            "{} is not a number, as most of the column's cells are",
            f"Correct it or, if nothing was recorded there, pass --missing {quoted(f'{cells.name}={text}')}. "
            "If the numbers are only names, put a letter before each.",
        )
    return [
        f"{cells.table.where(int(where.argmax()), cells.name)}: {quoted(text)} is not a number, so the column's "
        "numbers are taken as labels too. If nothing was recorded there, name it with --missing."
    ]


def kept_as_codes(cells: Cells) -> list[str]:
    """Say what the labelled values of a Stata or SPSS column mean, where they are read as numbers."""
    meanings, roles = cells.table.value_labels.get(cells.name, {}), cells.table.roles
    present = [code for code in meanings if cells.typed and (cells.series == code).any()]
    if not present or cells.name not in (*roles.obs, *roles.action, *roles.reward):
        return []
    listed = ", ".join(f"{code:g} is {quoted(meanings[code])}" for code in present[:10])
    return [
        f"{cells.table.file}, column {quoted(cells.name)}: its codes are taken as numbers ({listed}). "
        "Name any that stand for a missing value with --missing."
    ]
