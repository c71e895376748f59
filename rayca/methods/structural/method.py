"""The structural methods. Each is a choice among the same parts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rayca.core.registry import KEYS_OF_A_PLANT
from rayca.core.reporting import Report
from rayca.core.types import Array, Episodes, Rng, concatenate, stream
from rayca.core.workers import parallel_calls
from rayca.errors import InputError
from rayca.methods.structural import control, preparing, transfer, valuation
from rayca.methods.structural.findings import model_findings, stated_notes, with_training
from rayca.methods.structural.limits import broken
from rayca.methods.structural.model.dynamics import Dynamics
from rayca.methods.structural.model.formulas import needs_last_action, step_formula
from rayca.methods.structural.model.model import Fitted, StructuralModel
from rayca.methods.structural.model.transitions import check_continuous
from rayca.methods.structural.settings import NO_LIMIT, AdversarialSettings, DiscoverySettings, StructuralSettings
from rayca.policies.policy import Policy
from rayca.protocols.findings import Checked, Findings, Provenance
from rayca.protocols.graph import Graph
from rayca.protocols.learner import BoundLearner
from rayca.protocols.method import Context, Method, Solution
from rayca.tabular.alphabet import MAX_EXACT_LEVELS

if TYPE_CHECKING:
    from rayca.methods.structural.model.problem import MechanismSettings

Fitting = Callable[..., Fitted]
"""From a generator to a model."""

_BRIEF_STEPS = 150_000


class Structural(Method):
    version, needs_reward, needs_torch, reports_in_fit = 11, False, True, True
    few_shot, warm_start = staticmethod(transfer.few_shot), staticmethod(transfer.warm_start)

    def __init__(self, printed: dict[str, Any] | None = None, **parts: Any) -> None:
        """`parts` are fields of `MechanismSettings`, and `printed` are those of `preset=paper`."""
        self.parts, self.printed = parts, printed or parts
        self.settings = AdversarialSettings if parts.get("mechanism") in ("gan", "bigan") else StructuralSettings

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        """Whether the data is unconfounded, sequential and continuous, or the user speaks of a plant."""
        columns = episodes.schema.observations
        if not KEYS_OF_A_PLANT.isdisjoint(given):
            return True
        if episodes.confounded.any() or not columns or any(column.labels is not None for column in columns):
            return False
        many_values = any(len(np.unique(values[:100_000])) > MAX_EXACT_LEVELS + 1 for values in episodes.observations.T)
        return many_values and bool(episodes.lengths.max() > 1)

    def look_over(self, episodes: Episodes, settings: StructuralSettings) -> dict[str, Any]:
        return {}

    def check(self, episodes: Episodes, settings: StructuralSettings) -> list[str]:
        if episodes.confounded.any():
            raise InputError(
                f"{settings.method} takes every action in the log for a cause of what followed. If the decision maker "
                "saw things that were not recorded, that is wrong, and so is the model.\n"
                "Pass --unconfounded if the actions rest on the recorded columns alone, or use --method augmented."
            )
        check_continuous(episodes.schema)
        settings.kept_within(episodes.schema)
        return []

    def prepared(self, episodes: Episodes, settings: StructuralSettings) -> tuple[Episodes, Array]:
        check_continuous(episodes.schema)
        return preparing.prepared(episodes, settings)

    def breaking(self, episodes: Episodes, settings: StructuralSettings) -> Array | None:
        if (ends := settings.kept_within(episodes.schema)) is None:
            return None
        return np.bincount(episodes.episode_of_step, broken(ends, episodes), len(episodes)) > 0

    def fit(self, episodes: Episodes, settings: StructuralSettings, context: Context) -> Solution:
        seed, learner = context.seed, context.learner if episodes.schema.reward else None
        fitting, dynamics, chosen = self._fitting(episodes, settings, context)
        # Fits to random halves of the data differ about as much as those to new data sets would.
        # Every other one does without the graph, which the data may have left in doubt.
        halves = [
            partial(fitting, stream(seed, "refit", at), half=True, masked=at % 2 == 0)
            for at in range(settings.ensemble * bool(learner))
        ]
        whole = partial(fitting, dynamics=dynamics, report=context.report)
        calls: list[Any] = [partial(_fit_and_train, whole, episodes, settings, learner, seed), *halves]
        (fitted, solution), *refits = parallel_calls(calls)
        policy, valued, log = solution.policy, None, episodes.select(context.practice(episodes))
        if policy:
            policy, valued = valuation.valued([fitted, *refits], policy, episodes, log, settings, seed)
        findings = Findings.of(
            Provenance(chosen=chosen), solution.findings, valued, Checked(warnings=stated_notes(episodes, settings))
        )
        return replace(solution, policy=policy, findings=findings, ensemble=tuple(each.model for each in refits))

    def alternatives(self, solution: Solution, settings: StructuralSettings, context: Context) -> list[Policy]:
        """The data are gone, so the policy's own play stands for them, and a short training begins from there."""
        if not (solution.policy and context.learner):
            return []
        models = [each for each in solution.ensemble[:2] if isinstance(each, StructuralModel)]
        brief, seed = context.learner.settings.model_copy(update={"learner_steps": _BRIEF_STEPS}), context.seed
        learner = replace(context.learner, settings=brief)
        trainings = [
            partial(
                control.train,
                each,
                valuation.played_in(each, solution.policy, seed),
                settings,
                control.learner_for(each, settings, learner),
                seed,
            )
            for each in models
        ]
        return [policy for policy, _ in parallel_calls(trainings)]

    def reports_early(self, settings: StructuralSettings) -> bool:
        return True

    def watch(
        self, training: Episodes, held_out: Episodes, settings: StructuralSettings, context: Context, report: Report
    ) -> None:
        """The fit keeps back a part of its own, and is scored on that."""
        episodes, mechanisms = self.prepared(concatenate([training, held_out]), settings)[0], self._mechanisms(settings)
        mechanisms = replace(mechanisms, network=mechanisms.network or "small", lags=mechanisms.lags or 1)
        graph = _graph(episodes, settings, context, mechanisms.lags or 1) if mechanisms.use_graph else None
        _fit_model(episodes, graph, mechanisms, settings, stream(context.seed, "fit"), report=report)

    def _fitting(
        self, episodes: Episodes, settings: StructuralSettings, context: Context
    ) -> tuple[Fitting, Dynamics | None, dict[str, Any]]:
        """Return what fits a model, any dynamics that were fitted on the way, and what was chosen."""
        from rayca.methods.structural.model import selection  # loads torch

        def graph_with(lags: int) -> Graph | None:
            return _graph(episodes, settings, context, lags) if mechanisms.use_graph else None

        mechanisms = self._mechanisms(settings)
        texts = filter(None, (settings.reward_formula, settings.terminate_when))
        least = 1 + any(needs_last_action(step_formula(text, episodes.schema), episodes.schema) for text in texts)
        mechanisms = replace(mechanisms, least_lags=least, lags=mechanisms.lags and max(least, mechanisms.lags))
        if mechanisms.network and mechanisms.lags:
            graph, dynamics, error, errors = graph_with(mechanisms.lags), None, None, {}
        else:
            best, tried = selection.choose(
                episodes, graph_with, mechanisms, stream(context.seed, "fit"), context.report
            )
            (mechanisms, graph, dynamics, error, *_), errors = best, {each.name: each.error for each in tried}
        chosen = {"network": mechanisms.network, "lags": mechanisms.lags, "error": error, "errors": errors}
        return partial(_fit_model, episodes, graph, mechanisms, settings), dynamics, chosen

    def _mechanisms(self, settings: StructuralSettings) -> MechanismSettings:
        from rayca.methods.structural.model.problem import MechanismSettings  # loads torch

        printed = isinstance(settings, AdversarialSettings) and settings.preset == "paper"
        parts = (self.printed if printed else self.parts) | _given(settings, MechanismSettings)
        return MechanismSettings(**parts, sign=settings.sign)


