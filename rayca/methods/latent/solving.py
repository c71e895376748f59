"""The three ways to a latent model and its policy: one plain fit, an exact posterior, or an ensemble."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Episodes, stream
from rayca.core.workers import parallel_calls
from rayca.evidence.verdict import Values
from rayca.methods.latent import policy_table
from rayca.methods.latent.planner import plans, policy_in
from rayca.methods.latent.settings import LatentSettings
from rayca.models.latent.one_decision import infer
from rayca.policies.policy import Actor, Policy, imagined_return
from rayca.protocols.findings import Curve, TableRow
from rayca.protocols.learner import BoundLearner
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.first_decisions import FirstDecisions
from rayca.tabular.pomdp import Pomdp

if TYPE_CHECKING:
    from rayca.models.latent.passes import Parts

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
    source: str
    curve: Curve
    chosen: dict[str, Any] = field(default_factory=dict)  # what was chosen from the data
    table: list[TableRow] | None = None
    passed: bool = False  # exact passes were taken


def one_fit(fitting: Fitting, watch: Callable[[Pomdp], None] | None = None) -> Pomdp:
    from rayca.models.latent.corpus import Corpus  # loads numba
    from rayca.models.latent.em import EmSettings, fit_em

    corpus, rng, settings = Corpus.of(fitting.episodes, fitting.alphabet), stream(fitting.seed, "fit"), fitting.settings
    states = settings.states or PLAIN_STATES
    if settings.preset == "paper":
        from rayca.models.latent.adam import fit_adam  # loads torch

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
        model, policy, values, source, curve, passed=fitting.settings.preset == "single" and fitting.passes > 0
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
    mix = np.zeros(posterior.values.shape[1:])
    for rows in np.array_split(np.arange(len(seen)), -(-len(seen) // 100_000)):
        taken = Actor(policy).act(seen.observations[seen.first_rows[rows]], np.zeros(0))
        np.add.at(mix, (posterior.context_of[rows], alphabet.action_indices(taken)), 1)
    weighted = posterior.shares[..., None] * posterior.values
    fixed, earned = weighted.sum(axis=1), np.tensordot(weighted, mix / mix.sum(axis=1, keepdims=True))
    table = policy_table.by_context(alphabet, contexts, mix.argmax(axis=1)) if plans(learner, 1) else None
    source = "Brackets hold 90% intervals. They come from an exact posterior, and are not measurements."
    return Solved(model, policy, Values(earned, fixed, fixed), source, curve, {"contexts": len(contexts)}, table)


def ensemble(fitting: Fitting, learner: BoundLearner) -> Solved:
    from rayca.methods.latent.policy_selection import choose  # loads numba
    from rayca.models.latent.corpus import Corpus
    from rayca.models.latent.ensemble import fit_ensemble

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
    (candidate, values), best = choose(members, learner, settings, fitting.seed), members[0]
    chosen = {
        "states": len(best.model.initial),
        "prior": vars(best.prior),
        "fits": len(members),
        "policy": candidate.kind,
    }
    source = (
        "Brackets hold 90% intervals. They come from fits that the policy was not planned in, and are not measurements."
    )
    return Solved(best.model, candidate.policy, values, source, candidate.curve, chosen, passed=fitting.passes > 0)
