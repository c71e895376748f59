"""Assessing a policy, planning its trial, and adding trials up."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.data.design.reuse import were_seen
from rayca.evaluation.off_policy import measured
from tests.test_formats import V1
from tests.test_sweep import rows


def clinic(count, seed, confounded=False):
    """The drug is worth 1 to those over 50, and -1 to the others. Today it goes to the strong."""
    rng = np.random.default_rng(seed)
    age, strength = rng.uniform(20, 80, count).round(1), rng.normal(size=count)
    drug = rng.normal(size=count) + 2 * confounded * strength > 0
    return treated(pd.DataFrame({"obs_age": age}), np.where(drug, "drug", "none"), strength)


def treated(cases, actions, strength):
    return cases.assign(action=actions, reward=strength + (actions == "drug") * np.sign(cases["obs_age"] - 50))


def tried(plan, count, seed):
    assigned = plan.predict(clinic(count, seed)[["obs_age"]])
    noise = np.random.default_rng([seed, 1]).normal(size=count)
    return treated(assigned[["obs_age", "propensity"]], assigned["recommended"].to_numpy(), noise)


def covers(value, truth):
    return value["low"] <= truth <= value["high"]


@pytest.fixture(scope="module")
def decision():
    return rayca.fit(clinic(4000, 0, confounded=True), clinic(200, 1))


@pytest.fixture(scope="module")
def wrong_tiger():
    """One plain fit takes the keeper's luck for its own."""
    log, trial = (
        rayca.collect("tiger", episodes=500, expert="very_good", horizon=10),
        rayca.collect("tiger", episodes=4, horizon=10),
    )
    return rayca.fit(log, trial, preset="single"), log, trial


