"""The one reader: users' tables to `Episodes`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from rayca.core.types import MAX_STAGES, Array, Column, Dropout, Episodes, Objection, Schema, concatenate, ragged_range
from rayca.data import assignment
from rayca.data.actions import action, taken_together
from rayca.data.cells import FILL_OR_DROP, Cells, cells_of
from rayca.data.columns import Columns, check_named
from rayca.data.incomplete import Losses, without_incomplete
from rayca.data.labels import encode_labels
from rayca.data.oddities import kept_as_codes, refuse_codes, refuse_totals, stray_text
from rayca.data.records import by_arm, finished_steps
from rayca.data.stages import by_stage
from rayca.data.table import Source, Table, load_table
from rayca.data.timeline import Timeline, find_timeline, require_key
from rayca.data.unused import unused_note
from rayca.data.writer import columns_for, to_frame
from rayca.errors import InputError, quoted

Sources = Source | Episodes | Table | list[Source | Episodes] | tuple[Source | Episodes, ...]
_ALL_IN_ONE_FILE = 0.01  # the chance under which that is no luck


@dataclass(frozen=True, eq=False)
class _Part:
    table: Table
    cells: dict[str, Cells]
    timeline: Timeline
    confounded: bool
    dropouts: tuple[Dropout, ...]
    losses: Losses


@dataclass(frozen=True, eq=False)
class Reading:
    """Episodes, with what must be known of the tables that they came from."""

    episodes: Episodes
    tables: tuple[Table, ...]
    timelines: tuple[Timeline, ...]
    one_series: bool  # some table has times but no episodes
    log_episodes: int  # so many come first, from the log, whether or not it is confounded
    objections: tuple[tuple[Objection, ...], ...]  # those that each source brought along
    losses: Losses  # of the first source, to --drop-incomplete

    def without_cells(self) -> Reading:
        """Let go of the tables' cells, which the episodes now hold."""
        return replace(self, tables=tuple(replace(each, frame=each.frame[[]].copy(), spare={}) for each in self.tables))

    @property
    def step_rows(self) -> Array:
        """The row of its file that each decision stands on."""
        pairs = zip(self.tables, self.timelines, strict=True)
        return np.concatenate([table.frame.index.to_numpy()[line.decisions] for table, line in pairs])


def read(
    log: Source | Episodes | Table | None, trial: Sources | None, columns: Columns, unconfounded: bool = False
) -> Reading:
    """Read a log and any trials together, so that they share their labels."""
    trials = [(each, "trial") for each in (trial if isinstance(trial, list | tuple) else [trial])]
    given = [(source, name) for source, name in ((log, "log"), *trials) if source is not None]
    if not given:
        raise InputError("there is no data.\nPass --log, --trial or both.")
    columns = columns.for_files(len(given))
    loaded = [_load(source, columns, name, unconfounded) for source, name in given]
    parts = [part for own in loaded for part in own]
    notes = [note for source, _ in given if isinstance(source, Episodes) for note in source.warnings]
    if not all(isinstance(source, Episodes | Table) for source, _ in given):
        present = (name for part in parts for name in (*part.table.header, *part.table.other_sheets))
        check_named(columns, list(dict.fromkeys(present)), parts[0].table.file)
    of_files = [note for part in parts for note in (*part.table.notes, *part.timeline.notes)] + _unused(parts)
    if one_decision := all(part.timeline.lengths.max() == 1 for part in parts):
        parts = _with_shared_covariates(parts, notes)
    notes += of_files
    _check_same_roles(parts)
    roles = parts[0].table.roles
    kind = columns.action_kind or declared_kind(given[0][0])
    observed = [
        _observation(_across(parts, "obs", at), [part.timeline for part in parts], notes)
        for at in range(len(roles.obs))
    ]
    acted = [part.timeline.acted for part in parts]
    steers = not one_decision and any(_is_measured(*each) for each in observed)
    taken = [action(_across(parts, "action", at), acted, kind, steers, notes) for at in range(len(roles.action))]
    notes += taken_together([column for column, _ in taken]) if one_decision else []
    sites = [_sites(_across(parts, "domain", 0)) for _ in roles.domain]
    schema = Schema(
        tuple(column for column, _ in observed),
        tuple(column for column, _ in taken),
        reward=roles.reward[0] if roles.reward else None,
        domain=sites[0][0] if sites else None,
    )
    rewards = _rewards(parts, notes) if roles.reward else []
    episodes = [
        _assemble(schema, part, [each[at] for _, each in taken], [each[at] for _, each in sites], rewards[at : at + 1])
        for at, part in enumerate(parts)
    ]
    observations = _observations([part.timeline for part in parts], [values for _, values in observed])
    tables = tuple(part.table for part in parts)
    whole = replace(
        concatenate(episodes),
        observations=observations,
        warnings=tuple(dict.fromkeys(notes)),
        files=np.repeat(np.arange(len(parts)), [len(each) for each in episodes]) if _pools_files(parts) else None,
        dropouts=_dropouts(parts, log is None),
    )
    return Reading(
        whole,
        tables,
        tuple(part.timeline for part in parts),
        one_series=not columns.one_step and any(table.roles.time and not table.roles.episode for table in tables),
        log_episodes=0 if log is None else len(episodes[0]),
        objections=tuple(
            source.objections if isinstance(source, Episodes) else ()
            for (source, _), own in zip(given, loaded, strict=True)
            for _ in own
        ),
        losses=parts[0].losses,
    )


