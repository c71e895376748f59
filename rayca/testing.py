"""Conformance checks, which every built-in passes. Call them in your own tests, with a part's name.

Each raises AssertionError at the first promise that the part breaks, and says which.
"""

from __future__ import annotations

import json
import pickle
import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from rayca.core.registry import METRICS
from rayca.core.settings import MethodSettings
from rayca.core.types import Array, Episodes, Rng, Simulator, Step, stream
from rayca.experiment.columns import measured_columns, schema_of
from rayca.experiment.data import collected
from rayca.experiment.run import RunSettings, run_config, run_keys
from rayca.metrics.returns import acting_in
from rayca.policies.greedy import play, standardised, survey
from rayca.policies.policy import Policy
from rayca.protocols import parts
from rayca.protocols.findings import Findings
from rayca.protocols.learner import BoundLearner
from rayca.protocols.method import Context, Solution
from rayca.protocols.metric import Case
from rayca.protocols.model import Model
from rayca.simulation.rollout import rollout
from rayca.tasks import make_task
from rayca.tasks.task import Task
from rayca.workflows.config import resolve
from rayca.workflows.evaluate import measure, score
from rayca.workflows.fit import solve
from rayca.workflows.fitted import Fit, load
from rayca.workflows.worlds import Wrapper, task_world

_EPISODES, _STEPS = 16, 30


def check_task(name: str) -> None:
    """Each domain steps in batches, under random actions and each expert, and a seed fixes what happens."""
    task = make_task(name)
    for domain, simulator in (task.domains or {"the task": task.simulator}).items():
        for who, behaviour in {"random actions": task.random, **task.experts}.items():
            _check_simulator(simulator, behaviour, f"{domain}, under {who}")
        if task.edges is not None:
            state, observation = simulator.reset(_EPISODES, stream(0, "check"))
            _require(np.array_equal(state, observation), f"{domain}: a task with edges must show its whole state")
    schema = task.simulator.schema
    effects = {column.name for column in schema.observations}
    causes = effects | {column.name for column in schema.actions} | {"domain"}
    stray = [edge for edge in task.edges or () if edge[0] not in causes or edge[1] not in effects]
    _require(not stray, f"edges must be (cause, effect) by column name, and these are not: {stray}")


def check_method(name: str, task: str, **keys: Any) -> None:
    """Fit it twice to a task's data. `keys` are those of a sweep, such as `trial_episodes=50`.

    It must leave its episodes alone, give one answer for one seed, and give a model and a policy that can be stored.
    """
    first, second = (_solved(name, task, keys) for _ in range(2))
    _require(first.findings == second.findings, "one seed gave two findings: draw from stream(context.seed, NAME)")
    summary = json.loads(json.dumps(first.findings.to_json(), allow_nan=False))
    _require(Findings.from_json(summary) == first.findings, "its findings do not survive JSON")
    if (value := first.findings.policy) and value.limits:
        _require(value.limits[0] <= value.estimate <= value.limits[1], "its estimate lies outside its own interval")
    _require(first.model is not None or first.policy is not None, "it gave neither a model nor a policy")
    _require(first.model is None or isinstance(first.model, Model), "its model lacks a part of the Model protocol")
    with tempfile.TemporaryDirectory() as folder:
        (fitted := Fit.of(first, {}, "")).save(folder)
        stored = load(folder)
    for one, again, why in ((first, second, "one seed gave two"), (fitted, stored, "storing changed the")):
        _require(_behaviour(again, make_task(task)) == _behaviour(one, make_task(task)), f"{why} models or policies")


def check_learner(name: str, task: str = "cartpole-noisy-sd", *, repeatable: bool = True, **keys: Any) -> None:
    """Train it in a task. It must beat random actions, own up to its steps, and give a rule that can be stored."""
    learner, world = parts.learner(name), task_world(make_task(task))
    settings = resolve({"learner": name, **keys}, "the keys").of(learner.settings)
    bound = BoundLearner(name, learner, settings, MethodSettings())
    (features, rewards), counter = survey(world, stream(0, "check")), _Counter(world.simulator)
    if isinstance(world.simulator, Model):  # a planner reads it, so it is handed over as it is
        problem = bound.problem(world, rewards)
    else:
        world = standardised(world, features)
        problem = bound.problem(replace(world, simulator=counter), rewards)
    trained = bound.train(problem, stream(0, "train"))
    _require(
        trained.steps >= counter.steps, f"it owns up to {trained.steps:,} steps, and took {counter.steps:,} or more"
    )
    _require(all(0 <= at <= trained.steps for at, _ in trained.curve), "its curve goes beyond its steps")
    ours = play(world, trained.rule, 200, 0)
    _check_values(ours, "its rule")
    chance = rollout(world.simulator, make_task(task).random, 200, stream(0, "check"), world.horizon).returns
    margin = 3 * np.sqrt((ours.returns.var() + chance.var()) / 200)
    _require(ours.returns.mean() > chance.mean() + margin, "its rule does no better than random actions")
    with tempfile.TemporaryDirectory() as folder:
        Fit.of(Solution(None, Policy(world.filter, trained.rule, world.horizon)), {}, "").save(folder)
        rules = {"storing changed the rule": load(folder).policy.rule}
    if repeatable:
        rules["one seed gave two rules: draw from rng alone"] = bound.train(problem, stream(0, "train")).rule
    for why, rule in rules.items():
        _require(play(world, rule, 200, 0).fingerprint() == ours.fingerprint(), why)


