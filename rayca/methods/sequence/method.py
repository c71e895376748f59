"""The sequence methods. The baselines differ only in their data, as the latent ones do."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rayca.core import progress
from rayca.core.reporting import Report
from rayca.core.types import Array, Episodes, stream
from rayca.core.workers import parallel_calls
from rayca.errors import InputError, quoted
from rayca.evaluation import compatibility, two_regimes
from rayca.evaluation.cross_fitting import CrossFit
from rayca.evaluation.policy_table import by_history
from rayca.methods.sequence import baselines, candidates, members, suitability, transfer
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.model import Beliefs, SequenceModel
from rayca.methods.sequence.settings import MAX_STATES, SequenceSettings
from rayca.policies.model_free import RecentPast
from rayca.policies.policy import Policy
from rayca.protocols.findings import Checked, Compared, Estimates, Explained, Findings, Provenance
from rayca.protocols.method import Context, Method, Recent, Solution
from rayca.tabular.alphabet import Alphabet
from rayca.tasks.task import Task

MAX_CELLS, MAX_LABELS, FEWEST_EPISODES = 50_000_000, 4096, 8
_decided = Recent()  # a sweep asks once for each of its cells
_ASSUMPTION = "The last recorded values, the last action and a few hidden situations describe the system at any time."


class Sequence(Method):
    settings, refused_learners, takes_series, needs_torch = SequenceSettings, ("none",), False, True
    version, reports_in_fit = 7, True

    def __init__(self, meaning: str, view: Callable[[Episodes], Episodes]) -> None:
        self.meaning, self.view = meaning, view

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        if episodes.lengths.max() == 1 or len(episodes) < FEWEST_EPISODES or episodes.schema.reward is None:
            return False
        if "cost" in given or "allow" in given:
            return True
        return "preset" not in given and (
            _too_large(episodes) is not None
            or _decided(episodes.fingerprint(), lambda: suitability.beats_tables(episodes, Alphabet.of(episodes)))
        )

    def default_learner(self, settings: SequenceSettings) -> str:
        return "planner"

    def seconds(self, settings: SequenceSettings, horizon: int) -> float:
        return 15.0 if self is NO_OBS else 45.0

    def look_over(self, episodes: Episodes, settings: SequenceSettings) -> dict[str, Any]:
        return two_regimes.looked_over(episodes, Alphabet.of(episodes))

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
        alphabet, notes = Alphabet.of(episodes), list[str]()
        settings.terms(episodes.schema, alphabet.action_names).allowed(episodes.observations[:1])
        if (settings.horizon or 0) > episodes.lengths.max():
            notes.append(
                f"The horizon is longer than any episode ({episodes.lengths.max()}); the values are extrapolated."
            )
        return notes + alphabet.caveats(episodes)

    def prepared(self, episodes: Episodes, settings: SequenceSettings) -> tuple[Episodes, Array]:
        return settings.charged(episodes), np.arange(len(episodes))

    def fit(self, episodes: Episodes, settings: SequenceSettings, context: Context) -> Solution:
        fitter = self._fitter(episodes, settings, context)
        seen, alphabet, horizon = fitter.episodes, fitter.encoding.alphabet, fitter.horizon
        mismatches = tuple(compatibility.mismatches(episodes, alphabet))
        # With too small a trial to stand alone, the log stays in, and its failed check rules out `adopt`.
        enough = (~episodes.confounded).sum() >= FEWEST_EPISODES
        alone = bool(mismatches and self is SEQUENCE and enough)
        of_trial = replace(fitter, episodes=NO_OBS.view(episodes))
        solution, misled = _solved(
            of_trial if alone else fitter, settings, context, self is SEQUENCE and not alone, enough
        )
        beside = solution.findings.baselines or {}
        if misled:
            solution = _solved(of_trial, settings, replace(context, report=None), False, False, seen)[0]
        if misled or alone:
            beside = {"no-obs": solution.findings.estimates.but(meaning=NO_OBS.meaning)} | beside
        checks = [two_regimes.TAKEN_FOR_A_TRIAL if self is NAIVE else compatibility.as_check(mismatches)]
        findings = Findings.of(
            solution.findings,
            two_regimes.about_the_log(solution.findings.verdict, episodes, alphabet, horizon, mismatches * alone),
            Estimates(meaning=NO_OBS.meaning if misled or alone else self.meaning),
            Compared(baselines=beside or None),
            Checked(checks=checks * bool(np.ptp(1 * episodes.confounded)), warnings=[misled] if misled else []),
        )
        used = of_trial.episodes if alone else seen
        row = {"samples": len(used.actions), "episodes": len(used)}
        row |= {"mismatch": int(alone)} if self is SEQUENCE else {}
        return replace(solution, policy=_charging(solution.policy, settings), findings=findings, row=row)

    def reports_early(self, settings: SequenceSettings) -> bool:
        return True

    def watch(
        self, training: Episodes, held_out: Episodes, settings: SequenceSettings, context: Context, report: Report
    ) -> None:
        fitter = self._fitter(settings.charged(training), settings, context)
        states, used = settings.states or members.STATE_COUNTS[0], np.ones(len(fitter.episodes), dtype=bool)
        fitter(states, used, stream(context.seed, "fit", states), report, settings.charged(held_out))

    def _fitter(self, episodes: Episodes, settings: SequenceSettings, context: Context) -> Fitter:
        everything = self.prepared(context.all_episodes, settings)[0] if context.all_episodes else episodes
        encoding, horizon = Encoding.of(everything, Alphabet.of(everything)), int(episodes.lengths.max())
        training = settings.updates, settings.device, settings.learning_rate
        return Fitter(self.view(episodes), encoding, settings.horizon or horizon, *training)

    def alternatives(self, solution: Solution, settings: SequenceSettings, context: Context) -> list[Policy]:
        models = [replace(each, refunds=None) for each in solution.ensemble[:3] if isinstance(each, SequenceModel)]
        plans = [
            partial(
                candidates.planned_in,
                each,
                candidates.unheld(each, settings),
                settings,
                stream(context.seed, "other", at),
            )
            for at, each in enumerate(models)
        ]
        return [policy for each in parallel_calls(plans) if (policy := _charging(each, settings))]

    def few_shot(self, source: Solution, episodes: Episodes, settings: SequenceSettings, context: Context) -> Solution:
        net = replace(source, policy=_charging(source.policy, SequenceSettings()))
        moved = transfer.few_shot(net, episodes, settings, context)
        return replace(moved, policy=_charging(moved.policy, settings))

    def warm_start(self, source: Solution, task: Task, domain: str | None, settings: Any, context: Context) -> Solution:
        raise InputError("a sequence fit does not train in a true task.\nGive a small trial from the site with --data.")


def _solved(
    fitter: Fitter,
    settings: SequenceSettings,
    context: Context,
    with_baselines: bool,
    may_drop_log: bool,
    both: Episodes | None = None,
) -> tuple[Solution, str | None]:
    """Also return why the log is best set aside, if it is and may be.

    Once it is, `both` has the log beside the fitter's trial, since its many episodes still show how they start.
    """
    episodes, alphabet, seed = fitter.episodes, fitter.encoding.alphabet, context.seed
    assert context.learner
    pooled, hidden = (each.model for each in members.proposers(fitter, settings.states, seed, context.report))
    progress.reached("Planning policies", 4 / 12)
    proposer, planning = candidates.Proposer(fitter, pooled, settings), context.learner.name == "planner"
    offered = proposer.candidates(hidden, context.learner, seed)
    terms = settings.terms(episodes.schema, alphabet.action_names)
    folds = CrossFit(both or episodes, alphabet.actions, fitter.horizon, settings, seed, terms, both is not None)
    training = [used[~both.confounded] if both else used for used in folds.training]
    models = members.of_folds(fitter, training, hidden.weights.states, settings.states, seed)
    progress.reached("Valuing the policies", 9 / 12)
    best = candidates.best_of(offered, models, settings.sign, seed)
    proposals = {each.kind: each.policy for each in [best, *offered[-1:] * bool(episodes.confounded.any())]}
    again = [partial(proposer.again, best.kind, *each) for each in zip(models, training, strict=True)]
    policy, found, misled = folds.evaluated(models, proposals, again, others=planning)
    misled, beside = misled if may_drop_log else None, {}
    if with_baselines and episodes.confounded.any():
        calls = {"no-obs": partial(baselines.trial_alone, fitter, settings, seed)}
        calls = calls if (~episodes.confounded).sum() > 1 and not misled else {}
        calls["naive"] = partial(baselines.naive, pooled, offered, episodes, settings, seed)
        beside = dict(zip(calls, parallel_calls(list(calls.values())), strict=True))
    elif with_baselines:
        beside = dict.fromkeys(("no-obs", "naive"), found.estimates)
    findings = Findings.of(
        Provenance(
            chosen={"states": hidden.weights.states, "fits": len(models)},
            curves={"in the model": best.curve} if best.curve else None,
            assumptions=(*two_regimes.ASSUMPTIONS, _ASSUMPTION),
        ),
        found,
        two_regimes.within_bounds(found.estimates, episodes, policy, alphabet),
        Compared(baselines=beside or None),
        Explained(policy_table=by_history(hidden.without_rows(stream(seed, "table")), alphabet, policy, seed)),
    )
    ensemble = tuple(replace(each, refunds=-terms.charges) for each in models)
    return Solution(hidden, policy, findings, ensemble=ensemble), misled


def _charging(policy: Policy | None, settings: SequenceSettings) -> Policy | None:
    """The model's rewards are net of costs, and those that a policy is told in use are not."""
    if policy is None or not isinstance(policy.filter, Beliefs | RecentPast):
        return policy
    actions = policy.filter.encoding.alphabet.actions if isinstance(policy.filter, Beliefs) else policy.filter.actions
    charges = settings.charges([policy.schema.action_name(each) for each in actions])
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
NO_OBS = Sequence(two_regimes.ALONE, lambda data: data.select(~data.confounded))
NAIVE = Sequence(baselines.POOLING, lambda data: data.marked(confounded=False))
