"""The runs of one or more sweeps, arranged in cells and compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayca.core import store
from rayca.core.registry import METHODS, TASKS
from rayca.core.types import as_label
from rayca.errors import InputError, choices, printable, quoted
from rayca.experiment import results
from rayca.experiment.about import About, TaskFacts, read_about
from rayca.experiment.columns import measured_columns
from rayca.experiment.run import RunSettings, run_keys
from rayca.protocols.metric import MetricInfo
from rayca.report.statistics import holm, rank_biserial, wilcoxon
from rayca.tasks import make_task

ALPHA = 0.05
Cell = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Study:
    """A variant is a method, together with any of the `compared` keys that a run does not leave at its default."""

    rows: pd.DataFrame  # `method` names the variant, and `bare_method` its method
    errors: dict[str, str]
    about: About

    @classmethod
    def load(cls, folders: Sequence[store.Location], compare: Sequence[str] | None = None) -> Study:
        frames = [results.read_rows(folder) for folder in folders]
        for folder, frame in zip(folders, frames, strict=True):
            if frame.empty:
                raise InputError(
                    f"{printable(str(folder))}: it holds no finished runs.\nName the --out folder of a sweep."
                )
        about = read_about(folders)
        compare = [compare] if isinstance(compare, str) else compare
        about.compare = [key for key in dict.fromkeys(compare or about.compare) if key != "method"]
        rows = pd.concat(frames).drop_duplicates("run_id").sort_values("seed").reset_index(drop=True)
        rows = rows.reindex(columns=list(dict.fromkeys([*rows, *about.settings, *about.metrics])))
        rows = rows.fillna({key: value for key, value in about.settings.items() if value is not None})
        finished = set(rows["run_id"])
        errors = {run: text for each in folders for run, text in results.read_errors(each, finished).items()}
        about.compare += cls(rows, errors, about)._given_to_some()
        study = cls(rows.assign(bare_method=rows["method"]), errors, about)
        study._name_variants()
        return study

    def _given_to_some(self) -> list[str]:
        """Return the settings that vary on the same data, but not within every method. As cells they would not pair."""
        of_data = [key for key in self.keys if key == "data" or key in RunSettings.model_fields]
        own, found = [key for key in self.keys if key not in of_data], []
        for _, rows in self.cells(of_data):
            fewest = rows.groupby("method")[own].nunique(dropna=False).min()
            found += [key for key in own if fewest[key] == 1 < rows[key].nunique(dropna=False)]
        return list(dict.fromkeys(found))

    def _name_variants(self) -> None:
        rows = self.rows
        for key in self.about.compare:
            if key not in self.defaults or key == "seed":
                raise InputError(f"--by: there is no setting {quoted(key)}.\n{choices(key, self.defaults)}")
            default = self.defaults[key]
            rows["method"] += ["" if value == default else f", {key}={value}" for value in map(plain, rows[key])]
        # Rows of two families, or from before and after a change of code, are never pooled.
        for key, shown in (("family", None), ("algorithm_version", None), ("code", 6)):
            kinds = rows.groupby(["method", *self.keys], dropna=False)[key].transform("nunique", dropna=False)
            mixed = rows["method"].isin(rows["method"][kinds > 1]) & rows[key].notna()
            marks = zip(mixed, map(plain, rows[key]), strict=True)
            rows["method"] += [f", {key}={str(value)[:shown]}" * marked for marked, value in marks]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: key.default for name, key in run_keys().items()} | self.about.settings

    @cached_property
    def info(self) -> dict[str, MetricInfo]:
        info = measured_columns() | self.about.metrics
        return info | {"return": replace(info["return"], higher_is_better=not self.rows["minimise"].all())}

    def sign(self, metric: str, rows: pd.DataFrame) -> int:
        """Return 1 if higher is better in a cell, and otherwise -1."""
        return 1 if (not rows["minimise"].all() if metric == "return" else self.info[metric].higher_is_better) else -1

    def facts(self, task: str) -> TaskFacts:
        """A folder from before `study.json` held these has only built-in tasks to say anything about."""
        if task not in self.about.tasks:
            self.about.tasks[task] = TaskFacts.of(make_task(task)) if task in TASKS.built_in else TaskFacts()
        return self.about.tasks[task]

    @cached_property
    def keys(self) -> list[str]:
        """The settings that differ between runs, and so tell cells apart."""
        settings = dict.fromkeys(["task", "data", "expert", *self.defaults])
        within = ("method", "family", "seed", *self.about.compare)
        varying = [key for key in settings if key not in within and self.rows[key].nunique(dropna=False) > 1]
        if "problem" not in varying:
            return varying
        inside = self.rows.groupby("problem", dropna=False)[varying].nunique(dropna=False).max()
        return ["problem", *(key for key in varying if inside[key] > 1)]

    @cached_property
    def fixed(self) -> Cell:
        """The settings that all runs share, where they are not the defaults."""
        varying = ("method", "family", "seed", *self.about.compare, *self.keys)
        shared = {
            key: plain(self.rows[key].iloc[0])
            for key in self.defaults
            if key not in varying and self.rows[key].nunique(dropna=False) == 1
        }
        return {key: value for key, value in shared.items() if value != self.defaults[key]}

    @cached_property
    def methods(self) -> list[str]:
        """The first is compared with each of the others."""
        order = {name: at for at, name in enumerate(METHODS.built_in)}
        bare = dict(self.rows[["method", "bare_method"]].to_numpy())
        return sorted(bare, key=lambda name: (bare[name] != self.about.reference, order.get(bare[name], -1), name))

    @cached_property
    def metrics(self) -> list[str]:
        """Those to draw and test. Real steps are among them only where a method takes its own."""
        ranked = [name for name, info in self.info.items() if info.higher_is_better is not None]
        present = [name for name in ranked if self.rows[name].notna().any()]
        online = (self.rows["samples"].notna() & self.rows["episodes"].isna()).any()
        idle = {
            "samples": not online,
            **dict.fromkeys(["wrongly_adopted", "gain_adopted"], "adopt" not in set(self.rows["advice"])),
        }
        return sorted(
            (name for name in present if not idle.get(name)),
            key=lambda name: (name != "return", name not in self.about.metrics, name == "covered"),
        )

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
                    ahead = test["effect_size"] * self.sign(metric, rows) > 0  # by the ranks, as p is
                    outcome = "not shown to differ" if adjusted >= ALPHA else "better" if ahead else "worse"
                    found.append({"metric": metric, "cell": cell, **test, "p_holm": adjusted, "outcome": outcome})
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
        # A run has `gain_adopted` only where its gain is real, so gaps in that are no sign of missing runs.
        tests = [test for test in self.comparisons if test["metric"] != "gain_adopted"]
        if any(test["unpaired"] for test in tests):
            notes.append("Some seeds lack one of the methods; a test uses only the seeds that have both.")
        if len(self.methods) > 1 and not self.comparisons:
            notes.append("No two methods share a seed and a cell, so nothing could be tested.")
        families = Counter((test["metric"], *test["cell"].values()) for test in tests)
        if any(2.0 ** (1 - test["n"]) * families[test["metric"], *test["cell"].values()] > ALPHA for test in tests):
            notes.append(f"Some cells have too few seeds for every baseline's test to be able to reach p < {ALPHA}.")
        if self.rows["task"].isna().any():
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
