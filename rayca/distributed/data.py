"""Parts on Ray Data, which streams them through the cluster's tasks, shuffles them, and spills them to disk."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.cloudpickle import dumps, loads

from rayca.core.parts import Parts, Result, Split
from rayca.core.workers import Workers
from rayca.distributed.capacity import wait_for_room
from rayca.errors import InputError


class DataParts(Parts):
    """A row of the dataset is a whole part or, after a shuffle, one of its chunks."""

    def __init__(self, rows: Any, count: int, join: Callable[[list[Any]], Any], beside: Workers) -> None:
        self._rows, self._count, self._join, self._beside = rows, count, join, beside

    @classmethod
    def of(cls, parts: Sequence[Callable[[], Any]], beside: Workers) -> DataParts:
        context = ray.data.DataContext.get_current().copy()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = None  # a part's chunks must stay in one block
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        _make_room(beside)
        with ray.data.DataContext.current(context):
            rows = ray.data.from_arrow([_rows([(at, load)]) for at, load in enumerate(parts)])
        return cls(rows, len(parts), _loaded, beside)

    def __len__(self) -> int:
        return self._count

    def _results(self, function: Callable[[Any], Result]) -> Iterator[Result]:
        for batch in self._applied(lambda part: [(0, function(part))]).iter_batches(
            batch_size=None, batch_format="pyarrow"
        ):
            yield from map(_raised, _contents(batch))

    def shuffled(self, split: Split, join: Callable[[list[Any]], Any]) -> Parts:
        rows = self._applied(split).repartition(self._count, keys=["part"]).materialize()
        return DataParts(rows, self._count, join, self._beside)

    def _applied(self, split: Split) -> Any:
        _make_room(self._beside)
        return self._rows.map_batches(partial(_each_part, self._join, split), batch_size=None, batch_format="pyarrow")


def _make_room(actors: Workers) -> None:
    """Ray Data's tasks would wait for ever for CPUs that idle actors hold, or that no node has."""
    actors.release()
    wait_for_room([{"CPU": 1}])


def _each_part(join: Callable[[list[Any]], Any], split: Split, block: pa.Table) -> Iterator[pa.Table]:
    """A fault in the user's data travels as a result, since Ray Data would print it as a crash."""
    numbers = block["part"].to_numpy()
    for number in set(numbers):
        try:
            yield _rows(list(split(join([*map(_raised, _contents(block.filter(numbers == number)))]))))
        except InputError as error:
            yield _rows([(0, error)])


def _rows(chunks: Sequence[tuple[int, Any]]) -> pa.Table:
    contents = pa.array([dumps(each) for _, each in chunks], pa.large_binary())
    return pa.table({"part": pa.array([number for number, _ in chunks], pa.int64()), "content": contents})


def _contents(rows: pa.Table) -> Iterator[Any]:
    return (loads(each.as_buffer()) for each in rows["content"])


def _loaded(only: list[Callable[[], Any]]) -> Any:
    return only[0]()


def _raised(content: Any) -> Any:
    if isinstance(content, InputError):
        raise content
    return content
