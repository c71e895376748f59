"""Taking a sequence fit to a new site, from a small trial there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.errors import InputError
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.model_based import played
from rayca.evaluation.splits import folds
from rayca.methods.sequence.candidates import planned_in, unheld
from rayca.methods.sequence.model.model import UNKNOWN_SITE, SequenceModel
from rayca.methods.sequence.model.steps import Steps
from rayca.methods.sequence.rule import BestOpen
from rayca.methods.sequence.settings import SequenceSettings
from rayca.policies.model_free import LinearValues
from rayca.protocols.findings import Adaptation, Findings, Value
from rayca.protocols.method import Context, Solution

_COMPARED_STEPS, _BY_LUCK = 40_000, 0.025


def few_shot(source: Solution, episodes: Episodes, settings: SequenceSettings, context: Context) -> Solution:
    """Only the site's own row is fitted. A new policy must clearly beat the old one in the adapted model."""
    model, policy, seed = source.model, source.policy, context.seed
    assert isinstance(model, SequenceModel)
    assert policy
    if len(model.weights.sites) <= 2 or len(episodes) < 2:
        raise InputError(
            "a transfer needs a fit to several sites, and two episodes from the new one.\nFit with --domain."
        )
    half, unknown = folds(episodes, 2, stream(seed, "folds")) == 0, np.full(len(episodes), UNKNOWN_SITE)
    crossed = [
        _adapted(model, episodes, ~own, settings, seed).summed(episodes, unknown)[0][own] for own in (half, ~half)
    ]
    before = max(model.summed(episodes, unknown + at)[0].sum() for at in range(len(model.weights.sites)))
    errors = [-float(total) / len(episodes.actions) for total in (np.concatenate(crossed).sum(), before)]
    adapted = _adapted(model, episodes, half | ~half, settings, seed)
    returns, kept = played(adapted, policy, _COMPARED_STEPS, stream(seed, "compare")).returns, True
    if isinstance(policy.rule, BestOpen | LinearValues) and errors[0] < errors[1]:
        rule = policy.rule if isinstance(policy.rule, BestOpen) else unheld(model, settings)
        new = planned_in(adapted, rule, settings, stream(seed, "plan"))
        earned = played(adapted, new, _COMPARED_STEPS, stream(seed, "compare")).returns
        if Estimate.mean_of(settings.sign * (earned - returns), "episodes").clearly_positive(_BY_LUCK):
            policy, returns, kept = new, earned, False
    findings = Findings(
        policy=Value(estimate=returns.mean()),
        adaptation=Adaptation(
            error=errors[0], error_before=errors[1], predicts_better=errors[0] < errors[1], kept_policy=kept
        ),
        source="This figure rests on the adapted model, and is not a measurement.",
    )
    return Solution(adapted, policy, findings)


def _adapted(
    model: SequenceModel, episodes: Episodes, used: Array, settings: SequenceSettings, seed: int
) -> SequenceModel:
    """The new site takes the place of the unknown one, so the filter and the planner both mean it."""
    from rayca.core.torch_backend import Backend
    from rayca.methods.sequence.model.training import site_of  # loads torch

    backend, weights = Backend(settings.device, stream(seed, "site")), model.weights
    row = site_of(Steps.of(model.encoding, episodes), np.flatnonzero(used), weights, backend)
    weights = replace(weights, sites=np.vstack([weights.sites[:-1], row]))
    return replace(model, weights=weights, start_sites=np.full(len(model.starts), UNKNOWN_SITE))
