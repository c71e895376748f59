"""What a benchmark task offers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayca.core.types import Array, Behaviour, Rng, Simulator
from rayca.errors import InputError, choices, quoted
from rayca.simulation.rollout import Sampler
from rayca.tabular.pomdp import Pomdp


@dataclass(frozen=True, eq=False)
class Task:
    """A true system, with the behaviours that produce its trials and logs.

    With `edges`, its state is its observation and its noise does not depend on the action. A step with a copy
    of the generator is then the true counterfactual.
    """

    name: str
    simulator: Simulator
    random: Behaviour
    experts: Mapping[str, Behaviour] = field(default_factory=dict)
    domains: Mapping[str, Simulator] = field(default_factory=dict)  # `simulator` is the first of them
    targets: tuple[str, ...] = ()  # the domains that no data comes from unless they are named, nearest first
    edges: frozenset[tuple[str, str]] | None = None  # the true graph, as (cause, effect)
    action_range: Array | None = None  # (2, action columns), where some are continuous
    steps: int | None = None  # the size of its trial in a sweep that sets none
    success: float | None = None  # the return that counts as a success
    block: int = 1024  # episodes that are run side by side, and share a random stream
    positions: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the row and column of each observation
    best: Behaviour | None = None  # the best that is known on the recorded columns, where no planner can find it
    fingerprint: str | None = None  # of the file that defines a user's task

    def __post_init__(self) -> None:
        if stray := [name for name in self.targets if name not in self.domains]:
            raise InputError(f"the target {quoted(stray[0])} is not a domain.\n{choices(stray[0], self.domains)}")
        if self.domains and set(self.targets) == set(self.domains):
            raise InputError("every domain is a target, so data would come from none.\nLeave one out of targets.")
        if odd := [name for name, each in self.domains.items() if each.schema != self.simulator.schema]:
            raise InputError(f"the domain {quoted(odd[0])} has other columns or labels.\nGive all domains the same.")

    def in_domains(self, names: str | Sequence[str] | None) -> dict[str, Simulator]:
        """Return the simulators of the named domains, or of the source domains."""
        wanted = [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names or ())
        if unknown := [name for name in wanted if name not in self.domains and name != "source"]:
            raise InputError(f"{self.name} has no domain {quoted(unknown[0])}.\n{choices(unknown[0], self.domains)}")
        sources = not wanted or "source" in wanted
        chosen = {
            name: each
            for name, each in self.domains.items()
            if name in wanted or (sources and name not in self.targets)
        }
        return chosen or {"": self.simulator}

    def expert(self, name: str) -> Behaviour:
        if name not in self.experts:
            raise InputError(f"{self.name} has no expert {quoted(name)}.\n{choices(name, self.experts)}")
        return self.experts[name]


def simulator_task(
    systems: Simulator | Mapping[str, Simulator], *, action_range: ArrayLike | None = None, **more: Any
) -> Task:
    """Make a task of a batched simulator, or of one for each domain. `more` are other fields of `Task`.

    Random actions are uniform over the labels or, for a continuous column, over `action_range`: by default -1 to 1.
    """
    domains = dict(systems) if isinstance(systems, Mapping) else {}
    first = next(iter(systems.values())) if isinstance(systems, Mapping) else systems
    columns = first.schema.actions
    limits = np.broadcast_to(
        np.reshape((-1.0, 1.0) if action_range is None else action_range, (2, -1)), (2, len(columns))
    )

    def at_random(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        draws = [
            rng.integers(len(column.labels), size=len(state)) if column.labels else rng.uniform(low, high, len(state))
            for column, low, high in zip(columns, *limits, strict=True)
        ]
        return np.column_stack(draws).astype(float)

    fields: dict[str, Any] = {"name": "", "random": at_random, "domains": domains, "action_range": limits.astype(float)}
    return Task(simulator=first, **fields | more)


def tabular_task(name: str, truth: Pomdp, experts: Mapping[str, Array]) -> Task:
    """Make a task of true tables. An expert is a matrix of action probabilities, shape (states, actions)."""
    behaviours = {expert: _acting_on_state(truth, table) for expert, table in experts.items()}
    return Task(name, truth, _acting_on_state(truth, np.ones_like(truth.logging.T)), behaviours)


def _acting_on_state(truth: Pomdp, table: Array) -> Behaviour:
    choose = Sampler(table)

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return truth.alphabet.actions.take(choose(state, rng), axis=0)

    return act