def check_metric(name: str, task: str, method: str, **keys: Any) -> None:
    """Score a method's fit to a task. Its values must be declared and repeatable, and it must take any other case."""
    if name not in METRICS.built_in:
        schema_of(run_keys(), measured_columns([name]))
    solution = _solved(method, task, keys)
    held_out = collected(RunSettings(task=task, trial_episodes=_EPISODES, seed=1), None)
    cases = [
        Case(solution, 0, make_task(task), episodes=_EPISODES),
        Case(solution, 0, held_out=held_out, true_effect=0),
    ]
    cases = [replace(case, scores=score(case)) for case in cases]
    found = [measure(name, case) for case in cases]
    _require(any(found), "it gave nothing, in the task or on held-out episodes")
    _require(found == [measure(name, case) for case in cases], "one case gave two values: draw from case.seed")
    for case in cases:
        for lacking in (replace(solution, model=None), replace(solution, policy=None), Solution(None, None)):
            try:
                measure(name, replace(case, solution=lacking))
            except (AttributeError, TypeError, ValueError) as error:
                raise AssertionError("it must return {} where a model, a policy or a task is missing") from error


def _solved(method: str, task: str, keys: dict[str, Any]) -> Solution:
    system = make_task(task)
    sized = system.steps or keys.keys() & {"steps", "trial_episodes"}
    config = run_config(
        {"method": method, "task": task, **({} if sized else {"trial_episodes": 64}), **keys}, "the keys"
    )
    run = config.of(RunSettings)
    episodes = deepcopy(collected(run, config["horizon"]))
    before = episodes.fingerprint()
    solution = solve(
        episodes, config, Context(run.seed, config.learner, task=system if config.method.needs_task else None)
    )
    _require(episodes.fingerprint() == before, "it changed its episodes, which other runs share")
    return solution


def _behaviour(fitted: Solution | Fit, task: Task) -> list[str]:
    """Return fingerprints of what the policy does in the task, and of what the model does under random actions."""
    played = []
    if policy := fitted.policy:
        played.append(rollout(task.simulator, acting_in(task, policy, _STEPS), _EPISODES, stream(0, "check"), _STEPS))
        _check_values(played[-1], "its policy")
    if model := fitted.model:
        choices = pickle.loads(pickle.dumps(model)).world().choices  # RLlib's runners get it by pickle

        def at_random(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
            return choices.actions(rng.integers(choices.sizes, size=(len(state), len(choices.heads))))

        played.append(_check_simulator(model, at_random, "its model"))
    return [each.fingerprint() for each in played]


def _check_simulator(simulator: Simulator, behaviour: Callable[..., Array], what: str) -> Episodes:
    rng, width = stream(0, "check"), len(simulator.schema.observations)
    state, observation = simulator.reset(3, rng)
    before = state.copy()
    step = simulator.step(state, behaviour(state, observation, np.full(3, np.nan), rng), rng)
    _require(state.tobytes() == before.tobytes(), f"{what}: step changed the state that it was given")
    shapes = [np.shape(each) for each in (observation, step.observation, step.reward, step.terminated)]
    _require(shapes == [(3, width), (3, width), (3,), (3,)], f"{what}: a batch of 3 gave the shapes {shapes}")
    _require(step.terminated.dtype == bool, f"{what}: terminated must be bools")
    first, second = (
        rollout(simulator, behaviour, _EPISODES, stream(0, "check"), min(_STEPS, simulator.horizon)) for _ in range(2)
    )
    _check_values(first, what)
    _require(first.fingerprint() == second.fingerprint(), f"{what}: one seed gave two sets of episodes")
    return first


def _check_values(episodes: Episodes, what: str) -> None:
    schema = episodes.schema
    _require(
        np.isfinite(episodes.rewards).all() and np.isfinite(episodes.actions).all(),
        f"{what}: a reward or an action is not finite",
    )
    pairs = zip(schema.observations + schema.actions, [*episodes.observations.T, *episodes.actions.T], strict=True)
    for column, values in pairs:
        known = values[~np.isnan(values)]
        valid = np.isin(known, range(len(column.labels))) if column.labels else np.isfinite(known)
        _require(valid.all(), f"{what}: {column.name} must hold finite numbers or, if it has labels, their positions")


class _Counter(Wrapper):
    """Counts steps from below. A batch holds an ended episode still, so a state that was just stepped is left out."""

    def __init__(self, inner: Simulator) -> None:
        super().__init__(inner)
        self.steps, self._last = 0, set[bytes]()

    def step(self, state: Array, action: Array, rng: Rng) -> Step:
        step, rows = self.inner.step(state, action, rng), [np.asarray(row).tobytes() for row in state]
        self.steps += sum(row not in self._last for row in rows)
        self._last = set(rows)
        return step


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
