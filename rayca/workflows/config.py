"""Flat keys outside, typed settings inside: each key goes to every chosen part that declares it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from rayca.core.registry import BASELINES_OF, LEARNERS, METHODS
from rayca.core.settings import MethodSettings, Searchable, Settings, Validated, validated
from rayca.errors import InputError, choices, quoted
from rayca.protocols import parts
from rayca.protocols.learner import BoundLearner
from rayca.protocols.method import Method

Kinds = tuple[type[Settings], ...]


class Key(NamedTuple):
    owner: type[Settings]
    default: Any
    type: str  # as JSON Schema names it
    searchable: bool


@cache
def built_in_kinds() -> Kinds:
    methods, learners = map(parts.method, METHODS.built_in), map(parts.learner, LEARNERS.built_in)
    return tuple(dict.fromkeys([MethodSettings, *(part.settings for part in (*methods, *learners))]))  # type: ignore[attr-defined]


def kinds_named_in(values: Mapping[str, Any], where: str) -> Kinds:
    """Return the settings of the method and the learner that some keys name."""
    named = validated(MethodSettings, {key: values.get(key) for key in ("method", "learner")}, where)
    method = [parts.method(named.method).settings] if named.method is not None else []
    return (*method, *([] if named.learner in (None, "none") else [parts.learner(named.learner).settings]))


@cache
def keys_of(kinds: Kinds) -> dict[str, Key]:
    """Return the built-in keys, and those of further settings. Parts may share a key if it means the same in each."""
    keys: dict[str, Key] = {}
    for kind in (*built_in_kinds(), *kinds):
        for name, key in declared(kind).items():
            if keys.setdefault(name, key)[1:3] != key[1:3]:
                raise InputError(
                    f"the key {quoted(name)} of {kind.__name__} is also one of {keys[name].owner.__name__}, with "
                    "another type or default.\nGive it a name of its own, with a prefix."
                )
    return keys


@cache
def declared(kind: type[Settings]) -> dict[str, Key]:
    keys, schema = {}, kind.model_json_schema()["properties"]
    for name, info in kind.model_fields.items():
        types = {each.get("type") for each in schema[name].get("anyOf", [schema[name]])} - {"null"}
        if info.is_required() or len(types) != 1 or not types <= {"integer", "number", "string", "boolean"}:
            raise InputError(
                f"the key {quoted(name)} of {kind.__name__} cannot be a column of results.\n"
                "Make it an int, a float, a str or a bool, and give it a default."
            )
        keys[name] = Key(kind, info.default, types.pop(), Searchable() in info.metadata)
    return keys


@dataclass(frozen=True)
class Config:
    """Validated keys. Only those off their defaults are held, so that adding a key to rayca changes no run's id."""

    changed: tuple[tuple[str, Any], ...] = ()
    kinds: Kinds = field(default=(), compare=False)  # of a caller that has keys of its own

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process finds the parts by their names."""
        return Config, (self.changed, self.kinds)

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @cached_property
    def _named(self) -> Kinds:
        return kinds_named_in(dict(self.changed), "the settings")

    @cached_property
    def values(self) -> dict[str, Any]:
        return {name: key.default for name, key in keys_of(self.kinds + self._named).items()} | dict(self.changed)

    def of(self, kind: type[Validated]) -> Validated:
        return kind.model_validate({key: value for key, value in self.changed if key in kind.model_fields})

    def but(self, where: str = "the settings", /, **changes: Any) -> Config:
        """Change some keys, and check them. Those of another run's plug-in are carried along."""
        keys = keys_of(self.kinds + self._named)
        foreign = [pair for pair in self.changed if pair[0] not in keys]
        own = resolve(
            {key: value for key, value in self.changed if key in keys} | changes, where, self.kinds, self._named
        )
        return Config(tuple(sorted([*own.changed, *foreign])), self.kinds)

    def without(self, *keys: str) -> Config:
        """Put some keys back to their defaults."""
        return Config(tuple(pair for pair in self.changed if pair[0] not in keys), self.kinds)

    @property
    def method(self) -> Method:
        return parts.method(BASELINES_OF.get(self["family"], {}).get(self["method"], self["method"]))

    @cached_property
    def settings(self) -> Any:
        """The method's own."""
        return self.of(self.method.settings)

    @cached_property
    def learner(self) -> BoundLearner | None:
        name = self["learner"] or self.method.default_learner(self.settings)
        if name in self.method.refused_learners:
            raise InputError(f"{self['method']} cannot take learner={name}.\nLeave learner out, or choose dqn.")
        if name == "none":
            return None
        learner = parts.learner(name)
        return BoundLearner(name, learner, self.of(learner.settings), self.of(MethodSettings))

    @property
    def ray_cpus(self) -> int | None:
        """How many CPUs the learner's own actors take, or None if it needs no Ray."""
        if self["learner"] in (None, "none"):
            return None
        learner = parts.learner(self["learner"])
        return learner.ray_cpus(self.of(learner.settings))

    @property
    def used(self) -> set[str]:
        """The keys that the chosen method and learner declare."""
        return {*self.method.settings.model_fields, *(type(self.learner.settings).model_fields if self.learner else ())}


def resolve(values: Mapping[str, Any], where: str, kinds: Kinds = (), others: Kinds = ()) -> Config:
    """Check and coerce flat keys. They may be those of any built-in, of the parts that they name, and of `others`."""
    named = kinds_named_in(values, where)
    keys = keys_of(kinds + named + others)
    if unknown := [str(name) for name in values if name not in keys]:
        raise InputError(f"{where}: there is no key {quoted(unknown[0])}.\n{choices(unknown[0], keys)}")
    coerced: dict[str, Any] = {}
    for kind in dict.fromkeys([*(keys[name].owner for name in values), *named]):
        own = {name: value for name, value in values.items() if name in kind.model_fields}
        settings = validated(kind, own, where)
        coerced |= {name: getattr(settings, name) for name in own}
    return Config(tuple(sorted(pair for pair in coerced.items() if pair[1] != keys[pair[0]].default)), kinds)


def unused_warnings(given: Iterable[str], used: Iterable[str], by: str) -> list[str]:
    return [f"{by} does not use the key {quoted(key)}, so it changes nothing." for key in sorted({*given} - {*used})]