@given(st.integers(0, 999), st.floats(0.2, 0.8))
def test_the_estimate_over_all_that_a_trial_can_do_is_the_policys_return_whatever_the_guesses(seed, chance):
    """Each of the eight courses of three steps stands for its own probability. Folds are whole copies of the eight."""
    rng, agrees = np.random.default_rng(seed), np.indices((2, 2, 2)).reshape(3, -1).T.repeat(4, axis=0).astype(bool)
    history = 2 ** np.arange(3) + np.cumsum(agrees * 2 ** np.arange(3), axis=1) - agrees * 2 ** np.arange(3)
    rewards, chances = rng.normal(size=(8, 2))[history, 1 * agrees], np.where(agrees, chance, 1 - chance)
    frame = pd.DataFrame({"episode": np.arange(96) // 3, "action": agrees.ravel(), "reward": rewards.ravel()})
    found = measured(
        rayca.read(frame), chances.ravel(), agrees.ravel(), rng.normal(size=(8, 2))[history.ravel()], np.zeros(2)
    )
    assert found.terms @ chances.prod(axis=1) / 4 == pytest.approx(rewards[-1].sum())


def test_a_planned_trial_measures_a_policy_whose_model_is_badly_wrong(wrong_tiger):
    fit = wrong_tiger[0]
    truth, plan = rayca.evaluate(fit.policy, "tiger", episodes=40_000, horizon=10)["return"], rayca.plan(fit)
    assert fit.summary["policy"]["estimate"] > truth + 50
    trials = (rayca.collect("tiger", episodes=200, horizon=10, policy=plan, seed=seed) for seed in range(30))
    found = [rayca.assess(fit, trial=each) for each in trials]
    assert sum(covers(each["policy"], truth) for each in found) >= 24
    assert {each["advice"] for each in found} == {"keep"}
    assert all(120 < each["effective_episodes"] < 180 for each in found)


def test_a_random_trial_of_many_steps_cannot_answer(wrong_tiger):
    found = rayca.assess(wrong_tiger[0], trial=rayca.collect("tiger", episodes=200, horizon=10, seed=5))
    assert (found["advice"], found["checks"][0]["passed"]) == ("test", False)
    assert "cannot answer" in found["checks"][0]["detail"]


def test_a_trial_of_one_policy_cannot_answer_for_another(decision):
    trial = treated(cases := clinic(500, 2)[["obs_age"]], np.where(cases["obs_age"] > 40, "drug", "none"), 0).assign(
        propensity=1
    )
    found = rayca.assess(decision, policy="drug: obs_age > 60", trial=trial)
    assert (found["advice"], "cannot answer" in found["checks"][0]["detail"]) == ("test", True)


def test_episodes_that_chose_the_policy_are_refused_in_any_file_or_order(wrong_tiger, decision, tmp_path):
    fit, log, trial = wrong_tiger
    trial.to_csv(tmp_path / "again.csv", index=False)
    fresh = rayca.collect("tiger", episodes=20, horizon=10, seed=9)
    for each in (tmp_path / "again.csv", log, [fresh, trial]):
        with pytest.raises(rayca.InputError, match="a fit saw these episodes"):
            rayca.assess(fit, trial=each)
    with pytest.raises(rayca.InputError, match="a fit saw these episodes"):
        rayca.assess(decision, trial=clinic(200, 1).sample(100, random_state=0))
    with pytest.raises(rayca.InputError, match="a fit saw these episodes"):
        rayca.assess(decision, policy=rayca.fit(trial=clinic(100, 7)), trial=clinic(100, 7))


@given(st.integers(0, 9999), st.sampled_from([2, 4, 50, 3000, 10**9]), st.integers(1, 400))
def test_fresh_episodes_are_not_taken_for_seen_ones_however_often_they_coincide(seed, kinds, count):
    old, new = (
        np.random.default_rng([seed, at]).integers(kinds, size=size, dtype=np.uint32)
        for at, size in enumerate((2000, count))
    )
    assert not were_seen(new, old)
    assert were_seen(old[700:900], old)


@pytest.mark.parametrize(
    ("rule", "truth"),
    [("drug", 0), ("none", 0), ("drug: obs_age > 65", 0.25), ("none: obs_age > 50; drug", -0.5), ("mine", 0.25)],
)
def test_a_rule_or_a_column_is_valued_by_the_model_and_by_a_trial(decision, rule, truth):
    log, trial = (
        each.assign(mine=np.where(each["obs_age"] > 65, "drug", "none"))
        for each in (clinic(4000, 3, True), clinic(4000, 4))
    )
    by_model, by_trial = rayca.assess(decision, policy=rule, log=log), rayca.assess(decision, policy=rule, trial=trial)
    assert (by_model["rests_on"], by_trial["rests_on"]) == ("the model", "the trial")
    assert covers(by_model["policy"], truth)
    assert by_model["advice"] != "adopt"
    assert by_trial["policy"]["estimate"] == pytest.approx(truth, abs=0.09)  # three standard errors
    assert truth == 0 or by_trial["advice"] == ("adopt" if truth > 0 else "keep")


def test_a_function_is_valued_as_its_rule_is(decision):
    found = [
        rayca.assess(decision, policy=each)
        for each in ("drug: obs_age > 65", lambda age: "drug" if age > 65 else "none")
    ]
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("pill: obs_age > 3", "is not a rule"),
        ("drug: age > 3", '"age" is not among'),
        ("mine", "If it is a column"),
        ("drug; none", "not clear"),
        ("no/fit", "no/fit"),
    ],
)
def test_a_bad_policy_gets_its_cause(decision, rule, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.assess(decision, policy=rule)


def test_with_no_new_data_the_fits_own_policy_has_the_fits_own_figures(decision):
    found = rayca.assess(decision)
    assert [found[key] for key in ("improvement", "advice")] == [
        decision.summary[key] for key in ("improvement", "advice")
    ]


def test_the_recorded_chances_are_the_real_ones_and_are_lowest_where_there_is_doubt(decision):
    plan, ages = rayca.plan(decision), np.repeat([22.0, 50.0], 20_000)
    assigned = plan.predict(pd.DataFrame({"obs_age": ages}))
    cells = assigned.groupby(["obs_age", "recommended"])["propensity"].agg(["mean", "size"])
    assert cells["mean"].to_numpy() == pytest.approx(cells["size"] / 20_000, abs=0.012)
    assert cells.loc[22.0, "mean"].max() > 0.8 > 0.6 > cells.loc[50.0, "mean"].max()


def test_a_planned_trial_is_narrower_than_a_random_one_and_settles_as_often_as_it_says(decision):
    plan = rayca.plan(decision, episodes=40)
    found = [rayca.assess(decision, trial=tried(plan, 40, seed)) for seed in range(10, 70)]
    assert np.mean([each["advice"] != "test" for each in found]) == pytest.approx(plan.summary["power"], abs=0.25)
    planned, at_random = (
        rayca.assess(decision, trial=each)["policy"] for each in (tried(plan, 3000, 5), clinic(3000, 5))
    )
    assert planned["high"] - planned["low"] < at_random["high"] - at_random["low"]


def test_a_plan_obeys_what_is_allowed_and_an_assessment_pays_the_costs():
    fit = rayca.fit(clinic(2000, 0, True), clinic(300, 1), allow={"drug": "obs_age < 65"}, cost={"drug": 0.4})
    trial = tried(rayca.plan(fit), 6000, 2)
    assert set(trial.query("obs_age >= 65")["action"]) == {"none"}
    assert set(trial.query("obs_age < 40")["action"]) == {"drug", "none"}
    found = rayca.assess(fit, policy="drug: 50 < obs_age < 65", trial=trial)
    assert found["policy"]["estimate"] == pytest.approx(0.25 * 0.6, abs=0.05)


def test_when_lower_is_better_a_lower_value_is_an_improvement():
    def costs(frame):
        return frame.assign(reward=-frame["reward"])

    fit = rayca.fit(costs(clinic(2000, 0, True)), costs(clinic(300, 1)), minimise=True)
    plan = rayca.plan(fit, episodes=1000)
    found = rayca.assess(fit, trial=costs(tried(plan, 1000, 2)))
    assert (found["advice"], found["policy"]["high"] < -0.3, found["improvement"]["low"] > 0.2) == ("adopt", True, True)
    assert (plan.summary["power"] > 0.9, plan.summary["trial_cost"]["estimate"] < 0) == (True, True)


@pytest.mark.usefixtures("brief")
@pytest.mark.usefixtures("hurried")
def test_a_plants_trial_keeps_within_the_actions_range_and_measures_its_controller():
    task = "random-plant(seed=1)"
    fit = rayca.fit(
        trial=rayca.collect(task, steps=1500),
        network="linear",
        lags=1,
        ensemble=2,
        learner_steps=150_000,
        use_graph=False,
        updates=300,
    )
    trial = rayca.collect(task, episodes=300, policy=rayca.plan(fit))
    actions, (low, high) = rayca.read(trial).actions, fit.model.action_range
    assert ((low <= actions) & (actions <= high)).all()
    assert (trial["propensity"] < 0.5).any()
    found, truth = rayca.assess(fit, trial=trial.round(4))["policy"], rayca.evaluate(fit, task, episodes=4000)["return"]
    assert found["estimate"] == pytest.approx(truth, abs=found["high"] - found["low"])
    assert found["high"] - found["low"] < abs(truth) / 2


def test_a_stored_plan_acts_with_numpy_alone_and_gives_each_chance(decision, tmp_path):
    rayca.plan(decision, out=tmp_path)
    program = (
        f"import sys, rayca; session = rayca.load({str(tmp_path)!r}).session(); session.act(50);"
        "print(0 < session.propensity < 1, {'ray', 'torch', 'numba', 'lightgbm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", "set()"]
    assert "The next trial" in (tmp_path / "report.html").read_text()


def test_a_fit_of_the_last_release_can_be_assessed_against_a_log(cli):
    shutil.copytree(V1 / "latent", "old")
    assert cli("assess", "old", "--json").status == 2  # it does not know today's practice
    cli("collect", "tiger", "--episodes", 200, "--horizon", rayca.load("old").policy.horizon, "--out", "log.csv")
    cli("collect", "tiger", "--episodes", 200, "--policy", "old", "--out", "new.csv")
    found = cli("assess", "old", "--trial", "new.csv", "--log", "log.csv", "--json").json
    assert (found["advice"], found["effective_episodes"]) == ("adopt", 200)
    assert "Fit again" in cli("plan", "old", "--out", "plan").err


def test_several_trials_add_up_and_one_given_twice_is_refused(cli):
    for seed in (1, 2):
        clinic(100, seed).to_csv(f"{seed}.csv", index=False)
    assert (
        cli("fit", "--trial", "1.csv", "--trial", "2.csv", "--out", "fit", "--json").json["data"]["trial_episodes"]
        == 200
    )
    assert "the same rows" in cli("fit", "--trial", "1.csv", "--trial", "1.csv", "--out", "fit").err
    assert "Choose another --out" in cli("plan", "fit", "--out", "fit").err


def test_planned_rounds_spend_the_same_budget_as_random_ones(tmp_path):
    run = {"task": "random-decision", "expert": "drawn", "log_episodes": 1000, "trial_episodes": 100}
    grid = {"rounds": [1, 3], "design": ["planned", "random"]}
    assert rayca.sweep({"settings": run, "grid": grid}, tmp_path, serial=True)["errors"] == {}
    found = rows(tmp_path).set_index(["rounds", "design"])
    assert set(found["episodes"]) == {1100}
    once, at_random, planned = (
        found.loc[each, "imagined_return"] for each in ((1, "planned"), (3, "random"), (3, "planned"))
    )
    assert once == at_random != planned


def test_a_collected_trial_of_one_decision_is_assessed_as_its_decisions_alone_are():
    task = "random-decision(seed=1)"
    fit = rayca.fit(rayca.collect(task, episodes=1000, expert="drawn"), rayca.collect(task, episodes=100))
    trial = rayca.collect(task, episodes=1000, policy=rayca.plan(fit), seed=5)
    assert len(trial) == 2000  # each decision is followed by a final observation
    said, alone = (rayca.assess(fit, trial=each) for each in (trial, trial.dropna(subset="action")))
    assert (said["episodes"], said["policy"]) == (1000, alone["policy"])
    assert said["policy"]["low"] < rayca.evaluate(fit, task, episodes=50_000)["return"] < said["policy"]["high"]
    with pytest.raises(rayca.InputError, match="is no action"):
        rayca.assess(fit, trial=trial.drop(index=2))


def test_the_command_reads_a_trial_of_one_decision_as_the_function_does(decision, cli):
    decision.save("fit")
    clinic(300, 7).assign(t=range(300)).to_csv("trial.csv", index=False)
    said = json.loads(cli("assess", "fit", "--trial", "trial.csv", "--json").out)
    assert (said["episodes"], said["policy"]) == (300, rayca.assess("fit", trial="trial.csv")["policy"])


@pytest.fixture(scope="module")
def open_plan():
    """The trial leaves it open which action is better, so the plan gives each to about half."""
    return rayca.plan(rayca.fit(trial=clinic(60, 1).assign(obs_age=50, reward=np.resize([0, 1, 1], 60))))


def test_each_person_gets_a_draw_of_their_own_and_keeps_it(open_plan):
    people = pd.DataFrame({"patient_id": np.arange(4000), "obs_age": 50})
    whole = open_plan.predict(people)
    drug = (whole["recommended"] == "drug").to_numpy()
    assert drug.mean() == pytest.approx(whole["propensity"][drug].mean(), abs=0.025)
    assert abs(np.corrcoef(drug[1:], drug[:-1])[0, 1]) < 0.05
    one_by_one = pd.concat([open_plan.predict(people[at : at + 1]) for at in range(40)])
    pd.testing.assert_frame_equal(one_by_one, whole[:40])
    renamed = people.sample(900, random_state=0).astype({"patient_id": str}).rename(columns={"patient_id": "who"})
    assert open_plan.predict(renamed, episode="who")["recommended"].equals(whole["recommended"][renamed.index])


def test_with_no_id_a_growing_file_keeps_its_draws_and_a_short_one_is_refused(open_plan):
    people = clinic(201, 3)[["obs_age"]]
    pd.testing.assert_frame_equal(open_plan.predict(people[:200]), open_plan.predict(people)[:200])
    with pytest.raises(rayca.InputError, match="--episode"):
        open_plan.predict(people[:1])
    with pytest.raises(rayca.InputError, match="on an earlier row too"):
        open_plan.predict(people.assign(id=7))
