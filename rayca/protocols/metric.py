"""What scores a run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from rayca.core.types import Episodes, Simulator
from rayca.protocols.method import Row, Solution
from rayca.tasks.task import Task


@dataclass(frozen=True)
class MetricInfo:
    """One column of a sweep's results. A report draws and tests it if it says which way is better."""

    title: str
    source: str = ""  # where the figure comes from, as "measured in the true task"
    higher_is_better: bool | None = None
    text: bool = False  # it holds text, and not a number


@dataclass(frozen=True, eq=False)
class Case:
    """A solution, and what it can be judged by: a true task, or else held-out episodes or a known effect."""

    solution: Solution
    seed: int
    task: Task | None = None
    domain: str | None = None
    episodes: int = 1000  # how many to play in the task
    horizon: int | None = None
    held_out: Episodes | None = None
    true_effect: float | None = None  # of the first action over the second
    expert: str | None = None  # who wrote the log, if not chance
    today: Episodes | None = None  # the log, or the trial where there is no log
    scores: Mapping[str, Any] = field(default_factory=dict)  # of the metrics before this one

    @property
    def sign(self) -> int:
        """Returns times this are better when higher."""
        return -1 if self.solution.findings.minimise else 1

    @property
    def in_the_sources(self) -> bool:
        """Whether it is scored in the domains that the data came from, which a fit's promise is about."""
        return self.task is not None and self.simulators.keys() == self.task.in_domains(None).keys()

    @property
    def simulators(self) -> dict[str, Simulator]:
        """The true systems to score in, by domain."""
        return self.task.in_domains(self.domain) if self.task else {}


@runtime_checkable
class Metric(Protocol):
    """Subclass it, declare `columns`, and write `__call__`."""

    columns: Mapping[str, MetricInfo]
    version: int = 1

    @abstractmethod
    def __call__(self, case: Case) -> Row:
        """Return a value for each column that applies to the case, which may be none."""
