"""An input that is too large to hold. Models learn from a uniform sample, and the rest is read part by part."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from rayca.core.parts import Parts, Result
from rayca.core.types import Array, Episodes, Schema
from rayca.data.columns import Columns
from rayca.data.design.review import files_of
from rayca.data.design.suspects import Suspect, suspects
from rayca.data.incomplete import Losses
from rayca.data.parquet import release_memory
from rayca.data.reader import Reading, Sources, declared_kind, read
from rayca.data.stock import LARGE, ROW, Framer, Stock, in_order
from rayca.data.table import Source, Table, load_table
from rayca.data.translate import with_labels_of

GROUPS = 2**14  # clusters are merged into at most so many, which keeps them independent and their totals small
_FEW_VALUES, _MOST_RARE, _FEWEST_SAMPLED = 64, 1000, 20


@dataclass(frozen=True, eq=False)
class Study:
    """The inputs of a command, before any row is read."""

    log: Source | Episodes | None
    trial: Sources | None
    columns: Columns
    unconfounded: bool
    sample_rows: int
    stock: Stock | None  # the log or, with no log, the one trial, if it is to be sampled

    @classmethod
    def of(
        cls, log: Source | Episodes | None, trial: Sources | None, columns: Columns, unconfounded: bool, most: int
    ) -> Study:
        """A series and a table of counts cannot be sampled, and are read whole."""
        given = [it for it in (log, *(trial if isinstance(trial, list | tuple) else [trial])) if it is not None]
        own = columns.for_files(len(given))
        stock = Stock.of(given[0], own) if log is not None or len(given) == 1 else None
        if stock and (stock.rows <= max(most, 0 if len(stock.files) > 1 else LARGE) or stock.roles.count):
            stock = None
        is_series = stock and stock.roles.time and not (stock.roles.episode or columns.one_step)
        return cls(log, trial, own, unconfounded, most, None if is_series else stock)

    @property
    def is_large(self) -> bool:
        return self.stock is not None and self.stock.rows > LARGE

    def read(self, mixed: bool = False) -> tuple[Reading, Folder | None]:
        """With `mixed`, each of the folder's parts is a uniform sample too."""
        if (stock := self.stock) is None:
            return read(self.log, self.trial, self.columns, self.unconfounded), None
        roles, framer, most = stock.roles, stock.framer(), self.sample_rows
        lots = _Lots(stock.spelt([*roles.domain, *roles.episode] if roles.episode else []), most / stock.rows)
        flat = [each.name for each in stock.schema if each.name in framer.coded or not pa.types.is_nested(each.type)]
        drawn = list(stock.parts(flat, most).map(partial(_drawn, lots, stock.spelt(roles.episode)), "Sampling"))
        sample = in_order([rows for rows, _ in drawn])
        if len(pd.unique(lots.hashes(sample))) < _FEWEST_SAMPLED:  # a few very long episodes are as one series
            return replace(self, stock=None).read()
        reading = self._with(sample, framer._replace(name=f"a sample of {stock.name}"))
        if sum(bool(table.files) for table in reading.tables) > 1:  # the two arms of a roll-out
            return replace(self, stock=None).read()
        own, asked = (file := next(files_of(reading, "trial"))).episodes, tuple(suspects(file))
        # What is put right within each part, or may be missing from one, needs parts that are all alike.
        mixed |= bool(roles.weight or roles.event or self.columns.drop_incomplete)
        mixed |= bool((~own.terminated & (own.lengths < own.lengths.max())).any())
        parts = stock.parts(stock.spelt([*roles.names, *(each.name for each, _ in asked)]), most)
        if mixed or _overlap([ids for _, ids in drawn]):
            parts = parts.shuffled(partial(lots.dealt, len(parts)), in_order)
        columns = self.columns.model_copy(update={"action_kind": declared_kind(own) or self.columns.action_kind})
        reader = _PartReader(framer, columns, lots, self.log is not None, self.unconfounded)
        counts, losses, rare = zip(*parts.map(partial(_census, reader), "Reading"), strict=True)
        wider = self._with(in_order([sample, *rare]), framer).episodes
        release_memory()
        episodes = _with_losses(reading, reduce(Losses.plus, losses), stock.name)
        reading = replace(reading, episodes=_like(wider.schema, _extremes(wider), episodes))
        count, steps, ended = np.sum(counts, axis=0).tolist()
        return reading, Folder(parts, reader, stock.rows, count, steps, ended, len(own), wider, asked)

    def _with(self, rows: pa.Table, framer: Framer) -> Reading:
        """Read some of the stock's rows in its place."""
        log, trial = (None, framer(rows)) if self.log is None else (framer(rows), self.trial)
        return read(log, trial, self.columns, self.unconfounded)


@dataclass(frozen=True, eq=False)
class Folder:
    """All the rows of a large input. Each part holds whole episodes."""

    parts: Parts
    reader: _PartReader
    rows: int
    episodes: int
    steps: int
    terminated: int
    sampled: int  # the episodes that stand for it in a reading, where they come first
    possible: Episodes  # the reading's, and one more for each rare or extreme thing that a model must know of
    suspects: tuple[tuple[Suspect, Array], ...]  # each with the groups of the sampled episodes

    def map(self, function: Callable[[Reading], Result], doing: str, unsampled: bool = False) -> Iterator[Result]:
        """Yield the function's result for each part, in the labels of the sample, or for its `unsampled` rows."""
        like = partial(_like, self.possible.schema, _extremes(self.possible))
        found = self.parts.map(partial(_applied, self.reader, like, function, unsampled), doing)
        return (result for each in found for result in each)


