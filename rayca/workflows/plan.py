"""`rayca plan`: the policy for the next trial, and how large that should be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Array, Rng, concatenate, stream
from rayca.errors import InputError
from rayca.evaluation.power import episodes_needed, power
from rayca.policies.trial import TrialPolicy
from rayca.protocols.findings import Findings, Value
from rayca.protocols.method import Context, Doubting
from rayca.simulation.rollout import rollout
from rayca.workflows.fitted import Fit
from rayca.workflows.valuing import Valuer

_LEAVING = (
    0.25  # of the episodes: it widens an interval by about a sixth, and the rest of the trial measures the policy
)
_WATCHED_STEPS = 20_000


def trial_policy(valuer: Valuer) -> TrialPolicy:
    own, method, config = valuer.own, valuer.config.method, valuer.config
    if not valuer.ensemble:
        raise InputError("this fit has no model to plan a trial in.\nPass --roll-out, which needs none.")
    context = Context(valuer.seed, config.learner)
    solution = replace(valuer.fit.solution, policy=own)
    others = method.alternatives(solution, config.settings, context) if isinstance(method, Doubting) else []
    still = TrialPolicy(own.filter, own.rule, own.horizon, tuple(others), valuer.choices, valuer.terms, 0, valuer.seed)
    if not (doubt := _doubt(still, valuer)):  # the alternatives never differ, and only blind actions can teach anything
        doubt = _doubt(still := replace(still, rivals=()), valuer)
    return replace(still, rate=float(-np.log(1 - _LEAVING) / doubt), stride=own.stride)


def _doubt(policy: TrialPolicy, valuer: Valuer) -> float:
    """Return the doubt that one of the candidate's episodes meets in all."""
    actor, doubts = policy.actor(), []

    def watched(state: Array, observation: Array, reward: Array, rng: Rng) -> Array:
        action = actor(state, observation, reward, rng)
        doubts.append(actor.doubt)
        return action

    count = int(np.clip(_WATCHED_STEPS // policy.horizon, 20, 1000))
    played = rollout(valuer.ensemble[0], watched, count, stream(valuer.seed, "doubt"), policy.horizon)
    return float((np.transpose(doubts) * (np.arange(len(doubts)) < played.lengths[:, None])).sum() / count)


def plan(valuer: Valuer, episodes: int | None) -> Fit:
    """A plan that is planned again keeps its policy, and gets the figures of another size."""
    found, settings = valuer.found, valuer.config.settings
    if not (found.improvement and found.status_quo):
        raise InputError("this fit does not compare its policy with today's practice.\nFit again.")
    policy = valuer.fit.policy if isinstance(valuer.fit.policy, TrialPolicy) else trial_policy(valuer)
    imagined = concatenate(valuer.imagined(policy))
    rehearsal = valuer.by_trial(valuer.own, imagined)
    stakes = rehearsal, found.improvement, found.status_quo, settings.level
    episodes = episodes or episodes_needed(*stakes)
    exploring = settings.sign * (valuer.own_returns.mean() - valuer.net(imagined).returns.mean())
    gain = found.improvement
    best, worst = (episodes * (exploring - each) for each in (gain.limits or (gain.estimate,) * 2)[::-1])
    cost = Value(estimate=episodes * (exploring - gain.estimate), rests_on="the model")
    summary = {
        "episodes": episodes,
        "power": float(power(*stakes, np.array([episodes]))[0]),
        "trial_cost": (cost.but(low=best, high=worst) if gain.limits else cost).model_dump(exclude_none=True),
        "following": float((rehearsal.weights > 0).mean()),
        **({"enrol": _whom(found)} if valuer.horizon == 1 else {}),
    }
    return replace(valuer.fit, policy=policy, summary=found.to_json() | summary)


def _whom(found: Findings) -> list[str]:
    lines = ["Enrol cases as they come, or at random, since the trial is compared with the whole log."]
    if found.outside_trial:
        lines.append(f"Include those that the last trial lacked: where {', or '.join(found.outside_trial.who)}.")
    groups = [each for each in found.subgroups or () if each.effect.limits and np.prod(each.effect.limits) <= 0]
    if groups and len(found.subgroups or ()) > 1:
        who = "; ".join(f"{each.when} ({each.share:.0%} of the cases)" for each in groups)
        lines.append(f"To improve the policy, the cases that teach most are those whose effect is in doubt: {who}.")
    return lines
