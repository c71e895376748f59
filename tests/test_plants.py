"""Plants as historians record them, and how far a policy may leave the log's controller."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.methods.structural.model.angles import Angles
from rayca.methods.structural.model.selection import _dead_time
from rayca.methods.structural.sensors import measured
from rayca.tasks import make_task
from tests.brief import briefly
from tests.systems import simulate

NAMES = {"obs": "heat", "action": "power"}
QUICK = {"learner_steps": 200_000, "updates": 200, "ensemble": 2, "network": "linear", "lags": 1, **NAMES}


def heater(control=None, episodes=1, steps=600, seed=0):
    """The next heat is 2 + 0.9 heat + 0.05 power + noise, so a power of 50 holds 45 degrees."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        heat, plan = rng.uniform(38, 42), rng.uniform(0, 100, steps).repeat(5)
        for time in range(steps):
            rows.append((episode, time, heat, power := control(heat, rng) if control else plan[time]))
            heat = round(2 + 0.9 * heat + 0.05 * power + rng.normal(0, 0.3), 3)
    return pd.DataFrame(rows, columns=["episode", "t", "heat", "power"])


def fit(log, **keys):
    return rayca.fit(log, unconfounded=True, **QUICK | {"reward_formula": "-abs(heat - 45)"} | keys)


def failed(fitted):
    return {each.name: each.detail for each in fitted.findings.checks if not each.passed}


@pytest.mark.usefixtures("hurried")
def test_a_closed_loop_with_no_noise_gives_no_edge_and_is_imitated():
    fitted = fit(heater(lambda heat, rng: 40 + 10 * (40 - heat), episodes=20, steps=40), learner_steps=150_000)
    assert ["power", "heat"] not in fitted.summary["edges"]
    assert (fitted.summary["advice"], fitted.summary["chosen"]["policy"]) == ("test", "imitation")
    assert "test signal" in failed(fitted)["excitation"]
    assert [fitted.session().act(heat) for heat in (39.5, 40.5)] == pytest.approx([45, 35], abs=0.5)


def test_actuators_that_move_together_get_no_edges():
    log = heater()
    graph = rayca.discover(log.assign(fan=log["power"] / 2), obs="heat", action="power,fan")
    assert graph.summary["edges"] == [["heat", "heat"]]
    assert '"power" and "fan"' in graph.warnings[-1]


@pytest.mark.usefixtures("hurried")
def test_a_limit_is_kept_at_a_price_and_the_gain_is_paired(tmp_path):
    log = heater(lambda heat, rng: rng.normal(46, 12) + 2 * (43 - heat), episodes=40, steps=40)
    fitted = fit(log, keep_within="heat=:44", action_range="power=0:100", learner_steps=400_000, out=tmp_path)
    played = heater(lambda heat, rng: fitted.session().act(heat), episodes=30, steps=41, seed=1)
    said, after = fitted.findings, played[played["t"] > 0].groupby("episode")["heat"]
    assert said.violations_today == pytest.approx((log.groupby("episode")["heat"].max() > 44).mean(), abs=0.06)
    assert (after.max() > 44).mean() < 0.15 < said.violations_today
    assert said.violations.low - 0.1 <= (after.max() > 44).mean() <= said.violations.high + 0.1
    assert said.policy.estimate == pytest.approx(after.apply(lambda heat: -(heat - 45).abs().sum()).mean(), abs=3)
    assert said.improvement.estimate == pytest.approx(said.policy.estimate - said.status_quo.estimate)
    assert "limits" not in failed(fitted)
    assert "will break a limit" in (tmp_path / "report.html").read_text()

    plan = rayca.plan(fitted, roll_out=True, policy=rayca.load(tmp_path))
    hot, cool = (heater(lambda heat, rng, power=power: power, episodes=60, steps=40) for power in (50.5, 30.5))
    arm = hot["episode"].map(dict(enumerate(np.random.default_rng(0).random(60) < 0.5)))
    look = rayca.assess(plan, trial=hot.where(arm, cool).assign(arm=np.where(arm, "policy", "today")))
    assert look["improvement"]["low"] > 0
    assert (look["advice"], [each["name"] for each in look["checks"] if not each["passed"]]) == ("test", ["limits"])