class _Lots(NamedTuple):
    """Draws by a hash of an episode's key or, with no key, of the row's number. So no part need know of another."""

    keys: list[str]
    share: float

    def hashes(self, rows: pa.Table) -> Array:
        return pd.util.hash_pandas_object(rows.select(self.keys or [ROW]).to_pandas(), index=False).to_numpy()

    def sampled(self, rows: pa.Table) -> Array:
        return self.drawn(self.hashes(rows))

    def drawn(self, hashes: Array) -> Array:
        return hashes / 2.0**64 < self.share

    def dealt(self, count: int, rows: pa.Table) -> list[tuple[int, pa.Table]]:
        numbers = (self.hashes(rows) % np.uint64(count)).astype(np.int64)
        own = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        return [(number, rows.take(each)) for number, each in enumerate(own) if len(each)]


class _PartReader(NamedTuple):
    framer: Framer
    columns: Columns
    lots: _Lots
    is_log: bool
    unconfounded: bool

    def table(self, rows: pa.Table) -> Table:
        return load_table(self.framer(rows), self.columns)

    def reading(self, table: Table) -> Reading:
        log, trial = (table, None) if self.is_log else (None, table)
        return read(log, trial, self.columns, self.unconfounded)


def _applied(
    reader: _PartReader,
    like: Callable[[Episodes], Episodes],
    function: Callable[[Reading], Result],
    unsampled: bool,
    rows: pa.Table,
) -> list[Result]:
    if not len(rows := rows.filter(~reader.lots.sampled(rows)) if unsampled else rows):
        return []
    reading = reader.reading(reader.table(rows))
    return [function(replace(reading, episodes=like(reading.episodes)))]


def _with_losses(reading: Reading, losses: Losses, name: str) -> Episodes:
    """Put what all the rows lost to --drop-incomplete in the place of what the sample did."""
    episodes, table = reading.episodes, reading.tables[0]
    (old, _), (notes, whole) = reading.losses.told(table), losses.told(replace(table, file=name))
    dropouts = episodes.dropouts
    if table.columns.drop_incomplete:
        dropouts = whole._replace(confounded=bool(episodes.confounded[0]), today=True), *dropouts[1:]
    return replace(episodes, dropouts=dropouts, warnings=(*notes, *(it for it in episodes.warnings if it not in old)))


def _like(schema: Schema, extremes: tuple[float, ...], episodes: Episodes) -> Episodes:
    clusters = None if (own := episodes.clusters) is None else np.where(own < 0, own, own % GROUPS)
    return replace(with_labels_of(episodes, schema), clusters=clusters, extremes=extremes)


def _extremes(episodes: Episodes) -> tuple[float, ...]:
    return (episodes.rewards.min(), episodes.rewards.max()) * int(episodes.lengths.max() == 1)


def _drawn(lots: _Lots, ids: list[str], rows: pa.Table) -> tuple[pa.Table, tuple[Any, ...]]:
    """Return a part's share of the sample, and the least and the greatest of any ids."""
    ends = [compute.min_max(_plain(rows[name])).as_py() for name in ids]
    return rows.filter(lots.sampled(rows)), tuple(end for each in ends for end in each.values() if end is not None)


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _overlap(ranges: list[tuple[Any, ...]]) -> bool:
    """Whether an episode may have rows in two parts."""
    return any(one[1] >= other[0] for one, other in pairwise(sorted(filter(None, ranges))))


def _census(reader: _PartReader, rows: pa.Table) -> tuple[tuple[int, int, int], Losses, pa.Table]:
    """Check and count a part, and return one of its episodes for each rare or extreme thing that the sample lacks."""
    table, owner = reader.table(rows), reader.lots.hashes(rows)
    sampled = reader.lots.drawn(owner)
    reading, numbers = reader.reading(table), rows[ROW].to_numpy()
    episodes, kept = reading.episodes, sampled[np.searchsorted(numbers, table.frame.index)]
    steps = [episodes.first_steps[episodes.lengths.argmax()]]
    steps += [end(each) for each in (episodes.rewards, *episodes.actions.T) for end in (np.argmin, np.argmax)]
    wanted = np.searchsorted(numbers, [*reading.step_rows[steps], *table.frame.index[_unlike(table, kept)]])
    counts = len(episodes), len(episodes.actions), int(episodes.terminated.sum())
    return counts, reading.losses, rows.filter(np.isin(owner, owner[wanted]) & ~sampled)


def _unlike(table: Table, kept: Array) -> Array:
    """Return a row for each label, flag or value of a few that the kept rows lack."""
    roles, found = table.roles, [np.zeros(0, dtype=np.int64)]
    for name in (*roles.obs, *roles.action, *roles.reward, *roles.domain, *roles.terminated):
        cells = table.frame[name]
        if pd.api.types.is_numeric_dtype(cells) and cells.iloc[:_MOST_RARE].nunique() > _FEW_VALUES:
            continue
        codes, distinct = pd.factorize(cells)
        if len(distinct) <= _FEW_VALUES or not pd.api.types.is_numeric_dtype(distinct):
            unseen = np.flatnonzero(~np.isin(codes, codes[kept]))
            found.append(unseen[np.unique(codes[unseen], return_index=True)[1][:_MOST_RARE]])
    return np.concatenate(found)
