"""Two or three decisions in turn: backward induction, with each stage taken as one decision.

The last stage's outcome is its reward. An earlier stage's is its reward plus the doubly robust score of the policy at
the next, so the first stage's estimate is the sequential doubly robust estimate of the whole policy.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from rayca.core.types import Array, Column, Episodes
from rayca.evaluation import compatibility
from rayca.evaluation.advice import improvement, may_be_a_tie
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.selection import unsettled
from rayca.evaluation.status_quo import status_quo
from rayca.evaluation.two_regimes import set_aside
from rayca.evaluation.verdict import drawn_together, estimates, verdict
from rayca.methods.effects.cases import Cases
from rayca.methods.effects.crossfit import cross_fit
from rayca.methods.effects.population import Population
from rayca.methods.effects.rule import ByStage, WholeHistory
from rayca.methods.effects.settings import EffectsSettings
from rayca.methods.effects.subgroups import Description
from rayca.methods.effects.valuation import Valuation
from rayca.policies.policy import Policy, familiar_range, memories_along
from rayca.protocols.findings import Advised, Check, Checked, Effect, Estimates, Findings, Stage, Studied
from rayca.protocols.method import Context, Solution
from rayca.tabular.alphabet import Alphabet


def beats_tables(episodes: Episodes) -> bool:
    """The latent model gets more from a confounded log of a few symbols, if every stage has the same actions.

    An arm that is kept for a whole episode makes no stages, since nothing is decided after the first.
    """
    if (episodes.actions == episodes.actions[episodes.first_steps[episodes.episode_of_step]]).all():
        return False
    alphabet = Alphabet.of(episodes)
    kinds = np.unique(episodes.times * len(alphabet.actions) + alphabet.action_indices(episodes.actions))
    alike = len(kinds) == episodes.lengths.max() * len(alphabet.actions)
    plain = episodes.weights is None and alike and not any(levels.binned for levels in alphabet.observations)
    return not (plain and episodes.confounded.any())


def checked(episodes: Episodes, settings: EffectsSettings) -> list[str]:
    alphabet = Alphabet.of(episodes)
    settings.terms(episodes.schema, alphabet.action_names).allowed(episodes.observations[:1])
    return []


def solved(given: Cases, context: Context) -> Solution:
    """The episodes come net of costs. A policy is told the rewards before them, so each stage charges for itself."""
    net, settings, horizon = given.episodes, given.settings, int(given.episodes.lengths.max())
    episodes = replace(net, rewards=2 * net.rewards - settings.charged(net).rewards)
    given, alphabet, practice = (
        replace(given, episodes=episodes),
        Alphabet.of(episodes),
        context.practice(episodes),
    )
    reasons = tuple(compatibility.mismatches(episodes, alphabet))
    history = WholeHistory(episodes.schema, *familiar_range(episodes), horizon)
    memory, trial = memories_along(history, episodes), ~episodes.confounded
    # What follows each episode's current stage: under the policy, and under always taking each action.
    later, fixed = np.zeros(len(episodes)), {name: np.zeros(len(episodes)) for name in alphabet.action_names}
    stages: list[Valuation] = []
    always: dict[str, Estimate] = {}
    for stage in reversed(range(horizon)):
        rows = episodes.lengths > stage
        cases = _at_stage(given, rows, stage, memory, later[rows])
        tried = trial[rows]
        log, today = ~tried & (not reasons), practice[rows] if not (stage or reasons) else tried | (not tried.any())
        valued = Valuation(
            cases, cross_fit(cases, log | (not tried.any()), tried), Population.whole(cases), log, tried, today
        )
        stages.insert(0, valued)
        always = {}
        for at, name in enumerate(cases.names):
            if name in fixed and valued.usable[at] and valued.mean(valued.shown[:, at]) > 0.9:
                residuals = valued.estimate.residuals + tried * (fixed[name] - later)[rows]
                always[name] = replace(valued.estimate, residuals=residuals)([(at, 1.0)])
                fixed[name][rows] = _scores(valued, np.full(len(cases), at), residuals)
        fixed = {name: fixed[name] for name in always}
        # A log's row gets the log's own best value, in which no row of the trial has a part.
        usual = valued.fitted.usual.outcome + cases.terms.charges
        of_log = usual[
            np.arange(len(cases)), cases.terms.best(usual, valued.allowed, valued.fitted.usual.chance > 0.02)
        ]
        later[rows] = np.where(tried, _scores(valued, valued.choice.held_out, valued.estimate.residuals), of_log)
    first, level, sign = stages[0], settings.level, settings.sign
    share = 1 - float(np.prod([1 - each.unsettled_share for each in stages]))
    value, gain = (unsettled(first.estimate([(first.choice.held_out, 1.0)], less), share) for less in (0, net.returns))
    stated, current = estimates(value, always, level), status_quo(net.select(practice), horizon, level)[0]
    assert stated.policy
    against_fixed = verdict(
        drawn_together([(value - it) * sign for it in always.values()], given.seed), net, len(always)
    )
    by_case = improvement(stated.policy, current, sign) if reasons else (gain * sign).value(level)
    found = Findings.of(
        stated if always else Estimates(policy=stated.policy),
        Advised(status_quo=current, improvement=by_case, trial_value=stated.policy),
        Advised(may_be_a_tie=not (trial.all() or reasons) and may_be_a_tie(value, [*always.values()], settings)),
        Checked(checks=[*_checks(stages), *[compatibility.as_check(reasons)] * (not trial.all())]),
        against_fixed if always else None,
        set_aside(against_fixed.verdict, reasons),
        Studied(stages=[_described(each) for each in stages]),
    )
    rule = ByStage(tuple(each.rule for each in stages), len(episodes.schema.observations))
    return Solution(None, Policy(history, rule, horizon), found, {"mismatch": int(bool(reasons))})


def _at_stage(given: Cases, rows: Array, stage: int, memory: Array, later: Array) -> Cases:
    """Return the decisions of one stage. Their columns are the whole history, less what merely repeats."""
    episodes, schema = given.episodes.select(rows), given.episodes.schema
    steps, reward = given.episodes.first_steps[rows] + stage, Column(schema.reward or "reward")
    past = [
        replace(column, name=f"{column.name} at stage {at + 1}")
        for at in range(given.episodes.lengths.max() - 1)
        for column in (*schema.observations, *schema.actions, reward)
    ]
    recorded = memory[steps]
    distinct = np.unique(np.nan_to_num(recorded[:: 1 + len(steps) // 2000], nan=np.inf), axis=1, return_index=True)[1]
    recorded[:, np.setdiff1d(np.arange(len(schema.observations), recorded.shape[1]), distinct)] = np.nan
    single = replace(
        episodes,
        schema=replace(schema, observations=(*schema.observations, Column("the stage"), *past)),
        lengths=np.ones(len(steps), dtype=np.int64),
        observations=recorded.repeat(2, axis=0),
        actions=given.episodes.actions[steps],
        rewards=given.episodes.rewards[steps] + later,
        propensities=None if given.episodes.propensities is None else given.episodes.propensities[steps],
    )
    return replace(given, episodes=single, declared=None if given.declared is None else given.declared[rows])


def _scores(valued: Valuation, taken: Array, residuals: Array) -> Array:
    """Return each row's doubly robust score for taking some action."""
    weights = (valued.cases.action == taken) / valued.fitted.assignment.of_taken
    return valued.fitted.held_out[np.arange(len(taken)), taken] + weights * residuals


