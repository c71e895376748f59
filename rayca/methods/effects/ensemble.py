"""Simulators of one decision, by which a stored fit can value other policies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rayca.core.synthetic import synthetic
from rayca.core.types import Array, Rng, Schema, Step, stream

if TYPE_CHECKING:
    from rayca.methods.effects.valuation import Valuation

_MEMBERS, _CASES = 8, 1000


@dataclass(frozen=True, eq=False)
class Decisions:
    """Some made-up cases, and what each action is worth to each before costs. The state is the case's number."""

    schema: Schema
    cases: Array
    actions: Array  # (actions, action columns)
    values: Array  # (cases, actions)
    noise: Array  # outcomes less their values

    @property
    def horizon(self) -> int:
        return 1

    def reset(self, count: int, rng: Rng) -> tuple[Array, Array]:
        state = np.resize(rng.permutation(len(self.cases)), count)
        return state, self.cases[state]

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        taken = (action[:, None] == self.actions).all(axis=2).argmax(axis=1)
        rewards = self.values[state, taken] + np.resize(rng.permutation(self.noise), len(state))
        return Step(state, self.cases[state], rewards, np.zeros(len(state), dtype=bool))


def ensemble(valued: Valuation) -> tuple[Decisions, ...]:
    """Each moves every action's values by a draw of their standard errors."""
    cases, rule, rng = valued.cases, valued.rule, stream(valued.cases.seed, "ensemble")
    labelled = np.array([column.labels is not None for column in cases.episodes.schema.observations], dtype=bool)
    real = cases.recorded[rng.permutation(np.flatnonzero(valued.today))[:_CASES]]
    rows = synthetic(real, rng, labelled)
    scores, values = rule.score(rows), valued.fitted.values - cases.terms.charges
    errors, shifts = (scores.high - scores.low) / (2 * rule.critical), rng.normal(size=(_MEMBERS, len(cases.names)))
    tried = rng.permutation(np.flatnonzero(valued.trial if valued.trial.any() else valued.today))[:_CASES]
    noise = synthetic((cases.episodes.rewards[tried] - values[tried, cases.action[tried]])[:, None], rng)[:, 0]
    shared, means = (cases.episodes.schema, rows, rule.actions), scores.values - cases.terms.charges
    return tuple(
        Decisions(*shared, means + shift * errors, noise - noise.mean())
        for shift in (shifts - shifts.mean(axis=0)) / shifts.std(axis=0, ddof=1)
    )