def _load(source: Source | Episodes | Table, columns: Columns, name: str, unconfounded: bool) -> list[_Part]:
    """Today's arm of a roll-out is a log, however the file was given."""
    dropouts: tuple[Dropout, ...] = ()
    if isinstance(source, Episodes):
        dropouts, said = source.dropouts, {"assigned_by": columns.assigned_by}
        source, columns = to_frame(source), columns_for(source).model_copy(update=said | {"ignore": columns.ignore})
    parts = by_arm(finished_steps(load_table(source, columns, f"the {name}")))
    logs = [is_today or (name == "log" and len(parts) == 1) for _, is_today in parts]
    return [_part(table, is_log and not unconfounded, dropouts) for (table, _), is_log in zip(parts, logs, strict=True)]


def _part(table: Table, confounded: bool, dropouts: tuple[Dropout, ...]) -> _Part:
    as_given, columns = table, table.columns
    refuse_totals(table, cells := cells_of(table))
    table = assignment.counted_out(table) if table.roles.count else table
    table = by_stage(table) if columns.stage else table
    losses = Losses()
    if columns.drop_incomplete:
        table, losses = without_incomplete(table, table.columns)
        notes, dropout = losses.told(table)
        table, dropouts = replace(table, notes=(*table.notes, *notes)), (dropout,)
    cells = cells if table is as_given else cells_of(table)
    table = replace(table, notes=(*table.notes, *(note for each in cells.values() for note in kept_as_codes(each))))
    return _Part(table, cells, find_timeline(table, cells, table.columns), confounded, dropouts, losses)


def _dropouts(parts: Sequence[_Part], without_log: bool) -> tuple[Dropout, ...]:
    """A complete file is listed too, since the others' losses are held against it."""
    return tuple(
        each._replace(confounded=part.confounded, today=part.confounded or without_log or not at)
        for at, part in enumerate(parts)
        for each in part.dropouts or [Dropout(0, len(part.timeline.lengths))]
        if any(other.dropouts for other in parts)
    )


def _pools_files(parts: Sequence[_Part]) -> bool:
    return sum(not part.confounded for part in parts) > 1


