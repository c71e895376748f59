"""A sweep's heatmaps: a metric over log and trial sizes, the cells that policies visit, and recovered graphs."""

from __future__ import annotations

import json
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from rayca.report.drawing import house_style, note_omitted
from rayca.report.study import ALPHA, Study, cell_name

SIZES = ("log_episodes", "trial_episodes")
_MAX_ROWS, _MAX_COLUMNS = 8, 6


def spans_both_sizes(study: Study) -> bool:
    return all(key in study.keys and study.rows[key].nunique() > 2 for key in SIZES)


def size_heatmaps(study: Study, metric: str) -> Figure:
    """Return, for each other setting, a row: each method's mean, then the first method's lead over each other one."""
    settings = list(study.cells([key for key in study.keys if key not in SIZES]))
    cells = settings[:_MAX_ROWS]
    first, *baselines = study.methods
    log, trial = (sorted(study.rows[key].dropna().astype(int).unique()) for key in SIZES)
    grid = pd.MultiIndex.from_product([study.methods, log, trial])
    means = np.array([rows.groupby(["method", *SIZES])[metric].mean().reindex(grid) for _, rows in cells])
    means = means.reshape(len(cells), -1, len(log), len(trial))
    leads = (means[:, :1] - means[:, 1:]) * np.reshape([study.sign(metric, rows) for _, rows in cells], (-1, 1, 1, 1))
    reach = np.nanmax(np.abs(leads), initial=1e-9)
    with house_style():
        figure = Figure(figsize=(1 + 2.1 * (2 * len(baselines) + 1), 1 + 1.9 * len(cells)), layout="constrained")
        panels = figure.subplots(len(cells), 2 * len(baselines) + 1, sharex=True, sharey=True, squeeze=False)
        for row, (cell, _), levels, gaps in zip(panels, cells, means, leads, strict=True):
            for axes, values in zip(row, levels, strict=False):
                level = axes.imshow(
                    values, origin="lower", aspect="auto", vmin=np.nanmin(means), vmax=np.nanmax(means), cmap="cividis"
                )
            for axes, values, baseline in zip(row[len(levels) :], gaps, baselines, strict=True):
                lead = axes.imshow(values, origin="lower", aspect="auto", vmin=-reach, vmax=reach, cmap="RdBu")
                marked = [
                    (trial.index(test["cell"][SIZES[1]]), log.index(test["cell"][SIZES[0]]))
                    for test in study.comparisons
                    if (test["metric"], test["baseline"]) == (metric, baseline)
                    and test["p_holm"] < ALPHA
                    and cell.items() <= test["cell"].items()
                    and None not in map(test["cell"].get, SIZES)
                ]
                axes.plot(*np.reshape(marked, (-1, 2)).T, "o", ms=3, color="black", mec="white", mew=0.4)
            row[0].set_ylabel(textwrap.fill(cell_name(cell), 22) + "\nlog episodes", fontsize=9)
        for axes, title in zip(panels[0], [*study.methods, *(f"lead over {name}" for name in baselines)], strict=True):
            axes.set_title(title, fontsize=10)
        for axes in panels[-1]:
            axes.set_xticks(range(len(trial)), map(str, trial), rotation=90)
            axes.set_xlabel("trial episodes", fontsize=9)
        panels[0, 0].set_yticks(range(len(log)), map(str, log))
        figure.colorbar(
            level, ax=panels[:, : len(study.methods)], location="top", label=study.info[metric].title, aspect=40
        )
        if baselines:
            label = f"blue: {first} is better; dot: p < {ALPHA}"
            figure.colorbar(lead, ax=panels[:, len(study.methods) :], location="top", label=label, aspect=27)
        note_omitted(figure, len(cells), len(settings))
        return figure


def visit_heatmaps(study: Study) -> Figure | None:
    """Return where each method's policy is seen, in a task whose observations are positions."""
    observed = [(cell, rows) for cell, rows in study.cells() if rows["observed"].notna().any()]
    cells = [(cell, rows) for cell, rows in observed if study.facts(rows["task"].iloc[0]).positions]
    if not cells:
        return None
    settings, cells = len(cells), cells[:: -(-len(cells) // _MAX_COLUMNS)]
    seen = [[_positions(study, rows[rows["method"] == method]) for _, rows in cells] for method in study.methods]
    places = [place for _, rows in cells for place in study.facts(rows["task"].iloc[0]).positions.values()]
    shape = np.max(places, axis=0) + 1
    with house_style():
        figure = Figure(figsize=(1.2 + 1.6 * len(cells), 0.7 + 1.6 * len(seen)), layout="constrained")
        panels = figure.subplots(len(seen), len(cells), squeeze=False)
        for (row, column), axes in np.ndenumerate(panels):
            values = np.full(shape, np.nan)
            for place, share in seen[row][column].items():
                values[place] = share
            image = axes.imshow(values, cmap="cividis", norm=PowerNorm(0.5, 0, 0.4))
            axes.set(xticks=[], yticks=[], ylabel="" if column else textwrap.fill(study.methods[row], 16))
            axes.set_title("" if row else textwrap.fill(cell_name(cells[column][0]), 22), fontsize=8)
        figure.colorbar(image, ax=panels, label="share of steps; white: never", shrink=0.8, extend="max")
        note_omitted(figure, len(cells), settings, "Evenly spaced,")
        return figure


def _positions(study: Study, runs: pd.DataFrame) -> dict[tuple[int, int], float]:
    shares = pd.DataFrame([json.loads(text) for text in runs["observed"].dropna()]).sum()
    places = study.facts(runs["task"].iloc[0]).positions if len(runs) else {}
    found = {places[label]: share for label, share in shares.items() if label in places}
    return {place: share / sum(found.values()) for place, share in found.items()}


def graph_heatmaps(study: Study) -> Figure | None:
    """Return each task's true graph, above how often each edge was recovered."""
    runs = study.rows.dropna(subset=["edges", "task"])
    runs = runs.loc[[study.facts(task).edges is not None for task in runs["task"]]]
    graphs = runs.drop_duplicates(["task", "seed", "steps", "lasso_strength"]).groupby("task")["edges"]
    if not len(graphs):
        return None
    with house_style():
        figure = Figure(figsize=(1.2 + 2.1 * len(graphs), 4.6), layout="constrained")
        panels = figure.subplots(2, len(graphs), squeeze=False)
        for (name, texts), (above, below) in zip(graphs, panels.T, strict=True):
            task = study.facts(name)
            causes, effects = list(task.causes), list(task.effects)
            found = [{tuple(edge) for edge in json.loads(text)} for text in texts]
            for axes, edges in ((above, [set(task.edges or ())]), (below, found)):
                shares = [
                    [np.mean([(cause, effect) in each for each in edges]) for cause in causes] for effect in effects
                ]
                image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
                _label(axes, causes if axes is below else [], effects)
            above.set_title(name, fontsize=10)
        panels[0, 0].set_ylabel("true")
        panels[1, 0].set_ylabel("recovered")
        figure.colorbar(image, ax=panels, label="share of seeds", shrink=0.7)
        return figure


def _label(axes: Axes, causes: list[str], effects: list[str]) -> None:
    axes.set_xticks(range(len(causes)), causes, rotation=90, fontsize=8)
    axes.set_yticks(range(len(effects)), effects, fontsize=8)
    axes.spines[:].set_visible(True)
