"""The status quo, the advice, and the checks that stand in its way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rayca
from rayca.core.settings import MethodSettings
from rayca.evaluation.advice import advised
from rayca.evaluation.diagnostics import Replay
from rayca.evaluation.status_quo import status_quo
from rayca.metrics.scores import advice_regret, interval_score
from rayca.policies.imitation import Imitation
from rayca.protocols.findings import Check, Findings, Value
from tests.test_latent_fit import presses
from tests.test_sweep import rows
from tests.test_trust import limits

PASSED, FAILED = (Check(name="returns", passed=passed, detail="A reason.") for passed in (True, False))


def failed(summary):
    return {check["name"] for check in summary["checks"] if not check["passed"]}


def lives(lengths, ended, reward=1.0):
    """Episodes that earn the same at every step, and then end or are cut off."""
    steps = [
        {"episode": at, "action": "ab"[time % 2], "reward": reward, "terminated": end and time == length - 1}
        for at, (length, end) in enumerate(zip(lengths, ended, strict=True))
        for time in range(length)
    ]
    return rayca.read(pd.DataFrame(steps))


@pytest.mark.parametrize("level", [0.8, 0.9, 0.99])
def test_the_status_quo_of_whole_episodes_is_students_interval(level):
    episodes = rayca.read(rayca.collect("tiger", episodes=30, horizon=5))
    value, check = status_quo(episodes, 5, level)
    assert value.limits == pytest.approx(stats.ttest_1samp(episodes.returns, 0).confidence_interval(level))
    assert check is None


@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=2, max_size=20))
def test_cut_off_episodes_are_completed_as_kaplan_and_meier_do(drawn):
    lengths, ended = (np.array(each) for each in zip(*drawn, (8, True), strict=True))
    survival = stats.ecdf(stats.CensoredData.right_censored(lengths, ~ended)).sf
    assert status_quo(lives(lengths, ended), 8, 0.9)[0].estimate == pytest.approx(survival.evaluate(range(8)).sum())


def test_a_horizon_beyond_the_data_fails_a_check():
    value, check = status_quo(lives([4] * 6, [False] * 6), 10, 0.9)
    assert (value.estimate, check.passed) == (10, False)


@pytest.mark.parametrize(
    ("promise", "checks", "minimise", "advice"),
    [
        ((0.7, 0.8, 0.9), [PASSED], False, "adopt"),
        ((0.7, 0.8, 0.9), [PASSED], True, "keep"),
        ((0.1, 0.2, 0.3), [PASSED], False, "keep"),
        ((0.1, 0.2, 0.3), [PASSED], True, "adopt"),
        ((0.45, 0.7, 0.9), [PASSED], False, "test"),
        ((0.7, 0.8, 0.9), [PASSED, FAILED], False, "test"),
        ((0.1, 0.2, 0.3), [PASSED, FAILED], False, "test"),
        ((0.7, 0.8, 0.9), [], False, "test"),
        ((1.1, 1.2, 1.3), [PASSED], False, "test"),
        ((None, 0.8, None), [PASSED], False, "test"),
    ],
)
def test_only_a_sure_gain_from_a_checked_model_is_adopted(promise, checks, minimise, advice):
    today, (low, estimate, high) = rayca.read(presses(250, 250, 250, 250)), promise
    findings = Findings(policy=Value(estimate=estimate, low=low, high=high), checks=checks, verdict="recommend")
    found = advised(findings, today, lambda horizon: status_quo(today, horizon, 0.9), MethodSettings(minimise=minimise))
    assert found.advice == advice
    assert found.improvement.estimate == pytest.approx((estimate - 0.5) * (-1 if minimise else 1))
    assert (found.verdict == "recommend") == all(check.passed for check in found.checks)


def test_a_replay_passes_the_true_system_and_fails_another():
    def played(expert, seed):
        return rayca.read(rayca.collect("tiger", episodes=200, expert=expert, horizon=10, seed=seed))

    seen = played("noisy_good", 0)
    assert all(Replay("the log", seen, played("noisy_good", seed)).checks()[0].passed for seed in range(1, 11))
    assert not Replay("the log", seen, played("random", 1)).checks()[0].passed


def test_a_model_that_leaves_the_range_of_the_data_fails():
    frame, other = (rayca.collect("var", steps=3000, seed=seed) for seed in (0, 1))
    seen, name = rayca.read(frame), rayca.read(frame).schema.observations[0].name
    assert Replay("the data", seen, rayca.read(other)).ranges(seen).passed
    check = Replay("the data", seen, rayca.read(other.assign(**{name: 5 * other[name]}))).ranges(seen)
    assert not check.passed
    assert name in check.detail


def test_a_reward_that_never_varied_decides_nothing():
    summary = rayca.fit(presses(60, 0, 40, 0), presses(20, 0, 20, 0)).summary
    assert (summary["advice"], summary["verdict"]) == ("test", "undecided")
    assert any("never varied" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("offset", [0, 1e9])
def test_equal_arms_are_undecided_wherever_the_rewards_lie(offset):
    trial = presses(11, 9, 10, 10)
    summary = rayca.fit(trial=trial.assign(reward=trial["reward"] + offset)).summary
    assert (summary["advice"], summary["verdict"]) == ("test", "undecided")


def test_minimise_and_level_reach_the_summary_the_report_and_the_stored_policy(cli):
    presses(160, 40, 40, 160).to_csv("trial.csv", index=False)
    summary = cli("fit", "--trial", "trial.csv", "--minimise", "--level", 0.8, "--out", "out", "--json").json
    assert limits(summary["actions"]["B"]) == pytest.approx(stats.beta(41, 161).interval(0.8), abs=0.005)
    assert summary["improvement"]["estimate"] == pytest.approx(0.3, abs=0.01)
    assert summary["advice"] == "adopt"
    assert rayca.load("out").session().act({}) == "B"


@pytest.mark.usefixtures("no_baselines")
@pytest.mark.usefixtures("hurried")
def test_minimising_costs_over_many_steps_is_maximising_rewards():
    log, trial = (
        rayca.collect("tiger", episodes=count, expert=expert, horizon=10)
        for count, expert in ((2000, "random"), (200, None))
    )
    best = rayca.fit(log, trial, states=8).summary
    least = rayca.fit(*(each.assign(reward=-each["reward"]) for each in (log, trial)), minimise=True, states=8).summary
    assert least["policy"]["low"] < -best["policy"]["estimate"] < least["policy"]["high"] < 10
    assert least["status_quo"]["estimate"] == pytest.approx(-best["status_quo"]["estimate"])
    assert (best["advice"], least["advice"]) == ("adopt", "adopt")


@pytest.mark.usefixtures("no_baselines", "hurried")
def test_on_coin_flips_effects_cover_zero_and_nothing_is_adopted():
    found = [
        rayca.fit(
            rayca.collect("no-effect", episodes=500, expert="leaning", seed=seed),
            rayca.collect("no-effect", episodes=40, seed=seed + 100),
            seed=seed,
        ).summary
        for seed in range(6)
    ]
    assert np.mean([effect["low"] <= 0 <= effect["high"] for each in found for effect in each["effects"]]) >= 0.75
    assert "adopt" not in [each["advice"] for each in found]


@pytest.mark.usefixtures("brief")
def test_a_log_that_never_drops_the_pole_cannot_say_what_random_actions_earn():
    log = rayca.collect("cartpole-noisy-sd", episodes=10, expert="steady")
    summary = rayca.fit(log, unconfounded=True, updates=100, learner_steps=2000, ensemble=2).summary
    assert summary["advice"] != "adopt"
    assert "reward" in failed(summary)
    assert any("random actions earn is a guess" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("labels", [5, 500])
def test_imitation_repeats_a_rule_on_few_labels_or_many(labels):
    rng = np.random.default_rng(0)
    code, rule = rng.integers(labels, size=10_000), rng.permutation(labels) % 3
    table = pd.DataFrame({"obs_code": [f"c{each}" for each in code], "action": np.array([*"abc"])[rule[code]]})
    episodes = rayca.read(table.assign(reward=rng.random(len(code))))
    seen = episodes.observations[episodes.row_of_step]
    assert (Imitation(episodes, rng)(seen, seen, episodes.rewards, rng) == episodes.actions).all()


def test_a_sweep_judges_the_advice_by_the_true_task(tmp_path):
    settings = {"log_episodes": 2000, "trial_episodes": 2000, "test_episodes": 20_000}
    cases = [{"problem": name, "expert": name} for name in ("perfect_good", "perfect_bad")]
    config = {"task": "door", "settings": settings, "cases": cases, "metrics": ["yardsticks"], "seeds": 2}
    rayca.sweep(config, tmp_path, serial=True)
    good, bad = (rows(tmp_path).query(f"problem == '{case['problem']}'") for case in cases)
    assert (set(good["advice"]), set(good["status_quo_return"])) == ({"keep"}, {1})
    assert (set(bad["advice"]), set(bad["status_quo_return"]), set(bad["gain_adopted"])) == ({"adopt"}, {0}, {1})
    assert not rows(tmp_path)["wrongly_adopted"].any()
    assert list(bad["best_return"]) == pytest.approx([0.6, 0.6], abs=0.02)
    rayca.write_report(tmp_path)
    assert "0 of the 2 runs with no real gain,\nand it adopted 2 of 2 real" in (tmp_path / "report.html").read_text()
    assert [(tmp_path / "report_files" / name).exists() for name in ("covered.png", "return.png")] == [True, False]


@pytest.mark.usefixtures("no_baselines")
@pytest.mark.usefixtures("hurried")
def test_tables_do_not_advise_adopting_on_episodes_that_suit_another_model():
    def episodes(count, seed):
        rng = np.random.default_rng(seed)
        action = rng.integers(2, size=3 * count)
        columns = {"episode": np.arange(3 * count) // 3, "action": action, "obs": rng.normal(size=3 * count)}
        return pd.DataFrame(columns | {"reward": 1.0 * (rng.random(3 * count) < 0.1 + 0.8 * action)})

    files = episodes(200, 0), episodes(200, 1)
    labelled = rayca.fit(*(each.assign(obs=each["obs"] > 0) for each in files), method="augmented", states=3).summary
    binned = rayca.fit(*files, method="augmented", states=3).summary
    assert (labelled["advice"], binned["advice"]) == ("adopt", "test")
    assert [check["name"] for check in binned["checks"] if not check["passed"]] == ["family"]
    assert sum("--method effects" in warning for warning in binned["warnings"]) == 1


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_interval_score_is_least_for_the_true_quantiles(level):
    truths, critical = stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1]), stats.norm.ppf((1 + level) / 2)
    scores = [interval_score(-critical * times, critical * times, truths, level).mean() for times in (0.8, 1, 1.2, 2)]
    assert np.argmin(scores) == 1
    assert scores[1] == pytest.approx(4 * stats.norm.pdf(critical) / (1 - level), rel=0.01)


def test_every_stated_figure_and_the_advice_are_scored_against_the_truth(tmp_path):
    """Always `a` earns 0.5 + 0.1, as does `b`, and `c` 0.5. The expert earns 0.678, and the best policy 0.64."""
    run = {"task": "close-call(horizon=1)", "expert": "leaning", "log_episodes": 1000, "trial_episodes": 2000}
    config = {"settings": run | {"test_episodes": 100_000}, "metrics": ["figures"], "keep": True}
    rayca.sweep(config, tmp_path, serial=True)
    [row] = pd.read_parquet(tmp_path / "results").to_dict("records")
    found, truths = rayca.load(tmp_path, run=row["run_id"]).findings, {"a": 0.6, "b": 0.6, "c": 0.5}
    errors = [value.estimate - truths[name] for name, value in found.actions.items()]
    assert row["actions_bias"] == pytest.approx(np.mean(errors), abs=0.005)
    assert row["effects_bias"] == pytest.approx(2 * (errors[0] - errors[2]) / 3, abs=0.005)
    assert (row["status_quo_return"], row["return"]) == pytest.approx((0.678, 0.64), abs=0.006)
    assert row["bias"] == pytest.approx(found.policy.estimate - 0.64, abs=0.006)
    assert (row["advice"] != "adopt", row["advice_regret"]) == (True, 0)
    assert [advice_regret(gain, adopted) for gain in (2, -3) for adopted in (True, False)] == [0, 2, 3, 0]
    assert "effects bias" in Path(rayca.write_report(tmp_path)["report"]).read_text()
