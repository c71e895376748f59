"""The curves of particular kinds of study."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

from matplotlib.figure import Figure

from rayca.protocols.findings import Findings, Survival, Value
from rayca.report.drawing import COLOURS, as_png, house_style


def study_figures(found: Findings) -> dict[str, bytes]:
    reward, figures = str(found.data and found.data.reward)[:40], {}
    if found.survival:
        figures["survival"] = _survival(found.survival, reward)
    if curve := found.gain_curve:
        budgets = [100 * each.budget for each in curve]
        figures["gain"] = band_figure(budgets, curve, "budget, in % of the cases", f"gain in {reward}", zero=True)
    if (points := found.response_curve) and found.data:
        figures["response"] = band_figure([each.dose for each in points], points, min(found.data.actions)[:40], reward)
    if bias := found.sensitivity:
        odds = [each.odds for each in bias.bounds]
        figures["bias"] = band_figure(odds, bias.bounds, "odds ratio of what is hidden", "improvement", zero=True)
    return figures


def band_figure(places: Sequence[float], values: Sequence[Value], across: str, up: str, zero: bool = False) -> bytes:
    with house_style():
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        axes = figure.subplots()
        low, high = zip(*(each.limits or (each.estimate,) * 2 for each in values), strict=True)
        axes.fill_between(places, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        axes.plot(places, [each.estimate for each in values], color=COLOURS[0])
        if zero:
            axes.axhline(0, color="black", linewidth=0.6)
        axes.set(xlabel=across, ylabel=up)
        return as_png(figure)


def _survival(curves: Survival, time: str) -> bytes:
    with house_style():
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.subplots()
        lines = [
            axes.plot(curves.times, each, color=colour)[0]
            for each, colour in zip(curves.shares.values(), cycle(COLOURS))
        ]
        axes.set(xlabel=time, ylabel="share without the event", ylim=(0, 1.02))
        figure.legend(lines, [name[:25] for name in curves.shares], loc="outside upper center", ncols=4)
        return as_png(figure)
