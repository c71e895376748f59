"""What to believe about an action that a state was seldom seen with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayca.core.types import Array
from rayca.methods.latent.model.forms import Form, shares
from rayca.methods.latent.model.kernels import Tables

_EMISSION_COUNT = 0.01
_NEIGHBOUR_SHARE = 0.04  # of the traffic out of one state, or into the other
_PROOF = 50  # a jump between states that are not neighbours is half believed once it was seen so often


@dataclass(frozen=True)
class Prior:
    """`strength` pseudo-counts in each row of the transition table.

    They lie on the state's neighbours, the states that any action links it with. A flat prior would
    let an untried action lead anywhere, and a planner would then walk through walls. For the same reason a
    jump that only a few episodes suggest is discounted: where little is observed, EM invents such jumps.
    """

    strength: float
    staying: float  # the share that lies on the state itself

    def added_to(self, counts: Tables, form: Form) -> Tables:
        links = _links(counts.transition.sum(axis=0))
        successors = self.staying * np.eye(len(links)) + (1 - self.staying) * shares(links + 1e-4)
        believed = counts.transition**2 / (counts.transition + _PROOF * (1 - links) + 1e-9)
        emission = counts.emission + _EMISSION_COUNT
        for blocks in form.channels(emission):
            if len(blocks) > 1:  # an action that a state was never seen with gives what the others do there
                blocks += shares(blocks.sum(axis=0, keepdims=True))
        return Tables(
            counts.initial + _EMISSION_COUNT,
            believed + self.strength * successors,
            emission,
            counts.logging + _EMISSION_COUNT,
        )


PRIORS = tuple(Prior(strength, staying) for strength in (0.5, 2.0, 8.0) for staying in (0.0, 0.4))
FIRST_PRIOR = Prior(2.0, 0.2)


def _links(flow: Array) -> Array:
    """Return how surely, from 0 to 1, each two states are neighbours."""
    share = np.maximum(shares(flow + 1e-9), shares(flow.T + 1e-9).T)
    return 1 / (1 + (_NEIGHBOUR_SHARE / np.maximum(share, share.T)) ** 4)
