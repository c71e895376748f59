"""Which actions never moved by themselves, so that no data set of any size could show what they do."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Schema
from rayca.errors import quoted
from rayca.methods.structural.model.design import Design
from rayca.methods.structural.model.refit import heldout_errors
from rayca.methods.structural.model.transitions import REACTING, varies

# Shares of an action's scatter. A small network leaves about the first of any curved controller. The past predicts a
# rare step test nearly as well, so there the prediction must be all but exact.
BY_THE_PRESENT, _WITH_THE_PAST = 0.04, 0.005
_ROWS = 20_000


class Excitation(NamedTuple):
    """Which causes are actions that the other inputs predict, on held-out rows."""

    fixed: Array  # all but exactly
    reacting: Array  # in good part


def excitation_of(design: Design, lags: int, device: str) -> Excitation:
    width, inputs, rng = design.targets.shape[1], np.arange(len(design.cause_of)), np.random.default_rng(0)
    present = design.present(lags)
    acted = np.flatnonzero(present & ~design.is_domain & (design.cause_of >= width) & varies(design.inputs))
    found = np.zeros(design.cause_of.max() + 1, dtype=bool)
    if not len(acted):
        return Excitation(found, found)
    others = ~(present & (design.cause_of == design.cause_of[acted, None]))
    sets, rows = [others & present, others][: 1 + (lags > 1)], rng.permutation(len(design.inputs))[:_ROWS]
    own = replace(design, cause_of=inputs, inputs=design.inputs[rows], blocks=design.blocks[rows])
    errors = heldout_errors(replace(own, targets=own.inputs), np.tile(acted, len(sets)), np.vstack(sets), device, rng)
    left = np.sqrt(errors.sum(axis=0) / len(rows)).reshape(len(sets), -1)
    found[design.cause_of[acted]] = True
    found[design.cause_of[acted[([BY_THE_PRESENT, _WITH_THE_PAST][: len(sets)] < left.T).all(axis=1)]]] = False
    return Excitation(found, np.isin(np.arange(len(found)), design.cause_of[acted[left[0] ** 2 < REACTING]]))


def the_test_signal(schema: Schema, found: Array) -> str:
    names = [
        quoted(each.name) for each, flag in zip(schema.actions, found[len(schema.observations) :], strict=False) if flag
    ]
    return (
        f"The log cannot tell what {' and '.join(names)} {'do' if names[1:] else 'does'}, since the other columns fix "
        f"{'them' if names[1:] else 'it'} at every step. A test signal would settle it: add small random steps to "
        f"{'each, independently' if names[1:] else 'it'}, held for about as long as the plant takes to respond."
    )
