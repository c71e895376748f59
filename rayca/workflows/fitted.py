"""The outcome of a fit, and its files."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core import store
from rayca.core.outputs import check_ours
from rayca.core.settings import MAX_HORIZON
from rayca.core.together import read_together, write_together
from rayca.core.types import Array, Simulator, stream
from rayca.errors import InputError, printable
from rayca.policies.greedy import random_picks
from rayca.policies.policy import Policy
from rayca.policies.session import Session
from rayca.protocols.findings import Findings
from rayca.protocols.method import Solution
from rayca.protocols.model import HoldsRows, Model
from rayca.simulation.world import Batch

if TYPE_CHECKING:
    import pandas as pd

    from rayca.data.table import Source


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model and its policy. `summary` is what `rayca fit --json` prints, and `findings` is the same with types."""

    model: Model | None  # a method may learn a policy directly
    policy: Policy | None  # a model that was fitted with no reward has none
    summary: dict[str, Any]
    config: dict[str, Any]
    fingerprint: str
    ensemble: tuple[Simulator, ...] = ()
    seen: Array | None = None

    @classmethod
    def of(cls, solution: Solution, config: dict[str, Any], fingerprint: str) -> Fit:
        model, *ensemble = map(_without_rows, (solution.model, *solution.ensemble))
        summary, seen = solution.findings.to_json(), solution.seen
        return cls(model, solution.policy, summary, config, fingerprint, tuple(ensemble), seen)

    def __repr__(self) -> str:
        return f"Fit(method={self.summary['method']!r}, data={self.fingerprint!r})"

    @property
    def findings(self) -> Findings:
        return Findings.from_json(self.summary)

    @property
    def solution(self) -> Solution:
        return Solution(self.model, self.policy, self.findings, ensemble=self.ensemble, seen=self.seen)

    def session(self, **options: Any) -> Session:
        """Begin one episode of the policy. `options` are its `episode` and its `record`."""
        if self.policy is None:
            raise InputError("this fit has no policy.\nFit again with a --reward, and a learner.")
        return self.policy.session(**options)

    def predict(self, source: Source, **columns: Any) -> pd.DataFrame:
        """Return a table of single decisions, with `recommended` and each action's value."""
        from rayca.workflows.predict import predict, to_score  # a stored fit opens without the reader

        policy, roles = to_score(self.policy, columns)
        return predict(policy, source, roles)

    def save(self, folder: store.Location) -> None:
        """Write `model.zip` and `policy.zip`. If that fails, an earlier fit in the folder stays as it was."""
        check_ours(store.join(folder, name) for name in ("model.zip", "policy.zip"))
        write_together(folder, self.files())

    def files(self) -> dict[str, bytes | None]:
        """With no policy there must be no `policy.zip`, or an earlier fit's would be taken for this model's."""
        about = {"rayca": version("rayca"), "config": self.config, "fingerprint": self.fingerprint}
        about["pair"] = _digest(store.pack(self.model, about), store.pack(self.policy, {}))
        its_own = {"summary": self.summary, "has_policy": self.policy is not None}
        model = store.pack(self.model, about | its_own, (self.ensemble, self.seen))
        return {"policy.zip": store.pack(self.policy, about) if self.policy else None, "model.zip": model}


def _without_rows(model: Any) -> Any:
    return model.without_rows(stream(0, "made-up rows")) if isinstance(model, HoldsRows) else model


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def load(location: store.Location) -> Any:
    """Open a fit's folder as a `Fit`, or one of its files as the model or the policy."""
    where = printable(str(location))
    if not store.is_folder(location):
        if (content := _opened(location)[0]) is None:
            raise InputError(f"{where}: this fit has no model.\nOpen its folder, or policy.zip.")
        return content
    with read_together(location) as find:
        model, about = _opened(find("model.zip"))
        if isinstance(model, Policy) or not (
            {"config", "fingerprint"} <= about.keys() and isinstance(about.get("summary"), dict)
        ):
            raise InputError(f"{where}: its model.zip is not a model.\nFit again.")
        has_policy = about.get("has_policy", "policy" in about["summary"])
        policy, its = _opened(find("policy.zip")) if has_policy else (None, about)
    if any(about.get(key) != its.get(key) for key in ("pair", "config", "fingerprint")):
        raise InputError(
            f"{where}: its model.zip and policy.zip come from different fits.\nFit again, or open each by itself."
        )
    return Fit(model, policy, about["summary"], about["config"], about["fingerprint"], *(about["record"] or ())[:2])


def _opened(file: store.Location) -> tuple[Any, dict[str, Any]]:
    """A policy of version 1 may have its stride in the config alone."""
    content, about = store.unpack(file, _try_out)
    stride = about["config"].get("stride") if isinstance(about.get("config"), dict) else None
    if isinstance(content, Policy) and isinstance(stride, int) and stride > 1:
        content = replace(content, stride=stride)
    return content, about


def _try_out(content: Any) -> None:
    """Take a few steps, so that parts which do not fit together fail on opening, and not in use."""
    if content is None:
        return
    if not isinstance(content, Model | Policy) or not 1 <= content.horizon <= MAX_HORIZON:
        raise ValueError("this is neither a model nor a policy")
    with np.errstate(all="ignore"):
        if isinstance(content, Policy):
            actor, nothing = content.actor(), np.full((1, len(content.schema.observations)), np.nan)
            for _ in range(2):
                content.filter.unfamiliar(nothing)
                content.schema.action_name(actor.act(nothing, np.full(1, np.nan))[0])
        else:
            rng, world = np.random.default_rng(0), content.world()
            Batch(world, 2, rng).step(world.choices.actions(random_picks(world.choices, 2, rng)))


def model_and_policy(source: Fit | Model | Policy | store.Location) -> tuple[Model | None, Policy | None]:
    opened = source if isinstance(source, Fit | Model | Policy) else load(source)
    if isinstance(opened, Fit):
        return opened.model, opened.policy
    return (None, opened) if isinstance(opened, Policy) else (opened, None)


def minimised(source: Any) -> bool:
    """A fit says so in its config. A model alone does not."""
    opened = load(source) if isinstance(source, str | os.PathLike) else source
    return isinstance(opened, Fit) and bool(opened.config.get("minimise"))
