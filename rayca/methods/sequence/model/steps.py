"""Episodes in the form that the likelihood reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, ragged_range
from rayca.methods.sequence.model.encoding import Coded, Encoding, Targets
from rayca.methods.sequence.model.network import Weights, positions, step_terms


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
        targets = encoding.targets(memory, encoding.following(episodes), episodes.rewards, episodes.ended)
        shape = episodes.first_steps, episodes.lengths, episodes.confounded
        return cls(encoding, encoding.inputs(memory), taken.astype(np.int64), targets, *shape)

    def terms(
        self,
        weights: Weights,
        chosen: Array,
        sites: Array,
        *,
        with_trial_actions: bool = False,
        library: Any = np,
        moved: Callable[[Array], Any] = np.asarray,
    ) -> Any:
        """Return what `sum_out` takes, for some episodes. `moved` turns an array into one of the library's."""
        lengths, states = self.lengths[chosen], weights.states
        rows, in_log = ragged_range(self.firsts[chosen], lengths), np.repeat(self.confounded[chosen], lengths)
        targets, taken = Targets(*(each[rows] for each in self.targets)), moved(self.taken[rows])
        first, logged, tried = (
            moved(each.astype(np.float32)[:, None])
            for each in (rows == np.repeat(self.firsts[chosen], lengths), in_log, ~in_log & with_trial_actions)
        )
        situation = weights.situation(moved(self.inputs.dense(rows)), moved(np.repeat(sites, lengths)))
        before, after = weights.before(situation, library), weights.after(situation, taken, library)
        picked = _along(after.logits, moved(positions(self.encoding, states, targets)))
        outcome, onward = step_terms(after, picked, Targets(*map(moved, targets)), library)
        choice = _along(before.choice, taken[:, None])[:, :, 0]
        return (first * before.initial + logged * choice[:, :-1] + tried * choice[:, -1:] + outcome)[..., None] + onward


def _along(values: Any, where: Any) -> Any:
    if isinstance(values, np.ndarray):
        return np.take_along_axis(values, where[:, None], axis=2)
    return values.gather(2, where[:, None].expand(-1, values.shape[1], -1))
