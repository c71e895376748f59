"""A sweep's config, and the runs that it stands for."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from rayca.core.types import Episodes
from rayca.data.columns import Columns
from rayca.data.reader import Reading, read
from rayca.errors import InputError, choices, printable, quoted
from rayca.experiment.run import Run, check
from rayca.experiment.search import Search, read_search
from rayca.experiment.yaml_file import merged, read_config
from rayca.methods.structural.method import default_method
from rayca.tasks import make_task
from rayca.workflows.collect import collect
from rayca.workflows.config import RunConfig, validated
from rayca.workflows.fit import check_learner, check_reading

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


@dataclass(frozen=True, eq=False)
class Grid:
    runs: list[Run]
    data: Episodes | None
    compare: list[str] | None = None  # the keys that, with the method, tell the report's rivals apart
    search: Search | None = None


def load_grid(config: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any]) -> Grid:
    """Expand a config into runs, having checked every one of them."""
    where = "the config" if isinstance(config, Mapping) else printable(str(config))
    keys = dict(config) if isinstance(config, Mapping) else read_config(Path(config))
    sweep = validated(_Sweep, merged(keys, _as_config(overrides)), where)
    settings, seeds = sweep.settings or {}, _seeds(sweep.seeds, where)
    axes = {key: _as_list(values) for key, values in (sweep.grid or {}).items()}
    cases = [
        {key: _as_list(values) for key, values in case.items() if key not in overrides} | axes
        for case in sweep.cases or [{}]
    ]
    _check_shape(settings, cases, len(seeds), where)
    if unknown := [key for key in sweep.compare or () if key not in RunConfig.model_fields]:
        raise InputError(
            f"{where}, compare: there is no key {quoted(unknown[0])}.\n{choices(unknown[0], RunConfig.model_fields)}"
        )
    reading = _read_data(sweep.data, where) if sweep.data else None
    data, cells = reading.episodes if reading else None, []
    for point in (dict(zip(case, values, strict=True)) for case in cases for values in product(*case.values())):
        cell = validated(RunConfig, {"task": sweep.task, **settings, **point}, where)
        if (cell.task is None) == (data is None):
            raise InputError(f"{where}: a sweep needs either task or data.\nGive one of the two.")
        try:
            method = cell.method or (default_method(data) if data else _default_method(cell.task))
            cells.append(cell.model_copy(update={"method": method}))
            if reading:
                check_reading(reading, method)
            check_learner(cell, method)
            check(cells[-1], data)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    fingerprint = data.fingerprint() if data else None
    # Runs with one seed and one task lie together, and those of one fit side by side, so that they share stages.
    fits: dict[RunConfig, list[RunConfig]] = {}
    for cell in sorted(dict.fromkeys(cells), key=lambda cell: cell.task or ""):
        fits.setdefault(Run(cell).fit_config, []).append(cell)
    runs = [
        Run(cell.model_copy(update={"seed": seed}), fingerprint or make_task(cell.task or "").fingerprint)
        for seed in dict.fromkeys(seeds)
        for sharing in fits.values()
        for cell in sharing
    ]
    search = None if sweep.search is None else read_search(sweep.search, cells, seeds, where)
    return Grid(runs, data, sweep.compare or (list(search.space) if search else None), search)


def _as_config(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Place `--set` keys: a list goes in the grid, a value in the settings, and `a.b` in section `a`."""
    config: dict[str, Any] = {}
    for key, value in overrides.items():
        section, _, inner = key.partition(".")
        if key == "seeds":
            config[key] = {"count": value} if isinstance(value, int) else value
        elif inner:
            config.setdefault(section, {})[inner] = value
        else:
            config.setdefault("grid" if isinstance(value, list | tuple | range) else "settings", {})[key] = value
    return config


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]


def _seeds(given: Any, where: str) -> Sequence[int]:
    if isinstance(given, list | tuple | range):
        return [validated(RunConfig, {"seed": seed}, where).seed for seed in given]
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


def _read_data(keys: Mapping[str, Any], where: str) -> Reading:
    files = {key: value for key, value in keys.items() if key in ("log", "trial")}
    if not all(isinstance(file, str | os.PathLike | pd.DataFrame | Episodes | None) for file in files.values()):
        raise InputError(f"{where}, data: log and trial are each one file.\nWrite its path.")
    columns = validated(_DataColumns, {key: keys[key] for key in keys.keys() - files.keys()}, f"{where}, data")
    return read(files.get("log"), files.get("trial"), columns, columns.unconfounded)


@cache
def _default_method(task: str) -> str:
    return default_method(collect(make_task(task), episodes=64))
