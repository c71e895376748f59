"""One set of labels for a column across all the files that are read together."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayca.core.types import FLAG_PAIRS, Array, Column, Label, label_key
from rayca.data.cells import Cells
from rayca.errors import quoted

MAX_LABELS = 1000


@dataclass(frozen=True)
class _Spelling:
    label: Label
    written: str
    cells: Cells
    code: int


def encode_labels(parts: Sequence[Cells], used: Sequence[Array]) -> tuple[Column, list[Array]]:
    """Return the column with its sorted labels, and each file's codes: NaN outside the rows `used`."""
    spellings = []
    for cells, rows in zip(parts, used, strict=True):
        codes, distinct = cells.factorised
        present = np.flatnonzero(np.bincount(codes[rows] + np.int64(1))) - 1
        if len(present) > MAX_LABELS:
            cells.refuse(
                codes == present[MAX_LABELS],
                f"the column has {len(present):,} different labels, and the limit is {MAX_LABELS:,}",
                "Leave it out if it identifies people or rows; otherwise group its labels.",
            )
        labels = cells.labels()
        spellings += [_Spelling(labels[code], str(distinct[code]), cells, code) for code in present.tolist()]
    _check_spellings(spellings)
    first = {label_key(each.label): each.label for each in reversed(spellings)}
    labels = _one_pair(spellings, parts) or list(first.values())
    column = Column(parts[0].name, tuple(sorted(labels, key=lambda label: (isinstance(label, str), label))))
    encoded = []
    for cells, rows in zip(parts, used, strict=True):
        recode = np.array([*map(column.encode, cells.labels()), np.nan])
        encoded.append(recode[cells.factorised[0]])
        encoded[-1][~rows] = np.nan
    return column, encoded


def _one_pair(spellings: Sequence[_Spelling], parts: Sequence[Cells]) -> list[Label]:
    """Return one file's no and yes, if every file has only those. True and 1 may also meet within a file."""
    files = [
        {label_key(each.label).lower(): each.label for each in spellings if each.cells is cells} for cells in parts
    ]
    alike = [*map(set, FLAG_PAIRS), {*FLAG_PAIRS[0], *FLAG_PAIRS[-1]}]
    if not all(any(own.keys() <= words for words in alike) for own in files):
        return []
    return next(([own[no], own[yes]] for own in files for no, yes in FLAG_PAIRS if {no, yes} <= own.keys()), [])


def _check_spellings(spellings: Sequence[_Spelling]) -> None:
    """Refuse labels that look alike. Single letters may differ by case, as long as one file has both."""
    groups: dict[str, list[_Spelling]] = {}
    for each in spellings:
        if isinstance(each.label, str) and label_key(each.label) not in ("true", "false"):
            plain = "".join(unicodedata.normalize("NFKC", each.label).split()).casefold()
            groups.setdefault(plain.rstrip(".") or plain, []).append(each)
    for group in groups.values():
        first = group[0]
        in_first_file = {each.written for each in group if each.cells is first.cells}
        for other in group[1:]:
            harmless = other.label == first.label or len(f"{first.label}{other.label}") == 2
            if not (harmless and other.written in in_first_file):
                other.cells.refuse(
                    other.cells.factorised[0] == other.code,
                    f"{{}} differs only by case, spaces or a full stop from {quoted(first.written)} "
                    f"in {first.cells.table.file}",
                    "Spell them alike.",
                )
