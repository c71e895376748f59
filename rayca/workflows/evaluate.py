"""Scoring a policy and a model in the true task."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from rayca.core.types import Array, Behaviour, Episodes, Rng, Simulator, stream
from rayca.data.translate import Translation, translate
from rayca.errors import InputError, quoted
from rayca.methods.structural.metrics import model_metrics
from rayca.models.structural.model import StructuralModel
from rayca.policies.policy import Actor, Policy
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp
from rayca.tasks.task import Task
from rayca.workflows.fitted import Model

_SHARE_EPISODES = 500
_DIVERGENCE_EPISODES = 500


def evaluate(
    task: Task,
    model: Model | None,
    policy: Policy | None,
    episodes: int,
    seed: int,
    horizon: int | None = None,
    domain: str | Sequence[str] | None = None,
) -> dict[str, float]:
    """Return the policy's return in the task and, where they apply, the model's errors."""
    if episodes < 2:
        raise InputError("--episodes: one episode gives no standard error.\nAsk for 2 or more.")
    truth, domains = task.simulator, task.in_domains(domain)
    horizon = horizon or truth.horizon
    metrics = _policy_metrics(task, domains, policy, episodes, horizon, seed) if policy else {}
    if isinstance(truth, Pomdp) and isinstance(model, Pomdp) and _comparable(truth, model):
        metrics["js"] = jensen_shannon(truth, model, horizon, stream(seed, "divergence"))
    if isinstance(model, StructuralModel):
        metrics |= model_metrics(task, model, domains, seed)
    return metrics


def _policy_metrics(
    task: Task, domains: dict[str, Simulator], policy: Policy, episodes: int, horizon: int, seed: int
) -> dict[str, float]:
    truth = task.simulator
    if isinstance(truth, Pomdp) and horizon == 1 and not truth.schema.observations:
        action = acting_in(task, policy, 1)(np.zeros(1), np.zeros((1, 0)), np.zeros(1), stream(seed, "evaluate"))
        return {
            "return": float(truth.reward[truth.alphabet.action_indices(action)[0]] @ truth.initial),
            "return_se": 0.0,
        }
    each = -(-episodes // len(domains))
    returns = np.concatenate(
        [
            rollout(
                simulator, acting_in(task, policy, horizon), size, stream(seed, "evaluate" + name, block), horizon
            ).returns
            for name, simulator in domains.items()
            for block, size in enumerate(np.diff([*range(0, each, 4 * task.block), each]))
        ]
    )
    metrics = {"return": float(returns.mean()), "return_se": float(returns.std(ddof=1) / np.sqrt(len(returns)))}
    return metrics if task.success is None else {**metrics, "success": float((returns >= task.success).mean())}


def observed_shares(task: Task, policy: Policy, horizon: int, seed: int) -> dict[str, float] | None:
    """Return how often the policy meets each label, in a task whose one observation has more than two."""
    columns = task.simulator.schema.observations
    if len(columns) != 1 or len(labels := columns[0].labels or ()) <= 2 or not isinstance(task.simulator, Pomdp):
        return None
    played = rollout(task.simulator, acting_in(task, policy, horizon), _SHARE_EPISODES, stream(seed, "visit"), horizon)
    counts = np.bincount(played.observations[:, 0].astype(int), minlength=len(labels))
    return {str(label): round(count / counts.sum(), 4) for label, count in zip(labels, counts, strict=True) if count}


def acting_in(task: Task, policy: Policy, horizon: int) -> Behaviour:
    """Return the policy as a behaviour for one batch of the task's episodes, matched by names and labels."""
    schema = task.simulator.schema
    see = Translation(schema.observations, policy.schema.observations, f"the task {task.name}")
    do = Translation(policy.schema.actions, schema.actions, "the policy")
    for column in policy.schema.actions:
        known = next((each for each in schema.actions if each.name.casefold() == column.name.casefold()), column)
        if foreign := [label for label in column.labels or () if known.labels and known.encode(label) < 0]:
            raise InputError(
                f"the policy can take the action {quoted(foreign[0])}, which {task.name} does not have.\n"
                "Evaluate it in the task that its data came from."
            )
    actor = Actor(policy, horizon)
    return lambda state, observation, reward, rng: do(actor.act(see(observation), reward))


def _comparable(truth: Pomdp, model: Pomdp) -> bool:
    same_actions = sorted(truth.alphabet.action_names) == sorted(model.alphabet.action_names)
    binned = any(levels.binned for levels in model.alphabet.channels)
    return same_actions and not binned and len(truth.schema.observations) == len(model.schema.observations)


def jensen_shannon(truth: Pomdp, model: Pomdp, horizon: int, rng: Rng) -> float:
    """Return the divergence between whole episodes under random actions: at most ln 2.

    It is exact for one decision with no observation, and otherwise sampled.
    """
    total = 0.0
    for source, other in ((truth, model), (model, truth)):
        exact = horizon == 1 and not source.schema.observations and not source.alphabet.terminates
        episodes = (
            _all_outcomes(source) if exact else rollout(source, _random(source), _DIVERGENCE_EPISODES, rng, horizon)
        )
        own, theirs = (
            source.log_likelihood(episodes),
            other.log_likelihood(translate(episodes, other.schema, "the model")),
        )
        weights = np.exp(own) / len(source.alphabet.actions) if exact else np.full(len(own), 1 / len(own))
        possible = np.isfinite(own)
        total += weights[possible] @ (np.log(2) - np.logaddexp(0, theirs[possible] - own[possible])) / 2
    return max(float(total), 0.0)


def _random(model: Pomdp) -> Behaviour:
    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return rng.choice(model.alphabet.actions, len(state))

    return act


def _all_outcomes(model: Pomdp) -> Episodes:
    actions, rewards = map(np.array, zip(*product(model.alphabet.actions, model.alphabet.reward.values), strict=True))
    ones, never = np.ones(len(rewards), dtype=np.int64), np.zeros(len(rewards), dtype=bool)
    return Episodes(model.schema, ones, np.zeros((2 * len(ones), 0)), actions, rewards, never, never, 0 * ones)
