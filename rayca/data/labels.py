"""One set of labels for a column across all the files that are read together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayca.core import Array, Column, Label, label_key
from rayca.data.cells import Cells
from rayca.errors import quoted

MAX_LABELS = 1000


@dataclass(frozen=True)
class _Spelling:
    label: Label
    written: str
    cells: Cells
    code: int


def encode_labels(parts: Sequence[Cells], used: Sequence[Array], notes: list[str]) -> tuple[Column, list[Array]]:
    """Return the column with its sorted labels, and each file's codes: NaN outside the rows `used`."""
    spellings = []
    for cells, rows in zip(parts, used, strict=True):
        codes, distinct = cells.factorised
        present = np.flatnonzero(np.bincount(codes[rows], minlength=1))
        if len(present) > MAX_LABELS:
            cells.refuse(
                codes == present[MAX_LABELS],
                f"the column has {len(present):,} different labels, and the limit is {MAX_LABELS:,}",
                "Leave it out if it identifies people or rows; otherwise group its labels.",
            )
        labels = cells.labels()
        spellings += [_Spelling(labels[code], str(distinct[code]), cells, code) for code in present.tolist()]
    _check_spellings(spellings, notes)
    first = {label_key(each.label): each.label for each in reversed(spellings)}
    column = Column(parts[0].name, tuple(sorted(first.values(), key=lambda label: (isinstance(label, str), label))))
    encoded = []
    for cells, rows in zip(parts, used, strict=True):
        recode = np.array([*map(column.encode, cells.labels()), np.nan])
        encoded.append(np.where(rows, recode[cells.factorised[0]], np.nan))
    return column, encoded


def _check_spellings(spellings: Sequence[_Spelling], notes: list[str]) -> None:
    """Refuse look-alike labels, unless they differ by case alone and every file with one has them all."""
    groups: dict[str, list[_Spelling]] = {}
    for each in spellings:
        if isinstance(each.label, str) and label_key(each.label) not in ("true", "false"):
            groups.setdefault("".join(each.written.split()).casefold(), []).append(each)
    for first, *others in groups.values():
        other = next((each for each in others if each.written != first.written), None)
        if other is None:
            continue
        group = [first, *others]
        written, files = {each.written for each in group}, {each.cells for each in group}
        alike = f"only by case or spaces from {quoted(first.written)} in {first.cells.table.file}"
        if len({text.casefold() for text in written}) > 1 or len(group) < len(written) * len(files):
            other.cells.refuse(other.cells.factorised[0] == other.code, f"{{}} differs {alike}", "Spell them alike.")
        notes.append(f"In {quoted(first.cells.name)}, {quoted(other.written)} differs {alike}; they are kept apart.")
