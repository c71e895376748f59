"""A search over settings: its space, the record of its trials, and the test of its winner on fresh seeds."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rayca.core import store
from rayca.core.settings import validated
from rayca.errors import InputError, choices, quoted
from rayca.experiment import results
from rayca.experiment.columns import measured_columns
from rayca.experiment.run import Run, digest, run_keys
from rayca.protocols.method import Watchable
from rayca.workflows.config import Config, Key, declared

_Class = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]


class Range(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    choice: list[bool | int | float | str] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_of_them(self) -> Range:
        limits = self.uniform or self.log_uniform
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of uniform, log_uniform and choice")
        if limits and (limits[0] >= limits[1] or (self.log_uniform and limits[0] <= 0)):
            raise ValueError("give the low end first, and keep a log_uniform range above zero")
        return self


class Search(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    space: dict[str, Range] = Field(min_length=1)
    algorithm: Literal["optuna", "random"] | _Class | dict[_Class, dict[str, Any]] = "optuna"
    scheduler: Literal["asha"] | _Class | dict[_Class, dict[str, Any]] | None = None
    trials: int = Field(16, ge=1, le=10_000)
    seed: int = Field(0, ge=0, lt=2**31)  # of the data and the fits that the search sees


def read_search(keys: Mapping[str, Any], cells: Sequence[Config], seeds: Sequence[int], where: str) -> Search:
    search = validated(Search, keys, f"{where}, search")
    if len(cells) > 1:
        raise InputError(f"{where}: a search varies the keys of its space alone.\nRemove grid and cases.")
    if search.seed in seeds:
        raise InputError(
            f"{where}: the search's seed, {search.seed}, is among those that would judge its winner.\n"
            "Write seeds: {first: 1000, count: 10}."
        )
    base, method = cells[0], cells[0].method
    if method.needs_task or base["preference"]:
        raise InputError(
            f"{where}: a search scores a model on held-out episodes.\nRemove preference, or change method."
        )
    if search.scheduler and not (isinstance(method, Watchable) and method.reports_early(base.settings)):
        raise InputError(
            f"{where}: with these settings {base['method']} reports no score while it trains.\n"
            "Remove the scheduler. The latent model reports at preset=single."
        )
    own = searchable(base)
    for key, values in search.space.items():
        if key not in own:
            raise InputError(
                f"{where}, search: held-out data cannot choose {quoted(key)} for {base['method']}. Put it in a grid.\n"
                f"{choices(key, own)}"
            )
        for value in values.choice or values.uniform or values.log_uniform or ():
            base.but(f"{where}, search", **{key: value})
    return search


def searchable(config: Config) -> dict[str, Key]:
    """A built-in key is open to any method, though only those that declare it will notice."""
    return {name: key for name, key in (run_keys() | declared(config.method.settings)).items() if key.searchable}


def coerced(base: Config, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as their keys' types have them: YAML reads 1e-3 as text."""
    changed = base.but(**settings)
    return {key: changed[key] for key in settings}


class Record:
    """A file for each finished trial, so that an interrupted search goes on where it stopped."""

    def __init__(self, folder: store.Location, search: Search, base: Run) -> None:
        identity: list[Any] = [search.model_dump(exclude={"trials"}), dict(base.config.changed), base.data]
        identity += [base.version, base.code] if base.version > 1 or base.code else []
        self.root, self.base = store.absolute(folder), base.config
        self.folder = store.join(self.root, "search", digest(identity, 12))

    def add(self, name: str, trial: dict[str, Any]) -> None:
        """A trial is its `settings`, its `scores` in order, whether it `stopped_early`, and any `error`."""
        store.write_atomically(store.join(self.folder, f"{name}.json"), json.dumps(trial).encode())

    @property
    def trials(self) -> list[dict[str, Any]]:
        trials = map(store.read_json, store.list_files(self.folder, ".json"))
        return [trial | {"settings": coerced(self.base, trial["settings"])} for trial in trials]


def winner(trials: list[dict[str, Any]]) -> dict[str, Any]:
    whole = [trial for trial in trials if trial["scores"] and not trial["stopped_early"] and not trial["error"]]
    if not whole:
        cause = next((trial["error"] for trial in trials if trial["error"]), "every one was stopped")
        raise InputError(f"no trial of the search finished: {cause}\nChange its space.")
    return max(whole, key=lambda trial: trial["scores"][-1])


def summarise(trials: list[dict[str, Any]], arms: dict[str, list[Run]], folder: store.Location) -> dict[str, Any]:
    """Return what the search chose, and the mean scores of the winner and the default on the fresh seeds."""
    rows, best = results.read_rows(folder).set_index("run_id"), winner(trials)
    columns = measured_columns(arms["default"][0].metrics)
    shown = [name for name, info in columns.items() if info.higher_is_better is not None or name == "spread"]
    means = {name: rows.reindex([run.id for run in runs], columns=shown).mean().dropna() for name, runs in arms.items()}
    return {
        "trials": len(trials),
        "stopped_early": sum(trial["stopped_early"] for trial in trials),
        "failed": sum(bool(trial["error"]) for trial in trials),
        "winner": best["settings"],
        "validation_score": best["scores"][-1],
        "fresh_seeds": {name: scores.to_dict() for name, scores in means.items()},
    }
