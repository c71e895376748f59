"""The three ways to a latent model and its policy: one plain fit, an exact posterior, or an ensemble."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Array, Episodes, Rng, stream
from rayca.core.workers import parallel_calls, parallel_map
from rayca.evaluation import policy_table
from rayca.evaluation.cross_fitting import CrossFit
from rayca.evaluation.one_decision import against_the_trial
from rayca.evaluation.verdict import verdict
from rayca.methods.latent.model.one_decision import infer
from rayca.methods.latent.planner import planned, plans, policy_in
from rayca.methods.latent.settings import LatentSettings
from rayca.policies.policy import Actor, Policy, imagined_return
from rayca.protocols.findings import Checked, Curve, Effect, Estimates, Explained, Findings, Provenance, Value
from rayca.protocols.learner import BoundLearner
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.first_decisions import FirstDecisions
from rayca.tabular.pomdp import Pomdp
from rayca.tabular.stack import Stack

if TYPE_CHECKING:
    from rayca.methods.latent.model.passes import Parts
    from rayca.methods.latent.model.posterior import Member

PLAIN_STATES = 32
_PASSES_OVER_A_FOLDER = 3
_IMAGINED_DECISIONS, _DRAWS = 20_000, 24


@dataclass(frozen=True, eq=False)
class Fitting:
    """What one fit starts from."""

    episodes: Episodes
    alphabet: Alphabet
    horizon: int
    settings: LatentSettings
    seed: int
    all_parts: Parts | None = None  # the data of the exact passes, if the episodes are only a sample

    @property
    def passes(self) -> int:
        asked = self.settings.passes
        return (_PASSES_OVER_A_FOLDER if self.all_parts else 0) if asked is None else asked


@dataclass(frozen=True, eq=False)
class Solved:
    model: Pomdp
    policy: Policy
    findings: Findings
    ensemble: tuple[Pomdp, ...] = ()
    misled: str | None = None  # why the log is best set aside


def one_fit(fitting: Fitting, watch: Callable[[Pomdp], None] | None = None) -> Pomdp:
    from rayca.methods.latent.model.corpus import Corpus  # loads numba
    from rayca.methods.latent.model.em import EmSettings, fit_em

    corpus, rng, settings = Corpus.of(fitting.episodes, fitting.alphabet), stream(fitting.seed, "fit"), fitting.settings
    states = settings.states or PLAIN_STATES
    if settings.preset == "paper":
        from rayca.methods.latent.model.adam import fit_adam  # loads torch

        return fit_adam(corpus, fitting.horizon, states, settings.updates, settings.device, rng)
    em = EmSettings(states, settings.updates or EmSettings.updates, passes=fitting.passes)
    return fit_em(corpus, fitting.horizon, em, rng, fitting.all_parts, watch)


def plain(fitting: Fitting, learner: BoundLearner) -> Solved:
    """One maximum-likelihood fit values its own policy."""
    [model] = parallel_calls([partial(one_fit, fitting)]) if fitting.settings.preset == "paper" else [one_fit(fitting)]
    (policy, curve), fixed = policy_in(model, learner, fitting.settings, fitting.seed), model.action_values()[None]
    stated = _from_draws(np.array([_own_value(model, policy, fitting.seed)]), fixed, fitting)
    source = "These are one model's own estimates, not measurements, and a model can flatter its own policy."
    findings = Findings.of(stated, Provenance(source=source), _trained(curve))
    return Solved(model, policy, findings)


def _own_value(model: Pomdp, policy: Policy, seed: int) -> float:
    if model.horizon == 1:  # the best fixed action's value is exact, so only the gain over it is sampled
        fixed = model.action_values()
        _, observation = model.reset(_IMAGINED_DECISIONS if model.schema.observations else 1, stream(seed, "imagine"))
        taken = model.alphabet.action_indices(Actor(policy).act(observation, np.zeros(0)))
        gains = model.start(observation) * (model.reward[taken] - model.reward[fixed.argmax()])
        return float(fixed.max() + gains.sum(axis=1).mean())
    return imagined_return(model, policy, seed)


def exact(fitting: Fitting, learner: BoundLearner) -> Solved:
    seen, alphabet = fitting.episodes, fitting.alphabet
    posterior = infer(FirstDecisions.of(seen, alphabet), stream(fitting.seed, "fit"))
    model, contexts = posterior.model, posterior.contexts
    policy, curve = policy_in(model, learner, fitting.settings, fitting.seed)
    first = np.array_split(seen.observations[seen.first_rows], -(-len(seen) // 100_000))
    chosen = np.concatenate([alphabet.action_indices(Actor(policy).act(rows, np.zeros(0))) for rows in first])
    mix = np.zeros(posterior.values.shape[1:])
    np.add.at(mix, (posterior.context_of, chosen), 1)
    weighted = posterior.shares[..., None] * posterior.values
    fixed, earned = weighted.sum(axis=1), np.tensordot(weighted, mix / mix.sum(axis=1, keepdims=True))
    source = f"Brackets hold {fitting.settings.level:.0%} intervals from an exact posterior, and are not measurements."
    findings = Findings.of(
        _from_draws(earned, fixed, fitting),
        verdict(fitting.settings.sign * (earned - fixed.T), seen, len(fixed.T)),
        Checked(
            checks=against_the_trial(
                seen, alphabet, chosen, posterior.values.mean(axis=0)[posterior.context_of, chosen]
            )
        ),
        Explained(policy_table=policy_table.by_context(alphabet, contexts, mix.argmax(axis=1)))
        if plans(learner, 1)
        else None,
        Provenance(source=source, chosen={"contexts": len(contexts)}),
        _trained(curve),
    )
    return Solved(model, policy, findings)


def _from_draws(policy: Array, fixed: Array, fitting: Fitting) -> Estimates:
    """An exact posterior's intervals are its quantiles. One draw gives none."""
    level, actions = fitting.settings.level, dict(zip(fitting.alphabet.action_names, fixed.T, strict=True))

    def stated(draws: Array) -> Value:
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
        mean = draws.mean()
        return (
            Value(estimate=mean, low=min(low, mean), high=max(high, mean)) if len(draws) > 1 else Value(estimate=mean)
        )

    return Estimates(
        policy=stated(policy),
        actions={name: stated(draws) for name, draws in actions.items()},
        effects=tuple(
            Effect(action=action, versus=versus, **dict(stated(actions[action] - actions[versus])))
            for action, versus in combinations(actions, 2)
        ),
    )


