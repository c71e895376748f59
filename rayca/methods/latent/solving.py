"""The three ways to a latent model and its policy: one plain fit, an exact posterior, or an ensemble."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rayca.core.types import Episodes, stream
from rayca.core.workers import parallel_calls
from rayca.evidence import policy_table
from rayca.evidence.one_decision import against_the_trial
from rayca.evidence.verdict import Values
from rayca.methods.latent.model.one_decision import infer
from rayca.methods.latent.planner import plans, policy_in
from rayca.methods.latent.settings import LatentSettings
from rayca.policies.policy import Actor, Policy, imagined_return
from rayca.protocols.findings import Curve, Findings
from rayca.protocols.learner import BoundLearner
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.first_decisions import FirstDecisions
from rayca.tabular.pomdp import Pomdp

if TYPE_CHECKING:
    from rayca.methods.latent.model.passes import Parts

PLAIN_STATES = 32
_PASSES_OVER_A_FOLDER = 3
_IMAGINED_DECISIONS = 20_000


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
    values: Values
    findings: Findings  # what this way has to add
    passed: bool = False  # exact passes were taken
    judges: tuple[Pomdp, ...] = ()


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
    """One maximum-likelihood fit is its own judge."""
    [model] = parallel_calls([partial(one_fit, fitting)]) if fitting.settings.preset == "paper" else [one_fit(fitting)]
    (policy, curve), fixed = policy_in(model, learner, fitting.settings, fitting.seed), model.action_values()[None]
    values = Values(np.array([_own_value(model, policy, fitting.seed)]), fixed, fixed)
    source = "These are one model's own estimates, not measurements, and a model can flatter its own policy."
    return Solved(
        model, policy, values, _found(source, curve), passed=fitting.settings.preset == "single" and fitting.passes > 0
    )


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
    findings = _found(source, curve).but(
        chosen={"contexts": len(contexts)},
        policy_table=policy_table.by_context(alphabet, contexts, mix.argmax(axis=1)) if plans(learner, 1) else None,
        checks=against_the_trial(seen, alphabet, chosen, posterior.values.mean(axis=0)[posterior.context_of, chosen]),
    )
    return Solved(model, policy, Values(earned, fixed, fixed), findings)


def ensemble(fitting: Fitting, learner: BoundLearner) -> Solved:
    from rayca.methods.latent.judging import judged  # loads numba
    from rayca.methods.latent.model.corpus import Corpus
    from rayca.methods.latent.model.ensemble import fit_ensemble
    from rayca.methods.latent.policy_selection import choose

    settings = fitting.settings
    members = fit_ensemble(
        Corpus.of(fitting.episodes, fitting.alphabet),
        fitting.horizon,
        settings.states,
        settings.updates,
        stream(fitting.seed, "fit"),
        fitting.passes,
        fitting.all_parts,
    )
    choice, best = choose(members, learner, settings, fitting.seed), members[0]
    values, findings = judged(best, choice, fitting.episodes, settings, fitting.seed)
    source = (
        f"Brackets hold {settings.level:.0%} intervals. They come from fits that the policy was not planned in "
        "and from the model's error on held-out episodes, and are not measurements."
    )
    chosen = {"states": len(best.model.initial), "prior": vars(best.prior), "fits": len(members)}
    findings = _found(source, choice.chosen.curve, findings).but(chosen=chosen | {"policy": choice.chosen.kind})
    return Solved(best.model, choice.chosen.policy, values, findings, fitting.passes > 0, choice.judges)


def _found(source: str, curve: Curve, findings: Findings | None = None) -> Findings:
    return (findings or Findings()).but(source=source, curves={"in the model": curve} if curve else None)
