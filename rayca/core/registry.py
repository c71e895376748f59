"""Every built-in part by name, and the way to other people's. A part is imported when it is first used."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, TypeVar

from rayca.core.importing import import_module, import_object, source_hash
from rayca.errors import InputError, choices, quoted

Stored = TypeVar("Stored", bound=type)


class Registry:
    """Looks a name up among the built-ins, then among the entry points `rayca.KINDs`, then as `module:object`.

    There is no `register`: a run carries names alone, and each Ray worker must find the same part by them.
    """

    def __init__(self, kind: str, built_in: Mapping[str, str], others: str = "") -> None:
        self.kind, self.built_in, self.others = kind, built_in, others

    @cached_property
    def installed(self) -> dict[str, str]:
        points = entry_points(group=f"rayca.{self.kind}s")
        return {each.name: f"{each.module}:{each.attr}" for each in points if each.name not in self.built_in}

    def target(self, name: str) -> str:
        if target := self.built_in.get(name) or self.installed.get(name) or (":" in name and name):
            return target
        raise InputError(
            f"there is no {self.kind} {quoted(name)}.\n{choices(name, [*self.built_in, *self.installed])} "
            f"A {self.kind} can also be {self.others}module:object."
        )

    def load(self, name: str) -> Any:
        return import_object(self.target(name), self.kind)

    def source(self, name: str) -> str | None:
        """Return a hash of a plug-in's module, or None for a built-in."""
        return None if name in self.built_in else source_hash(import_module(self.target(name), self.kind))


# A report tests the first method that it has against the others. Plug-ins come before these.
METHODS = Registry(
    "method",
    {
        "acamda-flow": "rayca.methods.structural.method:ACAMDA_FLOW",
        "acamda": "rayca.methods.structural.method:ACAMDA",
        "effects": "rayca.methods.effects.method:Effects",
        "sequence": "rayca.methods.sequence.method:SEQUENCE",
        "augmented": "rayca.methods.latent.method:AUGMENTED",
        "no-obs": "rayca.methods.latent.method:NO_OBS",
        "naive": "rayca.methods.latent.method:NAIVE",
        "add-bfl": "rayca.methods.structural.method:ADD_BFL",
        "add-causal": "rayca.methods.structural.method:ADD_CAUSAL",
        "bicogan": "rayca.methods.structural.method:BICOGAN",
        "cogan": "rayca.methods.structural.method:COGAN",
        "d-mlp": "rayca.methods.structural.method:D_MLP",
        "p-mlp": "rayca.methods.structural.method:P_MLP",
        "v-dqn": "rayca.methods.reference:InTrueTask",
    },
)
DEFAULT_METHODS = ("effects", "acamda-flow", "sequence", "augmented")  # the first that suits the data is taken
KEYS_OF_A_PLANT = frozenset({"reward_formula", "terminate_when", "action_range", "keep_within", "lags", "stride"})
# A baseline's name stands for a like transformation of the data in each family. The key `family` says whose it is.
BASELINES_OF = {
    "sequence": {"no-obs": "rayca.methods.sequence.method:NO_OBS", "naive": "rayca.methods.sequence.method:NAIVE"}
}
TRIAL_ALONE = "no-obs"  # the baseline by which a report counts the trial episodes that a log saves

LEARNERS = Registry(
    "learner",
    {
        "planner": "rayca.methods.latent.planner:Planner",
        "dqn": "rayca.workflows.learners:Dqn",
        "actor": "rayca.workflows.learners:Actor",
        "dreamer": "rayca.workflows.learners:Dreamer",
        "rllib-ppo": "rayca.distributed.learners:Ppo",
        "rllib-dqn": "rayca.distributed.learners:Dqn",
    },
    others='"none", or ',
)

# Every run is scored by those of `ALWAYS`, in this order. Each gives nothing where it does not apply.
METRICS = Registry(
    "metric",
    {
        "return": "rayca.metrics.returns:Return",
        "divergence": "rayca.methods.latent.metrics:Divergence",
        "effect": "rayca.metrics.effect:EffectError",
        "mechanisms": "rayca.methods.structural.metrics:Mechanisms",
        "heldout": "rayca.metrics.heldout:HeldOut",
        "advice": "rayca.metrics.advice:AdviceWasRight",
        "yardsticks": "rayca.metrics.advice:Yardsticks",
        "figures": "rayca.metrics.figures:Figures",
        "visits": "rayca.metrics.returns:Visits",
    },
)
# A config must name any other.
ALWAYS = tuple(name for name in METRICS.built_in if name not in ("yardsticks", "figures"))

