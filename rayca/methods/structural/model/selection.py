"""Choosing a kind of mechanism, and how much history it sees, by its error many steps ahead on held-out data."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.reporting import Report
from rayca.core.types import Array, Episodes, Rng
from rayca.core.workers import parallel_calls
from rayca.evaluation.estimate import Estimate
from rayca.methods.structural.model.design import standardised
from rayca.methods.structural.model.dynamics import Dynamics
from rayca.methods.structural.model.fitting import TRAINING, Rows, fit_dynamics
from rayca.methods.structural.model.history import History, action_tables, encoded_actions
from rayca.methods.structural.model.problem import MechanismSettings
from rayca.methods.structural.model.transitions import Inputs, Transitions, least_squares, standard_deviations, varies
from rayca.protocols.graph import Graph

_AHEAD, _WINDOWS = 20, 2000
_EXACT, _GOOD_ENOUGH = 1e-3, 0.01  # of a column's scatter
_CLEARLY, _MUCH = 0.9, 0.5  # a candidate's error must be under this share of the leader's
_ROWS_FOR_A_LARGE_NETWORK = 1000
_MOST_LAGS, _ROWS_PER_INPUT, _PROBED_ROWS = 12, 15, 20_000
_CLEAR = 5  # standard errors
_LINGERING, _LAGS_FOR_A_LOAD = 0.02, 3  # twice what an edge must gain; a load shows only over several noisy steps
_WORTH_EXPLAINING = 0.05  # of the scatter of a column's changes


class Candidate(NamedTuple):
    settings: MechanismSettings
    graph: Graph | None
    dynamics: Dynamics
    error: float  # as a share of the measurements' scatter
    squares: Array  # (held-out rows, columns): of its mean's errors one step ahead, likewise
    blocks: Array  # of those rows

    @property
    def step_error(self) -> float:
        return _typical(np.sqrt(self.squares))

    def clearly_beats(self, other: Candidate) -> bool:
        """Compare single steps row by row, so that the noise cancels. Over many steps it hides all but large errors."""
        gains = ((other.squares - self.squares) / (other.squares.mean(axis=0) + _EXACT**2)).mean(axis=1)
        gain = Estimate.mean_of(gains, "the blocks", np.unique(self.blocks, return_inverse=True)[1])
        return gain.mean > _CLEAR * gain.error or self.step_error < _MUCH * other.step_error

    @property
    def name(self) -> str:
        return f"{self.settings.network}, {self.settings.lags} lag{'s' * (self.settings.lags != 1)}"


def choose(
    episodes: Episodes,
    graph_with: Callable[[int], Graph | None],
    settings: MechanismSettings,
    rng: Rng,
    report: Report | None,
) -> tuple[Candidate, list[Candidate]]:
    """Return the winner and all that were tried. Each is fitted as `fit_structural` would with this generator.

    `report` hears of the first one to lead.
    """
    if settings.lags is None:
        settings = replace(settings, least_lags=max(settings.least_lags, 1 + _dead_time(episodes)))
    best, tried = _among_networks(
        episodes, graph_with, replace(settings, lags=settings.lags or settings.least_lags), rng, report
    )
    if settings.lags is not None:
        return best, tried
    # Where the past predicts a model's noise, it has credited the measurements with what a disturbance did.
    # A large network mostly leaves its own smooth error, which the past predicts too, so there it must gain much.
    gains = _gains_by_lags(episodes, best.dynamics, lingering := best.settings.network != "large")
    much = gains.max() > -2 * np.log(_CLEARLY)
    lags = max(_enough_lags(gains), lingering * min(settings.least_lags + _LAGS_FOR_A_LOAD, len(gains)))
    if lags <= settings.least_lags or not (much or (lingering and gains.max() > _LINGERING)):
        return best, tried
    longer, graph = replace(settings, lags=lags, lingering=lingering), best.graph
    candidate, more = _among_networks(episodes, graph_with if much else lambda _: graph, longer, rng, None)
    # A model that lets a disturbance last scatters more, and rightly. It loses only if it runs away.
    return candidate if candidate.error < (1 / _MUCH if lingering else _CLEARLY) * best.error else best, tried + more


def _enough_lags(gains: Array) -> int:
    """Return the shortest history that has nearly all of the gain, in every column that has any."""
    most = gains.max(axis=0)
    return 1 + int((gains >= most - np.maximum(0.05, 0.1 * most)).argmax(axis=0).max())


def _among_networks(
    episodes: Episodes,
    graph_with: Callable[[int], Graph | None],
    settings: MechanismSettings,
    rng: Rng,
    report: Report | None,
) -> tuple[Candidate, list[Candidate]]:
    """The small network leads, as it also learns how the noise varies. A large one is tried where the two differ."""
    graph = graph_with(settings.lags or 1)

    def fitted(*networks: str) -> list[Candidate]:
        heard = {settings.network or "small": report}
        jobs = [(replace(settings, network=network), deepcopy(rng), heard.get(network)) for network in networks]
        return parallel_calls([partial(_candidate, episodes, graph, *job) for job in jobs])

    if settings.network:
        return (only := fitted(settings.network))[0], only
    linear, small = tried = fitted("linear", "small")
    leader = linear if linear.error < max(_CLEARLY * small.error, 2 * _EXACT) else small
    curved = small.clearly_beats(linear)
    only_noise = _CLEARLY < linear.error / small.error < 1 / _CLEARLY and leader.error < 1 and not curved
    if only_noise or leader.error < _GOOD_ENOUGH or len(episodes.actions) < _ROWS_FOR_A_LARGE_NETWORK:
        return leader, tried
    [large] = fitted("large")
    # The small network straightens a curve, and its refits all do so alike.
    closer = curved and large.error < leader.error and large.step_error < leader.step_error
    return large if closer or large.error < _CLEARLY * leader.error else leader, [*tried, large]


def _candidate(
    episodes: Episodes, graph: Graph | None, settings: MechanismSettings, rng: Rng, report: Report | None
) -> Candidate:
    rows = Rows.of(episodes, settings.lags, rng)
    dynamics = fit_dynamics(episodes, rows, graph, settings, rng.spawn(1)[0], report)
    held = rows.complete.select(rows.parts != TRAINING)
    left = dynamics.apart(held.following, dynamics.predict(held.state, held.action, dynamics.embeddings[held.domain]))
    squares = (left / dynamics.inputs.scale[: left.shape[1]]) ** 2
    return Candidate(settings, graph, dynamics, error_ahead(dynamics, held), squares, held.block)


def error_ahead(dynamics: Dynamics, rows: Transitions) -> float:
    """Run the model, noise and all, under the recorded actions, and return its typical error."""
    rng, width, errors = np.random.default_rng(0), rows.following.shape[1], []
    goes_on = np.append((np.diff(rows.step) == 1) & (np.diff(rows.block) == 0), False)
    at, spread = np.sort(rng.permutation(len(rows))[:_WINDOWS]), dynamics.inputs.scale[:width]
    state = rows.state[at]
    for _ in range(_AHEAD):
        seen = dynamics.bounded(dynamics.sample(state, rows.action[at], dynamics.embeddings[rows.domain[at]], rng))
        seen = np.where(dynamics.jumping, rows.following[at], seen)
        errors.append(dynamics.apart(seen, rows.following[at]) / spread)
        state, at = dynamics.inputs.after(state, rows.action[at], seen)[goes_on[at]], at[goes_on[at]] + 1
        if not len(at):
            break
    return _typical(np.vstack(errors))


def _typical(differences: Array) -> float:
    """Return the geometric mean of the columns' root-mean-square errors."""
    errors = np.sqrt((differences**2).mean(axis=0)) + _EXACT
    return float(np.exp(np.log(errors[errors > _EXACT] if (errors > _EXACT).any() else errors).mean()))


