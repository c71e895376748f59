"""The effect that the trial shows, against the effect that was predicted."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rayca.protocols.findings import Benefit
from rayca.report.drawing import COLOURS, as_png, house_style


def benefit_figure(points: Sequence[Benefit], evidence: str) -> bytes:
    rows = [(it.predicted, it.observed.estimate, it.observed.low, it.observed.high) for it in points]
    (predicted, observed, low, high), effect = np.array(rows, dtype=float).T, points[0].observed
    with house_style():
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.subplots()
        axes.axhline(0, color="black", linewidth=0.6)
        axes.plot(predicted, predicted, "--", color=COLOURS[-1], label="if the predictions are right")
        axes.vlines(predicted, low, high, color=COLOURS[0], linewidth=3, alpha=0.55)
        axes.plot(predicted, observed, "o", color=COLOURS[0], label=f"in the {evidence}")
        axes.set_xlabel(f"predicted effect of {effect.action[:25]} against {effect.versus[:25]}")
        axes.set_ylabel("measured effect")
        figure.legend(loc="outside upper center", ncols=2)
        return as_png(figure)
