"""One episode of a controller in its model."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from rayca.report.drawing import COLOURS, as_png, house_style


def loop_figure(courses: Mapping[str, Sequence[float]], actions: Mapping[str, str]) -> bytes:
    with house_style():
        rows = -(-len(courses) // 2)
        figure = Figure(figsize=(8, 0.5 + 1.6 * rows), layout="constrained")
        for at, (name, values) in enumerate(courses.items(), 1):
            axes = figure.add_subplot(rows, 2, at)
            axes.plot(values, color=COLOURS[name in actions], drawstyle="steps-post" if name in actions else "default")
            axes.set_title(name[:40], loc="left")
            axes.set_xlabel("step" * (at > len(courses) - 2))
        return as_png(figure)
