"""A study's tables, and their CSV, Markdown and LaTeX."""

from __future__ import annotations

import re

import pandas as pd

from rayca.core.registry import TRIAL_ALONE
from rayca.data.writer import without_formulas
from rayca.errors import printable
from rayca.report.statistics import mean_interval, size_to_reach
from rayca.report.study import Study, plain
from rayca.report.wording import number


def summary_table(study: Study) -> pd.DataFrame:
    """Return a row for each metric, cell and method: the mean and the interquartile mean, with 95% intervals."""
    names = ["mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"]
    rows = [
        {"metric": metric, **cell, "method": method, "seeds": len(values)}
        | dict(zip(names, (*mean_interval(values), *mean_interval(values, trim=0.25)), strict=True))
        for cell, runs in study.cells()
        for method in study.methods
        for metric in study.metrics
        if len(values := runs[metric].to_numpy()[(runs["method"] == method) & runs[metric].notna()])
    ]
    return pd.DataFrame(rows)


def mean_table(study: Study, metric: str, across: str = "method") -> pd.DataFrame:
    """Return a metric's means, with a column for each value of `across` and a row for each of the other settings."""
    runs = study.rows.dropna(subset=metric)
    keys = [key for key in (*study.keys, "method") if key != across and runs[key].nunique(dropna=False) > 1]
    means = runs.assign(metric=metric).groupby(["metric", *keys, across], dropna=False)[metric].mean().unstack()
    return means.rename(columns=plain).reset_index()


def comparison_table(study: Study) -> pd.DataFrame:
    rows = [{"metric": test["metric"], **test["cell"], **test} for test in study.comparisons]
    return pd.DataFrame(rows).drop(columns="cell", errors="ignore")


def saved_table(study: Study) -> pd.DataFrame:
    """Return how large a trial alone needs to match the first method's mean, at each size of trial.

    Where it never does, `no_obs_needs` is the largest size tried, and `at_least` is true.
    """
    rows, method = [], study.methods[0]
    if method == TRIAL_ALONE or TRIAL_ALONE not in study.methods or "trial_episodes" not in study.keys:
        return pd.DataFrame()
    metric = study.metrics[0]
    for cell, runs in study.cells([key for key in study.keys if key != "trial_episodes"]):
        means = runs.pivot_table(metric, "trial_episodes", "method").reindex(columns=[method, TRIAL_ALONE]).dropna()
        means *= study.sign(metric, runs)
        for size, goal in means[method].items():
            needed = size_to_reach(means.index.to_numpy(), means[TRIAL_ALONE].to_numpy(), goal)
            shown = round(needed or means.index[-1])
            found = {"no_obs_needs": shown, "saved": shown - int(size), "at_least": needed is None}
            rows.append({"metric": metric, **cell, "trial_episodes": int(size), **found})
    return pd.DataFrame(rows)


def as_files(table: pd.DataFrame) -> dict[str, bytes]:
    """Return the table in each format, by extension."""
    latex = (
        as_text(table)
        .to_latex(index=False, escape=True)
        .replace("<", r"\textless{}")
        .replace(">", r"\textgreater{}")
        .replace("[", "{[}")
    )
    texts = {"csv": without_formulas(table).to_csv(index=False), "md": as_markdown(table), "tex": latex}
    return {extension: text.encode() for extension, text in texts.items()}


def as_markdown(table: pd.DataFrame) -> str:
    lines = [[str(name) for name in table], *as_text(table).to_numpy()]
    cells = [[re.sub(r"([\\|<>*`$&\[\]]|\b_|_\b)", r"\\\1", cell) for cell in line] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in (cells[0], ["---"] * len(cells[0]), *cells[1:]))


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def text(value: object) -> str:
        if isinstance(value, float) and not value.is_integer():
            return "" if pd.isna(value) else number(value)
        return "" if pd.isna(value) else printable(str(plain(value)))

    return table.astype(object).map(text)
