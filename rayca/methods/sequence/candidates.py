"""Policies to choose among. A biased model often proposes the best one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.evaluation.model_based import in_ensemble, played
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import SequenceModel
from rayca.methods.sequence.rule import BestOpen
from rayca.methods.sequence.settings import SequenceSettings
from rayca.policies.policy import Policy
from rayca.protocols.findings import Curve
from rayca.protocols.learner import BoundLearner

POOLED, IMITATION = "planned in the pooled model", "imitation"
_RECORDED = "planned on the recorded steps, among usual actions"
_HELD, _FREE = "planned with hidden values, among usual actions", "planned with hidden values"
_RECORDED_STEPS, _COMPARED_STEPS, _BY_LUCK = 400_000, 12_000, 0.1


class Candidate(NamedTuple):
    kind: str
    policy: Policy
    curve: Curve = ()


def habitual(pooled: SequenceModel, episodes: Episodes, settings: SequenceSettings) -> BestOpen:
    """Return the rule that takes the most usual action."""
    encoding, names = pooled.encoding, pooled.encoding.alphabet.action_names
    terms = settings.terms(encoding.schema, names)
    return BestOpen(encoding, terms, pooled.weights, int(not episodes.confounded.any()), False, None)


def unheld(model: SequenceModel, settings: SequenceSettings) -> BestOpen:
    """Return a rule to plan with where the data are gone. It explores about the trial's habits."""
    terms = settings.terms(model.schema, model.encoding.alphabet.action_names)
    return BestOpen(model.encoding, terms, model.weights, model.weights.states, False, None)


@dataclass(frozen=True, eq=False)
class Proposer:
    fitter: Fitter
    pooled: SequenceModel
    settings: SequenceSettings

    def candidates(self, hidden: SequenceModel, learner: BoundLearner, seed: int) -> list[Candidate]:
        """The first is the one to beat, and the last imitates. A learner that the user names replaces all planning."""
        episodes, pooled = self.fitter.episodes, self.pooled
        usual = Policy(replace(pooled.beliefs, raw=True), habitual(pooled, episodes, self.settings), pooled.horizon)
        if learner.name != "planner":
            [(policy, trained)] = parallel_calls([partial(learner.learn, hidden.world(), stream(seed, "train"))])
            return [Candidate("learned", policy, trained.curve), Candidate(IMITATION, usual)]
        kinds, everything = [_RECORDED, POOLED, *[_HELD, _FREE] * (hidden.weights.states > 1)], episodes.lengths > 0
        policies = parallel_calls(
            [partial(self._planned, kind, hidden, everything, stream(seed, kind)) for kind in kinds]
        )
        return [*map(Candidate, kinds, policies), Candidate(IMITATION, usual)]

    def again(self, kind: str, model: SequenceModel, used: Array, rng: Rng) -> dict[str, Policy]:
        """Plan one kind again without a fold. Imitation needs no trial, and a learner would take too long."""
        if kind not in (_RECORDED, POOLED, _HELD, _FREE):
            return {}
        if kind != POOLED:
            return {kind: self._planned(kind, model, used, rng)}
        pooled = model if model.weights.states == 1 else self.fitter(1, used, rng)
        return {kind: replace(self, pooled=pooled)._planned(kind, model, used, rng)}

    def _planned(self, kind: str, hidden: SequenceModel, used: Array, rng: Rng) -> Policy:
        episodes = self.fitter.episodes
        rule = replace(habitual(self.pooled, episodes, self.settings), held=kind in (_RECORDED, _HELD))
        some = np.flatnonzero(used)[:: 1 + len(episodes.actions) // _RECORDED_STEPS]
        model = self.pooled if kind in (_RECORDED, POOLED) else hidden
        return planned_in(model, rule, self.settings, rng, episodes.select(some) if kind == _RECORDED else None)


def best_of(candidates: Sequence[Candidate], models: Sequence[SequenceModel], sign: int, seed: int) -> Candidate:
    """The models share flaws with those that proposed, and flatter their plans. So the first needs clear beating."""
    policies = [each.policy for each in candidates]
    returns = np.array(parallel_calls([partial(_returns, each, policies, seed, at) for at, each in enumerate(models)]))
    gains = [in_ensemble(each) for each in sign * (returns - returns[:, :1]).T]
    return candidates[int(np.argmax([each.mean * each.clearly_positive(_BY_LUCK) for each in gains]))]


def _returns(model: SequenceModel, policies: Sequence[Policy], seed: int, number: int) -> list[float]:
    return [played(model, each, _COMPARED_STEPS, stream(seed, "compare", number)).returns.mean() for each in policies]


def planned_in(
    model: SequenceModel, rule: BestOpen, settings: SequenceSettings, rng: Rng, recorded: Episodes | None = None
) -> Policy:
    from rayca.methods.sequence.planning import Moves, planned  # loads numba

    moves = (
        Moves.imagined(model, rule, settings.updates, rng)
        if recorded is None
        else Moves.recorded(model.beliefs, recorded)
    )
    rule = planned(moves, rule, model.beliefs, model.horizon, settings, rng)
    return Policy(replace(model.beliefs, raw=True), rule, model.horizon)
