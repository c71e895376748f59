"""Held-out episodes beside the model's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rayca.protocols.findings import Reproduced
from rayca.report.drawing import COLOURS, as_png, house_style


def reproduction_figure(panels: Sequence[Reproduced]) -> bytes:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with house_style():
        figure = Figure(figsize=(7 if columns == 1 else 9, 0.5 + 2.6 * rows), layout="constrained")
        for position, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, position + 1)
            lines = [
                axes.plot(values, np.linspace(0, 1, len(values)), color=colour, ls=style, linewidth=2)[0]
                for values, colour, style in ((panel.observed, "#000000", "-"), (panel.model, COLOURS[1], "--"))
            ]
            axes.set(xlabel=panel.what[:60], ylabel="" if position % columns else "share at or below")
        figure.legend(lines, ["held-out data", "the model"], loc="outside upper center", ncols=2)
        return as_png(figure)
