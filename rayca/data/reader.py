"""The one reader: users' tables to `Episodes`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Column, Episodes, Schema, concatenate
from rayca.data import design
from rayca.data.cells import Cells
from rayca.data.columns import Columns, OneOfTwo, check_named
from rayca.data.labels import encode_labels
from rayca.data.oddities import far_off
from rayca.data.table import Source, Table, load_table
from rayca.data.timeline import Timeline, find_timeline
from rayca.data.writer import columns_for, to_frame
from rayca.errors import InputError, quoted

_MAX_DISCRETE_NUMBERS = 20
_FILL = "Fill the cell or remove that episode."


@dataclass(frozen=True, eq=False)
class _Part:
    table: Table
    cells: dict[str, Cells]
    timeline: Timeline
    confounded: bool


@dataclass(frozen=True, eq=False)
class Reading:
    """Episodes, with what must be known of the tables that they came from."""

    episodes: Episodes
    tables: tuple[Table, ...]
    timelines: tuple[Timeline, ...]
    one_series: bool  # some table has times but no episodes
    log_episodes: int = 0  # so many come first, from the log, whether or not it is confounded

    def without_cells(self) -> Reading:
        """Let go of the tables' cells, which the episodes now hold."""
        return replace(self, tables=tuple(replace(each, frame=each.frame[[]].copy()) for each in self.tables))

    @property
    def step_rows(self) -> Array:
        """The row of its file that each decision stands on."""
        pairs = zip(self.tables, self.timelines, strict=True)
        return np.concatenate([table.frame.index.to_numpy()[line.decisions] for table, line in pairs])


def read(
    log: Source | Episodes | None, trial: Source | Episodes | None, columns: Columns, unconfounded: bool = False
) -> Reading:
    """Read a log and a trial together, so that they share their labels."""
    given = [(source, name) for source, name in ((log, "log"), (trial, "trial")) if source is not None]
    if not given:
        raise InputError("there is no data.\nPass --log, --trial or both.")
    columns = OneOfTwo.model_validate(dict(columns), extra="ignore") if given[1:] else columns
    parts = [_load(source, columns, name, name == "log" and not unconfounded) for source, name in given]
    notes = [note for source, _ in given if isinstance(source, Episodes) for note in source.warnings]
    if not all(isinstance(source, Episodes) for source, _ in given):
        check_named(
            columns, list(dict.fromkeys(name for part in parts for name in part.table.header)), parts[0].table.file
        )
    if all(part.timeline.lengths.max() == 1 for part in parts):
        parts = _with_shared_covariates(parts, notes)
    _check_same_roles(parts)
    roles = parts[0].table.roles
    kind = columns.action_kind or _declared_kind(given[0][0])
    observed = [_observation(_across(parts, "obs", at), notes) for at in range(len(roles.obs))]
    acted = [part.timeline.acted for part in parts]
    taken = [_action(_across(parts, "action", at), acted, kind) for at in range(len(roles.action))]
    everywhere = [np.ones(len(rows), dtype=bool) for rows in acted]
    sites = [_filled_labels(_across(parts, "domain", 0), everywhere) for _ in roles.domain]
    schema = Schema(
        tuple(column for column, _ in observed),
        tuple(column for column, _ in taken),
        reward=roles.reward[0] if roles.reward else None,
        domain=sites[0][0] if sites else None,
    )
    episodes = [
        _assemble(
            schema,
            part,
            [each[at] for _, each in taken],
            [each[at] for _, each in sites],
            bool(columns.propensity),
            notes,
        )
        for at, part in enumerate(parts)
    ]
    observations = _observations([part.timeline for part in parts], [values for _, values in observed])
    tables = tuple(part.table for part in parts)
    return Reading(
        replace(concatenate(episodes), observations=observations, warnings=tuple(dict.fromkeys(notes))),
        tables,
        tuple(part.timeline for part in parts),
        one_series=not columns.one_step and any(table.roles.time and not table.roles.episode for table in tables),
        log_episodes=0 if log is None else len(episodes[0]),
    )


def _load(source: Source | Episodes, columns: Columns, name: str, confounded: bool) -> _Part:
    if isinstance(source, Episodes):
        source, columns = to_frame(source), columns_for(source)
    table = load_table(source, columns, f"the {name}")
    cells = {column: Cells(table, column) for column in table.roles.names}
    return _Part(table, cells, find_timeline(table, cells, columns.one_step), confounded)


def _declared_kind(source: Source | Episodes) -> str | None:
    """Episodes have been read before, and keep the kind that their actions were given."""
    if not isinstance(source, Episodes):
        return None
    kinds = {"continuous" if column.labels is None else "discrete" for column in source.schema.actions}
    return kinds.pop() if len(kinds) == 1 else None


def _with_shared_covariates(parts: Sequence[_Part], notes: list[str]) -> list[_Part]:
    """What one file alone records is, to the other, one more hidden thing."""
    shared = set.intersection(*({name.casefold() for name in part.table.roles.obs} for part in parts))
    kept = []
    for part in parts:
        table, names = part.table, part.table.roles.obs
        if own := [quoted(name) for name in names if name.casefold() not in shared]:
            notes.append(f"Only {table.file} records {', '.join(own)}, so the fit and its policy do without.")
        roles = replace(table.roles, obs=tuple(name for name in names if name.casefold() in shared))
        kept.append(replace(part, table=replace(table, roles=roles)))
    return kept


