"""Fitting a surface: a shrunken generalised linear model, and then boosted trees on what it leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array
from rayca.methods.effects.model.forest import FEWEST_ROWS, boost
from rayca.methods.effects.model.shrinkage import NORMAL, Horseshoe
from rayca.methods.effects.model.surface import Link, Surface, terms_of

_MOST_SLOPES, _CURVES = 300, 8
_ROUNDS, _ROWS_AT_ONCE = 12, 8192
_STEP = 0.5  # the typical size of a difference between actions, in standard deviations of the outcome
_CORRECTION = 1 / 3  # the typical size of a correction, beside what it corrects


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a regression learns from."""

    features: Array
    action: Array
    target: Array
    weight: Array  # below 1 where rows move together
    held_out: Array  # these validate the trees
    doses: Array | None = None  # the amount that each action stands for, if any


class Extra(NamedTuple):
    """A term that differs by action, and its prior: a horseshoe about zero, or normal about `mean`."""

    values: Array  # for the action that was taken
    typical: float
    mean: float | None = None


def regress(
    sample: Sample, actions: int, link: Link, extras: Sequence[Extra] = (), exposure: Array | None = None
) -> Surface:
    """With `exposure`, the target is the surface times that, and its level is shrunk to zero like the rest."""
    target = (sample.target - link.shift) / link.stretch
    terms, coding, prior = _coefficients(sample, target, actions, link, extras, free_level=exposure is None)
    exposure = np.ones(len(target)) if exposure is None else exposure
    centre = np.array([0.0] * len(terms) + [extra.mean or 0.0 for extra in extras])
    if link.kind == "logit":
        centre[0] = np.log((target.sum() + 0.5) / (len(target) - target.sum() + 0.5))

    def blocks() -> Iterator[tuple[slice, Array]]:
        for first in range(0, len(target), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            design = terms_of(sample.features[rows], terms) * coding[sample.action[rows]]
            yield rows, np.column_stack([design, *(each.values[rows] for each in extras)]) if extras else design

    mean, spent, index, gram = centre, 0.0, np.zeros(len(target)), np.zeros((len(centre),) * 2)
    for number in range(_ROUNDS):  # Fisher scoring
        fixed = number and link.kind == "identity"
        score, misfit, gram = np.zeros(len(mean)), 0.0, gram if fixed else 0 * gram
        for rows, design in blocks():
            index[rows] = design @ mean
            fitted, slope = link.inverse(index[rows])
            residual = target[rows] - exposure[rows] * fitted
            score += (sample.weight[rows] * exposure[rows] * residual) @ design
            misfit += (residual**2 / slope).sum()
            if not fixed:
                design *= (np.sqrt(sample.weight[rows] * slope) * exposure[rows])[:, None]
                gram += design.T @ design
        # One made-up row keeps a sample that happens not to vary from being taken as free of noise.
        noise = 1.0 if link.kind == "logit" else (misfit + 1) / (max(len(target) - spent, 0) + 1)
        moved, covariance = prior.posterior(gram / noise, (gram @ (mean - centre) + score) / noise, 4 if number else 8)
        step, spent = centre + moved - mean, (covariance * gram).sum() / noise
        size = np.sqrt(max(step @ gram @ step, 0))
        # A full step overshoots where a rare outcome is common in a small group.
        mean = mean + step / max(1, np.abs(step).max() * (link.kind != "identity") / 2)
        if number > 1 and size < 0.3 * np.sqrt(noise):
            break
    for rows, design in blocks():
        index[rows] = design @ mean
    return _with_trees(Surface(link, terms, coding, mean, covariance), sample, target, index, exposure)


def _coefficients(
    sample: Sample, target: Array, actions: int, link: Link, extras: Sequence[Extra], free_level: bool
) -> tuple[Array, Array, Horseshoe]:
    """Each term has a coefficient that all actions share, and one for how each differs. The prior comes last."""
    width = sample.features.shape[1]
    ordered = np.sort(sample.features[:: 1 + len(target) // 1000], axis=0)
    bending = np.flatnonzero((np.diff(ordered, axis=0) > 0).sum(axis=0) > 2)
    slopes = np.concatenate([1 + np.arange(width), 1 + width + bending])
    differences = np.eye(actions) - 1 / actions
    codes = np.column_stack([np.ones(actions), differences[:, : actions - (actions <= 2)]])
    varying = codes.shape[1]
    if sample.doses is not None and actions > 1:  # the columns move a curve's level and tilt, and so its peak
        codes, varying = _curves(sample.doses, sample.action), 2
    kept = _strongest(sample, target, slopes, codes[:, :varying])
    terms = np.concatenate([np.zeros(codes.shape[1], dtype=int), slopes[kept // varying]])
    code = np.concatenate([np.arange(codes.shape[1]), kept % varying])
    groups = 2 * ((terms > 0).astype(int) + (terms > width)) + (code > 0)
    # About one slope of each group is expected to be as large as a step. A logistic variable spreads twice as far.
    typical = _STEP / np.where(terms > 0, np.bincount(groups)[groups], 1) * (1 + (link.kind == "logit"))
    if free_level:
        groups[0], typical[0] = NORMAL, 10.0
    else:
        typical *= _CORRECTION
    further = [NORMAL if extra.mean is not None else groups.max() + 2 + at for at, extra in enumerate(extras)]
    sizes = np.append(typical, [extra.typical for extra in extras])
    return terms, codes[:, code], Horseshoe(sizes, np.array([*groups, *further]))


def _curves(doses: Array, taken: Array) -> Array:
    """Return a constant, a line, a parabola, and then ever finer waves, which are orthonormal over the rows."""
    place, shares = (doses - doses[0]) / np.ptp(doses), (np.bincount(taken, minlength=len(doses)) + 1.0)[:, None]
    waves = np.cos(np.pi * np.outer(np.linspace(0, 1, len(doses)), np.arange(3, _CURVES)))
    root = np.sqrt(shares / shares.sum())
    curves = np.linalg.qr(root * np.column_stack([place**0, place, place**2, waves]))[0] / root
    return curves * np.sign(curves[0, 0]) / np.maximum(np.arange(curves.shape[1]) - 1, 1)


def _strongest(sample: Sample, target: Array, slopes: Array, codes: Array) -> Array:
    """Return positions among the pairs of a slope and a code: all, or those most correlated with the target."""
    if len(slopes) * codes.shape[1] <= _MOST_SLOPES:
        return np.arange(len(slopes) * codes.shape[1])
    products, squares = np.zeros((2, len(slopes), len(codes)))
    for action in np.unique(sample.action):
        rows = sample.action == action
        terms = terms_of(sample.features[rows], slopes)
        products[:, action] = (target[rows] - target[rows].mean()).astype(np.float32) @ terms
        squares[:, action] = np.einsum("nt,nt->t", terms, terms)
    return np.sort(np.argsort(-((products @ codes) ** 2) / (squares @ codes**2 + 1), axis=None)[:_MOST_SLOPES])


def _with_trees(line: Surface, sample: Sample, target: Array, index: Array, exposure: Array) -> Surface:
    """The trees fit the working residuals of one more scoring step, first for all actions and then for each."""
    if len(target) < FEWEST_ROWS:
        return line

    def working(index: Array) -> tuple[Array, Array]:
        fitted, slope = line.link.inverse(index)
        slope = np.maximum(slope, 0.05 * slope.mean())
        return (target / exposure - fitted) / slope, sample.weight * slope * exposure**2

    shared = boost(sample.features, *working(index), sample.held_out)
    if len(line.coding) == 1 or sample.doses is not None:
        return replace(line, shared=shared)
    residual, weight = working(index + shared(sample.features) if shared else index)
    taken = (sample.action == action for action in range(len(line.coding)))
    own = tuple(boost(sample.features[rows], residual[rows], weight[rows], sample.held_out[rows]) for rows in taken)
    return replace(line, shared=shared, own=own)
