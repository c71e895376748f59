"""The outcome of a fit, and its files."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from rayca import store
from rayca.core import Column, Schema
from rayca.errors import InputError, printable
from rayca.policies.point_based import AlphaVectors
from rayca.policies.policy import Policy, Session
from rayca.tabular.alphabet import Alphabet, Levels
from rayca.tabular.pomdp import Pomdp

# The names of these classes and of their fields are the stored format: see docs/formats.md.
_STORED = {each.__name__: each for each in (AlphaVectors, Alphabet, Column, Levels, Policy, Pomdp, Schema)}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model and its policy. `summary` is what `rayca fit --json` prints."""

    model: Pomdp
    policy: Policy
    summary: dict[str, Any]
    config: dict[str, Any]
    fingerprint: str

    def __repr__(self) -> str:
        return f"Fit(method={self.summary['method']!r}, data={self.fingerprint!r})"

    def session(self) -> Session:
        """Begin one episode of the policy."""
        return self.policy.session()

    def save(self, folder: store.Location) -> None:
        """Write `model.zip` and `policy.zip`."""
        about = {"rayca": version("rayca"), "config": self.config, "fingerprint": self.fingerprint}
        store.write_atomically(
            store.join(folder, "model.zip"), store.pack(self.model, {**about, "summary": self.summary})
        )
        store.write_atomically(store.join(folder, "policy.zip"), store.pack(self.policy, about))


def load(location: store.Location) -> Any:
    """Open a fit's folder as a `Fit`, or one of its files as the model or the policy."""
    if not store.is_folder(location):
        return store.unpack(location, _STORED)[0]
    model, about = store.unpack(store.join(location, "model.zip"), _STORED)
    policy, _ = store.unpack(store.join(location, "policy.zip"), _STORED)
    if "summary" not in about or not isinstance(policy, Policy):
        raise InputError(f"{printable(str(location))}: these are not a model and its policy.\nFit again.")
    return Fit(model, policy, about["summary"], about["config"], about["fingerprint"])


def model_and_policy(source: Fit | Policy | store.Location) -> tuple[Pomdp | None, Policy]:
    opened = source if isinstance(source, Fit | Policy) else load(source)
    if not isinstance(opened, Fit | Policy):
        raise InputError(f"{printable(str(source))}: this is a model, with no policy.\nName the folder of the fit.")
    return (opened.model, opened.policy) if isinstance(opened, Fit) else (None, opened)
