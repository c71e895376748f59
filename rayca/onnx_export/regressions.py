"""The rules of an effects fit, for one case."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayca.onnx_export.graph import Node, joined
from rayca.onnx_export.parts import allowed, best


def best_action(rule: Any, recorded: Node, left: Node) -> Node:
    open_ = allowed(rule.terms, recorded)
    if tree := rule.tree:
        cells = recorded[tree.columns]
        fails = ~((cells > tree.above) & (cells <= tree.up_to))
        holds = (tree.clauses @ fails if len(cells) else recorded.like(np.zeros(len(tree.actions)))) == 0
        return (holds if open_ is None else holds & open_[tree.actions]).argmax().pick(rule.actions[tree.actions])
    terms = _terms(rule.covariates, recorded)
    values = (_means(rule.outcomes, terms) + rule.terms.charges) * rule.terms.sign
    shown = _chances(rule.assignment, terms) >= rule.least_chances
    ranks = shown.astype(float) if open_ is None else (shown + 1) * open_
    choice = best(values, ranks >= ranks.max())
    if rule.least_benefit is not None:
        choice = (values[choice] - values[rule.reference] > rule.least_benefit).where(choice, rule.reference)
    return choice.pick(rule.actions)


def best_dose(rule: Any, recorded: Node, left: Node) -> Node:
    terms, model = _terms(rule.covariates, recorded), rule.assignment
    usual, quantiles = _surface(model.surfaces[0], terms), model.deviations
    apart, steps = rule.doses - usual, np.diff(quantiles).clip(min=1e-300)
    below = (((model.cuts - usual).reshape(-1, 1) - quantiles[:-1]) / steps).clip(0, 1).reduce("Mean", 1)
    rare = (joined(below, [1]) - joined([0], below))[np.searchsorted(model.cuts, rule.doses)] < model.RARE
    rarity = (quantiles[1] - apart).apply("Max", apart - quantiles[-2]).apply("Relu") + rare * np.ptp(rule.doses)
    return best(_means(rule.outcomes, terms) * rule.sign, rarity <= rarity.min()).pick(rule.doses[:, None])


def _terms(covariates: Any, recorded: Node) -> Node:
    """Return a constant, the features, and their distances from the middle."""
    values, labels = recorded[covariates.columns], covariates.labels
    if (flags := labels != covariates.NUMBER).any():
        asked = values.or_else(covariates.MISSING) == labels
        values = recorded.graph.constant(flags).where(asked.astype(float), values)
    features = (
        ((values - covariates.centre) / covariates.scale).or_else(0).clip(-covariates.FARTHEST, covariates.FARTHEST)
    )
    features = features.astype(np.float32)
    return joined([1], features, features.apply("Abs"))


def _surface(surface: Any, terms: Node, extras: tuple[Any, ...] = ()) -> Node:
    index, link, actions = terms @ surface.weights((len(terms) - 1) // 2), surface.link, len(surface.coding)
    for extra, weight in zip(extras, surface.mean[len(surface.terms) :], strict=True):
        index = index + extra * weight
    forests = [
        (it, to)
        for it, to in zip((surface.shared, *surface.own), (np.ones(actions), *np.eye(actions)), strict=False)
        if it
    ]
    if forests:
        asked, cuts = (np.hstack([getattr(it, name) for it, _ in forests]) for name in ("features", "thresholds"))
        leaves = np.vstack([it.values for it, _ in forests]).astype(float)
        answers = 2.0 ** np.arange(len(asked)) @ (terms[1 + asked] > cuts) + np.arange(len(leaves)) * leaves.shape[1]
        index = index + answers.pick(leaves.ravel()) @ np.vstack(
            [np.tile(to, (len(it.values), 1)) for it, to in forests]
        )
    if link.kind == "logit":
        index = index.clip(-12, 12).apply("Sigmoid")
    elif link.kind == "log":
        index = index.clip(-12, np.log(link.high / link.stretch)).exp()
    return (index * link.stretch + link.shift).clip(link.low, link.high)


def _chances(model: Any, terms: Node) -> Node:
    if not any(model.surfaces):
        return terms.like(model.shares)
    if len(model.shares) == 2:
        return _surface(model.surfaces[0], terms) * [-1, 1] + [1, 0]
    chances = joined(
        *(_surface(it, terms) if it else [share] for it, share in zip(model.surfaces, model.shares, strict=True))
    )
    return chances / chances.sum()


def _means(outcomes: Any, terms: Node) -> Node:
    usual, gap = _surface(outcomes.surface, terms), outcomes.gap
    if gap is None:
        return usual
    chance = _chances(outcomes.choice, terms)
    others, overall, spread = (1 - chance).apply("Max", 0.01), chance @ usual, gap.surface.link.stretch
    scale: Any = 1.0
    if link := gap.link:
        unit, typical = (overall - link.shift) / link.stretch, max(link.slopes(np.array(gap.overall)), 1e-12)
        scale = ((unit * (1 - unit) if link.kind == "logit" else unit) * (link.stretch / typical)).apply("Max", 0.05)
    shape, risk = ((overall - usual) / others - gap.if_inert) / (scale * spread), (overall - gap.overall) / spread
    moved = _surface(gap.surface, terms, (gap.if_inert / spread, shape, 0.0 if link else risk)) * scale
    return usual + others * ((usual + moved).clip(outcomes.low, outcomes.high) - usual)
