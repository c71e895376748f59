"""All that a plug-in imports: see docs/plugins.md."""

from typing import TYPE_CHECKING

from rayca.core.registry import storable
from rayca.core.settings import LearnerSettings, MethodSettings, Searchable, Settings
from rayca.core.types import Array, Column, Episodes, Filter, Rng, Schema, Simulator, Step, stream
from rayca.evaluation.family import Family
from rayca.metrics.returns import played
from rayca.policies.greedy import play
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.policies.policy import Policy, Rule, imagined_return
from rayca.protocols.findings import Check, Findings, Value
from rayca.protocols.learner import Learner
from rayca.protocols.method import Context, Method, Solution
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.protocols.model import Model
from rayca.simulation.world import Choices, Observed, World
from rayca.tasks.external import gymnasium_task
from rayca.tasks.task import Task, simulator_task

if TYPE_CHECKING:
    import torch

__all__ = [
    "Array",
    "Case",
    "Check",
    "Checkpoints",
    "Choices",
    "Column",
    "Context",
    "Episodes",
    "Family",
    "Filter",
    "Findings",
    "Learner",
    "LearnerSettings",
    "LearningProblem",
    "Method",
    "MethodSettings",
    "Metric",
    "MetricInfo",
    "Model",
    "Observed",
    "Policy",
    "Rng",
    "Rule",
    "Schema",
    "Searchable",
    "Settings",
    "Simulator",
    "Solution",
    "Step",
    "Task",
    "Trained",
    "Value",
    "World",
    "gymnasium_task",
    "imagined_return",
    "play",
    "played",
    "simulator_task",
    "storable",
    "stream",
    "torch_device",
]


def torch_device(name: str) -> "torch.device":
    """Return the device of `settings.device` or `problem.device`, having tried it, and note it in the run's row."""
    from rayca.core import torch_backend  # loads torch

    return torch_backend.torch_device(name)
