"""Writing a tabular model as a `.pomdp` file, for other solvers."""

from __future__ import annotations

import re
from itertools import product

import numpy as np

from rayca.core.types import Array, Column
from rayca.errors import InputError, printable
from rayca.tabular.cassandra_reader import MAX_NAMES
from rayca.tabular.pomdp import Pomdp

_HEADER = """\
# A latent model fitted by rayca.
# An observation is all that follows an action: the observed columns, and the reward.
# This format has no observation before the first action, so the start is the belief before that one."""


def write_pomdp(model: Pomdp, discount: float, costs: bool = False) -> str:
    """Where episodes end, by themselves or after their only decision, one more state absorbs them: `ended`."""
    alphabet, once = model.alphabet, model.horizon == 1
    ends = int(alphabet.terminates or once)
    columns = (*model.schema.observations, Column(model.schema.reward or "reward"))[: 0 if once else None]
    channels = alphabet.channels[: len(columns)]
    if (count := np.prod([float(len(levels)) for levels in channels]) + ends) > MAX_NAMES:
        raise InputError(
            f"the file would need {count:,.0f} observations, and the limit is {MAX_NAMES:,}.\n"
            "Fit with fewer --obs columns, or fewer bins."
        )
    picks = np.array(list(product(*(range(len(levels)) for levels in channels))))
    meanings = [
        ", ".join(
            f"{column.name} = {column.decode(levels.values[at])}"
            for column, levels, at in zip(columns, channels, pick, strict=True)
        )
        or "nothing"
        for pick in picks
    ]
    seen = np.ones((len(model.initial), 1)) if once else model.likelihoods(picks + alphabet.offsets[: len(columns)]).T
    sensor = np.pad(seen, (0, ends))
    transition = np.pad(model.transition * model.survival * (not once), ((0, 0), (0, ends), (0, ends)))
    if ends:
        sensor[-1, -1], transition[..., -1] = 1, np.maximum(0, 1 - transition.sum(axis=2))
    actions = [f"a{at}_{re.sub('[^A-Za-z0-9_-]', '_', name)[:40]}" for at, name in enumerate(alphabet.action_names)]
    lines = [
        _HEADER,
        *(f"# {name}: {printable(label)}" for name, label in zip(actions, alphabet.action_names, strict=True)),
        *(f"# observation {at}: {printable(text)}" for at, text in enumerate(meanings + ["ended"] * ends)),
        f"\ndiscount: {_text(np.array([discount]))}\nvalues: {'cost' if costs else 'reward'}\nstates: {len(sensor)}",
        f"actions: {' '.join(actions)}\nobservations: {sensor.shape[1]}",
        f"\nstart:\n{_text(np.pad(model.initial, (0, ends)))}",
        *(f"\nT: {name}\n{_text(table)}" for name, table in zip(actions, transition, strict=True)),
        f"\nO: *\n{_text(sensor)}\n",
        *(
            f"R: {actions[action]} : {state} : * : * {_text(model.reward[action, state, None])}"
            for action, state in np.ndindex(model.reward.shape)
        ),
    ]
    return "\n".join(lines) + "\n"


def _text(table: Array) -> str:
    """Older parsers take no exponents."""
    return "\n".join(
        " ".join(np.format_float_positional(value, 14, trim="0") for value in row) for row in np.atleast_2d(table)
    )
