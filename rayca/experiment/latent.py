"""From episodes to a latent model and its policy, by any of the three methods."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rayca.core import Episodes, stream
from rayca.errors import InputError, quoted
from rayca.experiment.config import FitConfig
from rayca.experiment.train import in_latent_model
from rayca.models.latent.corpus import Corpus
from rayca.models.latent.em import EmSettings, fit_em
from rayca.policies.point_based import plan
from rayca.policies.policy import Actor, Policy
from rayca.rollout import rollout
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

METHODS = ("augmented", "no-obs", "naive")
MAX_TRANSITION_CELLS = 2**25
_IMAGINED_EPISODES = 2000


@dataclass(frozen=True, eq=False)
class Solution:
    model: Pomdp
    policy: Policy


def as_seen_by(method: str, episodes: Episodes) -> Episodes:
    """The baselines differ only in their data: one drops the log, the other takes it for a trial."""
    if method == "no-obs":
        return episodes.select(~episodes.confounded)
    return episodes.marked(confounded=False) if method == "naive" else episodes


def solve(episodes: Episodes, alphabet: Alphabet, method: str, config: FitConfig, seed: int) -> Solution:
    """Fit and plan. All methods take the alphabet and the horizon of all the data, and so stay comparable."""
    seen = as_seen_by(method, episodes)
    if not len(seen):
        raise InputError(f"{method} has no episodes to learn from.\nGive it a trial, or choose another method.")
    settings = EmSettings(**config.model_dump(include={"states", "updates"}, exclude_none=True))
    cells = len(alphabet.actions) * settings.states**2
    if cells > MAX_TRANSITION_CELLS:
        raise InputError(
            f"{len(alphabet.actions)} actions and {settings.states} states need {cells:,} transition probabilities, "
            f"and the limit is {MAX_TRANSITION_CELLS:,}.\nLower the key states."
        )
    horizon = config.horizon or int(episodes.lengths.max())
    corpus, rng = Corpus.of(seen, alphabet), stream(seed, "fit")
    if config.preset == "paper":
        from rayca.models.latent.adam import fit_adam  # loads torch

        model = fit_adam(corpus, horizon, settings.states, config.updates, config.device, rng)
    else:
        model = fit_em(corpus, horizon, settings, rng)
    learner = config.learner or ("dreamer" if config.preset == "paper" and horizon > 1 else "planner")
    if learner != "planner":
        return Solution(model, in_latent_model(model, learner, config, seed))
    return Solution(model, plan(model, stream(seed, "plan"), discount=config.discount or 1.0, beliefs=config.beliefs))


def summarise(solution: Solution, seed: int) -> dict[str, Any]:
    """Return the model's own estimates of its policy, of each fixed action and of their differences."""
    model = solution.model
    values = dict(zip(model.alphabet.action_names, model.action_values().tolist(), strict=True))
    return {
        "policy": {"estimate": imagined_return(solution, seed)},
        "actions": {name: {"estimate": value} for name, value in values.items()},
        "effects": [
            {"action": action, "versus": versus, "estimate": values[action] - values[versus]}
            for action, versus in combinations(values, 2)
        ],
    }


def imagined_return(solution: Solution, seed: int) -> float:
    """Return what the model expects of the policy."""
    model = solution.model
    if model.horizon == 1:  # the best fixed action's value is exact, so only the gain over it is sampled
        fixed = model.action_values()
        _, observation = model.reset(10 * _IMAGINED_EPISODES, stream(seed, "imagine"))
        taken = model.alphabet.action_indices(Actor(solution.policy).act(observation, np.zeros(0)))
        gains = model.start(observation) * (model.reward[taken] - model.reward[fixed.argmax()])
        return float(fixed.max() + gains.sum(axis=1).mean())
    count = max(20, min(_IMAGINED_EPISODES, 2_000_000 // model.horizon))
    return float(rollout(model, Actor(solution.policy), count, stream(seed, "imagine")).returns.mean())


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
        notes.append("There is no trial. A confounded log alone fits many different effects equally well.")
    elif untried := [quoted(name) for at, name in enumerate(alphabet.action_names) if at not in tried]:
        notes.append(f"The trial never takes {', '.join(untried[:5])}, so the data do not settle what it does.")
    if np.ptp(episodes.lengths) and not alphabet.terminates:
        notes.append("Episodes differ in length and none is marked --terminated, so all count as cut off.")
    if (config.horizon or 0) > episodes.lengths.max():
        notes.append(f"The horizon is longer than any episode ({episodes.lengths.max()}); the values are extrapolated.")
    if schema.domain and len(schema.domain.labels or ()) > 1:
        notes.append(f"The latent model pools the domains of {quoted(schema.domain.name)}; add it to --obs to use it.")
    return notes
