"""A roll-out: its sessions, their record, and the interval that holds at every look."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.evaluation.sequential import Scores
from tests.studies import holds
from tests.test_formats import V1
from tests.test_next_trial import clinic
from tests.test_study_kinds import STAGES, two_stages


@pytest.fixture(scope="module")
def plan():
    return rayca.plan(rayca.fit(clinic(2000, 0, confounded=True), clinic(200, 1)), roll_out=True)


def rolled_out(plan, count, seed, effect=1.0):
    """Today half get the drug, whatever their age. So the policy gains about half of `effect`."""
    rng = np.random.default_rng(seed)
    rows = plan.predict(
        pd.DataFrame({"episode": seed * 10**6 + np.arange(count), "obs_age": rng.uniform(20, 80, count)})
    )
    action = rows.pop("recommended").fillna(pd.Series(rng.choice(["drug", "none"], count)))
    return rows.assign(
        action=action, reward=rng.normal(size=count) + effect * (action == "drug") * np.sign(rows["obs_age"] - 50)
    )


@given(st.integers(0, 9999))
def test_over_all_flips_of_the_coin_a_bet_against_the_truth_gains_nothing_whatever_the_guesses(seed):
    rng = np.random.default_rng(seed)
    today, features = rng.uniform(0, 0.7, 6) ** 3, rng.normal(size=(6, 2))
    flips = np.array(list(product([False, True], repeat=6)))
    games = [Scores.of(today + 0.3 * arms, arms, features, (0, 1), 0.1) for arms in flips]
    for side in (1, -1):
        assert np.mean([np.exp(each.log_capital(0.3, side)) for each in games]) == pytest.approx(1)


def test_a_gain_is_adopted_and_harm_is_stopped(plan, tmp_path):
    early, late = (
        rayca.assess(plan, trial=rolled_out(plan, 600, 1)[:count], out=tmp_path / "page.html") for count in (10, 600)
    )
    assert (early["advice"], early["episodes_left"] > 0) == ("test", True)
    assert (late["advice"], late["episodes_left"], holds(late["improvement"], 0.48)) == ("adopt", 0, True)
    assert "Adopt the policy" in (tmp_path / "page.html").read_text()
    assert rayca.assess(plan, trial=rolled_out(plan, 200, 2, effect=-2))["advice"] == "keep"


def test_a_lost_arm_or_arms_in_blocks_fail_a_check_and_a_sorted_file_does_not(plan):
    rows = rolled_out(plan, 600, 1)
    lost = rows[(rows["arm"] == "today") | (rows["reward"] > 0.5)]
    blocks = rows.sort_values("arm").assign(episode=np.arange(600))
    for broken, name in ((lost, "ratio"), (blocks, "order")):
        found = rayca.assess(plan, trial=broken)
        assert (found["advice"], [it["name"] for it in found["checks"] if not it["passed"]]) == ("test", [name])
    assert rayca.assess(plan, trial=rows.sort_values("arm")) == rayca.assess(plan, trial=rows)


def test_good_news_that_comes_sooner_is_not_taken_for_a_gain(plan):
    rows = rolled_out(plan, 1500, 3, effect=0)
    waiting = (rows.index > 300) & (rows["arm"] == "policy") & (rows["reward"] < 0)
    found = rayca.assess(plan, trial=rows.assign(reward=rows["reward"].mask(waiting)))
    assert (found["advice"], found["unfinished"], holds(found["improvement"], 0)) == ("test", waiting.sum(), True)
    one_lost = rolled_out(plan, 600, 1).assign(reward=lambda it: it["reward"].mask(it.index == 5))
    assert rayca.assess(plan, trial=one_lost)["advice"] == "adopt"


def test_inputs_that_leave_the_fits_data_are_named(plan):
    rows = rolled_out(plan, 200, 1).assign(obs_age=lambda it: it["obs_age"].mask(it.index >= 150, 500))
    assert rayca.assess(plan, trial=rows)["drifted"] == {"obs_age": {"all": 0.25, "latest": 1}}


def test_a_roll_outs_file_is_never_taken_for_a_random_trial(plan):
    rows = rolled_out(plan, 400, 1)
    with pytest.raises(rayca.InputError, match="file of a roll-out"):
        rayca.assess(plan, policy="drug", trial=rows)
    with pytest.raises(rayca.InputError, match='no column "arm"'):
        rayca.assess(plan, trial=rows.drop(columns="arm"))
    said = rayca.fit(trial=[clinic(200, 1), rows]).summary
    assert (said["data"]["log_episodes"], holds(said["effects"][0], 0)) == ((rows["arm"] == "today").sum(), True)


def test_sessions_keep_a_record_through_restarts_that_assess_and_fit_read_as_it_is(cli):
    rayca.fit(trial=two_stages(600, 0), out="fit", **STAGES)
    assert cli("plan", "fit", "--roll-out", "--episodes", 200, "--out", "plan", "--json").json["power"] > 0.5
    policy, rng, totals = rayca.load("plan/policy.zip"), np.random.default_rng(0), {"policy": [], "today": []}
    for number in range(150):
        (age, middle, noise), done = rng.normal(size=3), []
        for seen, usual in (({"age": age, "middle": None}, "pill"), ({"age": age, "middle": middle}, "add")):
            session = policy.session(episode=f"=p{number}", record="record.csv")  # each step is after a restart
            assert session.steps == len(done)
            done.append(session.act(seen, 0))
            assert (done[-1] is None) == (session.arm == "today")
            if done[-1] is None:
                session.took(usual)
        if number < 149:
            totals[session.arm].append(age + (done[0] == "talk") - (done[1] == "switch") * middle + noise / 2)
            policy.session(episode=f"=p{number}", record="record.csv").end(totals[session.arm][-1])
    found = cli("assess", "plan", "--trial", "record.csv", "--json").json
    assert (found["advice"], found["episodes"], found["unfinished"], found["warnings"]) == ("adopt", 150, 1, [])
    assert found["policy"]["estimate"] == pytest.approx(np.mean(totals["policy"]))
    assert "\n=" not in Path("record.csv").read_text()
    read = cli("check", "--trial", "record.csv", "--obs", "age,middle", "--reward", "y", "--json").json["data"]
    assert (read["steps"], read["log_episodes"] - len(totals["today"]) in (0, 1)) == (299, True)
    with pytest.raises(rayca.InputError, match="has ended"):
        policy.session(episode="=p0", record="record.csv").act(None)


def test_a_restarted_session_remembers_and_half_a_row_is_dropped(tmp_path):
    policy, file = rayca.load(V1 / "latent"), tmp_path / "record.csv"
    assert policy.session(episode=7, record=file).act("roar_left") == "listen"
    file.write_text(file.read_text() + "8,0,roar_l")
    assert policy.session(episode=7, record=file).act("roar_left", -1) == "open_right"
    assert rayca.read(file).rewards.tolist() == [-1]
    (tmp_path / "mine.csv").write_text("a,b\n1,2")
    with pytest.raises(rayca.InputError, match="not a record"):
        policy.session(episode=7, record=tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "a,b\n1,2"


def test_a_simulated_roll_out_of_many_steps_has_the_arms_own_returns():
    log = rayca.collect("tiger", episodes=300, expert="random", horizon=5)
    fitted = rayca.fit(log, rayca.collect("tiger", episodes=60, horizon=5), preset="single", states=6, updates=50)
    plan = rayca.plan(fitted, roll_out=True)
    rows = rayca.collect("tiger", episodes=300, policy=plan, expert="random")
    found, means = (
        rayca.assess(plan, trial=rows),
        rows.groupby(["arm", "episode"])["reward"].sum().groupby("arm").mean(),
    )
    assert [found[key]["estimate"] for key in ("policy", "status_quo")] == pytest.approx(means.tolist())
    assert (found["advice"], rayca.assess(plan, trial=rows[:-3])["unfinished"]) == ("adopt", 1)


@pytest.mark.parametrize(
    "cell",
    ["old", [1, 2], np.ones(2), {"a": 1}, 10**400, 1e300, float("inf"), 1j, object()],
    ids=lambda cell: type(cell).__name__,
)
def test_a_bad_observation_names_its_column(plan, cell):
    for observation in ({"obs_age": cell}, [cell]):
        with pytest.raises(rayca.InputError, match="obs_age"):
            plan.policy.plain.session().act(observation)


def test_a_stored_roll_out_acts_and_records_with_numpy_alone(plan, tmp_path):
    plan.save(tmp_path)
    program = (
        f"import sys, rayca; plan = rayca.load({str(tmp_path)!r});"
        f"session = plan.session(episode=3, record={str(tmp_path / 'r.csv')!r});"
        "session.act(50); print(session.arm, {'ray', 'torch', 'numba', 'lightgbm', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        plan.policy.arm_of(3),
        "set()",
    ]