def _checks(stages: list[Valuation]) -> list[Check]:
    """Give each check once: for the first stage that fails it, or else for the first stage."""
    found: dict[str, Check] = {}
    for number, valued in enumerate(stages, 1):
        for check in valued.checks():
            if check.name not in found or (found[check.name].passed and not check.passed):
                found[check.name] = check.but(detail=f"Stage {number}: {check.detail}")
    return list(found.values())


def _described(valued: Valuation) -> Stage:
    cases, told, level = valued.cases, Description(valued, None), valued.cases.settings.level
    both = {
        pair: valued.shown[:, pair[0]] & valued.shown[:, pair[1]]
        for pair in combinations(np.flatnonzero(valued.usable).tolist(), 2)
    }
    effects = []
    for (one, other), open_ in ((cases.pair(*pair), rows) for pair, rows in both.items() if valued.mean(rows) > 0.1):
        weight = open_ / valued.mean(open_)
        effect = valued.estimate([(one, weight), (other, -weight)]).value(level)
        effects.append(Effect(action=cases.names[one], versus=cases.names[other], **dict(effect)))
    shares = np.bincount(valued.chosen, valued.shares)
    return Stage(
        cases=valued.trial.sum(),
        shares={cases.names[at]: shares[at] for at in np.flatnonzero(shares)},
        effects=effects,
        modifiers=told.modifiers() if effects else {},
        policy_table=told.policy_table(),
    )