@pytest.mark.parametrize("limit", ["heat=50:40", "heat=hot:", "heat", "colour=0:1"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(rayca.InputError, match=r"keep.within"):
        fit(heater(), keep_within=limit)


def test_frozen_and_interpolated_stretches_are_not_measurements():
    log = heater()
    stuck, skipped = log["t"] % 150 >= 90, (log["t"] % 50).between(21, 29)
    for heat, filled in ((log["heat"].mask(stuck).ffill(), stuck), (log["heat"].mask(skipped).interpolate(), skipped)):
        seen = measured(rayca.read(log.assign(heat=heat), **NAMES)).observations[:-1, 0]
        assert (np.isnan(seen) == filled).mean() > 0.99
    sparse = log.assign(heat=log["heat"].where(log["t"] % 10 == 0).interpolate())
    with pytest.raises(rayca.InputError, match=r'"heat" lies on a straight line.*\n.*--stride 10'):
        fit(sparse)
    frozen = log.assign(heat=log["heat"].mask(stuck).ffill())
    with briefly():
        notes = [
            rayca.discover(it, stride=stride, obs="heat", action="power").warnings
            for it, stride in ((sparse, 10), (frozen, 5))
        ]
    assert ["count as not recorded" in " ".join(each) for each in notes] == [False, True]


@given(st.integers(0, 1000), st.sampled_from(["integrator", "coarse", "saturated", "set point"]))
def test_real_rests_and_ramps_are_measurements(seed, kind):
    log = heater(seed=seed, steps=300)
    heat = {
        "integrator": (log["power"] - 50).cumsum().shift(fill_value=0),
        "coarse": (log["heat"] / 3).round(),
        "saturated": log["heat"].clip(upper=47),
        "set point": log["heat"].where(log["t"] % 40 == 0).ffill(),
    }[kind]
    episodes = rayca.read(log.assign(heat=heat), missing="", **NAMES)
    assert measured(episodes) is episodes


def test_a_daily_cycle_is_no_cause_and_hides_none():
    rng, hour = np.random.default_rng(0), np.arange(24 * 30)
    sun, demand = (np.sin(2 * np.pi * (hour - late) / 24) + rng.normal(0, 0.2, len(hour)) for late in (0, 3))
    table = pd.DataFrame(
        {"t": hour, "sun": sun, "demand": demand, "panel": np.roll(sun, 1) + rng.normal(0, 0.1, len(hour))}
    )
    assert rayca.discover(table, obs="sun,demand,panel").summary["edges"] == [["sun", "panel"]]


def test_a_heading_wraps():
    rng = np.random.default_rng(0)
    motor = rng.uniform(-0.5, 1, 1000)
    heading = np.append(0, np.cumsum(10 * motor + rng.normal(size=1000))[:-1]) % 360
    table = pd.DataFrame({"t": range(1000), "heat": heading, "power": motor})
    fitted = fit(table, learner="none")
    assert fitted.summary["heldout_error"]["heat"]["model"] == pytest.approx(1, abs=0.25)
    assert fitted.model.dynamics.predict(np.array([[355.0]]), np.ones((1, 1)), np.zeros((1, 0))) == pytest.approx(
        5, abs=1
    )
    assert Angles.of(*rng.uniform(0, 360, (2, 1000, 1))) is None


@pytest.mark.parametrize("seed", range(5))
def test_dead_time_shows_in_a_log_with_little_noise(seed):
    task = f"random-process(seed={seed})"
    assert _dead_time(rayca.read(rayca.collect(task, steps=10_000, expert="steady"))) == make_task(task).simulator.delay


def test_a_loggers_layouts_give_the_same_episodes(tmp_path):
    log, file = heater(steps=700).drop(columns="episode"), tmp_path / "log.csv"
    local = pd.date_range("2025-10-23", periods=700, freq="10min", tz="Europe/Paris").tz_localize(None)
    body, clean = log.to_csv(index=False, header=False), rayca.read(log, **NAMES)
    apart = log.drop(columns="t").assign(Date=local.strftime("%d %b %Y"), Time=local.strftime("%H:%M"))
    for text, time in (
        (log.assign(t=local).to_csv(index=False), "t"),
        (apart.to_csv(index=False), "Date,Time"),
        ("t,heat,power\ns,degC,%\n" + body, "t"),
        ("t,heat,power\nclock,tank sensor,output\n,°C,%\n" + body, "t"),
    ):
        file.write_text(text)
        read = rayca.read(file, time=time, **NAMES)
        assert read.lengths.tolist() == [700]
        np.testing.assert_allclose(read.observations, clean.observations)
    file.write_text(body)
    with pytest.raises(rayca.InputError, match="no header"):
        rayca.read(file, **NAMES)
    with pytest.raises(rayca.InputError, match="same episode and time"):
        rayca.read(pd.concat([log.assign(t=local)] * 2), **NAMES)


def cart(state, action, noise):
    """One gust moves both the speed and the place, and the speed saturates at 1.5."""
    speed = np.minimum(0.8 * state[1] + action + 0.3 * noise[0], 1.5)
    return np.array([0.9 * state[0] + 0.1 * speed, speed])


@pytest.mark.usefixtures("hurried")
def test_a_model_keeps_a_saturation_and_a_shared_disturbance_and_a_history_hides_no_cause():
    table, rng = simulate(cart, ["obs_place", "obs_speed"], seed=0), np.random.default_rng(0)
    fitted = rayca.fit(trial=table, lags=2, network="small", updates=300)
    assert ["obs_speed", "obs_place"] in fitted.summary["edges"]
    model = fitted.model
    state = model.reset(2000, rng)[0]
    for _ in range(10):
        state, seen, *_ = model.step(state, np.ones((2000, 1)), rng)
    assert seen[:, 1].max() == np.median(seen[:, 1]) == 1.5
    seen = model.step(0 * state, np.zeros((2000, 1)), rng).observation
    assert seen.std(axis=0) == pytest.approx([0.03, 0.3], rel=0.2)
    assert np.corrcoef(seen.T)[0, 1] > 0.9
    at_the_wall = np.full((2000, 1), 1.5) * np.eye(state.shape[1])[1]
    pushed, following = np.ones((2000, 1)), np.tile([0.15, 1.5], (2000, 1))
    eased = model.dynamics.counterfactual(at_the_wall, pushed, following, pushed - 0.2, state[:, :0], rng)
    assert np.median(eased[:, 1]) == 1.5  # the speed would still have been 2, give or take 0.3


@pytest.mark.usefixtures("brief")
def test_a_coarse_sensor_is_no_wall_and_neither_is_what_a_limit_or_a_new_site_lies_beyond():
    def walls(log, **keys):
        return fit(log, learner="none", updates=20, use_graph=False, **keys).model.dynamics.walls.ravel().tolist()

    log = heater(steps=400)
    capped = log.assign(heat=log["heat"].clip(upper=46))
    assert walls(capped) == [-np.inf, 46]
    assert walls(capped, keep_within="heat=:47") == [-np.inf, np.inf]
    assert walls(log.assign(heat=69.0 + (log["heat"] > 41)), as_recorded=True) == [-np.inf, np.inf]
    sites = fit(capped.assign(domain=log["t"] // 200), learner="none", updates=20, use_graph=False)
    assert [each.model.dynamics.walls[1, 0] for each in (sites, rayca.transfer(sites, log))] == [46, np.inf]


@pytest.mark.parametrize("seed", [2, 4])
def test_a_controller_with_little_noise_does_not_bias_what_its_actions_seem_to_do(seed):
    """These regulators saturate, and an action then looks like a curve of the state. Its true effect is linear."""
    log = rayca.collect(task := f"random-plant(seed={seed})", steps=12_000, expert="steady", seed=seed)
    model = rayca.fit(log.drop(columns="reward"), unconfounded=True, network="small", lags=1, updates=500).model
    rows = model.transitions(rayca.read(log))
    more, less = (model.dynamics.predict(rows.state, rows.action + it, rows.state[:, :0]) for it in (0.05, -0.05))
    assert (more - less).mean(axis=0) / 0.1 == pytest.approx(make_task(task).simulator.control[0], abs=0.09)
