"""What turns episodes into a model, a policy and findings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from rayca.core.reporting import Report
from rayca.core.settings import MethodSettings
from rayca.core.types import Array, Episodes, Simulator
from rayca.protocols.findings import Findings

if TYPE_CHECKING:  # a stored fit opens without the reader and the tasks
    from rayca.data.folder import Folder
    from rayca.policies.policy import Policy
    from rayca.protocols.learner import BoundLearner
    from rayca.protocols.model import Model
    from rayca.tasks.task import Task

Kept = TypeVar("Kept")
Row = Mapping[str, float | str | None]
"""Values for columns of a sweep's results."""


class Recent:
    """A cache of the last few results. A key says what matters about the arguments, and not what they are."""

    def __init__(self, size: int = 32) -> None:
        self.size, self._lock = size, Lock()
        self._slots: dict[Hashable, tuple[Lock, list[Any]]] = {}

    def __call__(self, key: Hashable, compute: Callable[[], Kept]) -> Kept:
        """Of two threads that want one result, the second waits for the first's."""
        with self._lock:
            computing, found = self._slots[key] = self._slots.pop(key, (Lock(), []))
            if len(self._slots) > self.size:
                del self._slots[next(iter(self._slots))]
        with computing:
            if not found:
                found.append(compute())
            return found[0]


@dataclass(frozen=True)
class Context:
    """All that a method is given, beside its episodes and its settings."""

    seed: int
    learner: BoundLearner | None  # None: no policy is wanted
    cached: Recent = field(default_factory=Recent)  # shared with the baselines, and with neighbouring runs
    folder: Folder | None = None  # a log too large to hold, of which the episodes begin with a sample
    all_episodes: Episodes | None = None  # with those held out: take from it which values can occur, and no more
    from_log: Array | None = None  # which episodes are the log's, where that is not confounded
    rough: bool = False  # its estimates only stand beside another fit's, as a baseline, so a quick fit will do
    task: Task | None = None  # only for a method that `needs_task`
    report: Report | None = None  # only for a method that `reports_in_fit`

    def logged(self, episodes: Episodes) -> Array:
        return episodes.confounded if self.from_log is None else episodes.confounded | self.from_log

    def practice(self, episodes: Episodes) -> Array:
        """Return which episodes show what is done today: the log, or the trial where there is no log."""
        log = self.logged(episodes)
        return log if log.any() else ~log


@dataclass(frozen=True, eq=False)
class Solution:
    model: Model | None
    policy: Policy | None
    findings: Findings = field(default_factory=Findings)
    row: Row = field(default_factory=dict)  # such as `samples`, where they are not the steps that it was given
    read_whole_folder: bool = False  # its status quo and its bounds are those of all of `Context.folder`
    ensemble: tuple[Simulator, ...] = ()  # other models that the data allow, which pay rewards before any `--cost`
    seen: Array | None = None  # a digest of each episode that was fitted; `solve` adds it


@runtime_checkable
class Method(Protocol):
    """Subclass it, and write `fit`. The rest has defaults.

    - `version`: raise it when results change for a reason outside the module's own file.
    - `baselines`: methods whose estimates `rayca fit` shows beside its own.
    - `needs_reward`, `takes_series`: whether a file must have a reward, and whether one long series will do.
    - `needs_task`: it gets `context.task` to learn in, and no episodes, as `v-dqn` does.
    - `needs_torch`: it imports torch only inside `fit`, and a sweep must hold torch to one thread.
    - `default_learner(settings)`: the learner where the user names none.
    - `alternatives(solution, settings, context)`, if it has that: policies that would be best if a model of the
      solution's `ensemble` were right. `rayca plan` randomises where they disagree.
    """

    settings: type[MethodSettings] = MethodSettings
    version: int = 1  # raise it with any change that alters a result, and sweeps do their runs again
    baselines: tuple[str, ...] = ()  # methods whose estimates `rayca fit` shows beside this one's
    refused_learners: tuple[str, ...] = ("planner",)
    needs_reward: bool = True
    takes_series: bool = True  # whether one long series will do in place of episodes
    takes_clusters: bool = False  # whether it uses the episodes' clusters, propensities and files
    takes_case_facts: bool = False  # whether it uses their weights, their events and what they received
    takes_sites: bool = True  # whether it keeps the domains apart
    needs_task: bool = False  # it learns in the true task, and gets no episodes
    needs_torch: bool = False
    reports_in_fit: bool = False  # `fit` tells the context's `report` how its model's training goes

    @abstractmethod
    def fit(self, episodes: Episodes, settings: Any, context: Context) -> Solution: ...

    def check(self, episodes: Episodes, settings: Any) -> list[str]:
        """Raise InputError if the data will not do, and return warnings. `check`, `fit` and `sweep` all call it."""
        return []

    def version_with(self, settings: Any) -> int:
        """Where a change alters the results of some settings alone, the others' runs can be kept."""
        return self.version

    def default_learner(self, settings: Any) -> str:
        return "dqn"

    def seconds(self, settings: Any, horizon: int) -> float:
        """Return the CPU time of a typical fit without its learner, for `--dry-run`."""
        return 5.0


@runtime_checkable
class Default(Protocol):
    """A method that `fit` may choose by itself."""

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        """`given` are the keys that the user set."""

    def look_over(self, episodes: Episodes, settings: Any) -> dict[str, Any]:
        """Return further keys for `rayca check`, any `warnings` among them."""


@runtime_checkable
class Restating(Protocol):
    """A method whose keys can change the problem, such as its reward. Today's practice is then valued by those too."""

    def prepared(self, episodes: Episodes, settings: Any) -> tuple[Episodes, Array]:
        """Return the episodes to fit, and which of the given ones each comes from."""


@runtime_checkable
class Limiting(Protocol):
    """A method whose keys can set limits, which a policy must break no more often than today's practice does."""

    def breaking(self, episodes: Episodes, settings: Any) -> Array | None:
        """Return which episodes break a limit, if there is one."""


@runtime_checkable
class Watchable(Protocol):
    """A method that a search can score without a policy, and perhaps stop early."""

    def reports_early(self, settings: Any) -> bool: ...

    def watch(self, training: Episodes, held_out: Episodes, settings: Any, context: Context, report: Report) -> None:
        """Fit the model, and report a score on data that it does not learn from."""


@runtime_checkable
class Doubting(Protocol):
    """A method that can say where its fits disagree about the best action, for `rayca plan`."""

    def alternatives(self, solution: Solution, settings: Any, context: Context) -> list[Policy]:
        """Return some policies that would be best if a model of the ensemble were right."""


@runtime_checkable
class Transferable(Protocol):
    """A method whose solution can be taken to a new domain."""

    def few_shot(self, source: Solution, episodes: Episodes, settings: Any, context: Context) -> Solution: ...

    def warm_start(self, source: Solution, task: Task, domain: str | None, settings: Any, context: Context) -> Solution:
        """Go on training the policy in the true task."""
