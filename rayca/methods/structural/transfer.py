"""Taking a structural fit to a new domain: from a small file, or by training there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Episodes, concatenate, stream
from rayca.errors import InputError
from rayca.methods.structural import control, valuation
from rayca.methods.structural.augment import structural
from rayca.methods.structural.findings import model_findings
from rayca.methods.structural.model.domain_filter import DomainFilter
from rayca.methods.structural.model.dynamics import Dynamics
from rayca.methods.structural.model.model import Fitted, StructuralModel
from rayca.methods.structural.model.transitions import Transitions, first_observations
from rayca.methods.structural.settings import StructuralSettings
from rayca.policies.greedy import Greedy, Standardised, standardised, survey
from rayca.policies.learning import Trained
from rayca.policies.policy import Policy
from rayca.policies.steering import Blend, Steering
from rayca.protocols.findings import Adaptation, Checked, Findings, Part, Plant, Provenance, WarmStart, signed
from rayca.protocols.learner import BoundLearner
from rayca.protocols.method import Context, Solution
from rayca.tasks.task import Task
from rayca.workflows.worlds import Translated, task_world

_MIN_TRANSITIONS, _FEW_STARTS = 10, 30
_WARM_STEPS = 40_000


def few_shot(source: Solution, episodes: Episodes, settings: StructuralSettings, context: Context) -> Solution:
    """Refit the embedding alone to a new domain's episodes, and train a policy in the model at that embedding.

    The old policy stays unless the model then predicts the site better, and the new policy does better in it.
    """
    before, seed, old = structural(source.model), context.seed, source.policy
    model = _moved(before, episodes, seed)
    rows = model.transitions(episodes).complete()
    adaptation = _adaptation(before.dynamics, rows)
    note = "The errors are those on the new site's file, to which only the embedding was fitted."
    parts: list[Part] = [
        model_findings(model, episodes, model.errors(rows)),
        Plant(embedding=model.dynamics.embeddings[0].tolist()),
        Checked(warnings=[note]),
    ]
    if context.learner is None or model.schema.reward is None:
        return Solution(model, None, Findings.of(*parts, Plant(adaptation=adaptation)))
    if not old or adaptation.predicts_better:
        learner = control.learner_for(model, settings, context.learner)
        policy, trained = _trained_there(model, old, episodes, settings, learner, seed)
        parts.append(Provenance(curves={"in the model": trained.curve} if trained.curve else None))
    if old and not (adaptation.predicts_better and _beats(policy, old, model, settings, seed)):
        policy, adaptation = old, adaptation.but(kept_policy=True)
    fitted = Fitted(model, {}, np.arange(len(rows)))
    valued = valuation.valued([fitted], policy, episodes, episodes, settings, seed, may_imitate=False)[1]
    return Solution(model, policy, Findings.of(*parts, Plant(adaptation=adaptation), valued))


def _adaptation(dynamics: Dynamics, rows: Transitions) -> Adaptation:
    """Each half of the rows is predicted from the other's embedding, and by the most similar of the fitted sites."""

    def error(embedding: Array) -> float:
        predicted = dynamics.predict(
            rows.state, rows.action, np.broadcast_to(embedding, (len(rows), embedding.shape[-1]))
        )
        return float(
            np.sqrt(
                np.mean((dynamics.apart(predicted, rows.following) / dynamics.inputs.scale[: predicted.shape[1]]) ** 2)
            )
        )

    later = np.arange(len(rows)) >= len(rows) / 2
    halves = [dynamics.embed(half.state, half.action, half.following) for half in map(rows.select, (later, ~later))]
    adapted, nearest = error(np.array(halves)[1 * later]), min(map(error, dynamics.embeddings))
    return Adaptation(error=adapted, error_before=nearest, predicts_better=adapted < nearest, kept_policy=False)


def _trained_there(
    model: StructuralModel,
    old: Policy | None,
    episodes: Episodes,
    settings: StructuralSettings,
    learner: BoundLearner,
    seed: int,
) -> tuple[Policy, Trained]:
    embedding, rng = model.dynamics.embeddings[0], stream(seed, "transfer")
    world = control.learning_world(model, episodes, settings, settings.horizon or 2 * model.horizon)
    world = replace(world, filter=DomainFilter(model.schema, model.dynamics, embedding, 1e15 * np.eye(len(embedding))))
    if learner.name != "actor" or not control.can_steer(model):
        policy, trained = learner.learn(world, rng)
        return replace(policy, horizon=model.horizon), trained
    # The first sites' data are gone, so the old policy's play stands for where the model is known.
    own = replace(episodes, schema=model.schema, domains=0 * episodes.domains)
    known = concatenate([own, valuation.played_in(model, old, seed)]) if old else own
    problem = control.steering_problem(replace(world, horizon=model.horizon), known, learner, 0, rng)
    trained = learner.train(problem, rng)
    return Policy(problem.world.filter, trained.rule, model.horizon), trained


def _beats(policy: Policy, old: Policy, model: StructuralModel, settings: StructuralSettings, seed: int) -> bool:
    ours, theirs = (settings.sign * valuation.played_in(model, each, seed).returns for each in (policy, old))
    return bool(ours.mean() >= theirs.mean() + valuation.WORTH_A_CHANGE * theirs.std())


def _moved(model: StructuralModel, episodes: Episodes, seed: int) -> StructuralModel:
    rows, dynamics = model.transitions(episodes).complete(), model.dynamics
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
    low, high = np.nanmin(episodes.observations, axis=0), np.nanmax(episodes.observations, axis=0)
    moved = replace(
        dynamics.open_to(low, high),
        embeddings=dynamics.embed(rows.state, rows.action, rows.following)[None],
        low=np.fmin(dynamics.low, low),
        bulk=_widened(dynamics.bulk, episodes.observations),
        high=np.fmax(dynamics.high, high),
    )
    starts = first_observations(episodes, stream(seed, "starts"))[0]
    if len(starts) < _FEW_STARTS:
        starts = np.vstack([starts, stream(seed, "more starts").permutation(model.starts)[: _FEW_STARTS * 10]])
    schema = replace(model.schema, domain=None)
    return replace(model, schema=schema, dynamics=moved, starts=starts, start_domains=np.zeros(len(starts), dtype=int))


def _widened(bulk: Array, observations: Array) -> Array:
    low, high = np.nanquantile(observations, [0.005, 0.995], axis=0)
    return np.array([np.minimum(bulk[0], low), np.maximum(bulk[1], high)])


def warm_start(
    source: Solution, task: Task, domain: str | None, settings: StructuralSettings, context: Context
) -> Solution:
    """Go on training in the true task and, for comparison, train there from scratch with as many steps."""
    model, learner, seed = structural(source.model), context.learner, context.seed
    start = source.policy
    if (
        start and isinstance(start.rule, Steering | Blend) and learner and learner.name == "dqn"
    ):  # only DQN can go on in a task
        start = control.train(model, valuation.played_in(model, start, seed), settings, learner, seed)[0]
    history, rule = (start.filter, start.rule) if start else (None, None)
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
    findings = valuation.retrained(source.findings, model, policy, settings, seed).but(
        warm_start=report, curves=report.curves
    )
    row = {
        "target_samples": warm.steps,
        "scratch_samples": scratch.steps,
        "training_samples_to_goal": warm.steps_to(scratch.goal, with_scoring=False),
        "scratch_training_samples_to_goal": scratch.steps_to(scratch.goal, with_scoring=False),
    }
    return Solution(model, policy, findings, row)