def _unused(parts: Sequence[_Part]) -> list[str]:
    """Two files with the same spare columns get one note."""
    spare: dict[tuple[str, ...], list[Table]] = {}
    for table in (part.table for part in parts):
        used = set(table.roles.names)
        left = tuple(name for name in table.header if name not in used and not table.columns.ignores(name))
        spare.setdefault(left, []).append(table)
    notes = []
    for names, (table, *others) in spare.items():
        taken = {role for role, own in vars(table.roles).items() if own and role != "obs"}
        taken |= {role for role in vars(table.roles) if getattr(table.columns, role) is not None}
        later = table.header[table.header.index(table.roles.action[0]) :] if table.roles.action else []
        notes += unused_note(" and ".join(each.file for each in (table, *others)), "column", names, taken, later)
    return notes


def _is_measured(column: Column, values: list[Array]) -> bool:
    return column.labels is None and bool(np.nan_to_num(values[0][:1000] % 1).any())


def declared_kind(source: Source | Episodes) -> str | None:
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
    for role in ("obs", "action", "reward", "domain", "event"):
        for one, other in permutations(parts, 2):
            present = [name.casefold() for name in getattr(other.table.roles, role)]
            if absent := [name for name in getattr(one.table.roles, role) if name.casefold() not in present]:
                raise InputError(
                    f"{other.table.file}: there is no column {quoted(absent[0])}, which {one.table.file} has.\n"
                    f"Add it, or say which columns to use with --{role}."
                )


def _across(parts: Sequence[_Part], role: str, position: int) -> list[Cells]:
    return [part.cells[getattr(part.table.roles, role)[position]] for part in parts]


def _observation(parts: Sequence[Cells], lines: Sequence[Timeline], notes: list[str]) -> tuple[Column, list[Array]]:
    _refuse_identifier(parts)
    numeric = all(cells.is_numeric for cells in parts)
    for cells, line in zip(parts, lines, strict=True):
        if (gaps := _beyond_design(cells.gaps if numeric else cells.empty, line)).any():
            where = cells.table.where(int(gaps.argmax()), cells.name)
            notes.append(f"{where}: {gaps.sum():,} cells of the column, from here on, count as not recorded.")
    if not numeric:
        notes += stray_text(parts, list(map(_past_the_start, parts, lines)))
        return encode_labels(parts, [~cells.empty for cells in parts])
    cure = "Correct it, or name it with --missing if it means that nothing was recorded."
    values = [cells.finite(~cells.gaps, cure) for cells in parts]
    notes += [
        note
        for cells, numbers in zip(parts, values, strict=True)
        for note in refuse_codes(cells, numbers, "observation")
    ]
    return Column(parts[0].name), values


def _beyond_design(gaps: Array, line: Timeline) -> Array:
    """Leave out those of a stage at which a column is never recorded."""
    if not (gaps.any() and 1 < line.lengths.max() <= MAX_STAGES):
        return gaps
    stage = np.zeros(len(gaps), dtype=np.int64)
    stage[line.decisions] = 1 + ragged_range(0 * line.lengths, line.lengths)
    return gaps & ((np.bincount(stage, ~gaps) > 0)[stage] | gaps.all())


def _past_the_start(cells: Cells, line: Timeline) -> Array:
    """Return the filled cells, less a word such as "start" with which every episode begins."""
    rows, first = ~cells.empty, line.firsts
    rows[first] &= line.lengths.max() == 1 or not np.isnan(cells.numbers[first]).all()
    return rows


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


def _sites(parts: Sequence[Cells]) -> tuple[Column, list[Array]]:
    for cells in parts:
        require_key(cells)
    return encode_labels(parts, [~cells.empty for cells in parts])


