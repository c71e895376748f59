"""Taking a structural fit to a new domain: from a small file, or by training there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.errors import InputError
from rayca.methods.structural.method import cautions
from rayca.models.structural.domain_filter import DomainFilter
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.transitions import Transitions, first_observations
from rayca.policies.greedy import standardised, survey
from rayca.policies.policy import Policy
from rayca.tasks.task import Task
from rayca.training import learn as train
from rayca.training.worlds import Translated, task_world
from rayca.workflows.config import FitConfig
from rayca.workflows.fit import describe
from rayca.workflows.fitted import Fit, structural_model

_MIN_TRANSITIONS = 10
_WARM_STEPS = 40_000


def continued(fitted: Fit, changes: FitConfig) -> FitConfig:
    """Return the fit's own config, under the changes."""
    stored = {key: value for key, value in fitted.config.items() if key in FitConfig.model_fields}
    return FitConfig.model_validate(stored | {"learner_steps": None} | changes.model_dump(exclude_unset=True))


def few_shot(fitted: Fit, episodes: Episodes, changes: FitConfig, seed: int) -> Fit:
    """Refit the embedding alone to a new domain's episodes, and train the policy in the model at that embedding."""
    source, config, rng = structural_model(fitted), continued(fitted, changes), stream(seed, "transfer")
    model = _moved(source, episodes, seed)
    errors = model.errors(Transitions.of(episodes).complete())
    summary = {
        **fitted.summary,
        "heldout_error": errors,
        "data": describe(episodes),
        "embedding": model.dynamics.embeddings[0].tolist(),
    }
    notes, policy = [*episodes.warnings, *cautions(episodes, model, errors)], None
    notes.append("The errors are those on the new site's file, to which only the embedding was fitted.")
    if fitted.policy:
        world = train.learning_world(
            model, episodes, config.model_copy(update={"horizon": config.horizon or 2 * source.horizon})
        )
        known = DomainFilter(
            model.schema, model.dynamics, model.dynamics.embeddings[0], 1e15 * np.eye(len(summary["embedding"]))
        )
        world = replace(world, filter=known)
        features, rewards = survey(world, rng)
        world = standardised(world, features)
        rule = train.teach(config.learner or "dqn", train.lesson_in(world, config, rewards), rng).best
        policy = Policy(world.filter, rule, model.horizon)
        summary |= train.imagine(model, policy, seed)
        notes += summary["warnings"]
    return Fit(
        model, policy, summary | {"warnings": notes}, {**config.model_dump(), "seed": seed}, episodes.fingerprint()
    )


def _moved(model: StructuralModel, episodes: Episodes, seed: int) -> StructuralModel:
    rows, dynamics = Transitions.of(episodes).complete(), model.dynamics
    if not dynamics.embeddings.size:
        raise InputError(
            "the model found no difference between domains, so it has no embedding to refit.\n"
            "Fit it to several sites, the new one among them."
        )
    if len(np.unique(episodes.domains)) > 1 or len(rows) < _MIN_TRANSITIONS:
        raise InputError(
            f"a transfer needs {_MIN_TRANSITIONS} or more complete steps, all from one domain.\n"
            "Give a file of the new site alone."
        )
    moved = replace(
        dynamics,
        embeddings=dynamics.embed(rows.state, rows.action, rows.following)[None],
        low=np.fmin(dynamics.low, np.nanmin(episodes.observations, axis=0)),
        bulk=_widened(dynamics.bulk, episodes.observations),
        high=np.fmax(dynamics.high, np.nanmax(episodes.observations, axis=0)),
    )
    starts, domains = first_observations(episodes, stream(seed, "starts"))
    return replace(
        model, schema=replace(model.schema, domain=None), dynamics=moved, starts=starts, start_domains=domains
    )


def _widened(bulk: Array, observations: Array) -> Array:
    low, high = np.nanquantile(observations, [0.005, 0.995], axis=0)
    return np.array([np.minimum(bulk[0], low), np.maximum(bulk[1], high)])


def warm_start(fitted: Fit, task: Task, domain: str | None, changes: FitConfig, seed: int) -> Fit:
    """Go on training in the true task and, for comparison, train there from scratch with as many steps."""
    model, config = structural_model(fitted), continued(fitted, changes)
    history, rule = train.dqn_rule(fitted.policy, config)
    true = task_world(task, domain)
    simulator = Translated(true.simulator, model.schema, task.name)
    world = replace(
        true, simulator=simulator, filter=history, choices=rule.choices, horizon=changes.horizon or true.horizon
    )
    features, rewards = survey(replace(world, filter=history.inner), stream(seed, "survey"))
    lesson = replace(train.lesson_in(world, config, rewards), real=True, steps=config.learner_steps or _WARM_STEPS)
    warm = train.teach("dqn", replace(lesson, start=rule), stream(seed, "transfer"))
    fresh = standardised(replace(world, filter=history.inner), features)
    scratch = train.teach("dqn", replace(lesson, world=fresh), stream(seed, "transfer"))
    scores = [score for _, score in scratch.curve]
    goal = max(scores) - 0.02 * (max(scores) - min(scores))
    curves = {"warm start": warm.curve, "from scratch": scratch.curve}
    report = {
        "curves": {name: [list(point) for point in curve] for name, curve in curves.items()},
        "goal": goal,
        "steps_to_goal": {name: train.steps_to_reach(curve, goal) for name, curve in curves.items()},
        "return": max(score for _, score in warm.curve),
    }
    policy = Policy(history, warm.best, world.horizon)
    return replace(
        fitted, policy=policy, summary=fitted.summary | train.imagine(model, policy, seed) | {"warm_start": report}
    )
