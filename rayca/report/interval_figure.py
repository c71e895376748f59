"""The methods' estimates side by side, with their intervals."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from rayca.report.drawing import COLOURS, MARKERS, as_png, house_style

_MAX_ACTIONS = 8


def interval_figure(summary: dict[str, Any]) -> bytes:
    methods = {summary["method"]: summary, **summary["baselines"]}
    actions = sorted(summary["actions"], key=lambda name: -summary["actions"][name]["estimate"])[:_MAX_ACTIONS]
    with house_style():
        figure = Figure(figsize=(7, 1.3 + 0.55 * (1 + len(actions))), layout="constrained")
        axes = figure.subplots()
        for index, (method, found) in enumerate(methods.items()):
            values = [found["policy"], *(found["actions"][name] for name in actions)]
            rows = [row + 0.2 * (index - (len(methods) - 1) / 2) for row in range(len(values))]
            low, high, estimate = ([value[key] for value in values] for key in ("low", "high", "estimate"))
            axes.hlines(rows, low, high, color=COLOURS[index], linewidth=3, alpha=0.55)
            axes.plot(estimate, rows, MARKERS[index], color=COLOURS[index], label=method, markersize=5)
        axes.set_yticks(
            range(1 + len(actions)), ["the policy", *(textwrap.fill(f"always {name[:40]}", 24) for name in actions)]
        )
        axes.invert_yaxis()
        axes.set_xlabel(f"total {summary['data']['reward']}"[:80])
        axes.grid(axis="x", alpha=0.25)
        figure.legend(loc="outside upper center", ncols=3)
        return as_png(figure)
