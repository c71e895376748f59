"""Policies to choose among. A biased model often proposes the best one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rayca.core.types import Episodes, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.methods.sequence.model.model import SequenceModel
from rayca.methods.sequence.rule import BestOpen
from rayca.methods.sequence.settings import SequenceSettings
from rayca.policies.policy import Policy
from rayca.protocols.findings import Curve
from rayca.protocols.learner import BoundLearner

POOLED = "planned in the pooled model"
_RECORDED_STEPS = 400_000


class Candidate(NamedTuple):
    kind: str
    policy: Policy
    curve: Curve = ()


def habitual(pooled: SequenceModel, episodes: Episodes, settings: SequenceSettings) -> BestOpen:
    """Return the rule that takes the most usual action."""
    encoding, names = pooled.encoding, pooled.encoding.alphabet.action_names
    terms = settings.terms(encoding.schema, names)
    return BestOpen(encoding, terms, pooled.weights, int(not episodes.confounded.any()), False, None)


def proposed(
    pooled: SequenceModel,
    hidden: SequenceModel,
    episodes: Episodes,
    settings: SequenceSettings,
    learner: BoundLearner,
    seed: int,
) -> list[Candidate]:
    """The first is the one to beat. A learner that the user names takes the place of all the planning."""
    free = habitual(pooled, episodes, settings)
    imitation = Candidate("imitation", Policy(replace(pooled.beliefs, raw=True), free, pooled.horizon))
    if learner.name != "planner":
        [(policy, trained)] = parallel_calls([partial(learner.learn, hidden.world(), stream(seed, "train"))])
        return [Candidate("learned", policy, trained.curve), imitation]
    held, some = (
        replace(free, held=True),
        episodes.select(slice(None, None, 1 + len(episodes.actions) // _RECORDED_STEPS)),
    )
    ways: dict[str, Callable[..., Policy]] = {
        "planned on the recorded steps, among usual actions": partial(planned_in, pooled, held, recorded=some),
        POOLED: partial(planned_in, pooled, free),
    }
    if hidden.weights.states > 1:
        ways["planned with hidden values, among usual actions"] = partial(planned_in, hidden, held)
        ways["planned with hidden values"] = partial(planned_in, hidden, free)
    policies = parallel_calls([partial(way, settings, stream(seed, kind)) for kind, way in ways.items()])
    return [*map(Candidate, ways, policies), imitation]


def planned_in(
    model: SequenceModel, rule: BestOpen, settings: SequenceSettings, rng: Rng, recorded: Episodes | None = None
) -> Policy:
    from rayca.core.torch_backend import Backend
    from rayca.methods.sequence.planning import Moves, planned  # loads torch

    moves = (
        Moves.imagined(model, rule, settings.updates, rng)
        if recorded is None
        else Moves.recorded(model.beliefs, recorded)
    )
    rule = planned(moves, rule, model.beliefs, model.horizon, settings, Backend(settings.device, rng))
    return Policy(replace(model.beliefs, raw=True), rule, model.horizon)
