"""Which policy the data support, what it earns in structural models, and what is said of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rayca.core.types import Array, Episodes, Rng, concatenate, stream
from rayca.core.workers import parallel_calls
from rayca.errors import quoted
from rayca.evaluation.advice import improvement
from rayca.evaluation.diagnostics import MUCH_UNTRIED, TOO_MUCH_UNTRIED, support
from rayca.evaluation.estimate import Estimate, unseen_chance
from rayca.evaluation.status_quo import possible_returns, status_quo
from rayca.methods.structural.comparison import Comparison
from rayca.methods.structural.imitating import Practice
from rayca.methods.structural.limits import Limits
from rayca.methods.structural.model.model import Fitted, StructuralModel
from rayca.methods.structural.settings import StructuralSettings
from rayca.methods.structural.validation import Support, excitation, replay
from rayca.policies.greedy import Greedy, random_picks
from rayca.policies.policy import Actor, Policy
from rayca.policies.steering import Blend, Steering
from rayca.protocols.findings import Advised, Check, Checked, Estimates, Findings, Part, Plant, Provenance, Value
from rayca.simulation.rollout import rollout

_IMAGINED_EPISODES, _IMAGINED_STEPS, _DRAWN_STEPS = 500, 100_000, 300
_PART_WAYS = 0.25, 0.5
_BEYOND_THE_DATA = 0.05  # of the steps: a network knows nothing there, and the log may have had cause to keep out
WORTH_A_CHANGE = 0.1  # of the returns' scatter: a smaller gain may be no more than an error that every model shares
_WHAT_WOULD_HELP = (
    "The data support nothing better than the log's controller, so the policy imitates it, less any noise. "
    "Episodes in which small random steps are added to its actions would show what else works."
)


def valued(
    fits: Sequence[Fitted],
    learned: Policy,
    episodes: Episodes,
    log: Episodes,
    settings: StructuralSettings,
    seed: int,
    may_imitate: bool = True,
) -> tuple[Policy, Findings]:
    """Return the policy to store, with its value and the checks. `learned` was trained in the first of the fits."""
    models, rng = [each.model for each in fits], stream(seed, "imitate")
    [today] = parallel_calls([partial(Practice.of, model := models[0], log, learned, settings.device, rng.spawn(1)[0])])
    (replayed, in_range), excited = replay(fits, episodes, today, seed), excitation(model, episodes, settings.device)
    checks, known = [*replayed.checks(), in_range, excited], Support(model, episodes, rng)
    trusted, limits = all(each.passed for each in checks), Limits.of(model, episodes, settings)
    floor = today.imitation if may_imitate and not (today.is_experiment and excited.passed) else None
    candidates = _candidates(floor, learned, trusted, bool(fits[1:]))
    compared = Comparison.of(models, list(candidates.values()), log, today, limits, seed)
    shown = [concatenate(each) for each in zip(*(it.shown for it in compared.totals), strict=True)]
    unknown, beyond = [*map(known.share_unlike, shown)], [*map(known.shares_beyond, shown)]
    near = [
        share <= TOO_MUCH_UNTRIED and (model.dynamics.is_linear or (own - beyond[1]).max() <= _BEYOND_THE_DATA)
        for share, own in zip(unknown, beyond, strict=True)
    ]
    at = _choice(compared, near, limits, settings)
    share, policy = list(candidates.items())[at - 1]
    played, at_random = played_in(model, policy, seed), _at_random(model, seed)
    notes = [_WHAT_WOULD_HELP] * (not share) + _warnings(model, policy, played, settings)
    if (guessed := known.share_unlike(at_random)) > MUCH_UNTRIED:
        notes.append(f"What random actions earn is a guess: {guessed:.0%} of their steps are unlike any in the data.")
    amounts = all(column.labels is None for column in model.schema.actions)
    source = f"The brackets hold a {settings.level:.0%} interval, from refits and the log's episodes. " * bool(fits[1:])
    chosen: dict[str, Any] = {"policy": "learned" if share else "imitation", "distance": share}
    return policy, Findings.of(
        _stated(compared, at, episodes, log, model.horizon, settings, doubted=not (trusted or share))
        if fits[1:]
        else Estimates(policy=Value(estimate=played.returns.mean())),
        Plant(random_return=at_random.returns.mean(), closed_loop=_typical(played) if amounts else None),
        Checked(checks=checks, reproduction=[*replayed.drawn(), *replayed.drawn_columns(2)], warnings=notes),
        support(
            unknown[at],
            f"In the model, the policy takes {unknown[at]:.0%} of its steps in situations that the data hardly show.",
        ),
        _violations(compared, at, settings.level) if limits else None,
        Provenance(source=source + "These figures rest on the model, and are not measurements.", chosen=chosen),
    )


def _candidates(floor: Policy | None, learned: Policy, trusted: bool, held_out: bool) -> dict[float, Policy]:
    """Return them by how far they go from the imitation to the learned policy. A flawed model cannot choose."""
    if floor is None or (trusted and not held_out):
        return {1.0: learned}
    if not trusted:
        return {0.0: floor}
    between = {}
    if isinstance(floor.rule, Steering) and isinstance(learned.rule, Steering):
        between = {share: replace(learned, rule=Blend(floor.rule, learned.rule, share)) for share in _PART_WAYS}
    return {0.0: floor, **between, 1.0: learned}


def _choice(compared: Comparison, near: list[bool], limits: Limits | None, settings: StructuralSettings) -> int:
    """Take the candidate whose gain over the first is surest, among those that keep near the data and to the limits."""

    def least_gain(at: int) -> float:
        gain = compared.gain(at, 1) * settings.sign
        if not near[at] or (limits and not _keeps_limits(compared, at, settings.level)):
            return -np.inf
        gain -= compared.more("broken_steps", at, 1) * limits.price if limits else 0
        return gain.mean - gain.margins(settings.level)[0]

    worth_a_change = WORTH_A_CHANGE * compared.totals[0].returns[1].std()
    return 1 + int(np.argmax([worth_a_change, *map(least_gain, range(2, len(near)))]))


def _keeps_limits(compared: Comparison, at: int, level: float) -> bool:
    """Whether no more episodes break a limit than today, and no more steps, at the top of their intervals."""
    worse = (compared.more(what, at) for what in ("broke", "broken_steps"))
    return all(each.mean + each.margins(level)[1] <= 1e-9 for each in worse)


def _stated(
    compared: Comparison,
    at: int,
    episodes: Episodes,
    log: Episodes,
    horizon: int,
    settings: StructuralSettings,
    doubted: bool,
) -> Findings:
    """An imitation aims to gain nothing. Where a flawed model says otherwise, the two count alike."""
    today = status_quo(log, horizon, settings.level)[0].estimate
    value = compared.value(at, today)
    error = Estimate.allowance(half := doubted * (value.mean - today) / 2) - half
    value, gain = value + error, compared.gain(at) + error
    possible = possible_returns(episodes, horizon)
    stated = value.among(possible, settings.level).within(*possible).but(rests_on="the model")
    gain = (gain - gain.mean + stated.estimate - today) * settings.sign
    return Findings.of(Estimates(policy=stated), Advised(improvement=gain.value(settings.level)))


def _violations(compared: Comparison, at: int, level: float) -> Part:
    share, unseen = compared.broke(at), unseen_chance(len(compared.totals[0].broke[at]), level)
    value = share.value(level).stretched(min(share.mean, 1 - unseen), max(share.mean, unseen)).within(0, 1)
    today, passed = float(compared.totals[0].broke[0].mean()), _keeps_limits(compared, at, level)
    detail = (
        f"In the models, {value.estimate:.0%} of the policy's episodes break a limit, and {today:.0%} of today's do."
    )
    detail += "" if passed else " It may break them more often, or for longer."
    check = Check(name="limits", passed=passed, detail=detail)
    return Findings.of(Plant(violations=value, violations_today=today), Checked(checks=[check]))


def retrained(
    findings: Findings, model: StructuralModel, policy: Policy, settings: StructuralSettings, seed: int
) -> Findings:
    """Replace what was said of a fit's policy, with no data at hand to check the new one by."""
    played = played_in(model, policy, seed)
    value, today = Value(estimate=played.returns.mean()), findings.status_quo
    return findings.but(
        policy=value,
        improvement=today and improvement(value, today, settings.sign),
        advice=today and "test",
        closed_loop=None,
        violations=None,
        checks=findings.checks
        and [each for each in findings.checks if each.name not in ("support", "promise", "limits")],
        source="These figures rest on the model of the first sites, and are not measurements.",
        warnings=tuple(dict.fromkeys([*findings.warnings, *_warnings(model, policy, played, settings)])),
    )


