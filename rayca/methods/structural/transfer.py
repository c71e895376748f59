"""Taking a structural fit to a new domain: from a small file, or by training there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.errors import InputError
from rayca.methods.structural import control, judging
from rayca.methods.structural.augment import structural
from rayca.methods.structural.findings import model_findings
from rayca.methods.structural.settings import StructuralSettings
from rayca.models.structural.domain_filter import DomainFilter
from rayca.models.structural.model import Fitted, StructuralModel
from rayca.models.structural.transitions import Transitions, first_observations
from rayca.policies.greedy import Greedy, Standardised, standardised, survey
from rayca.policies.policy import Policy
from rayca.protocols.findings import WarmStart, signed
from rayca.protocols.method import Context, Solution
from rayca.tasks.task import Task
from rayca.training.worlds import Translated, task_world

_MIN_TRANSITIONS = 10
_WARM_STEPS = 40_000


def few_shot(source: Solution, episodes: Episodes, settings: StructuralSettings, context: Context) -> Solution:
    """Refit the embedding alone to a new domain's episodes, and train the policy in the model at that embedding."""
    model = _moved(structural(source.model), episodes, context.seed)
    embedding = model.dynamics.embeddings[0]
    findings = model_findings(model, episodes, model.errors(Transitions.of(episodes).complete()))
    note = "The errors are those on the new site's file, to which only the embedding was fitted."
    findings = findings.but(embedding=embedding.tolist(), warnings=(*findings.warnings, note))
    if context.learner is None or model.schema.reward is None:
        return Solution(model, None, findings)
    world = control.learning_world(model, episodes, settings, settings.horizon or 2 * model.horizon)
    known = DomainFilter(model.schema, model.dynamics, embedding, 1e15 * np.eye(len(embedding)))
    policy, trained = context.learner.learn(replace(world, filter=known), stream(context.seed, "transfer"))
    policy, curves = replace(policy, horizon=model.horizon), {"in the model": trained.curve} if trained.curve else None
    fitted = Fitted(model, {}, np.arange(len(judging.in_blocks(episodes))))
    findings = judging.judged(findings.but(curves=curves), [fitted], policy, episodes, settings, context.seed)
    return Solution(model, policy, findings)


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


def warm_start(
    source: Solution, task: Task, domain: str | None, settings: StructuralSettings, context: Context
) -> Solution:
    """Go on training in the true task and, for comparison, train there from scratch with as many steps."""
    model, learner, seed = structural(source.model), context.learner, context.seed
    history, rule = (source.policy.filter, source.policy.rule) if source.policy else (None, None)
    if not (learner and learner.name == "dqn" and isinstance(history, Standardised) and isinstance(rule, Greedy)):
        raise InputError("only a policy of our own DQN can be trained further.\nFit again with learner=dqn.")
    true = task_world(task, domain)
    simulator = Translated(true.simulator, model.schema, task.name)
    world = replace(
        true, simulator=simulator, filter=history, choices=rule.choices, horizon=settings.horizon or true.horizon
    )
    features, rewards = survey(replace(world, filter=history.inner), stream(seed, "survey"))
    problem = replace(learner.problem(world, rewards), real=True, steps=_WARM_STEPS)
    fresh = standardised(replace(problem.world, filter=history.inner), features)
    warm, scratch = (
        learner.train(each, stream(seed, "transfer")).after(len(rewards))
        for each in (replace(problem, start=rule), replace(problem, world=fresh))
    )
    both = {"warm start": warm, "from scratch": scratch}
    report = WarmStart(
        curves={name: signed(each.curve, settings.sign) for name, each in both.items()},
        goal=settings.sign * scratch.goal,
        return_=settings.sign * max(score for _, score in warm.curve),
        steps_to_goal={name: each.steps_to(scratch.goal, with_scoring=True) for name, each in both.items()},
        training_steps_to_goal={name: each.steps_to(scratch.goal, with_scoring=False) for name, each in both.items()},
        real_steps={name: each.steps for name, each in both.items()},
    )
    policy = Policy(history, warm.rule, world.horizon)
    findings = judging.retrained(source.findings, model, policy, settings, seed).but(
        warm_start=report, curves=report.curves
    )
    row = {
        "target_samples": warm.steps,
        "scratch_samples": scratch.steps,
        "training_samples_to_goal": warm.steps_to(scratch.goal, with_scoring=False),
        "scratch_training_samples_to_goal": scratch.steps_to(scratch.goal, with_scoring=False),
    }
    return Solution(model, policy, findings, row)