def _check_same_roles(parts: Sequence[_Part]) -> None:
    for role in ("obs", "action", "reward", "domain"):
        for one, other in zip(parts, reversed(parts), strict=True):
            present = [name.casefold() for name in getattr(other.table.roles, role)]
            if absent := [name for name in getattr(one.table.roles, role) if name.casefold() not in present]:
                raise InputError(
                    f"{other.table.file}: there is no column {quoted(absent[0])}, which {one.table.file} has.\n"
                    f"Add it, or say which columns to use with --{role}."
                )


def _across(parts: Sequence[_Part], role: str, position: int) -> list[Cells]:
    return [part.cells[getattr(part.table.roles, role)[position]] for part in parts]


def _observation(parts: Sequence[Cells], notes: list[str]) -> tuple[Column, list[Array]]:
    _refuse_identifier(parts)
    numeric = all(cells.is_numeric for cells in parts)
    for cells in parts:
        if (gaps := cells.gaps if numeric else cells.empty).any():
            where = cells.table.where(int(gaps.argmax()), cells.name)
            notes.append(f"{where}: {gaps.sum():,} cells of the column, from here on, count as not recorded.")
    if not numeric:
        return encode_labels(parts, [~cells.empty for cells in parts])
    cure = "Correct it, or leave the cell empty if nothing was recorded."
    values = [cells.finite(~cells.gaps, cure) for cells in parts]
    notes += [note for cells, numbers in zip(parts, values, strict=True) for note in far_off(cells, numbers)]
    return Column(parts[0].name), values


def _refuse_identifier(parts: Sequence[Cells]) -> None:
    """An identifier never repeats, and is text, or whole numbers that rise or lie close together."""
    cells = max(parts, key=lambda each: len(each.series))
    if len(cells.series) < 50 or not cells.series.iloc[:1000].astype(str).is_unique:
        return
    if cells.is_numeric:
        values = cells.numbers
        if not np.isfinite(values).all() or (values % 1).any():
            return
        if np.ptp(values) > 20 * len(values) and (np.diff(values) <= 0).any():
            return
    if len(cells.factorised[1]) == len(cells.series):
        raise InputError(
            f"{cells.table.file}, column {quoted(cells.name)}: every row has its own value, as an identifier does.\n"
            "A policy can learn nothing from it: leave it out of --obs."
        )


def _action(parts: Sequence[Cells], acted: Sequence[Array], kind: str | None) -> tuple[Column, list[Array]]:
    pairs = list(zip(parts, acted, strict=True))
    if kind == "discrete" or (kind is None and not all(_only_numbers(*pair) for pair in pairs)):
        return _filled_labels(parts, acted)
    values = [cells.finite(rows, _FILL) for cells, rows in pairs]
    if kind is None:
        distinct = np.unique(np.concatenate([each[rows] for each, rows in zip(values, acted, strict=True)]))
        if len(distinct) <= _MAX_DISCRETE_NUMBERS:
            return encode_labels(parts, acted)
    return Column(parts[0].name), values


def _only_numbers(cells: Cells, rows: Array) -> bool:
    """Doses of 5, 10 and "none" are labels, but "NA" among them is a fault."""
    called_none = not cells.typed and any(str(cell).strip().lower() == "none" for cell in cells.factorised[1])
    return cells.is_numeric and not (called_none and (cells.gaps & rows).any())


def _filled_labels(parts: Sequence[Cells], rows: Sequence[Array]) -> tuple[Column, list[Array]]:
    for cells, needed in zip(parts, rows, strict=True):
        cells.require(needed & cells.empty, "{} needs a value", _FILL)
    return encode_labels(parts, rows)


def _observations(lines: Sequence[Timeline], columns: Sequence[Sequence[Array]]) -> Array:
    """Fill one array for all the files, as it is the largest. Each episode gets a final row, recorded or not."""
    ends = np.cumsum([line.lengths.sum() + len(line.lengths) for line in lines])
    observations = np.full((ends[-1], len(columns)), np.nan)
    for at, (line, own) in enumerate(zip(lines, np.split(observations, ends[:-1]), strict=True)):
        listed = np.ones(len(own), dtype=bool)
        listed[np.cumsum(line.lengths + 1) - 1] = np.diff(line.starts, append=len(line.acted)) > line.lengths
        for column, values in enumerate(columns):
            own[:, column][listed] = values[at][line.order]
    return observations


def _assemble(
    schema: Schema, part: _Part, taken: list[Array], sites: list[Array], named: bool, notes: list[str]
) -> Episodes:
    """Return all of a file's episodes but their observations. `named` says that the user named the propensities."""
    line, roles, count = part.timeline, part.table.roles, len(part.timeline.starts)
    steps, decided = line.decisions, int(line.lengths.sum())
    rewards = [part.cells[name].finite(line.acted, _FILL, words=True) for name in roles.reward]
    notes += far_off(part.cells[roles.reward[0]], rewards[0], alone=True) if rewards else []
    chances = (
        design.propensities(part.cells[roles.propensity[0]], line.acted, named, notes) if roles.propensity else None
    )
    return Episodes(
        schema,
        line.lengths,
        np.zeros((decided + count, 0)),
        np.column_stack([values[steps] for values in taken]) if taken[1:] else taken[0][steps, None],
        rewards[0][steps] if rewards else np.zeros(decided),
        line.terminated,
        np.full(count, part.confounded),
        sites[0][line.order][line.starts].astype(np.int64) if sites else np.zeros(count, dtype=np.int64),
        propensities=None if chances is None else chances[steps],
        clusters=design.clusters(part.cells[roles.cluster[0]])[line.order][line.starts] if roles.cluster else None,
    )
