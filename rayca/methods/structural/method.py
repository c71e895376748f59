"""From episodes to a structural model, by any of the methods. Each method is a config over the same parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Array, Episodes, Report, Rng, Schema, stream
from rayca.core.workers import parallel_map
from rayca.errors import InputError, quoted
from rayca.models.structural.graph import Graph, cause_names
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions
from rayca.tabular.alphabet import MAX_EXACT_LEVELS
from rayca.workflows.config import FitConfig

if TYPE_CHECKING:
    from rayca.models.structural.problem import MechanismSettings

# Each method's learning rate is its best of the same three: see docs/structural.md.
_REPAIRED = {
    "mechanism": "bigan",
    "beta": 10.0,
    "encoder_sees_parents": True,
    "bias_through_encoder": True,
    "mean_loss": 1.0,
    "factual_residual": True,
}
_PRINTED = {"mechanism": "bigan", "beta": 1.0, "alpha": True}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "acamda": {"learning_rate": 0.005},
    "add-causal": {"beta": 0.0, "mean_loss": 0.0},
    "add-bfl": {"use_graph": False},
}
METHODS: dict[str, dict[str, Any]] = {
    "acamda-flow": {},
    **{name: _REPAIRED | change for name, change in _ABLATIONS.items()},
    "d-mlp": {"mechanism": "deterministic", "use_graph": False},
    "p-mlp": {"mechanism": "gaussian", "use_graph": False, "learning_rate": 0.002},
    "cogan": {"mechanism": "gan", "use_graph": False, "learning_rate": 0.005},
    "bicogan": {"mechanism": "bigan", "use_graph": False},
}


def suits(episodes: Episodes) -> bool:
    """Whether the data is unconfounded, sequential and continuous."""
    columns = episodes.schema.observations
    if episodes.confounded.any() or not columns or any(column.labels is not None for column in columns):
        return False
    many_values = any(len(np.unique(values[:100_000])) > MAX_EXACT_LEVELS + 1 for values in episodes.observations.T)
    return many_values and bool(episodes.lengths.max() > 1)


def default_method(episodes: Episodes) -> str:
    return "acamda-flow" if suits(episodes) else "augmented"


def _keys(config: FitConfig, settings: type) -> dict[str, Any]:
    return config.model_dump(include={field.name for field in fields(settings)}, exclude_none=True)


def discover(episodes: Episodes, config: FitConfig, seed: int, **more: int | Sequence[str] | None) -> Graph:
    from rayca.models.structural import discovery  # loads torch

    given: dict[str, Any] = {key: value for key, value in more.items() if value}
    settings = discovery.GraphSettings(**_keys(config, discovery.GraphSettings) | given)
    return discovery.discover(episodes, settings, stream(seed, "discover"))


def check_unconfounded(episodes: Episodes, method: str) -> None:
    if episodes.confounded.any():
        raise InputError(
            f"{method} takes every action in the log for a cause of what followed. If the decision maker saw things "
            "that were not recorded, that is wrong, and so is the model.\n"
            "Pass --unconfounded if the actions rest on the recorded columns alone; otherwise use --method augmented."
        )


def fit_model(
    episodes: Episodes,
    method: str,
    config: FitConfig,
    seed: int,
    find_graph: Callable[[Episodes, FitConfig, int], Graph] = discover,
    report: Report | None = None,
) -> tuple[StructuralModel, dict[str, Any]]:
    """Return the model and its held-out errors."""
    check_unconfounded(episodes, method)
    from rayca.models.structural.fitting import fit_structural  # loads torch

    settings = _settings(method, config)
    graph = find_graph(episodes, config, seed) if settings.use_graph else None
    model, errors = fit_structural(episodes, graph, settings, stream(seed, "fit"), report=report)
    return replace(model, horizon=config.horizon or model.horizon), errors


def refits(
    model: StructuralModel, episodes: Episodes, method: str, config: FitConfig, seed: int
) -> list[StructuralModel]:
    """Fit the same graph to random halves of the data, which differ about as much as new data sets would."""
    streams = [stream(seed, "refit", at) for at in range(config.ensemble)]
    fits = parallel_map(partial(_refit, model.graph, _settings(method, config)), episodes, streams)
    return [replace(each, horizon=model.horizon) for each in fits]


def _refit(graph: Graph | None, settings: MechanismSettings, episodes: Episodes, rng: Rng) -> StructuralModel:
    from rayca.models.structural.fitting import fit_structural

    return fit_structural(episodes, graph, settings, rng, half=True)[0]


def _settings(method: str, config: FitConfig) -> MechanismSettings:
    from rayca.models.structural.problem import MechanismSettings  # loads torch

    parts = _PRINTED | _ABLATIONS[method] if config.preset == "paper" and method in _ABLATIONS else METHODS[method]
    return MechanismSettings(**parts | _keys(config, MechanismSettings))


def embedding_of(model: StructuralModel, label: object, episodes: Episodes) -> Array:
    """Return a fitted domain's embedding, or else the one that the episodes point to."""
    index = int(model.schema.domain.encode(label)) if model.schema.domain else 0
    if index >= 0:
        return model.dynamics.embeddings[index]
    rows = Transitions.of(episodes).complete()
    return model.dynamics.embed(rows.state, rows.action, rows.following)


def every_edge(schema: Schema) -> list[list[str]]:
    """Return the graph of a method that uses none."""
    return [[cause, effect.name] for effect in schema.observations for cause in cause_names(schema)]


def cautions(episodes: Episodes, model: StructuralModel, errors: dict[str, Any]) -> list[str]:
    notes = list(model.graph.warnings) if model.graph else []
    notes += [
        f'On held-out data the model predicts {quoted(name)} no better than "nothing changes" does.'
        for name, error in errors.items()
        if 0 < error["nothing_changes"] <= error["model"]
    ]
    if skipped := len(episodes.actions) - len(Transitions.of(episodes)):
        notes.append(f"{skipped:,} steps with an unrecorded measurement were left out.")
    return notes
