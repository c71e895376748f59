"""Learning curves: one metric against one swept setting, a line for each method."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayca.report.drawing import COLOURS, MARKERS, house_style, note_omitted
from rayca.report.statistics import mean_interval
from rayca.report.study import ALPHA, Cell, Study, cell_name, plain

_MAX_PANELS = 24


def learning_curves(study: Study, metric: str) -> Figure:
    """Return a panel for each combination of the settings that are not on the x axis."""
    along = _x_axis(study)
    cells = [
        (cell, rows)
        for cell, rows in study.cells([key for key in study.keys if key != along])
        if rows[metric].notna().any()
    ]
    panels = cells[:_MAX_PANELS]
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with house_style():
        figure = Figure(
            figsize=(7 if columns == 1 else 10, (5 if along == "problem" else 3.4) * rows + 0.5), layout="constrained"
        )
        legend: dict[str, Any] = {}
        for position, (cell, runs) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, position + 1)
            _draw_panel(axes, study, metric, along, cell, runs)
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
        figure.legend(
            legend.values(),
            list(legend),
            loc="outside upper center",
            ncols=4 if max(map(len, legend)) < 16 else 1 + columns,
        )
        note_omitted(figure, len(panels), len(cells))
        return figure


def is_comparable(study: Study, metric: str) -> bool:
    """Each problem has a scale of its own. With one method on each, only a yes or no is worth one axis."""
    alone = study.keys == ["problem"] and study.rows.groupby("problem", dropna=False)["method"].nunique().max() == 1
    return not alone or bool(study.rows[metric].dropna().isin([0, 1]).all())


def _x_axis(study: Study) -> str | None:
    sizes: list[str] = [key for key in ("trial_episodes", "log_episodes") if key in study.keys]
    numeric = [key for key in study.keys if pd.api.types.is_numeric_dtype(study.rows[key])]
    ranked = ["problem", *sizes, *sorted(numeric, key=lambda key: -study.rows[key].nunique()), "domain", *study.keys]
    return next((key for key in ranked if key in study.keys), None)


def _draw_panel(axes: Axes, study: Study, metric: str, along: str | None, cell: Cell, runs: pd.DataFrame) -> None:
    settings = runs[along] if along else pd.Series("", index=runs.index)
    ticks = [plain(value) for value in pd.factorize(settings, sort=True, use_na_sentinel=False)[1]]
    targets = [name for task in runs["task"].dropna().unique() for name in study.facts(task).targets]
    ticks.sort(key=lambda tick: targets.index(tick) if along == "domain" and tick in targets else -1)
    codes, joined = np.array([ticks.index(plain(value)) for value in settings]), pd.api.types.is_numeric_dtype(settings)
    present = [method for method in study.methods if runs[metric][runs["method"] == method].notna().any()]
    for index, method in enumerate(study.methods):
        scores = runs[metric].where(runs["method"] == method)
        groups = {at: scores[codes == at].dropna().to_numpy() for at in range(len(ticks))}
        x = np.array([at for at, values in groups.items() if len(values)])
        if not len(x):
            continue
        mean, low, high = np.transpose([mean_interval(groups[at]) for at in x])
        style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
        shift = (0.04 if joined else 0.6 / len(present)) * (present.index(method) - (len(present) - 1) / 2)
        axes.plot(x + shift, mean, label=method, markersize=5, ls="-" if joined else "", **style)
        axes.vlines(x + shift, low, high, color=style["color"], alpha=0.45, linewidth=3)
        significant = [
            ticks.index(test["cell"].get(along, ""))
            for test in study.comparisons
            if (test["metric"], test["baseline"]) == (metric, method)
            and test["p_holm"] < ALPHA
            and cell.items() <= test["cell"].items()
        ]
        heights = np.full(len(significant), 0.98 + 0.05 * (index if joined else 1))
        axes.plot(
            np.add(significant, 0 if joined else shift),
            heights,
            ls="",
            ms=5,
            mfc="none",
            clip_on=not significant,  # an empty line that is not clipped would upset the layout
            transform=axes.get_xaxis_transform(),
            **style,
        )
    axes.set_xticks(
        range(len(ticks)),
        ["default" if tick is None else str(tick) for tick in ticks],
        fontsize=8 if len(ticks) > 8 else None,
        rotation=90 if along == "problem" and len(ticks) > 4 else 0,
    )
    axes.set(xlabel=along or "", ylabel=study.info[metric].title, xlim=(-0.4, len(ticks) - 0.6))
    axes.set_title(textwrap.fill(cell_name(cell), 55), fontsize=10, pad=10 * (len(study.methods) if joined else 2))
    axes.grid(axis="y", alpha=0.25)
