"""Solving a `.pomdp` file, and writing a fitted model as one."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayca.core import store
from rayca.core.outputs import SIGNED, check_ours
from rayca.core.types import Array, Rng, stream
from rayca.errors import InputError, printable
from rayca.methods.latent.settings import LatentSettings
from rayca.methods.latent.solving import Fitting, one_fit
from rayca.methods.sequence.model.model import SequenceModel
from rayca.policies.discounted import Solver
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.cassandra_reader import read_pomdp
from rayca.tabular.cassandra_writer import write_pomdp
from rayca.tabular.pomdp import Pomdp

_IMAGINED_STEPS = 200_000


def solve(path: store.Location, beliefs: int, seed: int) -> dict[str, Any]:
    """The value is in the file's own terms: a cost, if it gives costs."""
    file = read_pomdp(str(path))
    if file.discount == 1:
        raise InputError(f"{printable(str(path))}: with a discount of 1 the value may be infinite.\nLower it.")
    action, state, following = file.moves.T
    chance = file.transition[action, state, following, None] * file.sensor[action, following]
    reward = np.zeros(file.transition.shape[:2])
    np.add.at(reward, (action, state), (chance * file.rewards).sum(axis=1))
    value, first = Solver(file.transition, file.sensor, reward, file.start, file.discount).solve(
        beliefs, stream(seed, "solve")
    )
    return {
        "value": 0.0 - value if file.costs else value,
        "values": "cost" if file.costs else "reward",
        "discount": file.discount,
        "first_action": file.actions[first],
        **{name: len(getattr(file, name)) for name in ("states", "actions", "observations")},
    }


def export(model: object, out: store.Location, discount: float, costs: bool) -> None:
    if isinstance(model, SequenceModel):
        model = _as_tables(model)
    if not isinstance(model, Pomdp):
        raise InputError("only a latent model can be a .pomdp file.\nName the folder of a fit by --method augmented.")
    if not 0 <= discount <= 1:
        raise InputError(f"--discount: {discount} is out of range.\nGive a number from 0 to 1.")
    check_ours([out])
    store.write_atomically(out, f"{SIGNED}\n{write_pomdp(model, discount, costs)}".encode())


def _as_tables(model: SequenceModel) -> Pomdp:
    """Fit tables to a randomised trial in the model. They are coarser than it is."""
    actions, settings = model.encoding.alphabet.actions, LatentSettings(preset="single")

    def at_random(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return actions[rng.integers(len(actions), size=len(state))]

    trial = rollout(model, at_random, max(100, _IMAGINED_STEPS // model.horizon), stream(0, "export"))
    return one_fit(Fitting(trial, Alphabet.of(trial, settings.bins), model.horizon, settings, 0))
