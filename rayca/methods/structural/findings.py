"""What a structural model says of itself."""

from __future__ import annotations

from typing import Any

from rayca.core.types import Episodes
from rayca.errors import quoted
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.methods.structural.settings import StructuralSettings
from rayca.policies.learning import Trained
from rayca.protocols.findings import Checked, Findings, Plant, Provenance
from rayca.protocols.graph import Graph, cause_names

_ASSUMPTIONS = (
    "Nothing unrecorded drives both an action and a measurement.",
    "The recorded columns and their recent history hold all that matters for the next step.",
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
        for (name, error), jumps in zip(errors.items(), model.dynamics.jumping, strict=True)
        if not jumps and 0 < error["nothing_changes"] <= error["model"]
    ]
    if skipped := len(episodes.actions) - len(Transitions.of(episodes)):
        notes.append(f"{skipped:,} steps with an unrecorded measurement were left out.")
    chosen: dict[str, Any] = {}
    if model.graph:
        beyond = model.graph.beyond_control(len(schema.actions))
        chosen["beyond_control"] = [name for name, flag in zip(model.graph.effects, beyond, strict=True) if flag]
    return Findings.of(found, Plant(heldout_error=errors), Provenance(chosen=chosen), Checked(warnings=notes))


def with_training(findings: Findings, learner: str, trained: Trained) -> Findings:
    chosen: dict[str, Any] = {"learner": learner}
    return Findings.of(
        findings, Provenance(chosen=chosen, curves={"in the model": trained.curve} if trained.curve else None)
    )


def stated_notes(episodes: Episodes, settings: StructuralSettings) -> list[str]:
    """Warn of what follows from the problem as the user stated it."""
    notes = []
    if episodes.schema.reward is None:
        notes.append("There is no policy, because there is no reward. Give one with --reward or --reward-formula.")
    elif settings.terminate_when and settings.sign * episodes.rewards.mean() < 0:
        notes.append("A step costs more than it earns, so ending an episode pays, and the policy may aim to.")
    if (settings.stride or 1) > 1:
        notes.append(
            f"A step is {settings.stride:,} rows of the data: call act that often, and hold the action between."
        )
    return notes
