"""A large folder of Parquet files, which is read file by file where the work is done."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rayca.core.types import Array, Episodes, stream
from rayca.core.workers import parallel_map
from rayca.data.columns import Columns, find_roles
from rayca.data.parquet import Piece, check_alike, open_parquet, pieces
from rayca.data.reader import Reading, Sources, read
from rayca.data.table import Named, Source, Table, load_table
from rayca.data.translate import with_labels_of
from rayca.errors import InputError, printable

_FEW_VALUES, _MOST_RARE = 64, 1000


@dataclass(frozen=True, eq=False)
class Folder:
    files: tuple[Piece, ...]
    columns: Columns
    episodes: int = 0
    steps: int = 0
    sampled: int = 0  # the episodes that stand for it in a reading, where they come first
    possible: Episodes | None = None  # the reading's, and one more for each rare thing that a model must know of

    def read(self, at: int) -> Reading:
        return read(None, self.files[at], self.columns)


def read_with_folder(
    log: Source | Episodes | None, trial: Sources | None, columns: Columns, unconfounded: bool, most_rows: int
) -> tuple[Reading, Folder | None]:
    """Read as `read` does, but of a log that is a folder with more than `most_rows` rows, keep a uniform sample."""
    files = pieces(log) if isinstance(log, str | Path) else []
    rows = sum(file.rows for file in files)
    if len(files) < 2 or rows <= most_rows or not _check_whole(str(log), columns):
        return read(log, trial, columns, unconfounded), None
    folder = Folder(tuple(files), columns)
    samples = parallel_map(_sample, (folder, most_rows / rows), range(len(files)))
    _check_keys(files, [each.keys for each in samples])
    uniform, rare = ([getattr(each, name) for each in samples] for name in ("uniform", "rare"))
    reading, wider = (
        read(
            Named(pd.concat(frames, ignore_index=True), f"a sample of {printable(str(log))}"),
            trial,
            columns,
            unconfounded,
        )
        for frames in (uniform, uniform + rare)
    )
    reading = replace(reading, episodes=with_labels_of(reading.episodes, wider.episodes.schema))
    count, steps = (sum(getattr(each, name) for each in samples) for name in ("count", "steps"))
    return reading, replace(folder, episodes=count, steps=steps, sampled=reading.log_episodes, possible=wider.episodes)


def _check_whole(folder: str, columns: Columns) -> bool:
    """Refuse files that disagree. Return whether it can be sampled, as a series and a table of counts cannot."""
    data = open_parquet(folder)
    header = [name.strip() for name in data.schema.names]
    roles = find_roles(columns, header, printable(folder))
    check_alike(data, [name for name in data.schema.names if name.strip() in roles.names])
    return bool(roles.episode or columns.one_step or not roles.time) and not roles.count


@dataclass(frozen=True, eq=False)
class _Sample:
    uniform: pd.DataFrame  # rows as the file has them
    rare: pd.DataFrame
    count: int
    steps: int
    keys: Array  # a hash of each episode's key


def _sample(shared: tuple[Folder, float], at: int) -> _Sample:
    """Give every episode of a file the same chance, and set one apart for each rare thing that those lack."""
    folder, share = shared
    episodes, table = folder.read(at).episodes, load_table(folder.files[at], folder.columns)
    keys = np.zeros(0, dtype=np.uint64)
    if table.roles.episode:
        keys = pd.util.hash_pandas_object(
            table.frame[[*table.roles.domain, *table.roles.episode]], index=False
        ).to_numpy()
    owner = pd.factorize(keys)[0] if len(keys) else np.arange(len(table.frame))
    count, rng = owner.max() + 1, stream(at, "sample")
    kept = (rng.permutation(count) < max(at == 0, int(share * count + rng.random())))[owner]
    rare = np.isin(owner, [np.bincount(owner).argmax(), *owner[_unlike(table, kept)]]) & ~kept
    rows = pd.DataFrame(
        {name: table.column(name, np.flatnonzero(kept | rare)) for name in table.header if name in table.names}
    )
    apart = rare[kept | rare]
    return _Sample(rows[~apart], rows[apart], len(episodes), len(episodes.actions), pd.unique(keys))


def _unlike(table: Table, kept: Array) -> Array:
    """Return a row for each label, flag or value of a few that the kept rows lack."""
    roles, found = table.roles, [np.zeros(0, dtype=np.int64)]
    for name in (*roles.obs, *roles.action, *roles.reward, *roles.domain, *roles.terminated):
        codes, distinct = pd.factorize(table.frame[name])
        if len(distinct) <= _FEW_VALUES or not pd.api.types.is_numeric_dtype(distinct):
            unseen = np.flatnonzero(~np.isin(codes, codes[kept]))
            found.append(unseen[np.unique(codes[unseen], return_index=True)[1][:_MOST_RARE]])
    return np.concatenate(found)


def _check_keys(files: list[Piece], keys: list[Array]) -> None:
    joined, owners = np.concatenate(keys), np.repeat(np.arange(len(keys)), [len(each) for each in keys])
    order = np.argsort(joined, kind="stable")
    if len(twice := np.flatnonzero(np.diff(joined[order]) == 0)):
        one, other = (printable(files[owners[order[twice[0] + step]]].path) for step in (0, 1))
        raise InputError(
            f"{other}: one of its episodes is in {one} too, and a large folder is read file by file.\n"
            "Keep each episode in one file, and give different episodes different ids."
        )
