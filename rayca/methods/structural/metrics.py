"""Scoring a structural model against the true task."""

from __future__ import annotations

from copy import deepcopy

import numpy as np

from rayca.core.types import Array, Episodes, Rng, Simulator, stream
from rayca.data.translate import Translation, translate
from rayca.methods.structural.model.counterfactuals import other_actions
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.simulation.rollout import rollout
from rayca.tasks.task import Task

_EPISODES = 100


class Mechanisms(Metric):
    """Errors on fresh transitions under random actions. Each domain counts alike."""

    columns = {
        "shd": MetricInfo("Structural Hamming distance", "between the recovered graph and the true one", False),
        "counterfactual_error": MetricInfo("Counterfactual error (σ)", "against the true task's replayed noise", False),  # noqa: RUF001
        "mse": MetricInfo("Mean squared error", "of one step, in the true task", False),
        "pcc": MetricInfo("Correlation (PCC)", "with the true counterfactuals", True),
        "spread": MetricInfo("Scatter of the model's samples, where the true task's is 1"),
    }

    def __call__(self, case: Case) -> Row:
        task, model = case.task, case.solution.model
        if task is None or not isinstance(model, StructuralModel):
            return {}
        scores = [
            _in_domain(task, model, name, truth, stream(case.seed, "score" + name))
            for name, truth in case.simulators.items()
        ]
        found = {key: float(np.mean([each[key] for each in scores])) for key in scores[0]}
        if model.graph and task.edges is not None:
            found["shd"] = len(task.edges ^ {(cause, effect) for cause, effect in model.graph.edges})
        return found


def _in_domain(task: Task, model: StructuralModel, name: str, truth: Simulator, rng: Rng) -> dict[str, float]:
    def fresh() -> Episodes:
        return rollout(truth, task.random, _EPISODES, rng)

    see = Translation(truth.schema.observations, model.schema.observations, f"the task {task.name}")
    do = Translation(model.schema.actions, truth.schema.actions, "the model")
    known = model.embedding_of(name, translate(fresh(), model.schema, f"the task {task.name}"))
    # A user's environment cannot be put in a state, nor made to replay its noise. A state alone has no history.
    if task.edges is None or model.dynamics.inputs.history:
        rows = model.transitions(translate(fresh(), model.schema, f"the task {task.name}"))
        predicted = model.dynamics.predict(rows.state, rows.action, np.tile(known, (len(rows), 1)))
        return {"mse": float(((predicted - rows.following) ** 2).mean())}
    true_state = Transitions.of(fresh()).state
    state, embedding = see(true_state), np.tile(known, (len(true_state), 1))
    action = other_actions(model, np.full((len(state), len(model.schema.actions)), np.inf), rng)
    other = other_actions(model, action, rng)

    def outcome(actions: Array, noise: Rng) -> Array:
        return see(truth.step(true_state, do(actions), noise).observation)

    replay = deepcopy(rng)
    following, wanted = outcome(action, rng), outcome(other, replay)
    variance = ((outcome(other, rng) - wanted) ** 2).mean(axis=0) / 2
    dynamics = model.dynamics
    ours = dynamics.counterfactual(state, action, following, other, embedding, rng)
    first, second = (dynamics.sample(state, other, embedding, rng) for _ in range(2))
    correlations = [np.corrcoef(a, b)[0, 1] if a.std() else 0.0 for a, b in zip(ours.T, wanted.T, strict=True)]
    return {
        "mse": float(((dynamics.predict(state, action, embedding) - following) ** 2).mean()),
        "pcc": float(np.mean(correlations)),
        "counterfactual_error": float(np.sqrt(((ours - wanted) ** 2 / variance).mean())),
        "spread": float(np.sqrt(((first - second) ** 2 / 2 / variance).mean())),
    }
