"""Playing a policy in the true task."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, Schema, Simulator, stream
from rayca.data.translate import Translation
from rayca.errors import InputError, quoted
from rayca.metrics.scores import interval_score
from rayca.policies.policy import Actor, Policy
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp
from rayca.tasks.task import Task

_VISITING_EPISODES = 500
COVERED = MetricInfo("Coverage", "how often the stated interval holds the truth", True)


class Return(Metric):
    columns = {
        "return": MetricInfo("Return", "measured in the true task", True),
        "return_se": MetricInfo("Standard error of the return"),
        "success": MetricInfo("Share of successes", "measured in the true task", True),
        "covered": COVERED,
        "bias": MetricInfo("The stated value, less the true return"),
        "interval_score": MetricInfo("The interval's width, plus a penalty for a miss"),
    }

    def __call__(self, case: Case) -> Row:
        task, policy, promise = case.task, case.solution.policy, case.solution.findings.policy
        if task is None or policy is None:
            return {}
        truth, level = task.simulator, case.solution.findings.level
        if isinstance(truth, Pomdp) and (case.horizon or truth.horizon) == 1 and not truth.schema.observations:
            action = acting_in(task, policy, 1)(
                np.zeros(1), np.zeros((1, 0)), np.zeros(1), stream(case.seed, "evaluate")
            )
            found = {"return": truth.reward[truth.alphabet.action_indices(action)[0]] @ truth.initial, "return_se": 0.0}
        else:
            returns = np.concatenate([episodes.returns for episodes in played(case)])
            found = {"return": returns.mean(), "return_se": returns.std(ddof=1) / np.sqrt(len(returns))}
            found |= {} if task.success is None else {"success": (returns >= task.success).mean()}
        if promise and promise.limits and case.in_the_sources:
            found["covered"] = float(promise.limits[0] <= found["return"] <= promise.limits[1])
            found["bias"] = promise.estimate - found["return"]
            found["interval_score"] = interval_score(*promise.limits, found["return"], level) if level else None
        return found


class Visits(Metric):
    """How often the policy meets each label, in a tabular task whose one observation has more than two."""

    columns = {"observed": MetricInfo("Share of each observation, as JSON", text=True)}

    def __call__(self, case: Case) -> Row:
        task, policy = case.task, case.solution.policy
        if task is None or policy is None or not isinstance(task.simulator, Pomdp):
            return {}
        columns, horizon = task.simulator.schema.observations, case.horizon or task.simulator.horizon
        if len(columns) != 1 or len(labels := columns[0].labels or ()) <= 2:
            return {}
        behaviour, rng = acting_in(task, policy, horizon), stream(case.seed, "visit")
        seen = rollout(task.simulator, behaviour, _VISITING_EPISODES, rng, horizon).observations[:, 0]
        counts = np.bincount(seen.astype(int), minlength=len(labels))
        shares = {str(label): round(n / counts.sum(), 4) for label, n in zip(labels, counts, strict=True) if n}
        return {"observed": json.dumps(shares)}


def played(case: Case) -> Iterator[Episodes]:
    """Yield, block by block, the episodes behind `return`: the policy's, split evenly over the case's domains."""
    task, policy = case.task, case.solution.policy
    if task and policy:
        yield from _episodes_under(case, task, lambda: acting_in(task, policy, case.horizon or task.simulator.horizon))


def returns_under(case: Case, behaviour: Callable[[], Behaviour]) -> Array:
    """Return what another behaviour earns, on the same luck. It is made anew for each block."""
    assert case.task
    return np.concatenate([episodes.returns for episodes in _episodes_under(case, case.task, behaviour)])


def _episodes_under(case: Case, task: Task, behaviour: Callable[[], Behaviour]) -> Iterator[Episodes]:
    each = -(-case.episodes // len(case.simulators))
    for name, simulator in case.simulators.items():
        for block, size in enumerate(np.diff([*range(0, each, 4 * task.block), each])):
            yield rollout(simulator, behaviour(), size, stream(case.seed, "evaluate" + name, block), case.horizon)


def acting_in(task: Task, policy: Policy, horizon: int) -> Behaviour:
    """Return the policy as a behaviour for one batch of the task's episodes, matched by names and labels."""
    actor = policy.actor(-(-horizon // policy.stride))
    return _held(_acting(task.simulator.schema, f"the task {task.name}", actor), policy.stride)


def _held(behaviour: Behaviour, stride: int) -> Behaviour:
    """Ask at every `stride`-th step, with the rewards since the last time, and repeat the answer in between."""
    steps, action, earned = itertools.count(), np.zeros(0), np.zeros(1)

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        nonlocal action, earned
        earned = earned + reward
        if next(steps) % stride == 0:
            action, earned = behaviour(state, observation, earned, rng), np.zeros(1)
        return action

    return act


def played_with_chances(
    system: Simulator, name: str, policy: Policy, count: int, rng: Rng, horizon: int, stride: int = 1
) -> Episodes:
    """`stride` is how many of the system's steps make one of the policy's."""
    actor, chances = policy.actor(-(-horizon // stride)), []
    acting = _held(_acting(system.schema, name, actor), stride)

    def noted(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        action = acting(state, observation, reward, rng)
        chances.append(np.resize(actor.propensity, count))
        return action

    episodes = rollout(system, noted, count, rng, horizon)
    return replace(episodes, propensities=np.transpose(chances)[np.arange(len(chances)) < episodes.lengths[:, None]])


def _acting(schema: Schema, name: str, actor: Actor) -> Behaviour:
    ours = actor.policy.schema
    see = Translation(schema.observations, ours.observations, name)
    do = Translation(ours.actions, schema.actions, "the policy")
    for column in ours.actions:
        known = next((each for each in schema.actions if each.name.casefold() == column.name.casefold()), column)
        if foreign := [label for label in column.labels or () if known.labels and known.encode(label) < 0]:
            raise InputError(
                f"the policy can take the action {quoted(foreign[0])}, which {name} does not have.\n"
                "Evaluate it in the task that its data came from."
            )
    return lambda state, observation, reward, rng: do(actor(state, see(observation), reward, rng))
