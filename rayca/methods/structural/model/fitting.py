"""From episodes and a graph to a structural model, with its error on held-out data."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.reporting import Report
from rayca.core.torch_backend import Backend
from rayca.core.torch_course import Watch, trained_together
from rayca.core.types import Array, Episodes, Rng
from rayca.errors import InputError, quoted
from rayca.methods.structural.model.adversarial import train_adversarial, with_error
from rayca.methods.structural.model.angles import Angles, Circles
from rayca.methods.structural.model.dynamics import Dynamics, Jumps
from rayca.methods.structural.model.history import History
from rayca.methods.structural.model.likelihood import train_location_scale
from rayca.methods.structural.model.mechanisms import Adversarial, LocationScale, at_embedding
from rayca.methods.structural.model.model import Fitted, StructuralModel, outcome_inputs
from rayca.methods.structural.model.orthogonal import unbiased
from rayca.methods.structural.model.outcome_training import train_outcomes
from rayca.methods.structural.model.outcomes import Outcomes
from rayca.methods.structural.model.problem import MechanismSettings, Problem, Trained, first_embedding
from rayca.methods.structural.model.transitions import (
    Inputs,
    Transitions,
    check_continuous,
    check_enough,
    first_observations,
    least_squares,
    varies,
)
from rayca.protocols.graph import Graph

TRAINING, STOPPING, HELD_OUT = range(3)
_RARELY, _LEVELS = 0.1, 1000
_CORRECTING_ROWS, _CARRIED, _EXACT = 50_000, 0.05, 1e-7
_PILE = 10  # times as often as the value next to it, and among so many values: a coarse sensor piles up anywhere
_NEW_RECORD = 0.1  # of its range: how far what no action reaches may go beyond the data
_BEYOND = 0.5  # standard deviations past the data's range, for which a network is still followed


def split(transitions: Transitions, rng: Rng, half: bool) -> Array:
    """Return each row's part. Of each domain's blocks, a tenth tell training when to stop, and a tenth are held out.

    With `half`, half are held out.
    """
    blocks, first, position = np.unique(transitions.block, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(blocks)), transitions.domain[first]))
    parts = np.empty(len(blocks), dtype=int)
    spare = HELD_OUT if half else TRAINING
    parts[order] = np.resize(
        [TRAINING, spare, TRAINING, STOPPING, spare, TRAINING, spare, HELD_OUT, TRAINING, spare], len(blocks)
    )
    return parts[position]


class Rows(NamedTuple):
    """The transitions of some episodes, and the part that each complete one belongs to."""

    every: Transitions
    complete: Transitions
    parts: Array
    history: History | None

    @classmethod
    def of(cls, episodes: Episodes, lags: int | None, rng: Rng, half: bool = False) -> Rows:
        check_continuous(episodes.schema)
        every = Transitions.of(episodes, history := History.of(episodes, lags or 1))
        complete = every.complete()
        check_enough(len(complete), every.state.shape[1] + every.action.shape[1])
        _check_domains(episodes, complete)
        parts = split(complete, rng, half)
        if parts.max() < HELD_OUT:
            raise InputError("too few episodes have a recorded next observation to hold some out.\nGive at least 10.")
        return cls(every, complete, parts, history)


def fit_structural(
    episodes: Episodes,
    graph: Graph | None,
    settings: MechanismSettings,
    rng: Rng,
    *,
    half: bool = False,
    report: Report | None = None,
    dynamics: Dynamics | None = None,
) -> Fitted:
    """`dynamics` have been fitted already, with a generator in the same state."""
    backend = Backend(settings.device, rng)
    rows, complete, parts, _ = data = Rows.of(episodes, settings.lags, rng, half)
    dynamics = dynamics or fit_dynamics(episodes, data, graph, settings, rng.spawn(1)[0], report)
    # The step that ends an episode often has no next observation, and the model's own stands in for it.
    embedding = dynamics.embeddings[rows.domain]
    following = np.where(np.isnan(rows.following), dynamics.predict(rows.state, rows.action, embedding), rows.following)
    stopping = np.isin(rows.block, complete.block[parts == STOPPING])
    unused = stopping | (half & np.isin(rows.block, complete.block[parts == HELD_OUT]))
    stated = Outcomes(None, 0, 0, 0, None, None, settings.reward_formula, settings.terminate_when)
    model = StructuralModel(
        episodes.schema,
        int(episodes.lengths.max()),
        graph,
        dynamics,
        replace(stated, worst_reward=float(settings.sign * (settings.sign * rows.reward).min())),
        *first_observations(episodes, rng),
        np.array([episodes.actions.min(axis=0), episodes.actions.max(axis=0)]),
    )
    unexplained = rows.terminated & (model.consequences(rows.state, rows.action, following)[1] < 0)
    learned = train_outcomes(
        outcome_inputs(dynamics.inputs, rows.state, rows.action, following),
        0 * rows.reward if settings.reward_formula else rows.reward,
        unexplained,
        following.shape[1],
        np.flatnonzero(~unused),
        np.flatnonzero(stopping),
        backend,
        large=settings.network != "small",
    )
    kept = {name: getattr(model.outcomes, name) for name in ("reward_formula", "terminate_when", "worst_reward")}
    model, held_out = replace(model, outcomes=replace(learned, **kept)), complete.select(parts == HELD_OUT)
    return Fitted(model, model.errors(held_out), np.flatnonzero(np.isin(np.unique(rows.block), held_out.block)))


def _parents(graph: Graph, episodes: Episodes, settings: MechanismSettings) -> Array:
    """Add the edges that the data cannot rule out.

    A lasting load moves the measurements together, so their pasts stand in for one another. A fit that dropped one of
    them would err alike in every refit.
    """
    parents = graph.adjacency if graph.under_feedback is None else graph.adjacency | graph.under_feedback
    if graph.possible is None or not settings.lingering:
        return parents
    width, actions = len(graph.effects), episodes.actions.shape[1]
    no_domain = np.arange(len(graph.causes)) < width + actions
    return parents | (graph.possible & no_domain & ~graph.beyond_control(actions)[:, None])


def _jumps(rows: Transitions, graph: Graph | None, rng: Rng) -> Jumps | None:
    """Find the columns that no action moves, and that nearly always stay as they are."""
    moved = rows.following != rows.state[:, : rows.following.shape[1]]
    chances = (
        moved.mean(axis=0)
        * (moved.mean(axis=0) < _RARELY)
        * (graph.beyond_control(rows.action.shape[1]) if graph else False)
    )
    return Jumps(chances, rng.permutation(rows.following)[:_LEVELS]) if chances.any() else None


def _trend(inputs: Array, following: Array, mask: Array, encoder: Inputs) -> tuple[Array, Array]:
    """Return the linear fit, and how much of each input's scatter it misses a step ahead.

    In a rollout the inputs carry some of that error, so the fit must not lean on a relation among them that is finer.
    """
    linear = least_squares(inputs, following, mask)
    missed = (following - inputs @ linear[:-1] - linear[-1]).std(axis=0)
    blur = np.pad(missed, (0, len(encoder.schema.actions)))[encoder.columns] / encoder.scale
    blurred = least_squares(inputs, following, mask, blur=_CARRIED * blur)
    return np.where(missed > _EXACT * following.std(axis=0), blurred, linear), blur


def _walls(rows: Transitions, graph: Graph | None, angles: Angles | None) -> Array:
    """Find the extremes at which a measurement piles up, as a full tank does, and those that no policy could pass."""
    walls = np.outer([-np.inf, np.inf], np.ones(width := rows.following.shape[1]))
    beyond = graph.beyond_control(rows.action.shape[1]) if graph else np.ones(width, dtype=bool)
    for at in np.flatnonzero(varies(rows.following) & (angles.turn == 0 if angles else True)):
        values, counts = np.unique(rows.following[:, at], return_counts=True)
        for end, beside, outwards in ((0, 1, -1), (-1, -2, 1)):
            if (len(values) > _PILE and counts[end] >= _PILE * counts[beside]) or values.tolist() == [0, 1]:
                walls[end, at] = values[end]
            elif beyond[at] and not beyond.all():
                walls[end, at] = values[end] + outwards * _NEW_RECORD * np.ptp(values)
    return walls


def _check_domains(episodes: Episodes, complete: Transitions) -> None:
    column = episodes.schema.domain
    labels = column.labels or () if column else ()
    sizes = np.bincount(complete.domain, minlength=len(labels))
    if column and sizes.min() < 5:
        raise InputError(
            f"column {quoted(column.name)}: the domain {quoted(labels[sizes.argmin()])} has "
            f"{sizes.min()} complete steps, and a domain needs 5.\nRemove it, or merge it with another."
        )


def fit_dynamics(
    episodes: Episodes,
    data: Rows,
    graph: Graph | None,
    settings: MechanismSettings,
    rng: Rng,
    report: Report | None = None,
) -> Dynamics:
    _, rows, parts, history = data
    if history and settings.lingering:  # at an episode's start the history is made up, and says nothing true of a load
        parts = np.where(episodes.times[rows.step] < history.lags - 1, HELD_OUT, parts)
    encoder = Inputs.of(episodes.schema, rows.state, rows.action, history)
    inputs, training = encoder(rows.state, rows.action), np.flatnonzero(parts == TRAINING)
    effects, causes = rows.following.shape[1], encoder.columns[-1] + 1
    parents = np.ones((effects, causes + 1), dtype=bool) if graph is None else _parents(graph, episodes, settings)
    mask = parents[:, encoder.columns] | (not settings.use_graph)
    shifts = parents[:, causes:].any(axis=1) & settings.use_domain
    following, jumps = rows.following, _jumps(rows, graph, rng)
    if angles := Angles.of(rows.state[:, :effects], following):
        following = angles.near(following, rows.state[:, :effects])
    if jumps:
        following = np.where(jumps.chances > 0, rows.state[:, :effects], following)
        mask = np.where(jumps.chances[:, None] > 0, np.eye(effects, mask.shape[1]) == 1, mask)
    known = inputs[parts != HELD_OUT], following[parts != HELD_OUT]
    linear, blur = _trend(*known, mask, encoder)
    left = following - inputs @ linear[:-1] - linear[-1]
    # What is constant, or exactly linear, has only round-off left: there is nothing for a network to learn.
    scale = np.where(
        varies(rows.following) & (left.std(axis=0) > _EXACT * rows.following.std(axis=0)), left.std(axis=0), 0
    )
    targets = left / np.where(scale > 0, scale, np.inf)
    shifts &= scale > 0
    start = first_embedding(inputs, targets, rows.domain, mask, shifts)
    stopping, slopes = np.flatnonzero(parts == STOPPING), linear[:-1] / np.where(scale > 0, scale, np.inf)
    problem = Problem(inputs, targets, rows.domain, mask, shifts, training, stopping, start, slopes, blur)
    low, high = np.nanmin(episodes.observations, axis=0), np.nanmax(episodes.observations, axis=0)
    bulk = np.nanquantile(episodes.observations, [0.005, 0.995], axis=0)
    within, walls, circles = None, _walls(rows, graph, angles), Circles.of(rows.following)
    if settings.network != "small":
        within = np.array([inputs.min(axis=0) - _BEYOND, inputs.max(axis=0) + _BEYOND])

    def assembled(trained: Trained) -> Dynamics:
        mechanism, embeddings = trained
        if isinstance(mechanism, Adversarial):
            mechanism = with_error(mechanism, embeddings, problem)
        fitted = encoder, linear, scale, mechanism, embeddings.astype(float)
        plain = Dynamics(*fitted, low, high, bulk, settings.factual_residual, within, jumps, angles, walls)
        return replace(plain, circles=circles, lingering=settings.lingering)

    def score(trained: Trained) -> float:
        return _score(assembled(trained), rows.select(problem.stopping[:4096]))

    later = rng.spawn(1)[0]
    mechanism, embeddings = trained_together(
        partial(_train, settings), problem.parts, settings.device, rng, report, score
    )
    if isinstance(mechanism, LocationScale):
        some = later.permutation(np.flatnonzero(parts != HELD_OUT))[:_CORRECTING_ROWS]
        seen, acted = (inputs[some], embeddings[rows.domain[some]]), encoder.columns >= effects
        if graph and graph.under_feedback is not None and graph.under_feedback.any():
            missed = targets[some] - at_embedding(mechanism.moments(*seen)[0], seen[1])
            network = unbiased(mechanism.network, seen[0], missed, mask, acted, Backend(settings.device, later))
            mechanism = replace(mechanism, network=network)
        mechanism = mechanism.with_shared_noise(*seen, targets[some])
    return assembled((mechanism, embeddings))


def _train(settings: MechanismSettings, part: Problem, backend: Backend, watch: Watch) -> Trained:
    train = train_adversarial if settings.mechanism in ("gan", "bigan") else train_location_scale
    return train(part, settings, backend, watch)


def _score(dynamics: Dynamics, rows: Transitions) -> float:
    """Return minus the mean log CRPS. Unlike a likelihood, a GAN has one, and unlike an error it minds the spread."""
    rng, embedding = np.random.default_rng(0), dynamics.embeddings[rows.domain]
    draws = np.array([dynamics.sample(rows.state, rows.action, embedding, rng) for _ in range(8)])
    apart = np.abs(draws[:, None] - draws).sum(axis=(0, 1)) / (len(draws) * (len(draws) - 1))
    crps = (np.abs(draws - rows.following).mean(axis=0) - apart / 2).mean(axis=0)
    return -float(np.log(crps + 1e-12).mean())
