"""Self-contained HTML pages."""

from __future__ import annotations

import base64
import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rayca.experiment.fitted import Fit
from rayca.models.structural.graph import Graph
from rayca.models.structural.model import StructuralModel
from rayca.report import wording
from rayca.report.curves import MAX_PANELS, learning_curves, training_curves
from rayca.report.graph_figure import graph_figure
from rayca.report.interval_figure import interval_figure
from rayca.report.statistics import mean_interval
from rayca.report.study import METRICS, Study, cell_name, outcome


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("rayca.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        number=wording.number,
        cell=cell_name,
        outcome=outcome,
        png=lambda image: "data:image/png;base64," + base64.b64encode(image).decode(),
    )
    return environment.get_template(template).render(values).encode()


def sweep_page(study: Study) -> bytes:
    sections = [
        {
            "metric": METRICS[metric],
            "figure": learning_curves(study, metric),
            "means": [
                (cell, _means(study, rows, metric)) for cell, rows in study.cells() if rows[metric].notna().any()
            ],
            "tests": [test for test in study.comparisons if test["metric"] == metric],
        }
        for metric in study.metrics
    ]
    return render("sweep.html", study=study, sections=sections, max_panels=MAX_PANELS)


def _means(study: Study, rows: Any, metric: str) -> list[tuple[float, float, float] | None]:
    scores = [rows.loc[rows["method"] == method, metric].dropna().to_numpy() for method in study.methods]
    return [mean_interval(values) if len(values) else None for values in scores]


def fit_page(fitted: Fit) -> bytes:
    if isinstance(fitted.model, StructuralModel):
        return graph_page(fitted.summary, graph_figure(fitted.model.graph) if fitted.model.graph else None)
    figure = interval_figure(fitted.summary) if "verdict" in fitted.summary else None
    return render("fit.html", summary=fitted.summary, figure=figure, wording=wording)


def graph_files(graph: Graph) -> dict[str, bytes]:
    figure = graph_figure(graph)
    page, summary = graph_page(graph.summary, figure), json.dumps(graph.summary, indent=2).encode()
    return {"graph.png": figure, "graph.html": page, "graph.json": summary}


def graph_page(summary: dict[str, Any], figure: bytes | None) -> bytes:
    curves = training_curves(summary["warm_start"]["curves"]) if "warm_start" in summary else None
    return render("structural.html", summary=summary, figure=figure, curves=curves, wording=wording)