def _dead_time(episodes: Episodes) -> int:
    """Return the age of the oldest action that does much, beside the latest.

    A log with little noise shows that clearly, and yet predicts hardly better for knowing it.
    """
    episodes = _first_rows(episodes)
    rows = Transitions.of(episodes).complete()
    width, taken = rows.state.shape[1], encoded_actions(action_tables(episodes.schema), episodes.actions)
    most = _most_lags(episodes, len(rows), width + taken.shape[1])
    rows = rows.select(episodes.times[rows.step] >= most - 1)
    if most < 2 or len(rows) < _ROWS_PER_INPUT * most or not varies(taken).any():
        return 0
    inputs = standardised(np.hstack([*(taken[rows.step - age] for age in range(most)), rows.state]))
    inverse, targets = np.linalg.pinv(inputs.T @ inputs, rcond=1e-10, hermitian=True), standardised(rows.following)
    slopes = inverse @ inputs.T @ targets
    sizes = ((slopes / np.maximum((targets - inputs @ slopes).std(axis=0), _EXACT)) ** 2).max(axis=1)
    clear = sizes > _CLEAR**2 * np.diag(inverse)
    sizes, clear = (each[: most * taken.shape[1]].reshape(most, -1) for each in (sizes, clear))
    return int(np.flatnonzero((clear & (sizes > sizes.max(axis=0) * _MUCH)).any(axis=1)).max(initial=0))


