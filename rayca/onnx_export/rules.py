"""Each stored rule, for one case: from the features and the steps left to an action."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rayca.onnx_export import regressions
from rayca.onnx_export.filters import before, built_in_name, sequence_inputs
from rayca.onnx_export.graph import Node, joined
from rayca.onnx_export.parts import allowed, best, network
from rayca.policies.steering import OVERSHOOT


def chosen(rule: Any, features: Node, left: Node) -> Node:
    return _RULES[built_in_name(rule, _RULES)](rule, features, left).astype(float)


def _alpha_vectors(rule: Any, belief: Node, left: Node) -> Node:
    """Each number of steps left gets as many vectors, by repeating its last."""
    rows = np.minimum(rule.bounds[:-1, None] + np.arange(np.diff(rule.bounds).max()), rule.bounds[1:, None] - 1)
    stage = left.apply("Min", len(rows)) - 1
    return stage.pick(rule.actions[rows])[(stage.pick(rule.vectors[rows].astype(float)) @ belief).argmax()]


def _linear_values(rule: Any, memory: Node, left: Node) -> Node:
    cells = memory[rule.columns]
    values = memory.graph.constant(np.isnan(rule.labels)).where(cells, cells == rule.labels)
    inputs = joined([1], ((values - rule.centre) / rule.scale).or_else(0).clip(-6, 6))
    scores = inputs @ (left.apply("Min", len(rule.coefficients)) - 1).pick(rule.coefficients)
    return best(scores, allowed(rule.terms, memory)).pick(rule.actions)


def _greedy(rule: Any, features: Node, left: Node) -> Node:
    scores, ends = network(rule.network, features), np.cumsum(rule.choices.sizes)
    heads = zip(rule.choices.heads, ends, strict=True)
    return joined(*(scores[end - len(head) : end].argmax().pick(head) for head, end in heads))


def _steering(rule: Any, features: Node, left: Node) -> Node:
    (low, high), shares = rule.limits, network(rule.network, features).astype(float).apply("Tanh")
    return (shares * (OVERSHOOT * (high - low) / 2) + (high + low) / 2).apply("Max", low).apply("Min", high)


def _scaled(rule: Any, features: Node, left: Node) -> Node:
    (low, high), shares = rule.reach, network(rule.network, features).astype(float)[: rule.reach.shape[1]]
    amounts = (shares.apply("Tanh") if rule.squashed else shares) * ((high - low) / 2) + (high + low) / 2
    return amounts.apply("Max", rule.limits[0]).apply("Min", rule.limits[1])


def _blend(rule: Any, features: Node, left: Node) -> Node:
    return chosen(rule.first, features, left) * (1 - rule.share) + chosen(rule.second, features, left) * rule.share


def _best_open(rule: Any, memory: Node, left: Node) -> Node:
    recorded, count = 2 * len(rule.encoding.centre) + 1, len(rule.encoding.alphabet.actions)
    inputs, open_ = sequence_inputs(rule.encoding, memory[:recorded]), allowed(rule.terms, memory)
    first = rule.habits.states + rule.habit % (rule.habits.states + 1) * count
    if rule.held or rule.values is None:
        scores = before(rule.habits, inputs, slice(first, first + count))
        chances = scores if open_ is None else scores * open_
        open_ = chances >= chances.max() * rule.USUAL if rule.held else open_
    if rule.values is not None:
        clock = (left.apply("Min", len(rule.CLOCKS)) - 1).pick(rule.CLOCKS)
        scores = network(rule.values, joined(inputs, memory[recorded:], clock))[1:]
    return best(scores, open_).pick(rule.encoding.alphabet.actions)


def _by_stage(rule: Any, memory: Node, left: Node, stage: int = 0) -> Node:
    own = partial(chosen, rule.rules[stage], memory, left)
    if stage == len(rule.rules) - 1:
        return own()
    return memory.graph.either(memory[rule.width] <= stage, own, partial(_by_stage, rule, memory, left, stage + 1))


_RULES: dict[str, Callable[[Any, Node, Node], Node]] = {
    "AlphaVectors": _alpha_vectors,
    "LinearValues": _linear_values,
    "Greedy": _greedy,
    "Steering": _steering,
    "Scaled": _scaled,
    "Blend": _blend,
    "BestOpen": _best_open,
    "ByStage": _by_stage,
    "BestAction": regressions.best_action,
    "BestDose": regressions.best_dose,
}