TASKS = Registry(
    "task",
    {
        "door": "rayca.tasks.door:door",
        "tiger": "rayca.tasks.tiger:tiger",
        "gridworld": "rayca.tasks.gridworld:gridworld",
        "sepsis": "rayca.tasks.sepsis:sepsis",
        "icu-sepsis": "rayca.tasks.icu:icu_sepsis",
        "ward": "rayca.tasks.ward:ward",
        "nudges": "rayca.tasks.nudges:nudges",
        "var": "rayca.tasks.var:plain",
        "var-scaled": "rayca.tasks.var:scaled",
        "cartpole-noisy-sd": "rayca.tasks.cartpole:noisy_sd",
        "cartpole-windy-sd": "rayca.tasks.cartpole:windy_sd",
        "cartpole-noisy-hd": "rayca.tasks.cartpole:noisy_hd",
        "cartpole-windy-hd": "rayca.tasks.cartpole:windy_hd",
        "cartpole-blind": "rayca.tasks.cartpole:blind",
        "inventory": "rayca.tasks.inventory:inventory",
        "pendulum": "rayca.tasks.pendulum:pendulum",
        "pendulum-sites": "rayca.tasks.pendulum:sites",
        "dmsd": "rayca.tasks.masses:dmsd",
        "no-effect": "rayca.tasks.null:null",
        "close-call": "rayca.tasks.null:close_call",
        "random-pomdp": "rayca.tasks.drawn:random_pomdp",
        "random-sequence": "rayca.tasks.drawn_sequence:random_sequence",
        "random-decision": "rayca.tasks.drawn:random_decision",
        "random-plant": "rayca.tasks.drawn:random_plant",
        "random-process": "rayca.tasks.drawn_process:random_process",
    },
    others="a .pomdp file, a Gymnasium id such as CartPole-v1, or ",
)

# The names of these classes and of their fields are the stored format: see docs/formats.md.
_STORED_BY_MODULE = {
    "core.types": "Column Schema",
    "simulation.world": "Choices Observed",
    "core.network": "Network",
    "policies.policy": "Policy",
    "policies.greedy": "Greedy Standardised",
    "policies.point_based": "AlphaVectors",
    "policies.model_free": "LinearValues RecentPast",
    "policies.steering": "Blend Scaled Steering",
    "policies.trial": "TrialPolicy",
    "policies.roll_out": "RollOut",
    "policies.terms": "Terms",
    "tabular.alphabet": "Alphabet Levels",
    "tabular.pomdp": "Pomdp",
    "methods.effects.ensemble": "Decisions",
    "methods.effects.rule": "AsRecorded BestAction BestDose ByStage DecisionList Leaning WholeHistory",
    "methods.sequence.rule": "BestOpen",
    "methods.sequence.model.encoding": "Encoding",
    "methods.sequence.model.model": "Beliefs SequenceModel",
    "methods.sequence.model.network": "Weights",
    "methods.effects.model.covariates": "Covariates",
    "methods.effects.model.forest": "Forest",
    "methods.effects.model.outcomes": "Chances DoseChances Gap Potential",
    "methods.effects.model.surface": "Link Surface",
    "methods.structural.model.angles": "Angles Circles",
    "methods.structural.model.domain_filter": "DomainFilter",
    "methods.structural.model.dynamics": "Dynamics Jumps",
    "methods.structural.model.history": "History",
    "protocols.graph": "Graph",
    "methods.structural.model.mechanisms": "Adversarial LocationScale",
    "methods.structural.model.model": "StructuralModel",
    "methods.structural.model.outcomes": "Outcomes",
    "methods.structural.model.transitions": "Inputs",
}
_STORED = {name: f"rayca.{module}" for module, names in _STORED_BY_MODULE.items() for name in names.split()}
_marked: dict[str, type] = {}


def storable(kind: Stored) -> Stored:
    """Let a plug-in's dataclass be saved and opened. It may hold arrays, plain values, tuples and other such."""
    if not dataclasses.is_dataclass(kind):
        raise InputError(f"{quoted(kind.__name__)} is not a dataclass.\nPut @storable above @dataclass.")
    _marked[f"{kind.__module__}:{kind.__qualname__}"] = kind
    return kind


def stored_name(kind: type) -> str:
    if _STORED.get(kind.__name__) == kind.__module__:
        return kind.__name__
    if (name := f"{kind.__module__}:{kind.__qualname__}") not in _marked:
        raise InputError(f"a {quoted(kind.__qualname__)} cannot be stored.\nMark it with rayca.plugins.storable.")
    return name


def stored_type(name: str) -> type | None:
    """Return a class that a file may name. No module is imported on a file's word, so opening one runs no code."""
    if name in _STORED:
        return getattr(importlib.import_module(_STORED[name]), name)
    if name not in _marked:
        for registry in (METHODS, LEARNERS):
            for target in registry.installed.values():
                import_module(target, registry.kind)
    return _marked.get(name)
