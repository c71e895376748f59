"""Episodes in the form that the likelihood reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, ragged_range
from rayca.methods.sequence.model.encoding import Coded, Encoding, Targets
from rayca.methods.sequence.model.network import LOGIT_LIMIT, group_sizes


class Scored(NamedTuple):
    totals: Array  # each episode's log-likelihood
    beliefs: Array  # after each step
    gradients: tuple[Array, Array]  # of the totals' sum, in the network's two outputs


class Steps(NamedTuple):
    encoding: Encoding
    inputs: Coded
    taken: Array
    targets: Targets
    firsts: Array
    lengths: Array
    confounded: Array

    @classmethod
    def of(cls, encoding: Encoding, episodes: Episodes) -> Steps:
        memory, taken = encoding.memories(episodes), encoding.alphabet.action_indices(episodes.actions)
        targets = encoding.targets(memory, taken, encoding.following(episodes), episodes.rewards, episodes.ended)
        shape = episodes.first_steps, episodes.lengths.astype(np.int64), episodes.confounded
        return cls(encoding, encoding.inputs(memory), taken.astype(np.int64), targets, *shape)

    def shown(self, chosen: Array, sites: Array) -> tuple[Array, Array, Array]:
        """Return what `Weights.outputs` takes, for the steps of some episodes."""
        rows = ragged_range(self.firsts[chosen], self.lengths[chosen])
        return self.inputs.dense(rows), np.repeat(sites, self.lengths[chosen]), self.taken[rows]

    def scored(self, chosen: Array, choosing: Array, outputs: Array, with_trial_actions: bool = False) -> Scored:
        from rayca.methods.sequence.model import forward  # loads numba

        lengths, firsts = self.lengths[chosen], self.firsts[chosen]
        rows = ragged_range(firsts, lengths)
        chooser = np.where(
            self.confounded[chosen], forward.LOG, forward.TRIAL if with_trial_actions else forward.NOBODY
        )
        batch = forward.Batch(
            lengths,
            rows == np.repeat(firsts, lengths),
            self.taken[rows],
            np.repeat(chooser, lengths),
            Targets(*(each[rows] for each in self.targets)),
            np.cumsum([0, *group_sizes(self.encoding, outputs.shape[1])]),
        )
        choosing, outputs = (np.ascontiguousarray(each, np.float32) for each in (choosing, outputs))
        limited = (each.clip(-LOGIT_LIMIT, LOGIT_LIMIT) for each in (choosing, outputs))
        first, second = (np.exp(each, out=each) for each in limited)
        totals, beliefs = forward.likelihood(first, second, outputs, batch)
        return Scored(totals, beliefs, (first, second))
