"""Taking a fit to a new domain: from a small file, or by training there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayca.core.types import Episodes
from rayca.data.design.reuse import digests
from rayca.errors import InputError
from rayca.protocols.findings import Checked, Findings
from rayca.protocols.method import Context, Solution, Transferable
from rayca.tasks.task import Task
from rayca.workflows.config import Config, unused_warnings
from rayca.workflows.fit import completed, config_of, restated, striding
from rayca.workflows.fitted import Fit


def continued(fitted: Fit, changes: Mapping[str, Any]) -> Config:
    """The steps of the fit's first training do not carry over."""
    transferable(config := config_of(fitted, {"learner_steps": None} | dict(changes)))
    return config


def transferable(config: Config) -> Transferable:
    if not isinstance(method := config.method, Transferable):
        raise InputError(
            f"a fit by {config['method']} cannot be transferred: this needs a structural or sequence model.\n"
            "Fit one to several sites, with --domain."
        )
    return method


def few_shot(source: Solution, episodes: Episodes, config: Config, seed: int) -> Solution:
    episodes, context = restated(episodes, config, Context(seed, config.learner))
    moved = transferable(config).few_shot(source, episodes, config.settings, context)
    findings = completed(moved.findings.but(horizon=source.findings.horizon), moved.policy, episodes, config, context)
    seen = np.concatenate([each for each in (source.seen, digests(episodes)) if each is not None])
    return replace(
        moved,
        policy=striding(moved.policy, config),
        findings=findings,
        row={"target_samples": len(episodes.actions), **moved.row},
        seen=seen,
    )


def warm_start(source: Solution, task: Task, domain: str | None, config: Config, seed: int) -> Solution:
    moved = transferable(config).warm_start(source, task, domain, config.settings, Context(seed, config.learner))
    return replace(moved, seen=source.seen)


def as_fit(moved: Solution, config: Config, changes: Iterable[str], stored: dict[str, Any], fingerprint: str) -> Fit:
    """The model is not fitted again, so only the keys of the policy can change anything."""
    used = {"learner", "horizon", "discount", "device", "action_grid", "caution", "level"}
    used |= config.used - config.method.settings.model_fields.keys()
    notes = unused_warnings((key for key in changes if key in dict(config.changed)), used, "transfer")
    return Fit.of(replace(moved, findings=Findings.of(moved.findings, Checked(warnings=notes))), stored, fingerprint)