def rough(fitting: Fitting, learner: BoundLearner) -> Solved:
    """The best of a few starts values its own policy, with intervals from draws around it."""
    from rayca.methods.latent.candidates import returns_in  # loads numba
    from rayca.methods.latent.model.corpus import Corpus
    from rayca.methods.latent.model.ensemble import fit_roughly

    settings, seed, corpus = fitting.settings, fitting.seed, Corpus.of(fitting.episodes, fitting.alphabet)
    member = fit_roughly(corpus, fitting.horizon, settings.states, settings.updates, stream(seed, "fit"))
    policy, draws = planned(member.model, learner, stream(seed, "plan")), member.draws(_DRAWS, stream(seed, "choose"))
    fixed = np.array([each.action_values() for each in draws])
    return Solved(
        member.model, policy, Findings.of(_from_draws(returns_in(Stack(draws), policy, seed)[0], fixed, fitting))
    )


def ensemble(fitting: Fitting, learner: BoundLearner) -> Solved:
    from rayca.methods.latent import candidates  # loads numba
    from rayca.methods.latent.model.corpus import Corpus
    from rayca.methods.latent.model.ensemble import fit_ensemble

    episodes, settings, seed = fitting.episodes, fitting.settings, fitting.seed
    members = fit_ensemble(
        Corpus.of(episodes, fitting.alphabet),
        fitting.horizon,
        settings.states,
        settings.updates,
        stream(seed, "fit"),
        fitting.passes,
        fitting.all_parts,
    )
    best, draws = candidates.proposed(members, learner, settings, seed)
    author, planning = members[best.author if best else 0], plans(learner, fitting.horizon)
    proposals = {best.kind: best.policy} if best else {}
    if planning and episodes.confounded.any():
        imitation = candidates.made(candidates.IMITATING, author, learner, stream(seed, "plan"))
        proposals.setdefault(candidates.IMITATING, imitation)
    folds = CrossFit(episodes, fitting.alphabet.actions, fitting.horizon, settings, seed)
    jobs = [(used, stream(seed, "refit", at)) for at, used in enumerate(folds.training)]
    refits = parallel_map(_refitted, (author, episodes, settings.updates), jobs, compiled=True)
    again = [partial(candidates.again, tuple(proposals), each, learner) for each in refits]
    policy, findings, misled = folds.evaluated([each.model for each in refits], proposals, again, others=planning)
    first = members[0]
    shape: dict[str, Any] = {"form": first.corpus.form.kind, "states": len(first.counts.initial)}
    chosen = Provenance(chosen=shape | {"prior": vars(first.prior), "fits": len(members)})
    findings = Findings.of(chosen, findings, _trained(best.curve) if best else None)
    return Solved(first.model, policy, findings, draws, misled)


def _refitted(shared: tuple[Member, Episodes, int | None], job: tuple[Array, Rng]) -> Member:
    from rayca.methods.latent.model.ensemble import refitted  # loads numba

    (member, episodes, updates), (used, rng) = shared, job
    return refitted(member, episodes.select(used), updates, rng)


def _trained(curve: Curve) -> Provenance | None:
    return Provenance(curves={"in the model": curve}) if curve else None
