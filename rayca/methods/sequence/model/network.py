"""The model's probabilities. The same lines run on NumPy's arrays and on torch's, whichever `library` is.

With x the inputs, z the hidden value and a the action, a step has
p(a | x, z), p(reward, end | x, a, z), p(z' | x, a, z) and p(next value of each column | x, a, z').
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rayca.core.types import Array, Rng
from rayca.methods.sequence.model.encoding import Encoding, Targets

HIDDEN = 32
_LOGIT_LIMIT = 30
_LOG_SCALES = -2.5, 2.5  # a measurement that seldom moves must not be worth more than all the others


class Before(NamedTuple):
    """Log-probabilities of what is settled before the action."""

    initial: Any  # (N, states)
    choice: Any  # (N, states + 1, actions): the log's decision maker in each state, and then the trial's


class After(NamedTuple):
    """What an action leads to, for each hidden value. The shapes begin with (N, states)."""

    logits: Any  # side by side: z', the outcome, and each drawn label
    norms: Any  # the log of each of those groups' totals
    means: Any
    log_scales: Any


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
        sizes, actions = [states, encoding.outcomes, *encoding.sizes(encoding.drawn_labels)], encoding.alphabet.actions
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

    def before(self, situation: Any, library: Any = np) -> Before:
        logits = _affine(_relu(_affine(_relu(situation), self.looking)), self.choosing)
        logits = logits.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        parts = logits[:, : self.states], logits[:, self.states :].reshape(len(logits), self.states + 1, -1)
        return Before(*(each - library.log(library.exp(each).sum(-1))[..., None] for each in parts))

    def after(self, situation: Any, taken: Any, library: Any = np) -> After:
        hidden = _relu(
            _affine(_relu(situation + _rows(self.actions[0], taken)), self.second) + _rows(self.actions[1], taken)
        )
        outputs = _affine(hidden, self.heads.reshape(HIDDEN + 1, -1)).reshape(len(hidden) * self.states, -1)
        count, numbers = len(self.groups), (outputs.shape[1] - len(self.groups)) // 2
        logits = outputs[:, :count].clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        parts = (
            logits,
            library.log(library.exp(logits) @ self.groups),
            outputs[:, count : count + numbers],
            outputs[:, count + numbers :].clip(*_LOG_SCALES),
        )
        return After(*(each.reshape(len(hidden), self.states, each.shape[1]) for each in parts))


def positions(encoding: Encoding, states: int, targets: Targets) -> Array:
    """Return where the outcome and each label lie among the logits."""
    starts = np.cumsum([states, encoding.outcomes, *encoding.sizes(encoding.drawn_labels)])[:-1]
    return starts + np.column_stack([targets.outcome, targets.labels])


def step_terms(after: After, picked: Any, targets: Targets, library: Any = np) -> tuple[Any, Any]:
    """Return log p(outcome | z), and log p(z', next observation | z). `picked` are the logits at `positions`."""
    states, chances = after.logits.shape[1], picked - after.norms[:, :, 1:]
    noise = (targets.changes[:, None] - after.means) * library.exp(-after.log_scales)
    density = -0.5 * noise * noise - after.log_scales - 0.5 * math.log(2 * math.pi)
    seen = (chances[:, :, 1:] * targets.labels_seen[:, None]).sum(2) + (density * targets.changes_seen[:, None]).sum(2)
    return chances[:, :, 0], after.logits[:, :, :states] - after.norms[:, :, :1] + seen[:, None]


def _affine(inputs: Any, matrix: Any) -> Any:
    return inputs @ matrix[:-1] + matrix[-1]


def _relu(values: Any) -> Any:
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values.relu()


def _rows(table: Any, which: Any) -> Any:
    """Plain indexing has a slow gradient in torch."""
    return table[which] if isinstance(table, np.ndarray) else table.index_select(0, which % len(table))
