"""The default fit of one decision."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import rayca
from tests.test_advice import failed
from tests.test_latent_fit import presses
from tests.test_trust import limits


def patients(count, seed, chosen=False):
    """The drug adds `x`. Doctors give it to those who are frail, which is not recorded."""
    rng = np.random.default_rng(seed)
    (x, z, frail, noise), other = rng.standard_normal((4, count)), rng.standard_normal((count, 6))
    treated = rng.random(count) < (special.expit(2 * frail) if chosen else 0.5)
    columns = {"obs_x": x, "obs_z": z, "obs_site": rng.choice(["a", "b", "c"], count)}
    frame = pd.DataFrame(other).add_prefix("obs_").assign(**columns, action=np.where(treated, "drug", "none"))
    return frame.assign(reward=z - frail + treated * x + 0.5 * noise)


def holds(value, truth):
    return value["low"] <= truth <= value["high"]


@pytest.fixture(scope="module")
def fitted():
    return rayca.fit(patients(6000, 0, chosen=True), patients(300, 1))


def test_a_confounded_log_and_a_trial_give_nearly_the_best_policy(fitted):
    fresh, summary = patients(20_000, 2), fitted.summary
    earned = (fresh["obs_x"] * (fitted.predict(fresh)["recommended"] == "drug")).mean()
    assert earned > 0.9 * stats.norm.pdf(0)
    assert holds(summary["policy"], earned)
    assert holds(summary["effects"][0], 0)
    assert not holds(summary["baselines"]["naive"]["effects"][0], 0)
    assert (summary["method"], summary["advice"], list(summary["modifiers"])) == ("effects", "adopt", ["obs_x"])


def test_subgroups_share_out_the_log_and_are_sorted_by_their_effect(fitted):
    groups, points = fitted.findings.subgroups, fitted.findings.by_benefit
    assert (sum(each.cases for each in groups), sum(each.trial_cases for each in groups)) == (6000, 300)
    assert (groups[0].action, groups[-1].action) == ("drug", "none")
    assert groups[0].effect.low > 0 > groups[-1].effect.high
    assert points[0].observed.high < 0 < points[-1].observed.low


def test_overruling_earns_what_it_says(fitted):
    fresh, rule = patients(50_000, 3, chosen=True), fitted.summary["overruling"]
    scored = fitted.predict(fresh)
    given_drug = np.where(fresh["action"] == "drug", scored["if_intended_drug"], scored["if_intended_none"]) == "drug"
    gain = (fresh["obs_x"] * (1 * given_drug - (fresh["action"] == "drug"))).mean()
    assert gain > 0.25
    assert holds(rule["improvement"], gain)


def test_a_stored_fit_acts_simulates_and_exports(fitted, tmp_path):
    fitted.save(tmp_path)
    stored, fresh = rayca.load(tmp_path), patients(50, 4)
    pd.testing.assert_frame_equal(stored.predict(fresh), fitted.predict(fresh))
    assert [stored.session().act(row) for _, row in fresh.iterrows()] == list(fitted.predict(fresh)["recommended"])
    values = [each["estimate"] for each in fitted.summary["actions"].values()]
    assert stored.model.action_values() == pytest.approx(values, abs=1e-3)
    assert any(rayca.make_env(stored, num_envs=3).reset(seed=0)[0].ravel())
    rayca.export(stored, tmp_path / "one.pomdp")
    assert rayca.solve(tmp_path / "one.pomdp")["value"] == pytest.approx(max(values), abs=1e-3)
    code = f"import rayca, sys; rayca.load({str(tmp_path)!r}).session().act(None); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"lightgbm", "torch", "ray", "sklearn"} & set(loaded)


def test_a_plain_trial_gives_welchs_interval():
    trial = patients(400, 0)[["action", "reward"]]
    arms = [rewards for _, rewards in trial.groupby("action")["reward"]]
    effect = rayca.fit(trial=trial).summary["effects"][0]
    assert effect["estimate"] == pytest.approx(arms[0].mean() - arms[1].mean(), abs=0.003)
    assert limits(effect) == pytest.approx(stats.ttest_ind(*arms, equal_var=False).confidence_interval(0.9), abs=0.015)


@pytest.mark.parametrize("flag", ["cluster", "domain"])
def test_assigned_clinics_give_the_t_test_of_their_means(flag):
    rng, clinic = np.random.default_rng(0), np.arange(2000) % 40
    trial = pd.DataFrame(
        {"clinic": clinic, "action": clinic % 2, "reward": rng.normal(size=40)[clinic] + rng.normal(size=2000)}
    )
    means = trial.groupby("clinic")["reward"].mean()
    expected = stats.ttest_ind(means[::2], means[1::2]).confidence_interval(0.9)
    assert limits(rayca.fit(trial=trial, **{flag: "clinic"}).summary["effects"][0]) == pytest.approx(expected, abs=0.05)


def test_known_chances_undo_an_assignment_that_no_column_shows():
    rng = np.random.default_rng(0)
    early = rng.random(6000) < 0.5
    chance = np.where(early, 0.8, 0.2)
    action = 1 * (rng.random(6000) < chance)
    trial = pd.DataFrame({"action": action, "reward": early + rng.normal(size=6000)})
    known = trial.assign(propensity=np.where(action, chance, 1 - chance))
    assert rayca.fit(trial=trial).summary["effects"][0]["high"] < -0.5
    for source in (known, rayca.read(known)):
        assert holds(rayca.fit(trial=source).summary["effects"][0], 0)
    with pytest.raises(rayca.InputError, match="is not a chance"):
        rayca.fit(trial=trial.assign(p=50), propensity="p")
    with pytest.raises(rayca.InputError, match="percentages"):
        rayca.fit(trial=trial.assign(propensity=50))


def test_recorded_confounders_are_adjusted_for():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 6))
    action = 1 * (rng.random(3000) < special.expit(0.6 * x.sum(axis=1)))
    log = pd.DataFrame(x).add_prefix("obs_").assign(action=action, reward=x.sum(axis=1) + rng.normal(size=3000))
    summary = rayca.fit(log, unconfounded=True).summary
    assert limits(summary["effects"][0]) == pytest.approx((0, 0), abs=0.2)
    assert summary["advice"] != "adopt"


def test_an_action_that_a_column_decides_fails_the_overlap_check():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 2000)
    log = pd.DataFrame({"obs": age, "action": 1 * (age >= 50), "reward": (age / 30) ** 3 + rng.normal(size=2000)})
    summary = rayca.fit(log, unconfounded=True).summary
    assert ("overlap" in failed(summary), summary["verdict"], summary["advice"]) == (True, "undecided", "test")
    assert holds(summary["effects"][0], 0)


def test_a_model_that_the_trial_contradicts_fails_the_agreement_check(monkeypatch):
    monkeypatch.setattr(
        "rayca.methods.effects.model.outcomes.Potential.means", lambda self, features, usual: usual.outcome
    )
    summary = rayca.fit(patients(4000, 0, chosen=True), patients(1000, 1)).summary
    assert "agreement" in failed(summary)
    assert summary["advice"] == "test"


@pytest.mark.parametrize("method", ["effects", "augmented"])
def test_an_arm_whose_few_rows_earned_nothing_is_not_chosen(method):
    rng, action = np.random.default_rng(0), np.repeat(["none", "mail", "call"], [2000, 2000, 5])
    reward = (rng.random(4005) < np.repeat([0.01, 0.04, 0], [2000, 2000, 5])) * rng.lognormal(4, 0.5, 4005)
    assert rayca.fit(trial=pd.DataFrame({"action": action, "reward": reward}), method=method).session().act() == "mail"


def test_an_inert_drug_keeps_a_rare_outcome_at_its_rate():
    def deaths(count, seed):
        return patients(count, seed).assign(reward=np.random.default_rng([seed, 1]).random(count) < 0.04)

    found = [rayca.fit(deaths(3000, seed), deaths(300, seed + 100), minimise=True).summary for seed in range(12)]
    assert np.mean([each["policy"]["estimate"] for each in found]) == pytest.approx(0.04, abs=0.006)
    assert np.mean([holds(each["policy"], 0.04) for each in found]) >= 0.8
    assert sum(each["advice"] == "adopt" for each in found) <= 1


def test_labels_gaps_counts_and_several_arms_are_used():
    rng = np.random.default_rng(0)
    kind, arm = rng.choice(["p", "q", "r"], 3000), rng.choice(list("pqrs"), 3000)
    level = np.where(rng.random(3000) < 0.3, np.nan, rng.normal(size=3000))
    best = np.where(np.isnan(level), "s", kind)
    trial = pd.DataFrame(
        {"obs_kind": kind, "obs_level": level, "action": arm, "reward": rng.poisson(1 + 3 * (arm == best))}
    )
    assert (rayca.fit(trial=trial).predict(trial)["recommended"] == best).mean() > 0.97


def test_costs_and_restrictions_reach_the_scored_file(cli):
    trial = patients(3000, 0)
    trial.to_csv("trial.csv", index=False)
    cases = patients(500, 1).drop(columns=["action", "reward"]).assign(id="007")
    cases.to_csv("cases.csv", index=False)
    terms = "--cost", "drug=0.5", "--allow", "drug: obs_site != 'c'"
    summary = cli("fit", "--trial", "trial.csv", *terms, "--out", "out", "--json").json
    assert cli("predict", "out", "cases.csv", "--out", "scored.csv", "--json").json["rows"] == 500
    scored = pd.read_csv("scored.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(scored[cases.columns], cases)
    treated = scored["recommended"] == "drug"
    assert not treated[cases["obs_site"] == "c"].any()
    assert (treated == (cases["obs_x"] > 0.5))[cases["obs_site"] != "c"].mean() > 0.95
    assert cases["obs_z"].between(scored["low_none"], scored["high_none"]).mean() > 0.6
    paid = trial["reward"] - 0.5 * (trial["action"] == "drug")
    assert summary["status_quo"]["estimate"] == pytest.approx(paid.mean())
    assert "Who benefits" in Path("out/report.html").read_text()


def test_a_cost_counts_against_an_action_when_minimising_too():
    trial = presses(100, 300, 200, 200)
    assert [rayca.fit(trial=trial, minimise=True, cost={"A": cost}).session().act() for cost in (0.1, 0.4)] == [
        "A",
        "B",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "C=1"}, 'there is no action "C"'),
        ({"cost": "A=dear"}, "give each action a number"),
        ({"allow": ["A: 1 > 0", "B: 1 > 0"]}, "every action is restricted"),
        ({"allow": {"A": "age > 3"}}, "not among the columns"),
        ({"cost": "A=1", "method": "augmented"}, "cannot take --cost"),
        ({"method": "effects", "horizon": 3}, "one decision an episode"),
    ],
)
def test_bad_terms_are_refused(options, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.fit(trial=presses(5, 5, 5, 5), **options)


def test_a_narrower_trial_is_used_and_a_different_population_is_a_mismatch():
    log, trial = patients(5000, 0, chosen=True), patients(500, 1).query("obs_z < 0.8 and obs_site != 'c'")
    summary = rayca.fit(log, trial).summary
    assert summary["verdict"] != "mismatch"
    assert summary["outside_trial"]["share"] == pytest.approx(1 - stats.norm.cdf(0.8) * 2 / 3, abs=0.03)
    assert '"obs_site" is "c"' in summary["outside_trial"]["who"]
    assert holds(summary["actions"]["none"], 0)
    assert rayca.fit(log, patients(20_000, 1).query("obs_z > 2")).summary["verdict"] == "mismatch"


def test_a_covariate_of_one_file_is_named_and_one_of_neither_is_refused():
    log, trial = patients(500, 0, chosen=True), patients(100, 1).drop(columns="obs_z")
    result = rayca.check(log, trial, obs="obs_x,obs_z")
    assert (list(result["data"]["observations"]), '"obs_z"' in result["warnings"][0]) == (["obs_x"], True)
    with pytest.raises(rayca.InputError, match='no column "obs_y"'):
        rayca.check(log, trial, obs="obs_x,obs_y")


def test_check_quotes_the_whole_files_means():
    log, trial = patients(5000, 0, chosen=True), patients(1000, 1)
    found = rayca.check(log, trial)["confounding"]
    means = [frame.groupby("action")["reward"].mean()[found["action"]] for frame in (log, trial)]
    assert [found["log_reward"], found["trial_reward"]] == pytest.approx(means)
    assert found["group"]["when"]


def test_only_its_name_chooses_the_tabular_model_and_its_fit_predicts():
    trial = pd.concat([presses(40, 10, 10, 40).assign(obs="x"), presses(10, 40, 40, 10).assign(obs="y")])
    tabular, default = rayca.fit(trial=trial, method="augmented"), rayca.fit(trial=trial, bins=8)
    assert (tabular.summary["method"], default.summary["method"]) == ("augmented", "effects")
    assert tabular.summary["policy_table"] == default.summary["policy_table"]
    assert list(tabular.predict(pd.DataFrame({"obs": ["x", "y"]}))["recommended"]) == ["A", "B"]
    assert "unlike any" in default.predict(pd.DataFrame({"obs": ["z"]})).attrs["warnings"][0]


ROW = st.tuples(st.sampled_from([None, 0.5, 2.0]), st.sampled_from("abc"), st.sampled_from([0.0, 1.0, -40.0]))


@settings(max_examples=40)
@given(st.lists(ROW, max_size=8), st.lists(ROW, min_size=1, max_size=8), st.booleans())
def test_any_tiny_files_give_ordered_values_and_no_adoption(log, trial, swapped):
    files = [pd.DataFrame(rows, columns=["obs", "action", "reward"]) if rows else None for rows in (log, trial)]
    said = rayca.fit(*files[:: -1 if swapped else 1]).findings
    for value in (said.policy, said.status_quo, said.improvement, *said.actions.values(), *said.effects):
        assert value.low - 1e-9 <= value.estimate <= value.high + 1e-9
    assert said.advice != "adopt"
