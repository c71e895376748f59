"""Each episode's first decision, and the groups of first observations within which it looks alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from rayca.core.types import Array, Episodes
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.contexts import Context, Tree

MAX_CONTEXTS = 64
_TRIAL_ROWS_PER_ACTION = 5  # in a smaller context the prior would speak, and not the data
_REWARD_GROUPS = 4


@dataclass(frozen=True, eq=False)
class FirstDecisions:
    """Values are positions among a channel's levels, and -1 where nothing was recorded."""

    alphabet: Alphabet
    seen: Array  # (episodes, observation columns)
    action: Array
    outcome: Array  # (episodes, channels)
    confounded: Array

    @classmethod
    def of(cls, episodes: Episodes, alphabet: Alphabet) -> FirstDecisions:
        rows, steps = episodes.first_rows, episodes.first_steps
        ended = (episodes.terminated & (episodes.lengths == 1)).astype(float)
        before, after = (
            np.where(symbols == alphabet.missing, -1, symbols - alphabet.offsets[:-1])
            for symbols in (
                alphabet.symbols(episodes.observations[rows], np.nan, np.nan),
                alphabet.symbols(episodes.observations[rows + 1], episodes.rewards[steps], ended),
            )
        )
        action = alphabet.action_indices(episodes.actions[steps])
        return cls(alphabet, before[:, : len(alphabet.observations)], action, after, episodes.confounded)

    @property
    def reward(self) -> Array:
        return self.outcome[:, len(self.alphabet.observations)]

    def contexts(self) -> tuple[list[Context], Array]:
        """Return the contexts and each episode's position among them. They are the leaves of a greedy tree.

        A split must raise the marginal likelihood of actions and rewards by more than its share of luck.
        """
        tree, leaf, cells, at = Tree(self.alphabet), np.zeros(len(self.action), dtype=np.int64), self._cells(), 0
        while at < len(tree.contexts) < MAX_CONTEXTS:
            rows = np.flatnonzero(leaf == at)
            if split := self._best_split(rows, cells[rows]):
                tree.split(at, *split, leaf, self.seen[:, split[0]])
            else:
                at += 1
        return tree.contexts, leaf

    def _cells(self) -> Array:
        """Number the combinations of regime, action and coarse reward."""
        group = self.reward
        if len(self.alphabet.reward) > _REWARD_GROUPS:
            sizes = np.bincount(group)
            group = ((sizes.cumsum() - sizes / 2) * _REWARD_GROUPS / sizes.sum()).astype(int)[group]
        return (self.confounded * len(self.alphabet.actions) + self.action) * _REWARD_GROUPS + group

    def _best_split(self, rows: Array, cells: Array) -> tuple[int, Array] | None:
        shape = 2, len(self.alphabet.actions), _REWARD_GROUPS
        size, groups = int(np.prod(shape)), min(_REWARD_GROUPS, len(self.alphabet.reward))
        whole = np.bincount(cells, minlength=size).reshape(shape)[..., :groups]
        best, split = 2.0, None
        for column, levels in enumerate(self.alphabet.observations):
            counts = np.bincount((self.seen[rows, column] + 1) * size + cells, minlength=(len(levels) + 1) * size)
            sides = halves(len(levels), ordered=self.alphabet.schema.observations[column].labels is None)
            part = (sides.astype(float) @ counts.reshape(-1, size)[1:]).reshape(-1, *shape)[..., :groups]
            rest, recorded = whole - part, counts[size:].sum()
            enough = (
                np.minimum(*(each[:, 0].sum(axis=(1, 2)) for each in (part, rest))) >= _TRIAL_ROWS_PER_ACTION * shape[1]
            )
            enough &= part.sum(axis=(1, 2, 3)) < recorded
            if enough.any():
                gains = np.where(enough, _evidence(part) + _evidence(rest) - _evidence(whole), -np.inf)
                gains -= np.log(len(sides) * len(self.alphabet.observations))
                if gains.max() > best:
                    best, split = gains.max(), (column, sides[gains.argmax()])
        return split


def halves(levels: int, *, ordered: bool) -> Array:
    """Return the ways to cut a channel's levels in two, as masks: at a threshold, or one label against the rest."""
    return np.triu(np.ones((levels, levels), dtype=bool))[1:] if ordered else np.eye(levels, dtype=bool)


def _evidence(counts: Array) -> Array:
    """Return the log marginal likelihood of counts, shape (..., regime, action, reward), under flat priors."""

    def rows(table: Array) -> Array:
        return (
            gammaln(table + 1).sum(axis=-1) + gammaln(table.shape[-1]) - gammaln(table.sum(axis=-1) + table.shape[-1])
        )

    return rows(counts.sum(axis=-1)).sum(axis=-1) + rows(counts).sum(axis=(-1, -2))
