"""The outcome of a fit, and its files."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from rayca.core import store
from rayca.core.types import Column, Schema
from rayca.errors import InputError, printable
from rayca.models.structural.domain_filter import DomainFilter
from rayca.models.structural.dynamics import Dynamics
from rayca.models.structural.graph import Graph
from rayca.models.structural.mechanisms import Adversarial, LocationScale
from rayca.models.structural.model import StructuralModel
from rayca.models.structural.outcomes import Outcomes
from rayca.models.structural.transitions import Inputs
from rayca.neural.network import Network
from rayca.policies.greedy import Greedy, Standardised, random_picks
from rayca.policies.point_based import AlphaVectors
from rayca.policies.policy import Policy, Session
from rayca.simulation.world import Batch, Choices, Observed
from rayca.tabular.alphabet import Alphabet, Levels
from rayca.tabular.pomdp import Pomdp
from rayca.training.worlds import model_world
from rayca.workflows.config import MAX_HORIZON

# The names of these classes and of their fields are the stored format: see docs/formats.md.
_TABULAR = AlphaVectors, Alphabet, Levels, Pomdp
_STRUCTURAL = Adversarial, Dynamics, Graph, Inputs, LocationScale, Network, Outcomes, StructuralModel
_LEARNED = Choices, DomainFilter, Greedy, Observed, Standardised
_STORED = {each.__name__: each for each in (Column, Policy, Schema, *_TABULAR, *_STRUCTURAL, *_LEARNED)}

Model = Pomdp | StructuralModel


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model and its policy. `summary` is what `rayca fit --json` prints."""

    model: Model
    policy: Policy | None  # a structural model fitted with no reward has none
    summary: dict[str, Any]
    config: dict[str, Any]
    fingerprint: str

    def __repr__(self) -> str:
        return f"Fit(method={self.summary['method']!r}, data={self.fingerprint!r})"

    def session(self) -> Session:
        """Begin one episode of the policy."""
        if self.policy is None:
            raise InputError("this fit has no policy.\nFit again with a --reward, and a learner.")
        return self.policy.session()

    def save(self, folder: store.Location) -> None:
        """Write `model.zip` and `policy.zip`."""
        about = {"rayca": version("rayca"), "config": self.config, "fingerprint": self.fingerprint}
        store.write_atomically(
            store.join(folder, "model.zip"), store.pack(self.model, {**about, "summary": self.summary})
        )
        if self.policy:
            store.write_atomically(store.join(folder, "policy.zip"), store.pack(self.policy, about))
        else:  # an earlier fit's policy would be taken for this model's
            store.remove(store.join(folder, "policy.zip"))


def load(location: store.Location) -> Any:
    """Open a fit's folder as a `Fit`, or one of its files as the model or the policy."""
    if not store.is_folder(location):
        return store.unpack(location, _STORED, _try_out)[0]
    model, about = store.unpack(store.join(location, "model.zip"), _STORED, _try_out)
    if not (
        isinstance(model, Model)
        and {"config", "fingerprint"} <= about.keys()
        and isinstance(about.get("summary"), dict)
    ):
        raise InputError(f"{printable(str(location))}: its model.zip is not a model.\nFit again.")
    policy = load(store.join(location, "policy.zip")) if "policy" in about["summary"] else None
    return Fit(model, policy, about["summary"], about["config"], about["fingerprint"])


def _try_out(content: Any) -> None:
    """Take a few steps, so that parts which do not fit together fail on opening, and not in use."""
    if not isinstance(content, Model | Policy) or not 1 <= content.horizon <= MAX_HORIZON:
        raise ValueError("this is neither a model nor a policy")
    with np.errstate(all="ignore"):
        if isinstance(content, Policy):
            session = content.session()
            session.act(None)
            session.act(None)
        else:
            rng, world = np.random.default_rng(0), model_world(content)
            Batch(world, 2, rng).step(world.choices.actions(random_picks(world.choices, 2, rng)))


def model_and_policy(source: Fit | Model | Policy | store.Location) -> tuple[Model | None, Policy | None]:
    opened = source if isinstance(source, Fit | Model | Policy) else load(source)
    if isinstance(opened, Fit):
        return opened.model, opened.policy
    return (None, opened) if isinstance(opened, Policy) else (opened, None)


def structural_model(source: Fit | Model | store.Location) -> StructuralModel:
    model, _ = model_and_policy(source)
    if not isinstance(model, StructuralModel):
        raise InputError("this needs a structural model.\nFit one with --unconfounded --method acamda-flow.")
    return model
