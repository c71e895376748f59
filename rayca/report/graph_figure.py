"""A causal graph as arrows, and as its adjacency matrix."""

from __future__ import annotations

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayca.protocols.graph import Graph
from rayca.report.drawing import COLOURS, as_png, house_style


def graph_figure(graph: Graph) -> bytes:
    size = min(14.0, max(3.6, 1.6 + 0.3 * len(graph.causes)))
    with house_style():
        figure = Figure(figsize=(2.7 * size, size), layout="constrained")
        arrows, matrix = figure.subplots(1, 2)
        _draw_arrows(arrows, graph)
        image = matrix.imshow(
            np.ma.masked_where(~graph.adjacency, graph.strength), cmap="viridis_r", vmin=0, vmax=1, aspect="auto"
        )
        matrix.set_xticks(
            range(len(graph.causes)), map(_short, graph.causes), rotation=45, ha="right", rotation_mode="anchor"
        )
        matrix.set_yticks(range(len(graph.effects)), map(_short, graph.effects))
        matrix.set(xlabel="cause, now", ylabel="effect, at the next step")
        matrix.set_xticks(np.arange(len(graph.causes)) + 0.5, minor=True)
        matrix.set_yticks(np.arange(len(graph.effects)) + 0.5, minor=True)
        matrix.grid(which="minor", color="#dddddd")
        matrix.tick_params(which="minor", length=0)
        figure.colorbar(image, label="strength", shrink=0.7)
        return as_png(figure)


def _draw_arrows(axes: Axes, graph: Graph) -> None:
    """Time runs from left to right, so that self-edges and feedback need no loops."""
    for x, names, side in ((-0.03, graph.causes, "right"), (1.03, graph.effects, "left")):
        for row, name in enumerate(names):
            axes.text(x, row, _short(name), ha=side, va="center")
    for effect, cause in np.argwhere(graph.adjacency):
        style = {
            "arrowstyle": "-|>",
            "color": COLOURS[0] if cause < len(graph.effects) else COLOURS[4],
            "linewidth": 0.7 + 2.3 * graph.strength[effect, cause],
            "linestyle": "-" if graph.stability[effect, cause] >= 0.9 else "--",
        }
        axes.annotate("", (1, effect), (0, cause), arrowprops=style)
    axes.set(xlim=(-0.1, 1.1), ylim=(len(graph.causes) - 0.5, -0.5))
    axes.set_title("now  →  the next step\n(thick: strong; dashed: stability under 0.9)", fontsize=9)
    axes.set_axis_off()


def _short(name: str) -> str:
    return textwrap.shorten(name, 30, placeholder="...") if " " in name else name[:30]
