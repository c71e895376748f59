"""A learner's return against the steps that it has trained for."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rayca.protocols.findings import Curve
from rayca.report.drawing import COLOURS, as_png, house_style, note_omitted
from rayca.report.study import Study, cell_name

_MAX_PANELS = 12
_STEPS = "steps of training, without those that scored checkpoints"


def fit_curves(curves: Mapping[str, Curve]) -> bytes:
    with house_style():
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        axes = figure.subplots()
        for colour, (name, points) in zip(COLOURS, curves.items(), strict=False):
            axes.plot(*np.reshape(points, (-1, 2)).T, label=name, color=colour, marker=".")
        axes.set(xlabel=_STEPS, ylabel="Return")
        axes.legend()
        return as_png(figure)


def sweep_curves(study: Study) -> Figure | None:
    """Return a panel for each cell, with each seed's curve and their mean. Runs that share a fit share a curve."""
    keys = [key for key in study.keys if key not in ("domain", "test_episodes")]
    cells = [
        (cell, runs.drop_duplicates(["method", "seed", "curves"]))
        for cell, rows in study.cells(keys)
        if len(runs := rows.dropna(subset="curves"))
    ]
    if not cells:
        return None
    panels = cells[:_MAX_PANELS]
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with house_style():
        figure = Figure(figsize=(7 if columns == 1 else 10, 3.2 * rows + 0.7), layout="constrained")
        legend: dict[str, Any] = {}
        for position, (cell, runs) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, position + 1)
            points = pd.DataFrame(
                (f"{method}: {name}", run, steps, score)
                for run, method, text in runs[["run_id", "method", "curves"]].to_numpy()
                for name, curve in json.loads(text).items()
                for steps, score in curve
            )
            for label, lines in points.groupby(0) if len(points) else ():
                colour = legend[label].get_color() if label in legend else COLOURS[len(legend) % len(COLOURS)]
                for _, line in lines.groupby(1):
                    axes.plot(line[2], line[3], color=colour, alpha=0.2, linewidth=0.8)
                (legend[label],) = axes.plot(lines.groupby(2)[3].mean(), color=colour, marker=".")
            axes.set(xlabel=_STEPS, ylabel="Return")
            axes.set_title(textwrap.fill(cell_name(cell), 55), fontsize=10)
        figure.legend(legend.values(), list(legend), loc="outside upper center", ncols=2)
        note_omitted(figure, len(panels), len(cells))
        return figure
