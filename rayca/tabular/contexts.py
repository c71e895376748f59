"""Groups of first observations: as a tree, in words, and as the states of a model of one decision."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rayca.core.types import Array
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

if TYPE_CHECKING:
    from rayca.tabular.first_decisions import FirstDecisions

Context = tuple[Array, ...]
"""For each observation column, a mask of the levels that belong."""


class Tree:
    """Contexts that come of splitting one in two, again and again."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.contexts: list[Context] = [tuple(np.ones(len(levels), dtype=bool) for levels in alphabet.observations)]
        self._splits: list[tuple[int, int, Array]] = []

    def split(self, at: int, column: int, side: Array, leaf: Array, seen: Array) -> None:
        """Make a new context of the levels on one side, and move its rows there in `leaf`. The unrecorded stay."""
        leaf[(leaf == at) & side[seen] & (seen >= 0)] = len(self.contexts)
        stays, leaves = (
            tuple(mask & half if each == column else mask for each, mask in enumerate(self.contexts[at]))
            for half in (~side, side)
        )
        self.contexts[at : at + 1], self.contexts[len(self.contexts) :] = [stays], [leaves]
        self._splits.append((at, column, side))

    def leaves_of(self, observations: Array) -> Array:
        leaf = np.zeros(len(observations), dtype=np.int64)
        for new, (at, column, side) in enumerate(self._splits, 1):
            values = observations[:, column]
            leaf[(leaf == at) & side[self.alphabet.observations[column].nearest(values)] & ~np.isnan(values)] = new
        return leaf


def described(alphabet: Alphabet, context: Context) -> str:
    conditions = []
    for column, levels, mask in zip(alphabet.schema.observations, alphabet.observations, context, strict=True):
        members = np.flatnonzero(mask)
        if column.labels is None:
            limits = [f"above {levels.cuts[members[0] - 1]:.4g}"] if members[0] else []
            limits += [f"up to {levels.cuts[members[-1]]:.4g}"] if not mask[-1] else []
            conditions += [f"{column.name} is {' and '.join(limits)}"] if limits else []
        elif not mask.all():
            verb, listed = ("is", members) if mask.mean() <= 0.5 else ("is not", np.flatnonzero(~mask))
            conditions.append(f"{column.name} {verb} {' or '.join(str(column.labels[at]) for at in listed)}")
    return " and ".join(conditions)


def as_pomdp(
    data: FirstDecisions, contexts: list[Context], context_of: Array, outcomes: Array, choices: Array
) -> Pomdp:
    """Return a state for each context, and then one for each reward. `outcomes` is (contexts, actions, rewards)."""
    alphabet, count = data.alphabet, len(contexts)
    states, width = count + len(alphabet.reward), len(alphabet.observations)
    transition = np.tile(np.eye(states), (len(alphabet.actions), 1, 1))
    transition[:, :count] = np.pad(outcomes.swapaxes(0, 1), ((0, 0), (0, 0), (count, 0)))
    channels = []
    for channel, levels in enumerate(alphabet.channels):
        table = np.full((len(levels) + 1, states), 0.0 if channel == width else 0.5)  # the last row: not recorded
        np.add.at(table, (data.outcome[:, channel], count + data.reward), 1)
        if channel < width:
            np.add.at(table, (data.seen[:, channel], context_of), 1)
            table[:-1, :count] *= np.transpose([context[channel] for context in contexts])
        elif channel == width:
            table[:-1] = np.hstack([np.ones((len(levels), count)), np.eye(len(levels))])
        channels.append(table[:-1] / table[:-1].sum(axis=0))
    logging = np.hstack([choices.T, np.ones((len(alphabet.actions), len(alphabet.reward)))])
    initial = np.bincount(context_of, minlength=states) / len(context_of)
    return Pomdp(alphabet, initial, transition, np.vstack(channels), logging / logging.sum(axis=0), 1)
