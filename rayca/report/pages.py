"""Self-contained HTML pages."""

from __future__ import annotations

import base64
import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rayca.models.structural.graph import Graph
from rayca.models.structural.model import StructuralModel
from rayca.report import heatmaps, tables, wording
from rayca.report.curves import learning_curves, training_curves
from rayca.report.drawing import as_pdf, as_png
from rayca.report.graph_figure import graph_figure
from rayca.report.interval_figure import interval_figure
from rayca.report.study import METRICS, Study, cell_name, plain
from rayca.workflows.fitted import Fit


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("rayca.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        number=wording.number,
        cell=cell_name,
        png=lambda image: "data:image/png;base64," + base64.b64encode(image).decode(),
    )
    return environment.get_template(template).render(values).encode()


def sweep_files(study: Study) -> tuple[bytes, dict[str, bytes]]:
    """Return the page of a study, and its figures and tables as files of their own."""
    by_size = heatmaps.spans_both_sizes(study)
    drawn = {
        metric: (heatmaps.size_heatmaps if by_size else learning_curves)(study, metric) for metric in study.metrics
    }
    extra = {"visits": heatmaps.visit_heatmaps(study), "graphs": heatmaps.graph_heatmaps(study)}
    figures = drawn | {name: figure for name, figure in extra.items() if figure}
    files = {
        f"{name}.{kind}": save(figure)
        for name, figure in figures.items()
        for kind, save in (("png", as_png), ("pdf", as_pdf))
    }
    found = {
        "summary": tables.summary_table(study),
        "tests": tables.comparison_table(study),
        "saved": tables.saved_table(study),
    }
    for name, table in found.items():
        files |= {f"{name}.{kind}": content for kind, content in tables.as_files(table).items()} if len(table) else {}
    records = {
        name: [
            row | {"cell": {key: plain(row[key]) for key in study.keys if key in row}}
            for row in table.to_dict("records")
        ]
        for name, table in found.items()
    }
    page = render("sweep.html", study=study, metrics=METRICS, files=files, by_size=by_size, **records)
    return page, files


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
