"""The policy that `--policy` names."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayca.core.formula import Formula
from rayca.core.importing import import_object
from rayca.core.types import Array, Column, Schema
from rayca.errors import InputError, choices, quoted
from rayca.policies.function import Raw, from_function
from rayca.policies.policy import Policy
from rayca.workflows.fitted import Fit, load

_EXAMPLE = "Write it like 'drug: age > 60; none', where the last action is for everyone else."


@dataclass(frozen=True)
class InColumn:
    """Takes the action that the only observation names."""

    def choose(self, features: Array, steps_left: int) -> Array:
        return features


@dataclass(frozen=True, eq=False)
class _FirstThatHolds:
    cases: tuple[tuple[float, Formula], ...]
    otherwise: float

    def choose(self, features: Array, steps_left: int) -> Array:
        actions = np.full((len(features), 1), self.otherwise)
        for action, formula in reversed(self.cases):
            actions[np.nan_to_num(formula(features)) != 0] = action
        return actions


def named_policy(given: Any, schema: Schema, horizon: int) -> tuple[Policy, Array | None]:
    """Return the policy and, if it comes from a fit, the digests of the episodes that chose it."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and names_a_fit(given)):
        given = load(given)
    if isinstance(given, Fit) and given.policy:
        return given.policy.plain, given.seen
    if isinstance(given, Policy):
        return given.plain, None
    if isinstance(given, str) and re.fullmatch(r"[\w.]+:\w+", given) and _code(schema, given.partition(":")[0]) < 0:
        given = import_object(given, "function")
    if callable(given):
        return from_function(given, schema, horizon), None
    if not isinstance(given, str | int):
        raise InputError("--policy: this holds no policy.\nName a fit that has one, a module:function or a rule.")
    return _from_text(str(given).strip(), schema, horizon), None


def names_a_fit(text: str) -> bool:
    return (
        os.path.exists(text) or "://" in text or text.endswith(".zip") or bool(re.fullmatch(r"[\w.~-]*/[\w./-]*", text))
    )


def _code(schema: Schema, label: object) -> float:
    return schema.actions[0].encode(label) if schema.actions[0].labels else -1


def _from_text(text: str, schema: Schema, horizon: int) -> Policy:
    (action, *others), labels = schema.actions, schema.actions[0].labels
    if others or not labels:
        raise InputError(
            f"--policy: there is no fit at {quoted(text)}.\n"
            "A rule or a column needs one action column with labels. For other actions, give a module:function."
        )
    if _code(schema, text) < 0 and not re.search(r"[:;<>=()]|\b(and|or|not)\b", text):
        if horizon > 1:
            raise InputError(f"--policy: there is no fit or action {quoted(text)}.\n{choices(text, labels)}")
        return Policy(Raw(Schema((Column(text, labels),), schema.actions, schema.reward)), InColumn(), 1)
    cases, rest = [], []
    for part in filter(None, map(str.strip, text.split(";"))):
        label, colon, formula = part.partition(":")
        if _code(schema, part) >= 0:
            rest.append(action.encode(part))
        elif not colon and action.encode(True) >= 0 and len(labels) == 2:  # a formula alone says yes or no
            cases.append((action.encode(True), Formula(part, schema.observations)))
        elif colon and _code(schema, label) >= 0 and not rest:
            cases.append((action.encode(label), Formula(formula, schema.observations)))
        else:
            raise InputError(f"--policy: {quoted(part)} is not a rule.\n{_EXAMPLE} {choices(label, labels)}")
    if len(rest := rest or sorted(set(range(len(labels))) - {code for code, _ in cases})) != 1:
        raise InputError(f"--policy: it is not clear what the other cases get.\n{_EXAMPLE}")
    return Policy(Raw(schema), _FirstThatHolds(tuple(cases), float(rest[0])), horizon)
