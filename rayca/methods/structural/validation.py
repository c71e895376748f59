"""How far the data bear a structural model out, and how near to them a policy keeps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from rayca.core.types import Array, Episodes, Rng, concatenate, cut_off, stream
from rayca.core.workers import parallel_calls
from rayca.evaluation.diagnostics import Replay
from rayca.methods.structural.imitating import Practice
from rayca.methods.structural.model.model import Fitted, StructuralModel
from rayca.methods.structural.model.transitions import Transitions, varies
from rayca.methods.structural.retracing import Retraced
from rayca.protocols.findings import Check
from rayca.simulation.rollout import rollout

_REPLAYED_STEPS, _KNOWN_STEPS, _ASKED_STEPS = 20_000, 10_000, 1000
_USUAL = 0.99  # a step is unlike the data if it lies further from them than this share of their own steps do


def in_blocks(episodes: Episodes) -> Episodes:
    """Return the parts that a fit keeps together when it holds data out: episodes, or stretches of long ones."""
    rows = Transitions.of(episodes)
    apart = (np.diff(rows.block, prepend=-1) != 0) | (np.diff(rows.step, prepend=-2) != 1)  # so does a gap
    first = np.flatnonzero(apart)
    last = np.append(first[1:], len(rows)) - 1
    return Episodes(
        episodes.schema,
        last + 1 - first,
        np.insert(rows.state, last + 1, rows.following[last], axis=0),
        rows.action,
        rows.reward,
        rows.terminated[last],
        np.zeros(len(first), bool),
        rows.domain[first],
    )


def replay(fits: Sequence[Fitted], episodes: Episodes, today: Practice, seed: int) -> tuple[Replay, Check]:
    """Play each model's held-out blocks in it, with fresh noise, as their decision maker would have.

    Only the first must keep to the data's ranges. A refit of half the data strays more, which widens the interval.
    """
    pieces, rows = in_blocks(episodes), fits[0].model.transitions(episodes)
    runs = parallel_calls(
        [partial(_replayed, each, pieces, rows, today, stream(seed, "replay", at)) for at, each in enumerate(fits)]
    )
    blocks, twins = np.unique(np.concatenate([twins for _, twins in runs]), return_inverse=True)
    found = Replay("the data", pieces.select(blocks), concatenate([played for played, _ in runs]), twins)
    return found, Replay(found.name, found.observed, runs[0][0]).ranges(episodes)


def _replayed(fitted: Fitted, pieces: Episodes, rows: Transitions, today: Practice, rng: Rng) -> tuple[Episodes, Array]:
    """Return the episodes, and the piece that each began as."""
    longest, blocks = int(pieces.lengths.max()), np.unique(rows.block, return_inverse=True)[1][pieces.first_steps]
    held = rng.permutation(np.flatnonzero(np.isin(blocks, fitted.held_out)))[: max(20, _REPLAYED_STEPS // longest)]
    twins = np.repeat(held, max(4, _REPLAYED_STEPS // longest // len(held)))
    start = Retraced(fitted.model, rows, pieces.first_steps[twins])
    played = rollout(start, partial(start.acting, today), len(twins), rng, longest)
    return cut_off(played, np.where(pieces.terminated, longest, pieces.lengths)[twins]), twins


def excitation(model: StructuralModel, episodes: Episodes, device: str) -> Check:
    from rayca.methods.structural.model.design import Design
    from rayca.methods.structural.model.excitation import excitation_of, the_test_signal  # loads torch

    lags, width = history.lags if (history := model.dynamics.inputs.history) else 1, len(model.dynamics.low)
    fixed = excitation_of(Design.of(episodes, lags, 1), lags, device).fixed
    fixed[width : width + episodes.actions.shape[1]] |= (np.ptp(model.action_range, axis=0) > 0) & ~varies(
        episodes.actions
    )
    detail = the_test_signal(model.schema, fixed) if fixed.any() else "Each action varied apart from the other columns."
    return Check(name="excitation", passed=not fixed.any(), detail=detail)


class Support:
    """How near a state and an action are to the data's, each input in units of its own scatter."""

    def __init__(self, model: StructuralModel, episodes: Episodes, rng: Rng) -> None:
        self.inputs, self.rng, rows = model.dynamics.inputs, rng, model.transitions(episodes)
        self.low, self.high = model.dynamics.low, model.dynamics.high
        # Steps of one episode lie close together, so alternate blocks stand for the data and for new data.
        even = np.unique(rows.block, return_inverse=True)[1] % 2 == 0
        self.known = self._points(rows.select(even), _KNOWN_STEPS)
        self.usual = np.quantile(self._squares(rows.select(~even)), _USUAL)

    def _points(self, rows: Transitions, most: int) -> Array:
        some = self.rng.permutation(len(rows))[:most]
        return self.inputs(rows.state[some], rows.action[some]).astype(np.float32)

    def _squares(self, rows: Transitions) -> Array:
        """A tree is slower than this product, with as many inputs as a history has."""
        points, known = self._points(rows, _ASKED_STEPS), self.known
        return ((known**2).sum(axis=1) - 2 * points @ known.T).min(axis=1) + (points**2).sum(axis=1)

    def share_unlike(self, episodes: Episodes) -> float:
        return float((self._squares(Transitions.of(episodes, self.inputs.history)) > self.usual + 1e-4).mean())

    def shares_beyond(self, episodes: Episodes) -> Array:
        """Return the share of steps at which each measurement lies outside its recorded range."""
        return ((episodes.observations < self.low) | (episodes.observations > self.high)).mean(axis=0)
