"""The model's probabilities. The network runs on NumPy's arrays and on torch's alike.

With x the inputs, z the hidden value and a the action, a step has
p(a | x, z), p(reward, end | x, a, z), p(z' | x, a, z) and p(next value of each column | x, a, z').
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.sequence.model.encoding import Encoding

HIDDEN = 32
LOGIT_LIMIT = 30
LOG_SCALES = -2.5, 2.5  # a measurement that seldom moves must not be worth more than all the others


class Before(NamedTuple):
    """Log-probabilities of what is settled before the action."""

    initial: Array  # (N, states)
    choice: Array  # (N, states + 1, actions): the log's decision maker in each state, and then the trial's


class After(NamedTuple):
    """What an action leads to, for each hidden value. The shapes begin with (N, states)."""

    chances: Array  # side by side: z', the outcome, and each drawn label
    means: Array
    log_scales: Array


@dataclass(frozen=True, eq=False)
class Weights:
    """The last row of each matrix is its bias."""

    first: Any  # (inputs + 1, HIDDEN)
    sites: Any  # (sites + 1, HIDDEN); the last is a site that is not known
    looking: Any
    choosing: Any
    actions: Any  # (2, actions, HIDDEN)
    second: Any
    heads: Any  # (HIDDEN + 1, states, outputs)
    groups: Any  # (logits, groups): which group each logit is in

    @classmethod
    def random(cls, encoding: Encoding, states: int, sites: int, rng: Rng) -> Weights:
        """The hidden values begin persistent, and with leanings of their own towards actions and outcomes."""
        sizes, actions = group_sizes(encoding, states), encoding.alphabet.actions
        active = 1 + len(encoding.discrete) + encoding.numeric.sum()
        heads = rng.normal(0, 0.02, (HIDDEN + 1, states, sum(sizes) + 2 * len(encoding.drawn_numbers)))
        heads[-1] = rng.normal(0, 0.3, heads.shape[1:])
        heads[-1, :, :states] = 3 * np.eye(states)
        choosing = rng.normal(0, 0.02, (HIDDEN + 1, states + (states + 1) * len(actions)))
        choosing[-1, states : -len(actions)] = rng.normal(0, 0.5, states * len(actions))
        looking, second = rng.normal(0, HIDDEN**-0.5, (2, HIDDEN + 1, HIDDEN))
        return cls(
            rng.normal(0, 0.5 * active**-0.5, (encoding.width + 1, HIDDEN)),
            np.zeros((sites + 1, HIDDEN)),
            looking,
            choosing,
            rng.normal(0, 0.2, (2, len(actions), HIDDEN)),
            second,
            heads,
            np.repeat(np.eye(len(sizes)), sizes, axis=0),
        )

    @property
    def states(self) -> int:
        return self.heads.shape[1]

    def situation(self, inputs: Any, sites: Any) -> Any:
        return _affine(inputs, self.first) + _rows(self.sites, sites)

    def outputs(self, inputs: Any, sites: Any, taken: Any) -> tuple[Any, Any]:
        """Return the numbers that `before` and `after` make probabilities of."""
        situation = self.situation(inputs, sites)
        return self._choosing(situation), self._following(situation, taken)

    def _choosing(self, situation: Any) -> Any:
        return _affine(_relu(_affine(_relu(situation), self.looking)), self.choosing)

    def acted(self, situation: Any, taken: Any) -> Any:
        """Return the last layer that the hidden values share."""
        first, second = _rows(self.actions, taken, axis=1)
        return _relu(_affine(_relu(situation + first), self.second) + second)

    def _following(self, situation: Any, taken: Any) -> Any:
        outputs = _affine(self.acted(situation, taken), self.heads.reshape(HIDDEN + 1, -1))
        return outputs.reshape(len(outputs), self.states, -1)

    def before(self, situation: Array) -> Before:
        logits = self._choosing(situation).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
        parts = logits[:, : self.states], logits[:, self.states :].reshape(len(logits), self.states + 1, -1)
        return Before(*(each - np.log(np.exp(each).sum(-1))[..., None] for each in parts))

    def after(self, situation: Array, taken: Array) -> After:
        return _as_chances(self._following(situation, taken), self.groups)

    def after_in(self, acted: Array, hidden: Array, logits: int | None = None) -> After:
        """Do as `after` does for one hidden value in each row, and with `logits` for only so many of the outputs."""
        heads = self.heads[:, :, :logits]
        outputs = np.empty((len(acted), heads.shape[2]), np.result_type(acted, heads))
        for state in range(self.states):
            rows = np.flatnonzero(hidden == state)
            outputs[rows] = _affine(acted[rows], heads[:, state])
        return _as_chances(outputs, self.groups[:logits, self.groups[:logits].any(axis=0)])


def _as_chances(outputs: Array, groups: Array) -> After:
    count, odds = len(groups), outputs[..., : len(groups)].clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    np.exp(odds, out=odds)
    groups, numbers = groups.astype(odds.dtype, copy=False), (outputs.shape[-1] - count) // 2
    odds *= (1 / (odds.reshape(-1, count) @ groups) @ groups.T).reshape(odds.shape)
    means, log_scales = outputs[..., count : count + numbers], outputs[..., count + numbers :]
    return After(odds, means, log_scales.clip(*LOG_SCALES))


def group_sizes(encoding: Encoding, states: int) -> list[int]:
    """Return the number of logits of the next hidden value, the outcome, and each drawn label."""
    return [states, encoding.outcomes, *encoding.sizes(encoding.drawn_labels)]


def _affine(inputs: Any, matrix: Any) -> Any:
    if isinstance(matrix, np.ndarray):
        sums = inputs @ matrix[:-1]
        sums += matrix[-1]
        return sums
    slopes, bias = matrix.split(len(matrix) - 1)
    return bias.addmm(inputs, slopes)


def _relu(values: Any) -> Any:
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values.relu()


def _rows(table: Any, which: Any, axis: int = 0) -> Any:
    """Plain indexing has a slow gradient in torch."""
    if isinstance(table, np.ndarray):
        return table.take(which, axis)
    return table.index_select(axis, which % table.shape[axis])