def _typical(played: Episodes) -> dict[str, list[float]]:
    """Return the start of the episode with the median return, less its first row, which is the user's."""
    one, schema = played.select(np.argsort(played.returns)[[len(played) // 2]]), played.schema
    groups = (schema.observations[:6], one.observations), (schema.actions[:4], one.actions)
    return {
        column.name: [float(f"{value:.5g}") for value in values[1 : 1 + _DRAWN_STEPS, at]]
        for columns, values in groups
        for at, column in enumerate(columns)
    }


def _count(model: StructuralModel) -> int:
    return max(10, min(_IMAGINED_EPISODES, _IMAGINED_STEPS // model.horizon))


def played_in(model: StructuralModel, policy: Policy, seed: int) -> Episodes:
    return rollout(model, Actor(policy), _count(model), stream(seed, "imagine", 0))


def _at_random(model: StructuralModel, seed: int) -> Episodes:
    choices = model.world().choices

    def act(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        return choices.actions(random_picks(choices, len(state), rng))

    return rollout(model, act, _count(model), stream(seed, "at random"))


def _warnings(model: StructuralModel, policy: Policy, played: Episodes, settings: StructuralSettings) -> list[str]:
    outside, notes = model.world().filter.unfamiliar(played.observations), []
    if (share := outside.any(axis=1).mean()) > _BEYOND_THE_DATA:
        name = quoted(model.schema.observations[outside.mean(axis=0).argmax()].name)
        notes.append(
            f"In the model, the policy spends {share:.0%} of its steps outside the range of the data, mostly in "
            f"{name}. The model is guessing there; collect data nearer to how the policy acts."
        )
    if isinstance(policy.rule, Greedy) and any(column.labels is None for column in model.schema.actions):
        notes.append(
            f"The policy takes each continuous action from {settings.action_grid} evenly spaced values (action_grid)."
        )
    return notes
