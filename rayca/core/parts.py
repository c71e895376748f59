"""Data that is made and used one part at a time, so that no process holds it all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from rayca.core import progress

Result = TypeVar("Result")
Split = Callable[[Any], Iterable[tuple[int, Any]]]
"""Cuts a part into chunks, each with the number of the new part that it goes to."""


class Parts:
    """The parts are loaded in turn, in this process. `rayca.distributed.data` has the same on Ray Data."""

    def __init__(self, loads: Sequence[Callable[[], Any]]) -> None:
        self._loads = loads

    def __len__(self) -> int:
        return len(self._loads)

    def map(self, function: Callable[[Any], Result], doing: str) -> Iterator[Result]:
        """Yield the function's result for each part, in any order, and tell whoever waits what it is `doing`."""
        progress.reached(doing, 0)
        for done, result in enumerate(self._results(function), 1):
            progress.reached(doing, done / len(self))
            yield result

    def _results(self, function: Callable[[Any], Result]) -> Iterator[Result]:
        return (function(load()) for load in self._loads)

    def shuffled(self, split: Split, join: Callable[[list[Any]], Any]) -> Parts:
        chunks = defaultdict(list)
        for each in self._results(split):
            for number, chunk in each:
                chunks[number].append(chunk)
        return Parts([partial(join, own) for own in chunks.values()])
