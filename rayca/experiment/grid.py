"""A sweep's config, and the runs that it stands for."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from rayca.core.importing import look_in
from rayca.core.registry import ALWAYS
from rayca.core.settings import validated
from rayca.core.types import Episodes
from rayca.data.columns import Columns
from rayca.data.design.review import reviewed
from rayca.data.reader import Reading, read
from rayca.errors import InputError, choices, printable, quoted
from rayca.experiment.about import About, TaskFacts
from rayca.experiment.checks import check, keys_in_use, with_method
from rayca.experiment.columns import measured_columns, schema_of
from rayca.experiment.data import Files
from rayca.experiment.run import Run, RunSettings, run_config, run_keys
from rayca.experiment.search import Search, read_search
from rayca.experiment.yaml_file import merged, read_config
from rayca.tasks import make_task
from rayca.workflows.config import Config, Kinds, kinds_named_in, unused_warnings
from rayca.workflows.fit import check_reading

MAX_RUNS = 200_000


class _Seeds(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    first: int = Field(0, ge=0)
    count: int = Field(1, ge=1, le=MAX_RUNS)


class _DataColumns(Columns):
    unconfounded: bool = False


class _Sweep(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str | None = None
    data: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    grid: dict[str, Any] | None = None
    cases: list[dict[str, Any]] | None = Field(None, min_length=1)
    compare: list[str] | None = None
    search: dict[str, Any] | None = None
    seeds: Any = None
    metrics: list[str] | str = []
    reference: str | None = None
    keep: bool = False
    callbacks: list[str | dict[str, dict[str, Any] | None]] = []


@dataclass(frozen=True, eq=False)
class Grid:
    runs: list[Run]
    files: Files | None
    schema: pa.Schema
    about: About
    search: Search | None
    keep: bool
    callbacks: list[tuple[str, dict[str, Any]]]  # the name of each, and its arguments
    module_folders: tuple[str, ...]  # where the modules that it names may lie
    warnings: list[str]


def load_grid(config: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any]) -> Grid:
    """Expand a config into runs, having checked every one of them."""
    where = "the config" if isinstance(config, Mapping) else printable(str(config))
    keys = dict(config) if isinstance(config, Mapping) else read_config(Path(config))
    folders = (os.getcwd(), *([] if isinstance(config, Mapping) else [str(Path(config).resolve().parent)]))
    look_in(folders)
    sweep = validated(_Sweep, merged(keys, _as_config(overrides)), where)
    seeds = _seeds(sweep.seeds, where)
    points = _points(sweep, overrides, len(seeds), where)
    plugged_in = tuple(dict.fromkeys(kind for point in points for kind in kinds_named_in(point, where)))
    ends_are_stated = all(point.get("terminate_when") for point in points)
    reading = _read_data(sweep.data, where, ends_are_stated) if sweep.data else None
    files = Files(reading.episodes, reading.log_episodes) if reading else None
    cells = list(
        dict.fromkeys(_checked(run_config(point, where, plugged_in), reading, files, where) for point in points)
    )
    metrics = tuple(dict.fromkeys(name for name in _as_list(sweep.metrics) if name not in ALWAYS))
    search = None if sweep.search is None else read_search(sweep.search, cells, seeds, where)
    used = {key for cell in cells for key in keys_in_use(cell, files, search is not None)}
    given = {key for cell in cells for key, _ in cell.changed} | set(search.space if search else ())
    callbacks = [{each: None} if isinstance(each, str) else each for each in sweep.callbacks]
    return Grid(
        _runs(cells, seeds, files, metrics),
        files,
        schema_of(run_keys(plugged_in), measured_columns(metrics)),
        _about(sweep, cells, plugged_in, metrics, search, where),
        search,
        sweep.keep,
        [(name, arguments or {}) for each in callbacks for name, arguments in each.items()],
        folders,
        [*(files.episodes.warnings if files else ()), *unused_warnings(given, used, "This sweep")],
    )


def _points(sweep: _Sweep, overrides: Mapping[str, Any], seeds: int, where: str) -> list[dict[str, Any]]:
    axes = {key: _as_list(values) for key, values in (sweep.grid or {}).items()}
    cases = [
        {key: _as_list(values) for key, values in case.items() if key not in overrides} | axes
        for case in sweep.cases or [{}]
    ]
    _check_shape(sweep.settings or {}, cases, seeds, where)
    shared = {"task": sweep.task, **(sweep.settings or {})}
    return [shared | dict(zip(case, values, strict=True)) for case in cases for values in product(*case.values())]


def _checked(cell: Config, reading: Reading | None, files: Files | None, where: str) -> Config:
    if (cell["task"] is None) == (files is None):
        raise InputError(f"{where}: a sweep needs either task or data.\nGive one of the two.")
    try:
        cell = with_method(cell, files)
        if reading:
            check_reading(reading, cell)
        check(cell, files)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return cell


def _runs(cells: list[Config], seeds: Sequence[int], files: Files | None, metrics: tuple[str, ...]) -> list[Run]:
    """Runs with one seed and one task lie together, and those of one fit side by side, so that they share stages."""
    fits: dict[Config, list[Run]] = {}
    for cell in sorted(cells, key=lambda cell: cell["task"] or ""):
        run = Run.of(cell, files.fingerprint if files else make_task(cell["task"]).fingerprint, metrics)
        fits.setdefault(run.fit_config, []).append(run)
    ordered = [run for sharing in fits.values() for run in sharing]
    return [replace(run, config=run.config.but(seed=seed)) for seed in dict.fromkeys(seeds) for run in ordered]


def _about(
    sweep: _Sweep, cells: list[Config], plugged_in: Kinds, metrics: tuple[str, ...], search: Search | None, where: str
) -> About:
    keys, methods = run_keys(plugged_in), dict.fromkeys(cell["method"] for cell in cells)
    if unknown := [key for key in sweep.compare or () if key not in keys]:
        raise InputError(f"{where}, compare: there is no key {quoted(unknown[0])}.\n{choices(unknown[0], keys)}")
    if sweep.reference is not None and sweep.reference not in methods:
        raise InputError(
            f"{where}, reference: no run has the method {quoted(sweep.reference)}.\n{choices(sweep.reference, methods)}"
        )
    facts = {name: TaskFacts.of(make_task(name)) for name in {cell["task"] for cell in cells} - {None}}
    return About(
        compare=sweep.compare or list(search.space if search else ()),
        reference=sweep.reference,
        settings={name: key.default for name, key in keys.items() if name not in run_keys()},
        metrics={name: info for name, info in measured_columns(metrics).items() if name not in measured_columns()},
        tasks={name: facts[name] for name in sorted(facts) if facts[name] != TaskFacts()},
    )


def _as_config(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Place `--set` keys: a list goes in the grid, a value in the settings, and `a.b` in section `a`."""
    config: dict[str, Any] = {}
    for key, value in overrides.items():
        section, _, inner = key.partition(".")
        if key == "seeds":
            config[key] = {"count": value} if isinstance(value, int) else value
        elif key in ("keep", "metrics", "reference", "callbacks"):
            config[key] = value
        elif key == "compare":
            config[key] = _as_list(value)
        elif inner:
            config.setdefault(section, {})[inner] = value
        else:
            config.setdefault("grid" if isinstance(value, list | tuple | range) else "settings", {})[key] = value
    return config


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]