def _observations(lines: Sequence[Timeline], columns: Sequence[Sequence[Array]]) -> Array:
    """Fill one array for all the files, as it is the largest. Each episode gets a final row, recorded or not."""
    ends = np.cumsum([line.lengths.sum() + len(line.lengths) for line in lines])
    observations = np.full((ends[-1], len(columns)), np.nan)
    for at, (line, own) in enumerate(zip(lines, np.split(observations, ends[:-1]), strict=True)):
        listed = np.ones(len(own), dtype=bool)
        listed[np.cumsum(line.lengths + 1) - 1] = (
            np.diff(line.starts, append=len(line.acted[line.order])) > line.lengths
        )
        for column, values in enumerate(columns):
            own[:, column][listed] = values[at][line.order]
    return observations


def _rewards(parts: Sequence[_Part], notes: list[str]) -> list[Array]:
    columns, lines = _across(parts, "reward", 0), [part.timeline for part in parts]
    rewards = [cells.finite(line.acted, FILL_OR_DROP, words=True) for cells, line in zip(columns, lines, strict=True)]
    for at, (cells, line) in enumerate(zip(columns, lines, strict=True)):
        is_foreign = partial(_is_foreign, line, rewards[at], rewards[:at] + rewards[at + 1 :])
        notes += refuse_codes(cells, rewards[at], "prize" if line.lengths.max() > 1 else "outcome", is_foreign)
    return rewards


def _is_foreign(line: Timeline, rewards: Array, elsewhere: Sequence[Array], value: float) -> bool:
    """Whether luck cannot explain why the other files lack a reward. One that ends episodes early is a real event."""
    if not elsewhere or any((each == value).any() for each in elsewhere):
        return False
    paid = rewards[line.decisions] == value
    paid[(np.cumsum(line.lengths) - 1)[line.lengths < line.lengths.max()]] = False
    own_share = len(paid) / (len(paid) + sum(np.count_nonzero(~np.isnan(each)) for each in elsewhere))
    return bool(own_share ** paid.sum() < _ALL_IN_ONE_FILE)


def _assemble(schema: Schema, part: _Part, taken: list[Array], sites: list[Array], rewards: list[Array]) -> Episodes:
    """Return all of a file's episodes but their observations."""
    line, roles, count = part.timeline, part.table.roles, len(part.timeline.starts)
    steps, decided = line.decisions, int(line.lengths.sum())
    chances = assignment.propensities(part.cells[roles.propensity[0]], line.acted) if roles.propensity else None
    return Episodes(
        schema,
        line.lengths,
        np.zeros((decided + count, 0)),
        taken[0][steps, None]
        if len(taken) == 1
        else np.reshape([each[steps] for each in taken], (-1, decided)).T.copy(),
        rewards[0][steps] if rewards else np.zeros(decided),
        line.terminated,
        np.full(count, part.confounded),
        sites[0][line.firsts].astype(np.int64) if sites else np.zeros(count, dtype=np.int64),
        propensities=None if chances is None else chances[steps],
        **_of_each_episode(schema, part, taken, rewards),
    )


def _of_each_episode(schema: Schema, part: _Part, taken: list[Array], rewards: list[Array]) -> dict[str, Any]:
    line, roles, found = part.timeline, part.table.roles, {}
    if not (roles.cluster or roles.weight or roles.event or roles.received):
        return {}
    firsts = line.firsts
    if (roles.event or roles.received) and (line.lengths.max() > 1 or taken[1:] or not rewards):
        raise InputError(
            f"{part.table.file}: --event and --received take one action a case, and its --reward.\n"
            "Give each case one row."
        )
    for name in roles.cluster:
        found["clusters"] = assignment.clusters(part.cells[name])[firsts]
    for name in roles.weight:
        found["weights"] = assignment.weights(part.cells[name], firsts)
    for name in roles.event:
        part.cells[roles.reward[0]].require(line.acted & (rewards[0] < 0), "{} is not a time", "Correct the cell.")
        found |= {"durations": rewards[0][firsts], "events": assignment.events(part.cells[name], line.acted)[firsts]}
    for name in roles.received:
        found["received"] = assignment.received(part.cells[name], line.acted, schema.actions[0], taken[0])[firsts]
    return found
