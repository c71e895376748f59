"""What `fit` shows beside a sequence fit: one plain model of the trial alone, and one of log and trial pooled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayca.core.types import Episodes, stream
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.model_based import played
from rayca.evaluation.two_regimes import ALONE
from rayca.evaluation.verdict import estimates
from rayca.methods.sequence.candidates import POOLED, Candidate, habitual, planned_in
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import SequenceModel
from rayca.methods.sequence.settings import SequenceSettings
from rayca.policies.policy import Policy
from rayca.protocols.findings import Estimates
from rayca.simulation.rollout import rollout

POOLING = "log and trial pooled, as if nothing were hidden"
_STEPS = 20_000


def naive(
    pooled: SequenceModel, candidates: Sequence[Candidate], episodes: Episodes, settings: SequenceSettings, seed: int
) -> Estimates:
    policy = next((each for each in candidates if each.kind == POOLED), candidates[0]).policy
    return _own_word(pooled, policy, episodes, settings, seed).but(meaning=POOLING)


def trial_alone(fitter: Fitter, settings: SequenceSettings, seed: int) -> Estimates:
    trial, rng = fitter.episodes.select(~fitter.episodes.confounded), stream(seed, "trial alone")
    model = replace(fitter, episodes=trial)(1, np.ones(len(trial), dtype=bool), rng)
    policy = planned_in(model, habitual(model, trial, settings), settings, rng)
    return _own_word(model, policy, trial, settings, seed).but(meaning=ALONE)


def _own_word(model: SequenceModel, policy: Policy, data: Episodes, settings: SequenceSettings, seed: int) -> Estimates:
    """The intervals are those of a mean return, had the data been split evenly among the actions."""
    rng, alphabet = stream(seed, "own word"), model.encoding.alphabet
    count = len(alphabet.actions)
    taken = alphabet.actions.repeat(max(20, _STEPS // (model.horizon * count)), axis=0)
    fixed = rollout(model, lambda *_: taken, len(taken), rng).returns.reshape(count, -1).mean(axis=1)
    ours, *others = (
        Estimate.allowance(data.returns.std() * np.sqrt(count / len(data))) + each
        for each in (played(model, policy, _STEPS, rng).returns.mean(), *fixed)
    )
    return estimates(ours, dict(zip(alphabet.action_names, others, strict=True)), settings.level)
