"""Building the true POMDP of a small task."""

from collections.abc import Sequence

import numpy as np

from rayca.core.types import Array, Column, Label, Schema
from rayca.tabular.alphabet import Alphabet, Levels
from rayca.tabular.pomdp import Pomdp


def true_pomdp(
    *,
    actions: Sequence[Label],
    initial: Array,
    transition: Array,
    reward_on_arrival: Array,
    horizon: int,
    observations: Sequence[Label] = (),
    sensor: Array | None = None,
) -> Pomdp:
    """`sensor` is the chance of each observation in each state, shape (observations, states)."""
    rewards = np.unique(reward_on_arrival).astype(float)
    columns = (Column("obs", tuple(observations)),) if observations else ()
    alphabet = Alphabet(
        Schema(columns, (Column("action", tuple(actions)),)),
        observations=tuple(Levels(np.arange(len(observations), dtype=float)) for _ in columns),
        reward=Levels(rewards),
        terminates=False,
        actions=np.arange(len(actions), dtype=float)[:, None],
    )
    paid = (rewards[:, None] == reward_on_arrival).astype(float)
    emission = paid if sensor is None else np.vstack([sensor, paid])
    return Pomdp(alphabet, initial, transition, emission, np.full(transition.shape[:2], 1 / len(actions)), horizon)
