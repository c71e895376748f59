"""A search over settings: its space, the record of its trials, and the test of its winner on fresh seeds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rayca.core import store
from rayca.errors import InputError, choices, quoted
from rayca.experiment import results
from rayca.experiment.run import Run
from rayca.methods.latent import method as latent
from rayca.workflows.config import FitConfig, RunConfig, validated

_POLICY_KEYS = (
    "learner",
    "learner_steps",
    "env_runners",
    "action_grid",
    "augment_ratio",
    "caution",
    "beliefs",
    "discount",
)
_NOT_COMPARABLE = ("method", "bins", "horizon", "ensemble", "device", "sample_rows")
_SCORES = ("return", "js", "shd", "mse", "counterfactual_error", "spread", "heldout_error", "heldout_log_likelihood")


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
    algorithm: Literal["optuna", "random"] = "optuna"
    scheduler: Literal["asha"] | None = None
    trials: int = Field(16, ge=1, le=10_000)
    seed: int = Field(0, ge=0, lt=2**31)  # of the data and the fits that the search sees


def read_search(keys: Mapping[str, Any], cells: Sequence[RunConfig], seeds: Sequence[int], where: str) -> Search:
    search = validated(Search, keys, f"{where}, search")
    if len(cells) > 1:
        raise InputError(f"{where}: a search varies the keys of its space alone.\nRemove grid and cases.")
    if search.seed in seeds:
        raise InputError(
            f"{where}: the search's seed, {search.seed}, is among those that would judge its winner.\n"
            "Write seeds: {first: 1000, count: 10}."
        )
    if cells[0].method == "v-dqn" or cells[0].preference:
        raise InputError(f"{where}: a search scores a model on held-out episodes.\nRemove v-dqn or preference.")
    if search.scheduler and cells[0].method in latent.METHODS and cells[0].preset != "single":
        raise InputError(f"{where}: only preset=single reports while it trains.\nSet it, or remove the scheduler.")
    open_keys = [key for key in FitConfig.model_fields if key not in _POLICY_KEYS + _NOT_COMPARABLE]
    for key, values in search.space.items():
        if key not in open_keys:
            raise InputError(
                f"{where}, search: held-out data cannot choose {quoted(key)}. Put it in a grid.\n"
                f"{choices(key, open_keys)}"
            )
        for value in values.choice or values.uniform or values.log_uniform or ():
            validated(RunConfig, {key: value}, f"{where}, search")
    return search


def is_whole(key: str) -> bool:
    return str(results.SCHEMA.field(key).type) == "int64"


class Record:
    """A file for each finished trial, so that an interrupted search goes on where it stopped."""

    def __init__(self, folder: store.Location, search: Search, base: Run) -> None:
        identity = [search.model_dump(exclude={"trials"}), base.config.model_dump(exclude_defaults=True), base.data]
        name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        self.folder = store.join(store.absolute(folder), "search", name)

    def add(self, name: str, trial: dict[str, Any]) -> None:
        """A trial is its `settings`, its `scores` in order, whether it `stopped_early`, and any `error`."""
        store.write_atomically(store.join(self.folder, f"{name}.json"), json.dumps(trial).encode())

    @property
    def trials(self) -> list[dict[str, Any]]:
        return [store.read_json(file) for file in store.list_files(self.folder, ".json")]


def winner(trials: list[dict[str, Any]]) -> dict[str, Any]:
    whole = [trial for trial in trials if trial["scores"] and not trial["stopped_early"] and not trial["error"]]
    if not whole:
        cause = next((trial["error"] for trial in trials if trial["error"]), "every one was stopped")
        raise InputError(f"no trial of the search finished: {cause}\nChange its space.")
    return max(whole, key=lambda trial: trial["scores"][-1])


def summarise(trials: list[dict[str, Any]], arms: dict[str, list[Run]], folder: store.Location) -> dict[str, Any]:
    """Return what the search chose, and the mean scores of the winner and the default on the fresh seeds."""
    rows, best = results.read_rows(folder).set_index("run_id"), winner(trials)
    means = {name: rows.reindex([run.id for run in runs])[list(_SCORES)].mean().dropna() for name, runs in arms.items()}
    return {
        "trials": len(trials),
        "stopped_early": sum(trial["stopped_early"] for trial in trials),
        "failed": sum(bool(trial["error"]) for trial in trials),
        "winner": best["settings"],
        "validation_score": best["scores"][-1],
        "fresh_seeds": {name: scores.to_dict() for name, scores in means.items()},
    }
