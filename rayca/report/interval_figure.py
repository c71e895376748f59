"""The methods' estimates side by side, with their intervals."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from rayca.protocols.findings import Findings
from rayca.report.drawing import COLOURS, MARKERS, as_png, house_style
from rayca.report.wording import side_by_side

_MAX_ACTIONS = 8


def interval_figure(found: Findings) -> bytes:
    methods, own = side_by_side(found)[0], found.actions or {}
    actions = sorted(own, key=lambda name: own[name].estimate, reverse=not found.minimise)[:_MAX_ACTIONS]
    with house_style():
        figure = Figure(figsize=(7, 1.3 + 0.55 * (1 + len(actions))), layout="constrained")
        axes = figure.subplots()
        for index, ((method, each), colour, marker) in enumerate(zip(methods.items(), COLOURS, MARKERS, strict=False)):
            values = [each.policy, *map((each.actions or {}).get, actions)]
            shift = 0.6 / len(methods) * (index - (len(methods) - 1) / 2)
            drawn = [
                (row + shift, it.estimate, *(it.limits or [it.estimate] * 2)) for row, it in enumerate(values) if it
            ]
            rows, estimate, low, high = np.reshape(drawn, (-1, 4)).T
            axes.hlines(rows, low, high, color=colour, linewidth=3, alpha=0.55)
            axes.plot(estimate, rows, marker, color=colour, label=method, markersize=5)
        axes.set_yticks(
            range(1 + len(actions)), ["the policy", *(textwrap.fill(f"always {name[:40]}", 24) for name in actions)]
        )
        axes.invert_yaxis()
        axes.set_xlabel(f"total {found.data and found.data.reward}"[:80])
        axes.grid(axis="x", alpha=0.25)
        figure.legend(loc="outside upper center", ncols=3)
        return as_png(figure)