def _seeds(given: Any, where: str) -> Sequence[int]:
    if isinstance(given, list | tuple | range):
        return [validated(RunSettings, {"seed": seed}, where).seed for seed in given]
    seeds = validated(
        _Seeds, given if isinstance(given, Mapping) else {"count": 1 if given is None else given}, f"{where}, seeds"
    )
    return range(seeds.first, seeds.first + seeds.count)


def _check_shape(settings: Mapping[str, Any], cases: list[dict[str, list[Any]]], seeds: int, where: str) -> None:
    axes = {key for case in cases for key in case}
    if "seed" in settings or "seed" in axes:
        raise InputError(f'{where}: "seed" is not a setting.\nWrite seeds: {{first: 1000, count: 20}}.')
    if both := settings.keys() & axes:
        raise InputError(f"{where}: {quoted(min(both))} is in both settings and grid or cases.\nKeep one.")
    runs = seeds * sum(math.prod(map(len, case.values())) for case in cases)
    if not 1 <= runs <= MAX_RUNS:
        cure = "Split it into several sweeps." if runs else "Give every list at least one value."
        raise InputError(f"{where}: the grid has {runs:,} runs, and a sweep takes from 1 to {MAX_RUNS:,}.\n{cure}")


def _read_data(keys: Mapping[str, Any], where: str, ends_are_stated: bool) -> Reading:
    files = {key: value for key, value in keys.items() if key in ("log", "trial")}
    if not all(isinstance(file, str | os.PathLike | pd.DataFrame | Episodes | None) for file in files.values()):
        raise InputError(f"{where}, data: log and trial are each one file.\nWrite its path.")
    columns = validated(_DataColumns, {key: keys[key] for key in keys.keys() - files.keys()}, f"{where}, data")
    return reviewed(
        read(files.get("log"), files.get("trial"), columns, columns.unconfounded), ends_are_stated=ends_are_stated
    )