def _most_lags(episodes: Episodes, rows: int, inputs: int) -> int:
    return min(_MOST_LAGS, int(np.median(episodes.lengths)) // 3, rows // (_ROWS_PER_INPUT * inputs))


def _first_rows(episodes: Episodes) -> Episodes:
    return episodes.select(slice(1 + int(np.searchsorted(np.cumsum(episodes.lengths), _PROBED_ROWS))))


def _gains_by_lags(episodes: Episodes, dynamics: Dynamics, forgetting: bool) -> Array:
    """Regress what the model leaves on longer and longer histories, and return the falls in its held-out log error.

    With `forgetting`, a model that has a history for its actions' dead time is not told how the measurements moved.
    """
    episodes = _first_rows(episodes)
    own = Transitions.of(episodes, dynamics.inputs.history).complete()
    width, each = own.following.shape[1], own.following.shape[1] + own.action.shape[1]
    most = _most_lags(episodes, len(own), each)
    moves = (dynamics.inputs.remembered & (dynamics.inputs.columns < width))[: dynamics.inputs.width]
    told = np.where(forgetting & moves, 0, own.state)
    left = dynamics.apart(own.following, dynamics.predict(told, own.action, dynamics.embeddings[own.domain]))
    change = dynamics.apart(own.following, own.state[:, :width])
    worth = left.std(axis=0) > _WORTH_EXPLAINING * standard_deviations(change)
    if most < 2 or not (worth := worth & ~dynamics.jumping).any():
        return np.zeros((1, 1))
    settled = own.step - episodes.first_steps[episodes.episode_of_step[own.step]] >= most - 1
    left, guessed = left[settled][:, worth], standardised((change - left)[settled][:, worth])
    errors = np.log([_probed(episodes, lags, settled, left, guessed) for lags in range(1, most + 1)])
    return errors[0] - errors


def _probed(episodes: Episodes, lags: int, kept: Array, left: Array, guessed: Array) -> Array:
    """The model's own guess is an input too, so that a history can replace it."""
    history = History.of(episodes, lags)
    rows = Transitions.of(episodes, history).complete().select(kept)
    inputs = np.hstack([Inputs.of(episodes.schema, rows.state, rows.action, history)(rows.state, rows.action), guessed])
    errors, folds = np.full(left.shape[1], 1e-300), np.unique(rows.block, return_inverse=True)[1] % 4
    for held in (folds == fold for fold in range(4)):
        linear = least_squares(inputs[~held], left[~held], np.ones((left.shape[1], inputs.shape[1]), dtype=bool))
        errors += ((left[held] - inputs[held] @ linear[:-1] - linear[-1]) ** 2).sum(axis=0)
    return errors
