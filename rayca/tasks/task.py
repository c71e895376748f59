"""What a benchmark task offers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rayca.core.types import Array, Behaviour, Rng, Simulator
from rayca.errors import InputError, choices, quoted
from rayca.simulation.rollout import Sampler
from rayca.tabular.pomdp import Pomdp

TARGETS = ("near", "far", "remote")  # domains that data is not collected from unless they are named


@dataclass(frozen=True, eq=False)
class Task:
    """A true system, with the behaviours that produce its trials and logs.

    Its noise does not depend on the action, so a step with a copy of the generator is the true counterfactual.
    """

    name: str
    simulator: Simulator
    random: Behaviour
    experts: Mapping[str, Behaviour] = field(default_factory=dict)
    domains: Mapping[str, Simulator] = field(default_factory=dict)  # `simulator` is the first of them
    edges: frozenset[tuple[str, str]] | None = None  # the true graph, as (cause, effect)
    action_range: Array | None = None  # (2, action columns), where some are continuous
    steps: int | None = None  # the size of its trial in a sweep that sets none
    success: float | None = None  # the return that counts as a success
    block: int = 1024  # episodes that are run side by side, and share a random stream
    fingerprint: str | None = None  # of the file that defines a user's task

    def in_domains(self, names: str | Sequence[str] | None) -> dict[str, Simulator]:
        """Return the simulators of the named domains, or of the source domains."""
        wanted = [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names or ())
        if unknown := [name for name in wanted if name not in self.domains and name != "source"]:
            raise InputError(f"{self.name} has no domain {quoted(unknown[0])}.\n{choices(unknown[0], self.domains)}")
        sources = not wanted or "source" in wanted
        chosen = {
            name: each for name, each in self.domains.items() if name in wanted or (sources and name not in TARGETS)
        }
        return chosen or {"": self.simulator}

    def expert(self, name: str) -> Behaviour:
        if name not in self.experts:
            raise InputError(f"{self.name} has no expert {quoted(name)}.\n{choices(name, self.experts)}")
        return self.experts[name]


def tabular_task(name: str, truth: Pomdp, experts: Mapping[str, Array]) -> Task:
    """Make a task of true tables. An expert is a matrix of action probabilities, shape (states, actions)."""
    behaviours = {expert: _acting_on_state(truth, table) for expert, table in experts.items()}
    return Task(name, truth, _acting_on_state(truth, np.ones_like(truth.logging.T)), behaviours)


def _acting_on_state(truth: Pomdp, table: Array) -> Behaviour:
    choose = Sampler(table)

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return truth.alphabet.actions.take(choose(state, rng), axis=0)

    return act
