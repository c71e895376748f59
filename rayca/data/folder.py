"""A large folder of Parquet files, which is read file by file where the work is done."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rayca.core.types import Array, Episodes, stream
from rayca.core.workers import parallel_map
from rayca.data.columns import Columns
from rayca.data.parquet import Piece, pieces
from rayca.data.reader import Reading, Sources, read
from rayca.data.table import Source
from rayca.data.writer import columns_for, to_frame
from rayca.errors import InputError, printable

_FEW_VALUES = 64


@dataclass(frozen=True, eq=False)
class Folder:
    files: tuple[Piece, ...]
    columns: Columns
    episodes: int = 0
    steps: int = 0
    sampled: int = 0  # the episodes that stand for it in a reading, where they come first

    def read(self, at: int) -> Reading:
        return read(None, self.files[at], self.columns)


def read_with_folder(
    log: Source | Episodes | None, trial: Sources | None, columns: Columns, unconfounded: bool, most_rows: int
) -> tuple[Reading, Folder | None]:
    """Read as `read` does, but of a log that is a folder with more than `most_rows` rows, keep only a sample."""
    files = pieces(log) if isinstance(log, str | Path) else []
    rows = sum(file.rows for file in files)
    if len(files) < 2 or rows <= most_rows:
        return read(log, trial, columns, unconfounded), None
    folder = Folder(tuple(files), columns)
    samples = parallel_map(_sample, (folder, most_rows / rows), range(len(files)))
    _check_keys(files, [each.keys for each in samples])
    names = columns_for(samples[0].episodes)
    frames = [to_frame(each.episodes) for each in samples]
    for frame, first in zip(frames, np.cumsum([0, *(len(each.episodes) for each in samples)]), strict=False):
        frame[names.episode] += first
    sample = read(None, pd.concat(frames), names.model_copy(update={"action_kind": columns.action_kind})).episodes
    notes = tuple(note for each in samples for note in each.episodes.warnings)[:5]
    reading = read(replace(sample, warnings=notes), trial, columns, unconfounded)
    sizes = {name: sum(getattr(each, name) for each in samples) for name in ("steps", "count")}
    reading = replace(reading, one_series=reading.one_series or samples[0].one_series)
    return reading, replace(folder, episodes=sizes["count"], steps=sizes["steps"], sampled=len(sample))


@dataclass(frozen=True, eq=False)
class _Sample:
    episodes: Episodes
    count: int
    steps: int
    keys: Array  # a hash of each episode's key
    one_series: bool


def _sample(shared: tuple[Folder, float], at: int) -> _Sample:
    """Take a random share of a file's episodes, and one for each rare thing that the model must know can happen."""
    folder, share = shared
    reading = folder.read(at)
    episodes, table = reading.episodes, reading.tables[0]
    kept = stream(at, "sample").random(len(episodes)) < share
    kept[[episodes.lengths.argmax(), episodes.terminated.argmax()]] = True
    of_row = np.repeat(np.arange(len(episodes)), episodes.lengths + 1)
    for values, owners in (
        *((column, of_row) for column in episodes.observations.T),
        *((column, episodes.episode_of_step) for column in (*episodes.actions.T, episodes.rewards)),
        (episodes.domains, np.arange(len(episodes))),
    ):
        unseen = ~np.isin(values, known := pd.unique(values[kept[owners]])) & ~np.isnan(values)
        if (known == known.round()).all() or len(known) < _FEW_VALUES:
            kept[owners[unseen][np.unique(values[unseen], return_index=True)[1][:1000]]] = True
    keyed = table.frame[[*table.roles.domain, *table.roles.episode]] if table.roles.episode else None
    keys = np.zeros(0) if keyed is None else pd.util.hash_pandas_object(keyed.drop_duplicates(), index=False).to_numpy()
    return _Sample(episodes.select(kept), len(episodes), len(episodes.actions), keys, reading.one_series)


def _check_keys(files: list[Piece], keys: list[Array]) -> None:
    joined, owners = np.concatenate(keys), np.repeat(np.arange(len(keys)), [len(each) for each in keys])
    order = np.argsort(joined, kind="stable")
    if len(twice := np.flatnonzero(np.diff(joined[order]) == 0)):
        one, other = (printable(files[owners[order[twice[0] + step]]].path) for step in (0, 1))
        raise InputError(
            f"{other}: one of its episodes is in {one} too, and a large folder is read file by file.\n"
            "Keep each episode in one file, and give different episodes different ids."
        )
