"""Intervals, bounds and verdicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rayca
from tests.test_latent_fit import presses
from tests.test_sweep import rows

LOG = presses(5400, 1600, 2400, 600)


def limits(value):
    return value["low"], value["high"]


def test_a_trial_alone_gives_the_beta_posterior_with_a_prior_at_the_datas_own_rate():
    actions, prior = rayca.fit(trial=presses(7, 3, 1, 9), method="augmented").summary["actions"], 2 * 9 / 22
    assert limits(actions["A"]) == pytest.approx(stats.beta(7 + prior, 5 - prior).interval(0.9), abs=0.015)
    assert limits(actions["B"]) == pytest.approx(stats.beta(1 + prior, 11 - prior).interval(0.9), abs=0.015)


def test_with_a_large_log_the_posterior_is_the_trials_cut_to_the_bounds():
    chance = np.linspace(0.24, 0.94, 10_000)
    prior = stats.beta(2 * 0.78, 2 * 0.22).pdf((chance - 0.24) / 0.7 * 0.9998 + 0.0001)
    cumulative = np.cumsum(prior * chance**2 * (1 - chance) ** 8)
    expected = chance[np.searchsorted(cumulative / cumulative[-1], [0.05, 0.95])]
    found = rayca.fit(LOG, presses(5, 5, 2, 8), method="augmented").summary["actions"]["B"]
    assert limits(found) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("method", ["effects", "augmented"])
def test_a_log_alone_gives_the_bounds_of_appendix_b_and_decides_nothing(method):
    summary = rayca.fit(LOG, method=method).summary
    assert limits(summary["bounds"]["A"]) == pytest.approx((0.54, 0.84))
    assert limits(summary["bounds"]["B"]) == pytest.approx((0.24, 0.94))
    assert limits(summary["effects"][0]) == pytest.approx((-0.4, 0.6))
    assert summary["verdict"] == "undecided"


def test_a_reward_that_ends_an_episode_comes_once_in_the_bounds():
    """Half the episodes wait twice and are cured. The others operate at once, and could have met either end."""
    waiting = {"t": [0, 1], "action": "wait", "reward": [0, 1], "terminated": [False, True]}
    operating = {"t": [0], "action": "operate", "reward": [-1], "terminated": [True]}
    log = pd.concat([pd.DataFrame({"episode": at} | each) for at, each in enumerate([waiting, operating] * 20)])
    assert limits(rayca.check(log)["bounds"]["wait"]) == pytest.approx((0, 1))
    log["reward"] = (log["t"] == 0) * (log["action"] == "wait")  # each step could pay 1, and an end pays nothing more
    assert limits(rayca.check(log)["bounds"]["operate"]) == pytest.approx((0, 1))


def test_nothing_but_successes_does_not_rule_failure_out():
    assert limits(rayca.check(presses(60, 0, 40, 0))["bounds"]["A"]) == pytest.approx((0.6, 1))
    found = rayca.fit(trial=presses(2, 0, 2, 0), method="augmented").summary["actions"]["A"]
    assert limits(found) == pytest.approx(stats.beta(2 + 5 / 3, 1 / 3).interval(0.9), abs=0.02)
    exact = stats.binomtest(2, 2).proportion_ci(0.9)
    assert limits(rayca.fit(trial=presses(2, 0, 2, 0)).summary["actions"]["A"]) == pytest.approx(exact, abs=0.03)


def test_bounds_over_many_steps_hold_the_true_values():
    bounds = rayca.check(rayca.collect("tiger", episodes=2000, expert="noisy_good", horizon=3))["bounds"]
    for name, truth in {"listen": -3, "open_left": -135, "open_right": -135}.items():
        assert -300 <= bounds[name]["low"] <= truth <= bounds[name]["high"] <= 30


def test_an_undecided_trial_is_settled_by_about_as_many_more_episodes_as_it_asks_for():
    small = rayca.fit(trial=presses(12, 8, 9, 11)).summary
    assert small["verdict"] == "undecided"
    times = 1 + small["more_trial_episodes"] / 40
    verdicts = [
        rayca.fit(trial=presses(*(round(share * times * n) for n in (12, 8, 9, 11)))).summary["verdict"]
        for share in (0.5, 1.2)
    ]
    assert verdicts == ["undecided", "recommend"]


def test_a_trial_outside_the_bounds_is_a_mismatch_and_is_answered_alone(cli):
    LOG.to_csv("log.csv", index=False)
    presses(10, 90, 50, 50).to_csv("trial.csv", index=False)
    files = "--log", "log.csv", "--trial", "trial.csv"
    summary, checked = cli("fit", *files, "--out", "out", "--json").json, cli("check", *files, "--json").json
    assert (summary["verdict"], checked["compatible"], checked["episodes"]) == ("mismatch", False, 10_200)
    assert 'After "A"' in summary["mismatches"][0]
    assert summary["actions"] == summary["baselines"]["no-obs"]["actions"]
    assert "Confounding: yes" in cli("check", *files).out


def test_to_the_tabular_model_other_first_observations_are_a_mismatch():
    log, trial = LOG.assign(obs=np.resize(["old", "young"], len(LOG))), presses(30, 20, 20, 30).assign(obs="young")
    assert rayca.fit(log, trial, method="augmented").summary["mismatches"][0].startswith('At the start, "obs" is')


def test_intervals_cover_a_truth_that_lies_inside_the_bounds(tmp_path):
    grid = {"expert": ["noisy_good", "random", "strong_bad_bias"]}
    rayca.sweep(
        {"task": "door", "settings": {"log_episodes": 512, "trial_episodes": 64}, "grid": grid, "seeds": 30},
        tmp_path,
        serial=True,
    )
    assert rows(tmp_path)["covered"].mean() >= 0.8
    assert rows(tmp_path)["mismatch"].mean() <= 0.05


@pytest.mark.usefixtures("hurried")
def test_the_default_is_not_fooled_by_an_expert_who_is_never_wrong():
    fitted = rayca.fit(rayca.collect("tiger", episodes=2048, expert="very_good"), rayca.collect("tiger", episodes=32))
    truth, value = rayca.evaluate(fitted, "tiger", episodes=20_000)["return"], fitted.summary["policy"]
    assert truth > 70
    assert value["low"] < truth < value["high"]
    assert fitted.summary["verdict"] == "recommend"
    assert fitted.summary["baselines"]["naive"]["policy"]["low"] > truth


@pytest.mark.usefixtures("no_baselines")
def test_a_policy_that_the_trial_never_follows_is_not_adopted():
    """The drug does nothing. The log gives it to the strong, and the trial tried only the other two actions."""
    rng = np.random.default_rng(0)

    def patients(count, choose):
        strong = rng.random(3 * count) < 0.3  # anew at each step, so that no model can tell strength from the drug
        table = {
            "episode": np.arange(3 * count) // 3,
            "action": choose(strong, rng.choice(["rest", "walk"], 3 * count)),
        }
        return pd.DataFrame(table | {"reward": 1 * (rng.random(3 * count) < np.where(strong, 0.9, 0.1))})

    log = patients(2000, lambda strong, other: np.where(strong, "drug", other))
    fitted = rayca.fit(log, patients(40, lambda strong, other: other), states=2)
    assert (fitted.session().act(), fitted.findings.advice) == ("drug", "test")
    assert [check.passed for check in fitted.findings.checks if check.name == "trial"] == [False]


@pytest.mark.parametrize(("seed", "minimise"), [(5, False), (25, True)])
@pytest.mark.usefixtures("no_baselines")
def test_a_lucky_trial_does_not_get_a_confounded_log_with_no_effect_adopted(seed, minimise):
    """On these seeds the model promises a gain, and the trial bears it out by luck."""
    task = "no-effect(rewards='confounded')"
    files = rayca.collect(task, episodes=1000, expert="leaning", seed=seed), rayca.collect(task, episodes=50, seed=seed)
    files = [each.assign(reward=each["reward"] * (-1 if minimise else 1)) for each in files]
    found = rayca.fit(*files, seed=seed, minimise=minimise).findings
    assert (found.improvement.estimate > 0, found.advice) == (True, "test")
    assert [check.name for check in found.checks if not check.passed] == ["trial"] * (found.improvement.low > 0)


def test_on_real_data_the_log_narrows_the_interval_and_a_spoilt_log_is_noticed(public_data, tmp_path):
    file, columns = public_data / "wsc" / "everyone.csv", {"action": "training", "reward": "passed"}
    settings = {"preference": "preferred", "trial_episodes": 20}
    config = {"data": {"trial": file, "obs": "preferred", **columns}, "settings": settings, "seeds": 40}
    rayca.sweep(config, tmp_path, serial=True, method=["augmented", "no-obs"])
    both, alone = rows(tmp_path).groupby("method")[["effect_width", "effect_error"]].mean().to_numpy()
    assert (both < alone).all()
    study, noticed = pd.read_csv(file), []
    for seed in range(1000, 1100):
        trial = study.sample(200, random_state=seed)
        log = study.drop(trial.index).query("training == preferred")
        spoilt = log.assign(passed=log["passed"].mask(log["training"] == "vocab", 1))
        noticed.append(not rayca.check(spoilt, trial, **columns)["compatible"])
    assert np.mean(noticed) >= 0.95