def _graph(episodes: Episodes, settings: StructuralSettings, context: Context, lags: int) -> Graph:
    asked = settings.lasso_strength, settings.forbid, settings.require, settings.device, lags
    key = episodes.fingerprint(), context.seed, asked
    return context.cached(key, lambda: discover(episodes, settings, context.seed, lags=lags, stride=1))


def _given(settings: DiscoverySettings, kind: type) -> dict[str, Any]:
    return settings.model_dump(include={field.name for field in fields(kind)}, exclude_none=True)


def discover(episodes: Episodes, settings: DiscoverySettings, seed: int, **more: int | Sequence[str] | None) -> Graph:
    from rayca.methods.structural.model import discovery  # loads torch

    given: dict[str, Any] = _given(settings, discovery.GraphSettings) | {
        key: value for key, value in more.items() if value
    }
    return discovery.discover(episodes, discovery.GraphSettings(**given), stream(seed, "discover"))


def _fit_model(
    episodes: Episodes,
    graph: Graph | None,
    mechanisms: MechanismSettings,
    settings: StructuralSettings,
    rng: Rng,
    masked: bool = True,
    **options: Any,
) -> Fitted:
    from rayca.methods.structural.model.fitting import fit_structural  # loads torch

    as_tuned = settings.updates is None and settings.learning_rate is None
    if options.get("half") and as_tuned and (mechanisms.mechanism, mechanisms.network) == ("flow", "small"):
        # As many passes over half the data. The large network would end measurably worse.
        mechanisms = replace(mechanisms, updates=mechanisms.updates // 2, learning_rate=2 * mechanisms.learning_rate)
    fitted = fit_structural(
        episodes, graph, replace(mechanisms, use_graph=masked and mechanisms.use_graph), rng, **options
    )
    limits = fitted.model.action_range.copy()
    for at, ends in settings.ranges(episodes.schema).items():
        limits[:, at] = ends
    horizon = settings.horizon or fitted.model.horizon
    model = replace(fitted.model, horizon=horizon, action_range=limits, stride=settings.stride or 1)
    if (kept := settings.kept_within(episodes.schema)) is not None:  # the user knows that it can go so far
        model = replace(model, dynamics=model.dynamics.open_to(*np.where(np.abs(kept) < NO_LIMIT, kept, np.nan)))
    return fitted._replace(model=model)


def _fit_and_train(
    fitting: Fitting, episodes: Episodes, settings: StructuralSettings, learner: BoundLearner | None, seed: int
) -> tuple[Fitted, Solution]:
    model, errors, _ = fitted = fitting(stream(seed, "fit"))
    findings = model_findings(model, episodes, errors)
    if learner is None:
        return fitted, Solution(model, None, findings)
    learner = control.learner_for(model, settings, learner)
    policy, trained = control.train(model, episodes, settings, learner, seed)
    return fitted, Solution(model, policy, with_training(findings, learner.name, trained))


def _bicc_gan(**change: Any) -> Structural:
    repairs = {"encoder_sees_parents": True, "bias_through_encoder": True, "mean_loss": 1.0, "factual_residual": True}
    printed = {"mechanism": "bigan", "beta": 1.0, "alpha": True}
    return Structural(printed | change, **{"mechanism": "bigan", "beta": 10.0, **repairs, **change})


# Each method's learning rate is its best of the same three: see docs/structural.md.
ACAMDA_FLOW = Structural(network=None, lags=None)
ACAMDA = _bicc_gan(learning_rate=0.005)
ADD_CAUSAL = _bicc_gan(beta=0.0, mean_loss=0.0)
ADD_BFL = _bicc_gan(use_graph=False)
D_MLP = Structural(mechanism="deterministic", use_graph=False)
P_MLP = Structural(mechanism="gaussian", use_graph=False, learning_rate=0.002)
COGAN = Structural(mechanism="gan", use_graph=False, learning_rate=0.005)
BICOGAN = Structural(mechanism="bigan", use_graph=False)
