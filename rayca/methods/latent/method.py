"""From episodes to a latent model and its policy, by any of the three methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.types import Episodes, stream
from rayca.errors import InputError, quoted
from rayca.evidence import compatibility as evidence
from rayca.evidence.verdict import Values, estimates, widened
from rayca.methods.latent import policy_table
from rayca.models.latent.one_decision import infer
from rayca.policies.point_based import plan
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.first_decisions import FirstDecisions
from rayca.tabular.pomdp import Pomdp
from rayca.training.learn import in_latent_model
from rayca.workflows.config import FitConfig, RunConfig

if TYPE_CHECKING:
    from rayca.data.folder import Folder
    from rayca.models.latent.passes import Parts

METHODS = ("augmented", "no-obs", "naive")
MAX_TRANSITION_CELLS = 2**25
_PLAIN_STATES = 32
_PASSES_OVER_A_FOLDER = 3
_IMAGINED_EPISODES = 2000


@dataclass(frozen=True, eq=False)
class Solution:
    model: Pomdp
    policy: Policy
    values: Values
    chosen: dict[str, Any]  # what was chosen from the data
    table: policy_table.Rows | None = None
    mismatches: tuple[str, ...] = ()


def as_seen_by(method: str, episodes: Episodes) -> Episodes:
    """The baselines differ only in their data: one drops the log, the other takes it for a trial."""
    if method == "no-obs":
        return episodes.select(~episodes.confounded)
    return episodes.marked(confounded=False) if method == "naive" else episodes


def solve(
    episodes: Episodes, alphabet: Alphabet, method: str, config: FitConfig, seed: int, folder: Folder | None = None
) -> Solution:
    """Fit and plan. All methods take the alphabet and the horizon of all the data, and so stay comparable.

    With a `folder`, the episodes hold only a sample of the log that lies there.
    """
    seen = as_seen_by(method, episodes)
    if not len(seen):
        raise InputError(f"{method} has no episodes to learn from.\nGive it a trial, or choose another method.")
    states = config.states or (_PLAIN_STATES if config.preset else 1)
    if (cells := len(alphabet.actions) * states**2) > MAX_TRANSITION_CELLS:
        raise InputError(
            f"{len(alphabet.actions)} actions and {states} states need {cells:,} transition probabilities, "
            f"and the limit is {MAX_TRANSITION_CELLS:,}.\nLower the key states."
        )
    horizon = config.horizon or int(episodes.lengths.max())
    all_parts = None
    if folder and method != "no-obs":
        from rayca.methods.latent.shards import Shards  # loads numba

        all_parts = Shards(folder, episodes.select(slice(folder.sampled, None)), alphabet, bool(seen.confounded[0]))
    if config.preset:
        return _plain(one_fit(seen, alphabet, horizon, config, seed, all_parts), config, seed)
    if reasons := evidence.mismatches(seen, alphabet):
        return replace(solve(episodes, alphabet, "no-obs", config, seed), mismatches=tuple(reasons))
    if _is_one_decision(episodes, config):
        return _exact(seen, alphabet, config, seed)
    return _cautious(seen, alphabet, horizon, config, seed, all_parts)


def _is_one_decision(episodes: Episodes, config: FitConfig) -> bool:
    return bool(episodes.lengths.max() == (config.horizon or 1) == 1)


def fit_watched(episodes: Episodes, alphabet: Alphabet, config: RunConfig, watch: Callable[[Pomdp], None]) -> None:
    """Fit, and show the model as it improves. Only EM at `preset=single` has anything to show before the end."""
    method = config.method or ""
    if config.preset == "single":
        one_fit(as_seen_by(method, episodes), alphabet, int(episodes.lengths.max()), config, config.seed, None, watch)
    else:
        watch(solve(episodes, alphabet, method, config, config.seed).model)


def takes_passes(episodes: Episodes, config: FitConfig) -> bool:
    by_em = config.preset == "single" or not (config.preset or _is_one_decision(episodes, config))
    return by_em and config.passes != 0 and config.method != "no-obs"


def _passes(config: FitConfig, all_parts: Parts | None) -> int:
    return (_PASSES_OVER_A_FOLDER if all_parts else 0) if config.passes is None else config.passes


def one_fit(
    seen: Episodes,
    alphabet: Alphabet,
    horizon: int,
    config: FitConfig,
    seed: int,
    all_parts: Parts | None = None,
    watch: Callable[[Pomdp], None] | None = None,
) -> Pomdp:
    from rayca.models.latent.corpus import Corpus  # loads numba
    from rayca.models.latent.em import EmSettings, fit_em

    corpus, rng, states = Corpus.of(seen, alphabet), stream(seed, "fit"), config.states or _PLAIN_STATES
    if config.preset == "paper":
        from rayca.models.latent.adam import fit_adam  # loads torch

        return fit_adam(corpus, horizon, states, config.updates, config.device, rng)
    settings = EmSettings(states, config.updates or EmSettings.updates, passes=_passes(config, all_parts))
    return fit_em(corpus, horizon, settings, rng, all_parts, watch)


def _plain(model: Pomdp, config: FitConfig, seed: int) -> Solution:
    """One maximum-likelihood fit is its own judge."""
    learner = config.learner or ("dreamer" if config.preset == "paper" and model.horizon > 1 else "planner")
    if learner == "planner":
        policy = plan(model, stream(seed, "plan"), discount=config.discount or 1.0, beliefs=config.beliefs)
    else:
        policy = in_latent_model(model, learner, config, seed)
    fixed = model.action_values()[None]
    return Solution(model, policy, Values(np.array([_imagined_return(model, policy, seed)]), fixed, fixed), {})


def _imagined_return(model: Pomdp, policy: Policy, seed: int) -> float:
    if model.horizon == 1:  # the best fixed action's value is exact, so only the gain over it is sampled
        fixed = model.action_values()
        _, observation = model.reset(
            10 * _IMAGINED_EPISODES if model.schema.observations else 1, stream(seed, "imagine")
        )
        taken = model.alphabet.action_indices(Actor(policy).act(observation, np.zeros(0)))
        gains = model.start(observation) * (model.reward[taken] - model.reward[fixed.argmax()])
        return float(fixed.max() + gains.sum(axis=1).mean())
    count = max(20, min(_IMAGINED_EPISODES, 2_000_000 // model.horizon))
    return float(rollout(model, Actor(policy), count, stream(seed, "imagine")).returns.mean())


def _exact(seen: Episodes, alphabet: Alphabet, config: FitConfig, seed: int) -> Solution:
    posterior = infer(FirstDecisions.of(seen, alphabet), stream(seed, "fit"))
    model, contexts = posterior.model, posterior.contexts
    planned = config.learner in (None, "planner")
    policy = (
        plan(model, stream(seed, "plan")) if planned else in_latent_model(model, config.learner or "", config, seed)
    )
    mix = np.zeros(posterior.values.shape[1:])
    for rows in np.array_split(np.arange(len(seen)), -(-len(seen) // 100_000)):
        taken = Actor(policy).act(seen.observations[seen.first_rows[rows]], np.zeros(0))
        np.add.at(mix, (posterior.context_of[rows], alphabet.action_indices(taken)), 1)
    weighted = posterior.shares[..., None] * posterior.values
    fixed, earned = weighted.sum(axis=1), np.tensordot(weighted, mix / mix.sum(axis=1, keepdims=True))
    table = policy_table.by_context(alphabet, contexts, mix.argmax(axis=1)) if planned else None
    return Solution(model, policy, Values(earned, fixed, fixed), {"contexts": len(contexts)}, table)


def _cautious(
    seen: Episodes, alphabet: Alphabet, horizon: int, config: FitConfig, seed: int, all_parts: Parts | None
) -> Solution:
    from rayca.methods.latent.policy_selection import choose  # loads numba
    from rayca.models.latent.corpus import Corpus
    from rayca.models.latent.ensemble import fit_ensemble

    members = fit_ensemble(
        Corpus.of(seen, alphabet),
        horizon,
        config.states,
        config.updates,
        stream(seed, "fit"),
        _passes(config, all_parts),
        all_parts,
    )
    candidate, values = choose(members, config, seed)
    best = members[0]
    chosen = {
        "states": len(best.model.initial),
        "prior": vars(best.prior),
        "fits": len(members),
        "policy": candidate.kind,
    }
    return Solution(best.model, candidate.policy, values, chosen)


def bounds(episodes: Episodes, alphabet: Alphabet, horizon: int) -> dict[str, dict[str, float]]:
    """Return what the log alone says about always taking each action."""
    pairs = evidence.action_bounds(episodes.select(episodes.confounded), alphabet, horizon)
    return {name: {"low": low, "high": high} for name, (low, high) in zip(alphabet.action_names, pairs, strict=True)}


def summarise(solution: Solution, seen: Episodes) -> dict[str, Any]:
    """Return the values of the policy, of each fixed action and of their differences."""
    alphabet = solution.model.alphabet
    found = estimates(solution.values, alphabet.action_names)
    if seen.confounded.all() and "low" in found["policy"]:
        actions = dict(
            zip(alphabet.action_names, evidence.action_bounds(seen, alphabet, solution.model.horizon), strict=True)
        )
        widened(found, evidence.policy_bounds(seen, solution.policy, alphabet), actions)
    return found


def cautions(episodes: Episodes, alphabet: Alphabet, config: FitConfig) -> list[str]:
    """Return what a user should know about how the latent model takes these data."""
    schema, notes = episodes.schema, []
    names = [*(column.name for column in schema.observations), schema.reward]
    for name, levels in zip(names, alphabet.channels, strict=False):
        if levels.binned:
            notes.append(f"{quoted(name)} has many values, and was put in {len(levels)} bins, each worth its mean.")
    notes += [
        f"{quoted(column.name)} is continuous; the policy chooses among {len(np.unique(values))} of its values."
        for column, values in zip(schema.actions, alphabet.actions.T, strict=True)
        if column.labels is None
    ]
    tried = np.unique(alphabet.action_indices(episodes.actions[~episodes.confounded[episodes.episode_of_step]]))
    if not len(tried):
        notes.append(
            "There is no trial. A confounded log alone gives bounds, and cannot say which action is better. They take "
            f"every reward to lie between {alphabet.reward.values[0]:.4g} and {alphabet.reward.values[-1]:.4g}, as the "
            "log's do."
        )
    elif untried := [quoted(name) for at, name in enumerate(alphabet.action_names) if at not in tried]:
        notes.append(f"The trial never takes {', '.join(untried[:5])}, so the data do not settle what it does.")
    if len(alphabet.reward) == 1:
        notes.append("Every reward is the same, so the intervals allow for no other.")
    if np.ptp(episodes.lengths) and not alphabet.terminates:
        notes.append("Episodes differ in length and none is marked --terminated, so all count as cut off.")
    if (config.horizon or 0) > episodes.lengths.max():
        notes.append(f"The horizon is longer than any episode ({episodes.lengths.max()}); the values are extrapolated.")
    if not config.preset and _is_one_decision(episodes, config) and (config.states or config.updates):
        notes.append("One decision has an exact answer, so states and updates change nothing without preset=single.")
    if schema.domain and len(schema.domain.labels or ()) > 1:
        notes.append(f"The latent model pools the domains of {quoted(schema.domain.name)}; add it to --obs to use it.")
    return notes
