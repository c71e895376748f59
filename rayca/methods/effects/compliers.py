"""The effect of taking an action, on those who take it just when it is assigned to them (Imbens and Angrist, 1994)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.errors import InputError
from rayca.evaluation.estimate import ratio
from rayca.methods.effects.cases import Cases
from rayca.methods.effects.valuation import Valuation
from rayca.protocols.findings import Effect, Studied


def compliers(cases: Cases) -> Studied:
    """It is the effect of the assignment on the outcome, over its effect on what is taken. Costs are left out."""
    episodes, (one, other), level = cases.episodes, cases.pair(0, 1), cases.settings.level
    assert episodes.received is not None
    if not (rows := ~episodes.confounded & ~np.isnan(episodes.received)).any():
        raise InputError("--received: it needs actions that chance assigned.\nGive the file as --trial.")
    plain = replace(cases, settings=cases.settings.model_copy(update={"cost": None}))
    uptake = replace(episodes, rewards=1.0 * (episodes.received == one), follow_up=None)
    offered, taken = (
        Valuation.of_trial(each, rows).estimate([(one, 1.0), (other, -1.0)])
        for each in (plain, replace(plain, episodes=uptake))
    )
    effect = ratio(offered, taken, level, most=cases.limits[1] - cases.limits[0])
    return Studied(
        compliers=Effect(action=cases.names[one], versus=cases.names[other], **dict(effect)),
        complier_share=taken.value(level).within(0, 1),
    )
