"""The one review of a study, which `check`, `fit`, `assess`, `transfer` and sweeps share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rayca.core.types import Episodes, Objection
from rayca.data.design import allocation, chances, repeats, row_meaning
from rayca.data.design.study_file import Kind, StudyFile
from rayca.data.reader import Reading
from rayca.errors import InputError

Test = Callable[[StudyFile], None]

_OF_ANY_FILE: tuple[Test, ...] = (
    row_meaning.refuse_unexplained_ends,
    row_meaning.refuse_counts,
    repeats.refuse_repeats,
    row_meaning.refuse_censoring,
    row_meaning.refuse_weights,
)
_OF_UNCONFOUNDED: tuple[Test, ...] = (
    chances.refuse_wrong_chances,
    allocation.refuse_left_out,
    allocation.refuse_unbalanced,
)


def reviewed(reading: Reading, trials: Kind = "trial", ends_are_stated: bool = False) -> Reading:
    """Return the reading without its tables' cells, or stop where its answer would mislead.

    `trials` says what its files other than the log serve as, and `ends_are_stated` that a formula ends its episodes.
    """
    files = list(files_of(reading, trials))
    repeats.refuse_shared_cases([(file.name, file.episodes) for file in files])
    for file, objections in zip(files, reading.objections, strict=True):
        for objection in objections:
            if file.kind != "log" or not objection.unconfounded:
                raise InputError(objection.message)
        for test in _OF_ANY_FILE + _OF_UNCONFOUNDED * (file.kind != "log"):
            if not (ends_are_stated and test is row_meaning.refuse_unexplained_ends):
                test(file)
    return reading.without_cells()


def with_objections(reading: Reading) -> Episodes:
    """Return one file's episodes with what a review would find in the parts of the file that they leave behind."""
    [file], found = files_of(reading, "trial"), list(reading.objections[0])
    tests = (*_OF_ANY_FILE, allocation.refuse_left_out) if file.unused else (row_meaning.refuse_unexplained_ends,)
    for test in tests:
        try:
            test(file)
        except InputError as error:
            found.append(Objection(str(error), test in _OF_UNCONFOUNDED))
    return replace(reading.episodes, objections=tuple(found))


def files_of(reading: Reading, trials: Kind) -> Iterator[StudyFile]:
    ends = np.cumsum([len(each.lengths) for each in reading.timelines])
    for table, timeline, end in zip(reading.tables, reading.timelines, ends, strict=True):
        own = reading.episodes.select(slice(end - len(timeline.lengths), end)) if ends[1:].size else reading.episodes
        kind: Kind = "log" if own.confounded[0] else "unconfounded" if end <= reading.log_episodes else trials
        yield StudyFile(table, timeline, own, kind)
