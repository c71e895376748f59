"""The sequence methods. The baselines differ only in their data, as the latent ones do."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rayca.core import progress
from rayca.core.types import Array, Episodes, stream
from rayca.core.workers import parallel_calls
from rayca.errors import InputError, quoted
from rayca.evidence import compatibility, two_regimes
from rayca.evidence.bounds import action_bounds, policy_bounds
from rayca.evidence.policy_table import by_history
from rayca.evidence.verdict import verdict, widened
from rayca.methods.sequence import baselines, candidates, contest, judging, members, transfer
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import Beliefs, SequenceModel
from rayca.methods.sequence.rule import BestOpen
from rayca.methods.sequence.settings import MAX_STATES, SequenceSettings
from rayca.policies.policy import Policy
from rayca.protocols.method import Context, Method, Recent, Solution
from rayca.tabular.alphabet import Alphabet
from rayca.tasks.task import Task

MAX_CELLS, MAX_LABELS, FEWEST_EPISODES = 50_000_000, 4096, 8
_BINS = 12
_decided = Recent()  # a sweep asks once for each of its cells
_KEYS_OF_A_TABULAR_FIT = {"preset", "states", "updates", "passes", "bins", "beliefs"}
_ASSUMPTION = "The last recorded values, the last action and a few hidden situations describe the system at any time."


class Sequence(Method):
    settings, refused_learners, takes_series, needs_torch = SequenceSettings, ("none",), False, True
    version = 2

    def __init__(self, meaning: str, view: Callable[[Episodes], Episodes]) -> None:
        self.meaning, self.view = meaning, view

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        if episodes.lengths.max() == 1 or len(episodes) < FEWEST_EPISODES or episodes.schema.reward is None:
            return False
        if "cost" in given or "allow" in given:
            return True
        return _KEYS_OF_A_TABULAR_FIT.isdisjoint(given) and (
            _too_large(episodes) is not None
            or _decided(episodes.fingerprint(), lambda: contest.beats_tables(episodes, Alphabet.of(episodes, _BINS)))
        )

    def default_learner(self, settings: SequenceSettings) -> str:
        return "planner"

    def seconds(self, settings: SequenceSettings, horizon: int) -> float:
        return 15.0 if self is NO_OBS else 45.0

    def look_over(self, episodes: Episodes, settings: SequenceSettings) -> dict[str, Any]:
        return two_regimes.looked_over(episodes, Alphabet.of(episodes, _BINS))

    def check(self, episodes: Episodes, settings: SequenceSettings) -> list[str]:
        if refusal := _too_large(episodes):
            raise InputError(refusal)
        if (count := len(self.view(episodes))) < FEWEST_EPISODES:
            raise InputError(
                f"{settings.method} has {count} episodes to learn from, and needs {FEWEST_EPISODES}.\n"
                "Give it more, or choose --method augmented."
            )
        if (settings.states or 1) > MAX_STATES:
            raise InputError(f"a sequence model has at most {MAX_STATES} hidden values.\nLower the key states.")
        if (settings.allow or settings.cost) and settings.learner not in (None, "planner"):
            raise InputError(f"learner={settings.learner} cannot take --allow or --cost.\nLeave learner out.")
        alphabet, notes = Alphabet.of(episodes, _BINS), list[str]()
        settings.terms(episodes.schema, alphabet.action_names).allowed(episodes.observations[:1])
        if (settings.horizon or 0) > episodes.lengths.max():
            notes.append(
                f"The horizon is longer than any episode ({episodes.lengths.max()}); the values are extrapolated."
            )
        return notes + alphabet.caveats(episodes)

    def prepared(self, episodes: Episodes, settings: SequenceSettings) -> tuple[Episodes, Array]:
        if settings.cost:
            alphabet = Alphabet.of(episodes, _BINS)
            charges = settings.charges(alphabet.action_names)[alphabet.action_indices(episodes.actions)]
            episodes = replace(episodes, rewards=episodes.rewards + charges)
        return episodes, np.arange(len(episodes))

    def fit(self, episodes: Episodes, settings: SequenceSettings, context: Context) -> Solution:
        everything = self.prepared(context.all_episodes, settings)[0] if context.all_episodes else episodes
        alphabet, horizon = Alphabet.of(everything, _BINS), settings.horizon or int(episodes.lengths.max())
        mismatches = tuple(compatibility.mismatches(episodes, alphabet))
        # With too small a trial to stand alone, the log stays in, and its failed check rules out `adopt`.
        alone = bool(mismatches and self is SEQUENCE and (~episodes.confounded).sum() >= FEWEST_EPISODES)
        seen = (NO_OBS if alone else self).view(episodes)
        fitter = Fitter(seen, Encoding.of(everything, alphabet), horizon, settings.updates, settings.device)
        solution = _solved(fitter, settings, context, with_baselines=self is SEQUENCE)
        findings = two_regimes.with_the_log(solution.findings, episodes, alphabet, horizon, mismatches * alone)
        checks = [two_regimes.TAKEN_FOR_A_TRIAL if self is NAIVE else compatibility.as_check(mismatches)]
        both = episodes.confounded.any() and not episodes.confounded.all()
        findings = findings.but(meaning=self.meaning, checks=[*(findings.checks or ()), *checks * bool(both)])
        row = {"samples": len(seen.actions), "episodes": len(seen)} | (
            {"mismatch": int(alone)} if self is SEQUENCE else {}
        )
        return replace(solution, policy=_charging(solution.policy, settings), findings=findings, row=row)

    def rivals(self, solution: Solution, settings: SequenceSettings, context: Context) -> list[Policy]:
        if not (solution.policy and isinstance(rule := solution.policy.rule, BestOpen)):
            return []
        judges = [replace(each, refunds=None) for each in solution.judges[:3] if isinstance(each, SequenceModel)]
        free, luck = replace(rule, held=False), partial(stream, context.seed, "rival")
        plans = [partial(candidates.planned_in, each, free, settings, luck(at)) for at, each in enumerate(judges)]
        return [policy for each in parallel_calls(plans) if (policy := _charging(each, settings))]

    def few_shot(self, source: Solution, episodes: Episodes, settings: SequenceSettings, context: Context) -> Solution:
        net = replace(source, policy=_charging(source.policy, SequenceSettings()))
        moved = transfer.few_shot(net, episodes, settings, context)
        return replace(moved, policy=_charging(moved.policy, settings))

    def warm_start(self, source: Solution, task: Task, domain: str | None, settings: Any, context: Context) -> Solution:
        raise InputError("a sequence fit does not train in a true task.\nGive a small trial from the site with --data.")


def _solved(fitter: Fitter, settings: SequenceSettings, context: Context, with_baselines: bool) -> Solution:
    episodes, alphabet, seed = fitter.episodes, fitter.encoding.alphabet, context.seed
    assert context.learner
    pooled, hidden = (each.model for each in members.proposers(fitter, settings.states, seed))
    progress.reached("Planning policies", 4 / 12)
    offered = candidates.proposed(pooled, hidden, episodes, settings, context.learner, seed)
    counts = members.counts_of_judges(hidden.weights.states, settings.states, bool(episodes.confounded.any()))
    judges = members.judges(fitter, pooled, counts, seed)
    progress.reached("Judging the policies", 10 / 12)
    kind, policy, curve = judging.best_of(offered, judges, settings.sign, seed)
    values, findings = judging.judged(policy, judges, episodes, settings, seed)
    findings = findings.but(
        **verdict(values, episodes, settings.sign),
        chosen={"states": hidden.weights.states, "fits": len(judges), "policy": kind},
        curves={"in the model": curve} if curve else None,
        policy_table=by_history(hidden.without_rows(stream(seed, "table")), alphabet, policy, seed),
        assumptions=(*two_regimes.ASSUMPTIONS, _ASSUMPTION),
        source=(
            f"Brackets hold {settings.level:.0%} intervals. They come from fits that did not propose the policy "
            "and from their error on held-out episodes, and are not measurements."
        ),
    )
    if episodes.confounded.all():
        findings = widened(
            findings, policy_bounds(episodes, policy, alphabet), action_bounds(episodes, alphabet, fitter.horizon)
        )
    if with_baselines:
        calls = (
            {"no-obs": partial(baselines.trial_alone, fitter, settings, seed)}
            if (~episodes.confounded).sum() > 1
            else {}
        )
        calls["naive"] = partial(baselines.naive, pooled, offered, episodes, settings, seed)
        beside = (
            parallel_calls(list(calls.values())) if episodes.confounded.any() else [findings.estimates] * len(calls)
        )
        findings = findings.but(baselines=dict(zip(calls, beside, strict=True)))
    refunds = -settings.charges(alphabet.action_names)
    return Solution(hidden, policy, findings, judges=tuple(replace(each.model, refunds=refunds) for each in judges))


def _charging(policy: Policy | None, settings: SequenceSettings) -> Policy | None:
    """The model's rewards are net of costs, and those that a policy is told in use are not."""
    if policy is None or not isinstance(policy.filter, Beliefs):
        return policy
    charges = settings.charges(policy.filter.encoding.alphabet.action_names)
    return replace(policy, filter=replace(policy.filter, charges=charges))


def _too_large(episodes: Episodes) -> str | None:
    if (cells := episodes.observations.size) > MAX_CELLS:
        return f"the data have {cells:,} observed values, and the limit is {MAX_CELLS:,}.\nTake a sample of the log."
    sizes = {column.name: len(column.labels or ()) for column in episodes.schema.observations}
    if sum(sizes.values()) > MAX_LABELS:
        return (
            f"the observations have {sum(sizes.values()):,} labels, and the limit is {MAX_LABELS:,}.\n"
            f"Group those of {quoted(max(sizes, key=lambda name: sizes[name]))}, or leave it out of --obs."
        )
    return None


SEQUENCE = Sequence("log and trial, allowing for confounding", lambda data: data)
NO_OBS = Sequence(baselines.ALONE, lambda data: data.select(~data.confounded))
NAIVE = Sequence(baselines.POOLING, lambda data: data.marked(confounded=False))
