"""The runs of one or more sweeps, arranged in cells and compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayca.core import store
from rayca.core.types import as_label
from rayca.errors import InputError, choices, printable, quoted
from rayca.experiment import results
from rayca.report.statistics import holm, rank_biserial, wilcoxon
from rayca.workflows.config import RunConfig

ALPHA = 0.05
Cell = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    title: str
    source: str
    higher_is_better: bool


METRICS = {
    "return": Metric("Return", "measured in the true task", True),
    "js": Metric("Jensen-Shannon divergence", "between the model and the true task", False),
    "success": Metric("Share of successes", "measured in the true task", True),
    "samples": Metric("Real steps", "taken in the true task, or read from its files", False),
    "effect_error": Metric("Error of the effect", "against the whole randomised study", False),
    "effect_width": Metric("Width of the effect's interval", "as the fit states it", False),
    "covered": Metric("Coverage", "how often the stated 90% interval holds the truth", True),
    "shd": Metric("Structural Hamming distance", "between the recovered graph and the true one", False),
    "counterfactual_error": Metric("Counterfactual error (σ)", "against the true task's replayed noise", False),  # noqa: RUF001
    "mse": Metric("Mean squared error", "of one step, in the true task", False),
    "pcc": Metric("Correlation (PCC)", "with the true counterfactuals", True),
    "heldout_error": Metric("Relative error", 'of one step on held-out data, where "nothing changes" has 1', False),
    "heldout_log_likelihood": Metric("Log-likelihood per episode", "measured on held-out trial episodes", True),
}
_METHOD_ORDER = ("acamda-flow", "acamda", "augmented", "no-obs", "naive")


@dataclass(frozen=True, eq=False)
class Study:
    """A rival is a method, together with any of the `compared` keys that a run does not leave at its default."""

    rows: pd.DataFrame  # `method` names the rival
    errors: dict[str, str]
    compared: tuple[str, ...] = ()

    @classmethod
    def load(cls, folders: Sequence[store.Location], compare: Sequence[str] | None = None) -> Study:
        frames = [results.read_rows(folder) for folder in folders]
        for folder, frame in zip(folders, frames, strict=True):
            if frame.empty:
                raise InputError(
                    f"{printable(str(folder))}: it holds no finished runs.\nName the --out folder of a sweep."
                )
        rows = pd.concat(frames).drop_duplicates("run_id").sort_values("seed").reset_index(drop=True)
        finished = set(rows["run_id"])
        errors = {run: text for each in folders for run, text in results.read_errors(each, finished).items()}
        stored = (key for each in folders for key in results.read_compared(each))
        compared = tuple(key for key in dict.fromkeys(compare or stored) if key != "method")
        for key in compared:
            if key not in RunConfig.model_fields or key == "seed":
                raise InputError(f"--by: there is no setting {quoted(key)}.\n{choices(key, RunConfig.model_fields)}")
            default = RunConfig.model_fields[key].default
            rows["method"] += ["" if value == default else f", {key}={value}" for value in map(plain, rows[key])]
        return cls(rows, errors, compared)

    @cached_property
    def keys(self) -> list[str]:
        """The settings that differ between runs, and so tell cells apart."""
        settings = dict.fromkeys(["task", "data", "algorithm_version", "expert", *RunConfig.model_fields])
        within = ("method", "seed", *self.compared)
        return [key for key in settings if key not in within and self.rows[key].nunique(dropna=False) > 1]

    @cached_property
    def fixed(self) -> Cell:
        """The settings that all runs share, where they are not the defaults."""
        shared = {key: plain(self.rows[key].iloc[0]) for key in RunConfig.model_fields if key not in self.keys}
        return {
            key: value
            for key, value in shared.items()
            if key not in ("method", "seed", *self.compared) and value != RunConfig.model_fields[key].default
        }

    @cached_property
    def methods(self) -> list[str]:
        """The first is compared with each of the others."""
        order = {name: at for at, name in enumerate(_METHOD_ORDER)}
        return sorted(set(self.rows["method"]), key=lambda name: (order.get(name.partition(",")[0], len(order)), name))

    @cached_property
    def metrics(self) -> list[str]:
        present = [name for name in METRICS if self.rows[name].notna().any()]
        return [name for name in present if name != "samples" or "v-dqn" in self.methods]

    def cells(self, keys: Sequence[str] | None = None) -> Iterator[tuple[Cell, pd.DataFrame]]:
        keys = list(self.keys if keys is None else keys)
        if not keys:
            yield {}, self.rows
            return
        for values, rows in self.rows.groupby(keys, dropna=False):
            yield dict(zip(keys, map(plain, values), strict=True)), rows

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        """One test for each metric, cell and baseline. Holm's family is the baselines."""
        found = []
        for metric in self.metrics:
            for cell, rows in self.cells():
                scores = rows.pivot(index="seed", columns="method", values=metric).dropna(axis=1, how="all")
                family = list(self._against_baselines(scores))
                for test, adjusted in zip(family, holm([each["p_value"] for each in family]), strict=True):
                    found.append({"metric": metric, "cell": cell, **test, "p_holm": adjusted})
        return found

    def _against_baselines(self, scores: pd.DataFrame) -> Iterator[dict[str, Any]]:
        present = [name for name in self.methods if name in scores]
        for baseline in present[1:]:
            pairs = scores[[present[0], baseline]].dropna(how="all")
            ours, theirs = pairs.dropna().to_numpy().T
            if len(ours):
                yield {
                    "method": present[0],
                    "baseline": baseline,
                    "n": len(ours),
                    "unpaired": len(pairs) - len(ours),
                    "mean_difference": float(np.mean(ours - theirs)),
                    "effect_size": rank_biserial(ours, theirs),
                    "p_value": wilcoxon(ours, theirs),
                }

    @cached_property
    def warnings(self) -> list[str]:
        notes = []
        if self.errors:
            notes.append(f"{len(self.errors)} runs failed, and are missing from every figure and test.")
        if any(test["unpaired"] for test in self.comparisons):
            notes.append("Some seeds lack one of the methods; a test uses only the seeds that have both.")
        if len(self.methods) > 1 and not self.comparisons:
            notes.append("No two methods share a seed and a cell, so nothing could be tested.")
        families = Counter((test["metric"], *test["cell"].values()) for test in self.comparisons)
        if any(
            2.0 ** (1 - test["n"]) * families[test["metric"], *test["cell"].values()] > ALPHA
            for test in self.comparisons
        ):
            notes.append(f"Some cells have too few seeds for every baseline's test to be able to reach p < {ALPHA}.")
        if self.rows["data"].notna().any():
            notes.append(
                "Seeds split the same files again and again. A small p-value says that a difference is stable "
                "on these files, not that it holds for new data."
            )
        return notes


def plain(value: Any) -> Any:
    """Return a table's value as JSON would hold it."""
    return None if pd.isna(value) else value if isinstance(value, str) else as_label(value)


def cell_name(cell: Cell) -> str:
    shown = {key: value for key, value in cell.items() if value is not None} or dict.fromkeys(cell, "default")
    return ", ".join(f"{key} = {value}" for key, value in shown.items())


def outcome(test: dict[str, Any]) -> str:
    """Say how the method did against the baseline."""
    if test["p_holm"] >= ALPHA:
        return "not shown to differ"
    return "better" if (test["mean_difference"] > 0) == METRICS[test["metric"]].higher_is_better else "worse"
