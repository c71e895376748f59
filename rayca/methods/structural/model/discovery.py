"""Recovering the causal graph: the lasso proposes causes, and held-out error decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rayca.core.torch_backend import Backend
from rayca.core.types import Array, Episodes, Rng
from rayca.core.workers import parallel_calls
from rayca.errors import InputError, quoted
from rayca.methods.structural.model.cycles import without_cycle
from rayca.methods.structural.model.design import Design
from rayca.methods.structural.model.excitation import excitation_of, the_test_signal
from rayca.methods.structural.model.lasso import weight_norms
from rayca.methods.structural.model.refit import heldout_errors
from rayca.methods.structural.model.transitions import MIN_TRANSITIONS, check_continuous, varies
from rayca.protocols.graph import Graph, cause_names, edge_mask

MAX_PARENTS = 16
_MIN_GAIN = 0.01  # differences in log error below this can come from training noise, however many rows there are
_RESAMPLES, _COMPARED_ROWS = 200, 20_000
_SLOW = 0.95  # the correlation of a measurement with its next value
_LONGER, _SPARE_STEPS = 5, 5
_MATRICES = "adjacency", "strength", "stability"


@dataclass(frozen=True)
class GraphSettings:
    lasso_strength: float = 0.01
    lags: int = 1
    stride: int = 1
    forbid: str | Sequence[str] | None = None
    require: str | Sequence[str] | None = None
    device: str = "auto"


def discover(episodes: Episodes, settings: GraphSettings, rng: Rng) -> Graph:
    """An action that seems to do nothing to slow measurements gets a second look, over longer steps."""
    episodes, period = without_cycle(episodes)
    graph, design, changing = _at_one_stride(episodes, settings, rng)
    if period:
        note = f"A cycle of {period:.3g} rows was taken out first: what merely follows it causes nothing."
        graph = replace(graph, warnings=(*graph.warnings, note))
    width, actions = len(graph.effects), len(episodes.schema.actions)
    idle = changing & ~graph.adjacency.any(axis=0) & np.isin(np.arange(len(changing)), range(width, width + actions))
    idle &= ~edge_mask(settings.forbid, episodes.schema, "forbid").all(axis=0)
    if not idle.any() or (design.inputs[:, :width] * design.targets).mean(axis=0).max() < _SLOW:
        return graph
    # A fit keeps whole steps only, and needs some rows for each input.
    needed = max(MIN_TRANSITIONS, 5 * design.inputs.shape[1]) + _SPARE_STEPS
    strides = (settings.stride * times for times in range(_LONGER, 1, -1))
    stride = next(
        (each for each in strides if (episodes.lengths // each - settings.lags).clip(0).sum() >= needed), None
    )
    if stride is None:
        return graph
    try:
        longer = _at_one_stride(episodes, replace(settings, stride=stride), rng)[0]
    except InputError:  # gaps left too few steps
        return graph
    found = idle & longer.adjacency.any(axis=0)
    names = ", ".join(
        quoted(name) for name, flag in zip(graph.causes, found if found.any() else idle, strict=True) if flag
    )
    note = f"The effect of {names} is slow, and shows only over {stride} rows. To fit a model, try --stride {stride}."
    if not found.any():
        note = f"No effect of {names} was found, even with --stride {stride}. For a slower one, try a longer stride."
    matrices = {name: np.where(found, getattr(longer, name), getattr(graph, name)) for name in _MATRICES}
    return replace(graph, warnings=(*graph.warnings, note), **matrices)


def _at_one_stride(episodes: Episodes, settings: GraphSettings, rng: Rng) -> tuple[Graph, Design, Array]:
    """Return the graph, its regression problem, and which causes can be searched."""
    schema = episodes.schema
    check_continuous(schema)
    causes, width = cause_names(schema), len(schema.observations)
    forbidden, required = edge_mask(settings.forbid, schema, "forbid"), edge_mask(settings.require, schema, "require")
    if (forbidden & required).any():
        raise InputError("an edge is both forbidden and required.\nRemove it from one of the two.")
    design = Design.of(episodes, settings.lags, settings.stride)
    changing = np.bincount(design.cause_of, varies(design.inputs), len(causes)) > 0
    fixed, reacting = excitation_of(design, settings.lags, settings.device)
    allowed = changing & ~fixed & varies(design.targets)[:, None] & ~forbidden
    # Working in the order of the names makes the result independent of the order of the columns.
    order = np.argsort(causes, kind="stable")
    rows = order[order < width]
    place = np.ix_(rows, order)
    search = _Search(design.reordered(order, rows), required[place], settings.device, rng)
    search.run(allowed[place], np.eye(width, len(causes), dtype=bool)[place], settings.lasso_strength)
    back = np.ix_(np.argsort(rows), np.argsort(order))
    adjacency = search.parents[back]
    if settings.lags > 1:
        adjacency |= allowed & _stood_in_for(design, adjacency, settings.lags)
    notes = [
        f"{quoted(name)} is constant, so it has no edges." for name, ok in zip(causes, changing, strict=True) if not ok
    ]
    notes += [the_test_signal(schema, fixed)] if fixed.any() else []
    if adjacency.sum(axis=1).max() >= MAX_PARENTS:
        notes.append(f"A variable has {MAX_PARENTS} causes, the most that are searched, so it may have more.")
    scores = search.strength[back], search.stability[back]
    graph = Graph(causes, causes[:width], adjacency, *scores, tuple(notes), allowed & reacting, allowed)
    return graph, design, changing & ~fixed


def _stood_in_for(design: Design, parents: Array, lags: int) -> Array:
    """Return the measurements that are all but fixed by each effect's parents' past, as a speed is by its position's.

    The data cannot tell which of the two is the cause, and a model without the present one lets them drift apart.
    """
    inputs, present = design.inputs[:: 1 + len(design.inputs) // _COMPARED_ROWS], design.present(lags)
    found, width = np.zeros_like(parents), len(parents)

    def left_by(used: Array) -> Array:
        known, seen = np.column_stack([inputs[:, used], np.ones(len(inputs))]), inputs[:, :width]
        return (seen - known @ np.linalg.lstsq(known, seen)[0]).var(axis=0)

    for effect, own in enumerate(parents[:, design.cause_of]):
        found[effect, :width] = left_by(own) < _MIN_GAIN * left_by(own & present) - 1e-9
    return found


class _Search:
    def __init__(self, design: Design, required: Array, device: str, rng: Rng) -> None:
        self.design, self.required, self.device, self.rng = design, required, device, rng
        self.parents = required.copy()
        self.strength, self.stability = np.zeros((2, *required.shape))
        self.threshold = max(_MIN_GAIN, 2 * np.log(design.independent_rows) / design.independent_rows)
        self.block_sizes = np.bincount(design.blocks)

    def run(self, allowed: Array, own: Array, lasso_strength: float) -> None:
        [(norms, self.rng)] = parallel_calls([partial(self._ranked, allowed, own, lasso_strength)])
        self._grow(np.where(own & allowed, np.inf, norms))
        unsettled = list(range(len(allowed)))
        while unsettled := [effect for effect in unsettled if self.parents[effect].any()]:
            unsettled = self._prune(unsettled)

    def _ranked(self, allowed: Array, own: Array, lasso_strength: float) -> tuple[Array, Rng]:
        """A worker draws from its copy of the generator, so that comes back too."""
        return weight_norms(self.design, allowed, own, lasso_strength, Backend(self.device, self.rng)), self.rng

    def _errors(self, sets: dict[int, list[Array]]) -> dict[int, Array]:
        effects = np.repeat(list(sets), [len(each) for each in sets.values()])
        errors = heldout_errors(self.design, effects, np.vstack(list(sets.values())), self.device, self.rng)
        errors += 1e-8 * self.block_sizes[:, None]  # below this, an exact system's errors are round-off
        return {effect: errors[:, effects == effect] for effect in sets}

    def _grow(self, norms: Array) -> None:
        """Add causes in the lasso's order, and stop where the penalised error is least."""
        sets = {}
        for effect, row in enumerate(np.where(self.required, 0, norms)):
            ranked = np.argsort(-row, kind="stable")[: min(MAX_PARENTS, np.count_nonzero(row > 1e-3))]
            members = np.arange(len(row))
            sets[effect] = [self.required[effect] | np.isin(members, ranked[:size]) for size in range(len(ranked) + 1)]
        for effect, errors in self._errors(sets).items():
            score = np.log(errors.sum(axis=0)) + self.threshold * np.arange(errors.shape[1])
            self.parents[effect] = sets[effect][score.argmin()]

    def _prune(self, effects: list[int]) -> list[int]:
        """Score each parent by leaving it out, drop the weakest if it does not pay, and return who lost one."""
        members = np.arange(self.parents.shape[1])
        sets = {
            effect: [self.parents[effect] & (members != out) for out in (-1, *members[self.parents[effect]])]
            for effect in effects
        }
        blocks = len(self.block_sizes)
        resamples = self.rng.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
        changed = []
        for effect, errors in self._errors(sets).items():
            parents, total, resampled = members[self.parents[effect]], errors.sum(axis=0), resamples @ errors
            self.strength[effect, parents] = np.maximum(0, 1 - total[0] / total[1:])
            self.stability[effect, parents] = (np.log(resampled[:, 1:] / resampled[:, :1]) > self.threshold).mean(
                axis=0
            )
            gains = np.where(self.required[effect, parents], np.inf, np.log(total[1:] / total[0]))
            if gains.min() < self.threshold:
                weakest = effect, parents[gains.argmin()]
                self.parents[weakest] = self.strength[weakest] = self.stability[weakest] = 0
                changed.append(effect)
        return changed
