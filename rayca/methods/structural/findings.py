"""What a structural model says of itself."""

from __future__ import annotations

from typing import Any

from rayca.core.types import Episodes
from rayca.errors import quoted
from rayca.models.structural.graph import Graph, cause_names
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.protocols.findings import Findings

_ASSUMPTIONS = (
    "Nothing unrecorded drives two measurements, or both an action and a measurement.",
    "The recorded columns hold all that matters for the next step.",
    "Sites share one graph, and differ only in how strong its links are.",
)


def graph_findings(graph: Graph) -> Findings:
    return Findings(**graph.summary, assumptions=_ASSUMPTIONS)


def model_findings(model: StructuralModel, episodes: Episodes, errors: dict[str, Any]) -> Findings:
    schema = model.schema
    every_edge = tuple((cause, effect.name) for effect in schema.observations for cause in cause_names(schema))
    unmasked = Findings(edges=every_edge, edge_details=(), assumptions=_ASSUMPTIONS)
    found = graph_findings(model.graph) if model.graph else unmasked
    notes = [
        f'On held-out data the model predicts {quoted(name)} no better than "nothing changes" does.'
        for name, error in errors.items()
        if 0 < error["nothing_changes"] <= error["model"]
    ]
    if skipped := len(episodes.actions) - len(Transitions.of(episodes)):
        notes.append(f"{skipped:,} steps with an unrecorded measurement were left out.")
    return found.but(heldout_error=errors, warnings=(*found.warnings, *notes))
