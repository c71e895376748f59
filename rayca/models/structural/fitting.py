"""From episodes and a graph to a structural model, with its error on held-out data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rayca.core import workers
from rayca.core.types import REPORTS, Array, Episodes, Report, Rng
from rayca.errors import InputError, quoted
from rayca.models.structural.adversarial import train_adversarial, with_error
from rayca.models.structural.dynamics import Dynamics
from rayca.models.structural.graph import Graph
from rayca.models.structural.likelihood import train_location_scale
from rayca.models.structural.mechanisms import Adversarial
from rayca.models.structural.model import Fitted, StructuralModel, outcome_inputs
from rayca.models.structural.outcome_training import train_outcomes
from rayca.models.structural.problem import MechanismSettings, Problem, Trained, Watcher, first_embedding
from rayca.models.structural.transitions import (
    Inputs,
    Transitions,
    check_continuous,
    check_enough,
    first_observations,
    least_squares,
    varies,
)
from rayca.neural.backend import Backend

TRAINING, STOPPING, HELD_OUT = range(3)


def split(transitions: Transitions, rng: Rng, half: bool) -> Array:
    """Return each row's part. Of each domain's blocks, a tenth tell training when to stop, and a tenth are held out."""
    blocks, first, position = np.unique(transitions.block, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(blocks)), transitions.domain[first]))
    parts = np.empty(len(blocks), dtype=int)
    spare = HELD_OUT if half else TRAINING
    parts[order] = np.resize(
        [TRAINING, spare, TRAINING, STOPPING, spare, TRAINING, spare, HELD_OUT, TRAINING, spare], len(blocks)
    )
    return parts[position]


def fit_structural(
    episodes: Episodes,
    graph: Graph | None,
    settings: MechanismSettings,
    rng: Rng,
    *,
    half: bool = False,
    report: Report | None = None,
) -> Fitted:
    check_continuous(episodes.schema)
    backend, rows = Backend(settings.device, rng), Transitions.of(episodes)
    complete = rows.complete()
    check_enough(len(complete), rows.state.shape[1] + rows.action.shape[1])
    _check_domains(episodes, complete)
    parts = split(complete, rng, half)
    if parts.max() < HELD_OUT:
        raise InputError("too few episodes have a recorded next observation to hold some out.\nGive at least 10.")
    dynamics = _fit_dynamics(episodes, complete, parts, graph, settings, rng.spawn(1)[0], report)
    # The step that ends an episode often has no next observation, and the model's own stands in for it.
    embedding = dynamics.embeddings[rows.domain]
    following = np.where(np.isnan(rows.following), dynamics.predict(rows.state, rows.action, embedding), rows.following)
    stopping = np.isin(rows.block, complete.block[parts == STOPPING])
    unused = stopping | (half & np.isin(rows.block, complete.block[parts == HELD_OUT]))
    inputs = outcome_inputs(dynamics.inputs, rows.state, rows.action, following)
    outcomes = train_outcomes(
        inputs,
        rows.reward,
        rows.terminated,
        following.shape[1],
        np.flatnonzero(~unused),
        np.flatnonzero(stopping),
        backend,
    )
    model = StructuralModel(
        episodes.schema,
        int(episodes.lengths.max()),
        graph,
        dynamics,
        outcomes,
        *first_observations(episodes, rng),
        np.array([episodes.actions.min(axis=0), episodes.actions.max(axis=0)]),
    )
    held_out = complete.select(parts == HELD_OUT)
    return Fitted(model, model.errors(held_out), np.flatnonzero(np.isin(np.unique(rows.block), held_out.block)))


def _check_domains(episodes: Episodes, complete: Transitions) -> None:
    column = episodes.schema.domain
    labels = column.labels or () if column else ()
    sizes = np.bincount(complete.domain, minlength=len(labels))
    if column and sizes.min() < 5:
        raise InputError(
            f"column {quoted(column.name)}: the domain {quoted(labels[sizes.argmin()])} has "
            f"{sizes.min()} complete steps, and a domain needs 5.\nRemove it, or merge it with another."
        )


def _fit_dynamics(
    episodes: Episodes,
    rows: Transitions,
    parts: Array,
    graph: Graph | None,
    settings: MechanismSettings,
    rng: Rng,
    report: Report | None,
) -> Dynamics:
    encoder = Inputs.of(episodes.schema, rows.state, rows.action)
    inputs, training = encoder(rows.state, rows.action), np.flatnonzero(parts == TRAINING)
    effects, causes = rows.state.shape[1], encoder.columns[-1] + 1
    parents = np.ones((effects, causes + 1), dtype=bool) if graph is None else graph.adjacency
    mask, shifts = parents[:, encoder.columns], parents[:, causes:].any(axis=1) & settings.use_domain
    linear = least_squares(inputs[parts != HELD_OUT], rows.following[parts != HELD_OUT], mask)
    left = rows.following - inputs @ linear[:-1] - linear[-1]
    # What is constant, or exactly linear, has only round-off left: there is nothing for a network to learn.
    scale = np.where(
        varies(rows.following) & (left.std(axis=0) > 1e-7 * rows.following.std(axis=0)), left.std(axis=0), 0
    )
    targets = left / np.where(scale > 0, scale, np.inf)
    shifts &= scale > 0
    start = first_embedding(inputs, targets, rows.domain, mask, shifts)
    problem = Problem(inputs, targets, rows.domain, mask, shifts, training, np.flatnonzero(parts == STOPPING), start)
    low, high = np.nanmin(episodes.observations, axis=0), np.nanmax(episodes.observations, axis=0)
    bulk = np.nanquantile(episodes.observations, [0.005, 0.995], axis=0)

    def assembled(trained: Trained) -> Dynamics:
        mechanism, embeddings = trained
        if isinstance(mechanism, Adversarial):
            mechanism = with_error(mechanism, embeddings, problem)
        return Dynamics(
            encoder, linear, scale, mechanism, embeddings.astype(float), low, high, bulk, settings.factual_residual
        )

    def watch(update: int, export: Callable[[], Trained]) -> None:
        if report and REPORTS * update // settings.updates > REPORTS * (update - 1) // settings.updates:
            report(_score(assembled(export()), rows.select(problem.stopping[:4096])))

    if report:
        return assembled(_train(settings, rng, problem, watch))
    team = workers.current()
    return assembled(team.together(partial(_train, settings, rng), problem.parts(team.ranks), settings.device))


def _train(settings: MechanismSettings, rng: Rng, part: Problem, watch: Watcher = lambda *_: None) -> Trained:
    train = train_adversarial if settings.mechanism in ("gan", "bigan") else train_location_scale
    return train(part, settings, Backend(settings.device, rng, part.rank, part.ranks), watch)


def _score(dynamics: Dynamics, rows: Transitions) -> float:
    """Return minus the mean log CRPS. Unlike a likelihood, a GAN has one, and unlike an error it minds the spread."""
    rng, embedding = np.random.default_rng(0), dynamics.embeddings[rows.domain]
    draws = np.array([dynamics.sample(rows.state, rows.action, embedding, rng) for _ in range(8)])
    apart = np.abs(draws[:, None] - draws).sum(axis=(0, 1)) / (len(draws) * (len(draws) - 1))
    crps = (np.abs(draws - rows.following).mean(axis=0) - apart / 2).mean(axis=0)
    return -float(np.log(crps + 1e-12).mean())
