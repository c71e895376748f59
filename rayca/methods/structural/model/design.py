"""The regression problem behind graph recovery: the past as inputs, the next observation as targets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.methods.structural.model.angles import Angles
from rayca.methods.structural.model.transitions import (
    Inputs,
    Transitions,
    check_enough,
    is_recorded,
    standard_deviations,
)


@dataclass(frozen=True, eq=False)
class Design:
    inputs: Array  # (N, inputs), standardised
    cause_of: Array  # (inputs,): a cause has an input for each of its lags and labels
    targets: Array  # (N, effects), standardised
    blocks: Array  # (N,), numbered from 0
    is_domain: Array  # (inputs,)
    overlap: int  # how many rows share each stretch of time

    @classmethod
    def of(cls, episodes: Episodes, lags: int, stride: int) -> Design:
        """One step spans `stride` rows, over which the action is averaged. Every row starts such a step."""
        schema, width = episodes.schema, len(episodes.schema.observations)
        present = Transitions.of(episodes)
        episode = episodes.episode_of_step[present.step]
        time = present.step - episodes.first_steps[episode]
        present = present.select((time >= (lags - 1) * stride) & (time + stride <= episodes.lengths[episode]))
        check_enough(len(present) // stride, 1)
        rows, states = episodes.row_of_step, episodes.observations[episodes.row_of_step]
        encoder = Inputs.of(schema, states, episodes.actions)
        domains = len(schema.domain.labels or ()) if schema.domain else 0
        cause_of = np.concatenate([np.tile(encoder.columns, lags), np.full(domains, width + len(schema.actions))])
        check_enough(len(present) // stride, len(cause_of))
        encoded, parts = encoder(states, episodes.actions), []
        for lag in range(lags):
            first = present.step - lag * stride
            parts += [encoded[first, :width], sum(encoded[first + k, width:] for k in range(stride)) / stride]
        inputs = np.hstack([*parts, present.domain[:, None] == np.arange(domains)])
        targets = episodes.observations[rows[present.step] + stride]
        if angles := Angles.of(states, episodes.observations[rows + 1]):
            targets = angles.near(targets, states[present.step])
        whole = is_recorded(inputs) & is_recorded(targets)
        check_enough(int(whole.sum()) // stride, len(cause_of))
        is_domain = cause_of == width + len(schema.actions)
        blocks = np.unique(present.block[whole], return_inverse=True)[1]
        return cls(standardised(inputs[whole]), cause_of, standardised(targets[whole]), blocks, is_domain, stride)

    @property
    def independent_rows(self) -> float:
        return len(self.inputs) / self.overlap

    def present(self, lags: int) -> Array:
        """Return which inputs are no history: those of the latest step, and the domain."""
        return (np.arange(len(self.cause_of)) < (~self.is_domain).sum() // lags) | self.is_domain

    def reordered(self, causes: Array, effects: Array) -> Design:
        """Return the same problem with causes and effects in the given orders."""
        cause_of = np.argsort(causes)[self.cause_of]
        order = np.argsort(cause_of, kind="stable")
        return Design(
            self.inputs[:, order],
            cause_of[order],
            self.targets[:, effects],
            self.blocks,
            self.is_domain[order],
            self.overlap,
        )


def standardised(values: Array) -> Array:
    return (values - values.mean(axis=0)) / standard_deviations(values)
