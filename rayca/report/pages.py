"""Self-contained HTML pages."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rayca.protocols.findings import Findings, Value
from rayca.protocols.graph import Graph
from rayca.report import audit, heatmaps, tables, wording
from rayca.report.benefit_figure import benefit_figure
from rayca.report.curves import is_comparable, learning_curves
from rayca.report.drawing import as_pdf, as_png
from rayca.report.graph_figure import graph_figure
from rayca.report.interval_figure import interval_figure
from rayca.report.loop_figure import loop_figure
from rayca.report.reproduction_figure import reproduction_figure
from rayca.report.sections import sections
from rayca.report.study import Study, cell_name, plain
from rayca.report.study_figures import band_figure, study_figures
from rayca.report.training_curves import fit_curves, sweep_curves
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
    draw = heatmaps.size_heatmaps if by_size else learning_curves
    drawn = {metric: draw(study, metric) for metric in study.metrics if is_comparable(study, metric)}
    extra = {
        "visits": heatmaps.visit_heatmaps(study),
        "graphs": heatmaps.graph_heatmaps(study),
        "training": sweep_curves(study),
    }
    figures = drawn | {name: figure for name, figure in extra.items() if figure}
    files = {
        f"{name}.{kind}": save(figure)
        for name, figure in figures.items()
        for kind, save in (("png", as_png), ("pdf", as_pdf))
    }
    found = {
        "summary": tables.summary_table(study),
        "tests": tables.comparison_table(study),
        "audit": audit.audit_table(study),
        "figures": audit.figures_table(study),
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
    by_problem = study.keys == ["problem"] and len(found["audit"]) == study.rows["problem"].nunique()
    page = render(
        "sweep.html",
        study=study,
        metrics=study.info,
        files=files,
        by_size=by_size,
        overall=audit.overall(study) if by_problem else None,
        **records | {name: tables.as_text(found[name]) for name in ("audit", "figures")},
    )
    return page, files


def fit_page(fitted: Fit) -> bytes:
    graph = getattr(fitted.model, "graph", None)
    figure = graph_figure(graph) if isinstance(graph, Graph) else None
    return _page(fitted.findings, figure, wording.next_trial(fitted.summary))


def roll_out_page(result: Mapping[str, Any]) -> bytes:
    looks, what = result["history"], f"improvement in {result['reward']}"[:60]
    values = [Value.model_validate(each, extra="ignore") for each in looks]
    figure = band_figure([each["episodes"] for each in looks], values, "episodes", what, zero=True)
    return render("roll_out.html", result=result, figure=figure, lines=wording.assessment(result))


def graph_files(graph: Graph, found: Findings) -> dict[str, bytes]:
    figure, summary = graph_figure(graph), json.dumps(graph.summary, indent=2).encode()
    return {"graph.png": figure, "graph.html": _page(found, figure), "graph.json": summary}


def _page(found: Findings, graph: bytes | None, next_trial: Sequence[str] = ()) -> bytes:
    figures = {
        "graph": graph,
        "intervals": found.actions and found.policy and found.policy.limits and interval_figure(found),
        "reproduction": found.reproduction and reproduction_figure(found.reproduction),
        "benefit": found.by_benefit and benefit_figure(found.by_benefit, found.evidence),
        "loop": found.closed_loop and found.data and loop_figure(found.closed_loop, found.data.actions),
        "curves": found.curves and fit_curves(found.curves),
        **study_figures(found),
    }
    parts = {"figures": figures, "wording": wording, "next_trial": next_trial, "sections": sections(found)}
    return render("fit.html", found=found, **parts)
