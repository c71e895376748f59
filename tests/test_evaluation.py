"""The shared path from fits to values: estimates, folds, the doubly robust correction, selection and checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rayca
from rayca import testing
from rayca.core.settings import MethodSettings
from rayca.core.types import stream
from rayca.evaluation.cross_fitting import MODEL_FREE, CrossFit
from rayca.evaluation.doubly_robust import STUDY
from rayca.evaluation.estimate import Estimate, Influence
from rayca.evaluation.model_based import in_ensemble
from rayca.evaluation.selection import drawn_in, select
from rayca.evaluation.splits import folds
from rayca.evaluation.verdict import estimates
from rayca.policies.model_free import always, model_free
from rayca.policies.terms import Terms
from rayca.protocols.findings import Check, Checked, Estimates, Findings, Provenance, Value
from rayca.simulation.rollout import rollout
from rayca.tasks import make_task
from rayca.tasks.tables import true_pomdp

SEEDS, LEVELS = st.integers(0, 999), st.sampled_from([0.8, 0.9, 0.99])
FAMILY = "examples.family.linear_family:Linear"


@given(SEEDS, st.integers(2, 30), st.integers(2, 30), LEVELS)
def test_a_difference_is_paired_where_the_units_are_shared_and_welchs_where_not(seed, count, other, level):
    rng = np.random.default_rng(seed)
    one, twin, apart = rng.normal(size=count), rng.normal(size=count), rng.normal(0, 3, other)
    paired, unpaired = (
        Estimate.mean_of(one, "ours") - Estimate.mean_of(*each) for each in ((twin, "ours"), (apart, "theirs"))
    )
    assert paired.value(level).limits == pytest.approx(stats.ttest_rel(one, twin).confidence_interval(level))
    welch = stats.ttest_ind(one, apart, equal_var=False)
    assert unpaired.value(level).limits == pytest.approx(welch.confidence_interval(level))
    assert unpaired.clearly_not_zero(1 - level) == (welch.pvalue < 1 - level)


@given(SEEDS, st.integers(2, 10), st.integers(1, 5))
def test_equal_clusters_count_as_their_means(seed, count, size):
    values = np.random.default_rng(seed).normal(size=(count, size))
    found = Estimate.mean_of(values.ravel(), "clusters", np.arange(count).repeat(size))
    assert found.value(0.9).limits == pytest.approx(stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval(0.9))


def test_an_ensemble_covers_one_more_model_as_often_as_it_says():
    draws = np.random.default_rng(0).normal(size=(2000, 5))
    limits = np.array([in_ensemble(each).value(0.9).limits for each in draws[:, 1:]])
    assert ((limits[:, 0] < draws[:, 0]) & (draws[:, 0] < limits[:, 1])).mean() == pytest.approx(0.9, abs=0.02)


@given(SEEDS, st.integers(2, 5), st.integers(5, 40), st.integers(5, 40))
def test_folds_keep_clusters_whole_and_share_out_log_and_trial(seed, count, logged, tried):
    episodes = rayca.read(rayca.collect("door", episodes=2 * (logged + tried)))
    units = np.arange(len(episodes)) // 2
    fold = folds(replace(episodes, clusters=units, confounded=units < logged), count, np.random.default_rng(seed))
    assert (fold[::2] == fold[1::2]).all()
    assert all(np.ptp(np.bincount(each, minlength=count)) <= 1 for each in np.split(fold[::2], [logged]))


def independent(means, error):
    return [
        Estimate(mean, {STUDY: Influence(error * own)}) for mean, own in zip(means, np.eye(len(means)), strict=True)
    ]


@pytest.mark.parametrize(("error", "winner"), [(0.1, 1), (3, 0)])
def test_a_precise_trial_overrules_the_model_and_a_noisy_one_does_not(error, winner):
    assert select(np.array([1.0, 0, 0]), independent([0.4, 0.6, 0], error)) == winner


def garden(growth):
    """Water makes a plant ripe with this chance, and a ripe plant pays. Resting keeps a ripe one more often."""
    return true_pomdp(
        actions=["rest", "water"],
        observations=["green", "ripe"],
        initial=np.array([1.0, 0]),
        transition=np.array([[[0.9, 0.1], [0.2, 0.8]], [[1 - growth, growth], [0.6, 0.4]]]),
        sensor=np.eye(2),
        reward_on_arrival=np.array([0, 1]),
        horizon=8,
    )


def evaluated(model, count, seed):
    truth = garden(0.5)
    trial = rollout(
        truth, lambda state, *rest: rest[-1].integers(2, size=(count, 1)) * 1.0, count, stream(seed, "data")
    )
    return CrossFit(trial, truth.alphabet.actions, 8, MethodSettings(), seed).evaluated([model] * 4, {})


def test_the_trial_corrects_a_model_that_has_a_delayed_effect_wrong_and_fails_it():
    truth, wrong = garden(0.5).action_values(), garden(0.25)
    assert wrong.action_values()[1] < truth[1] - 1
    found = evaluated(wrong, 2000, 0).findings
    left = np.array([each.estimate for each in found.actions.values()]) - truth
    assert np.abs(left).max() < (truth[1] - wrong.action_values()[1]) / 3  # what stays is of the second order
    assert [check.name for check in found.checks if not check.passed] == ["returns", "effects"]
    best = np.array([[0.5, 0.5], [0.2, 0.8]])  # water while green, and rest while ripe
    earned = sum(np.linalg.matrix_power(best, steps)[0, 1] for steps in range(1, 9))
    assert found.chosen["policy"] == MODEL_FREE
    assert found.policy.low < earned < found.policy.high


def test_intervals_cover_as_they_say_and_a_right_model_passes_its_checks(monkeypatch):
    monkeypatch.setattr("rayca.evaluation.cross_fitting._PLAYED_STEPS", 3000)
    monkeypatch.setattr("rayca.evaluation.diagnostics._REPLAYED_STEPS", 2000)
    truth = garden(0.5).action_values()
    found = [evaluated(garden(0.5), 60, seed).findings for seed in range(40)]
    stated = np.array([[(it.low, it.estimate, it.high) for it in each.actions.values()] for each in found])
    assert ((stated[..., 0] < truth) & (truth < stated[..., 2])).mean() >= 0.82
    assert np.ptp(stated, axis=2).mean() < 1.5 * 2 * 1.645 * (stated[..., 1] - truth).std()
    assert sum(not check.passed for each in found for check in each.checks) <= 1


@pytest.mark.usefixtures("brief")
def test_the_luck_that_wins_a_choice_among_equals_is_not_stated_as_value():
    """Five actions toss one coin. Valued where it was chosen, the winner would seem 1.2 standard errors better."""
    even, paid = np.full(2, 0.5), np.array([0, 1])
    coin = true_pomdp(
        actions=[*"abcde"], initial=even, transition=np.tile(even, (5, 2, 1)), reward_on_arrival=paid, horizon=2
    )
    errors = []
    for seed in range(50):
        trial = rollout(coin, lambda *seen: seen[-1].integers(5, size=(100, 1)) * 1.0, 100, stream(seed, "data"))
        found = CrossFit(trial, coin.alphabet.actions, 2, MethodSettings(), seed).evaluated([coin] * 4, {})
        errors.append(
            [found.findings.policy.estimate - 1, max(it.estimate for it in found.findings.actions.values()) - 1]
        )
    stated, flattered = np.mean(errors, axis=0)
    assert abs(stated) < flattered / 2


def test_a_trial_at_one_clinic_is_valued_and_a_proposal_may_have_any_name():
    truth, rng = garden(0.5), stream(0, "data")
    episodes = rollout(truth, lambda *seen: rng.integers(2, size=(60, 1)) * 1.0, 60, rng)
    episodes = replace(episodes, confounded=np.arange(60) < 40, clusters=np.arange(60).clip(max=40))
    terms = Terms((), np.zeros(2), (None, None), 1)
    resting = always(model_free(episodes, truth.alphabet.actions, terms, 8).filter, terms, 8, 0)
    found = CrossFit(episodes, truth.alphabet.actions, 8, MethodSettings(), 0).evaluated(
        [truth] * 4, {"fixed": resting}
    )
    assert found.policy.session().act("green") == "water"


def test_with_no_model_a_trial_shows_that_an_action_which_pays_now_costs_more_later():
    """Borrowing pays 1 now, and a hidden debt takes 2 back over the following days."""
    rng, days = np.random.default_rng(0), 12
    borrowed, debt, rewards = rng.integers(2, size=(days, 300)), np.zeros(300), []
    for today in borrowed:
        rewards.append(today - 0.6 * debt + rng.normal(0, 0.5, 300))
        debt = 0.7 * debt + today
    table = {
        "episode": np.arange(300).repeat(days),
        "action": borrowed.T.ravel(),
        "reward": np.transpose(rewards).ravel(),
    }
    trial = rayca.read(pd.DataFrame(table))
    session = model_free(trial, np.array([[0.0], [1]]), Terms((), np.zeros(2), (None, None), 1), days).session()
    taken = [session.act(None, 0.0) for _ in range(days)]
    assert (taken[:8], taken[-1]) == ([0] * 8, 1)  # on the last day nothing is paid back


def test_an_estimate_that_noise_carries_past_the_possible_is_stated_at_its_edge():
    found = estimates(Estimate.allowance(1) - 0.5, {"far": Estimate.allowance(1) - 5}, 0.9, (0, 10))
    assert (found.policy.estimate, found.policy.high) == pytest.approx((0, stats.norm.ppf(0.95) - 0.5))
    assert found.actions["far"].estimate == -5  # that is a fault, and must show


def test_parts_of_findings_join_by_adding_up_their_notes():
    checks = [Check(name=name, passed=True, detail="") for name in "ab"]
    found = Findings.of(
        Findings(policy=Value(estimate=1), checks=checks[:1], warnings=["first"], chosen={"states": 2}),
        Estimates(meaning="both"),
        None,
        Checked(checks=checks, warnings=["second"]),
        Provenance(chosen={"policy": "fixed"}),
    )
    assert (found.policy.estimate, found.meaning, found.warnings) == (1, "both", ("first", "second"))
    assert (found.checks, found.chosen) == (tuple(checks), {"states": 2, "policy": "fixed"})


def test_a_family_of_ones_own_gets_intervals_checks_advice_a_plan_and_an_assessment():
    fit = rayca.fit(trial=rayca.collect("nudges", episodes=400), method=FAMILY)
    found, truth = fit.findings, rayca.evaluate(fit, "nudges", episodes=20_000)["return"]
    assert truth > 1.9
    assert found.policy.low < truth < found.policy.high
    assert (found.advice, {"returns", "effects", "support"} <= {check.name for check in found.checks}) == (
        "adopt",
        True,
    )
    plan = rayca.plan(fit)
    measured = rayca.assess(fit, trial=rayca.collect("nudges", episodes=300, policy=plan, seed=1))
    assert measured["policy"]["low"] < truth < measured["policy"]["high"]
    assert (measured["advice"], plan.summary["power"] > 0.5) == ("adopt", True)
    testing.check_method(FAMILY, "ward", trial_episodes=30)


def test_a_log_that_fools_the_model_does_not_fool_the_answer(monkeypatch):
    """The coach nudges the keen. Always nudging loses 2.36 against never, and nudging at home gains 2.1."""
    log, trial = rayca.collect("nudges", episodes=1000, expert="coach"), rayca.collect("nudges", episodes=100)
    monkeypatch.setattr("rayca.methods.sequence.model.echoes._ROWS_PER_SLOPE", np.inf)  # so that it is fooled
    fit = rayca.fit(log, trial, states=2, updates=300)
    found, [effect] = fit.findings, fit.findings.effects
    assert found.method == "sequence"
    assert rayca.evaluate(fit, "nudges", episodes=20_000)["return"] > 1.6
    assert effect.low < 2.36 < effect.high
    assert found.baselines["naive"].effects[0].high < -5
    assert any("no help" in each and "effects wrong" in each for each in found.warnings)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_sequence_problem_has_a_policy_that_beats_chance(seed):
    task = make_task("random-sequence(seed=SEED)", seed)
    testing.check_task(task.name)
    ways = task.random, task.best
    at_random, best = (rollout(task.simulator, each, 3000, stream(0, "test")).returns.mean() for each in ways)
    assert best > at_random


@pytest.mark.parametrize("spread", [0, 1, 10])
def test_the_values_of_many_fixed_actions_are_drawn_in_as_far_as_bayes_would(spread):
    rng = np.random.default_rng(0)
    truth, parts = spread * rng.normal(size=(4000, 1)), 2 * rng.normal(size=(4000, 4))  # whose mean errs by 1
    by_fold = 7 + truth + (parts.sum(axis=1, keepdims=True) - parts) / 3
    slope = np.polyfit(by_fold.mean(axis=1), drawn_in(by_fold).mean(axis=1), 1)[0]
    assert slope == pytest.approx(spread**2 / (spread**2 + 1), abs=0.05)
    assert drawn_in(by_fold).mean() == pytest.approx(by_fold.mean())
