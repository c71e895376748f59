"""Plants with amounts as actions, unmeasured states, set points, and rewards that are formulas."""

from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import rayca
from rayca.core.torch_backend import Backend
from rayca.core.torch_training import Optimiser
from rayca.core.types import stream
from rayca.methods.structural import control
from rayca.methods.structural.comparison import Comparison, _Totals
from rayca.methods.structural.model.angles import Circles
from rayca.methods.structural.model.formulas import step_formula
from rayca.methods.structural.model.history import History
from rayca.methods.structural.preparing import prepared
from rayca.methods.structural.settings import StructuralSettings
from rayca.methods.structural.smooth import _on_circles
from rayca.methods.structural.valuation import _stated
from rayca.policies import actor
from rayca.policies.greedy import Greedy
from rayca.policies.steering import OVERSHOOT
from rayca.simulation.world import Batch
from rayca.tasks.pendulum import Pendulum
from rayca.workflows.config import resolve
from tests.brief import HURRIED, briefly

QUICK = {"learner_steps": 200_000, "updates": 300, "ensemble": 2}
COST = "-(level - goal) ** 2 - 0.1 * flow ** 2"


def tank(delay=0, episodes=60, leak=0.9, seed=0, goals=True):
    """level' = leak * level + 0.5 * (the flow of `delay` steps ago) + noise, beside a set point that seldom moves."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        level, goal, flows = rng.normal(), goals * rng.uniform(-1, 1), [0.0] * delay
        for time in range(40):
            flows.append(rng.uniform(-2, 2))
            rows.append((episode, time, level, goal, flows[-1]))
            level = leak * level + 0.5 * flows[-1 - delay] + 0.05 * rng.normal()
            goal = rng.uniform(-1, 1) if goals and rng.random() < 0.02 else goal
    return pd.DataFrame(rows, columns=["episode", "t", "level", "goal", "flow"])


def fit(table, **keys):
    return rayca.fit(trial=table, **{"obs": "level,goal", "action": "flow", **QUICK, **keys})


@pytest.fixture(scope="module")
def steered():
    with briefly(HURRIED):
        return fit(tank(), reward_formula=COST, action_range="flow=-3:3", learner_steps=700_000)


def test_the_controller_is_near_the_riccati_equations(steered):
    # The cost is on the next level, which adds a cross term.
    a, b, discount = 0.9, 0.5, np.sqrt(1 - 1.7 / 40)
    worth = linalg.solve_discrete_are([[discount * a]], [[discount * b]], [[a * a]], [[0.1 + b * b]], s=[[a * b]])[0, 0]
    ahead = 1 + discount**2 * worth
    gain = a * b * ahead / (0.1 + b * b * ahead)
    for level in (-1, -0.4, 0.4, 1):
        assert steered.session().act([level, 0]) == pytest.approx(-gain * level, abs=0.15)
    assert steered.summary["advice"] == "adopt"
    assert steered.summary["chosen"]["learner"] == "actor"


def test_a_stated_range_is_used_and_kept_to(steered):
    assert steered.session().act([-2, 1]) > 2.2
    with pytest.warns(UserWarning, match="never seen"):
        assert abs(steered.session().act([-1e6, 0])) == 3
    assert rayca.make_env(steered).action_space == gymnasium.spaces.Box(-3, 3, (1,))


def test_a_set_point_stays_put_in_the_model_until_it_jumps(steered):
    assert steered.summary["chosen"]["beyond_control"] == ["goal"]
    rng = np.random.default_rng(0)
    state, seen = steered.model.reset(20_000, rng)
    moved = np.abs(steered.model.step(state, np.zeros((len(state), 1)), rng).observation - seen)[:, 1] > 1e-6
    assert moved.mean() == pytest.approx(0.02, abs=0.008)


def test_the_status_quo_is_the_formula_on_the_log(steered):
    table = tank()
    after = table.groupby("episode")[["level", "goal"]].shift(-1).fillna(table[["level", "goal"]])
    rewards = -((after["level"] - after["goal"]) ** 2) - 0.1 * table["flow"] ** 2
    assert steered.findings.status_quo.estimate == pytest.approx(rewards.sum() / 60)


def test_a_controller_is_stored_whole_and_drawn(steered, tmp_path):
    steered.save(tmp_path)
    again = rayca.load(tmp_path)
    assert again.session().act([0.3, 0.5]) == steered.session().act([0.3, 0.5])
    steps = [each.model.step(np.array([[1.0, 0.5]]), np.ones((1, 1)), stream(0, "")) for each in (again, steered)]
    assert steps[0].reward == steps[1].reward == pytest.approx(-(np.diff(steps[0].observation)[0] ** 2) - 0.1)
    assert list(again.findings.closed_loop) == ["level", "goal", "flow"]


@pytest.mark.usefixtures("hurried")
def test_dead_time_is_found_and_the_session_remembers_it():
    fitted = fit(
        tank(delay=2, goals=False), obs="level", reward_formula="-level ** 2", learner_steps=700_000, ensemble=0
    )
    assert fitted.summary["chosen"]["lags"] == 3
    rng, session, level, flows, squares = np.random.default_rng(1), fitted.session(), 1.5, [0, 0], []
    for _ in range(200):
        flows.append(session.act(level))
        level = 0.9 * level + 0.5 * flows[-3] + 0.05 * rng.normal()
        squares.append(level**2)
    least = 0.05**2 * (1 + 0.9**2 + 0.9**4)  # the noise of the three steps that no flow can answer
    assert np.mean(squares[10:]) < 2 * least


def test_a_plant_that_needs_no_history_gets_none(steered):
    assert steered.summary["chosen"]["lags"] == 1


def test_a_curve_that_the_noise_hides_over_many_steps_still_gets_the_large_network():
    trial = rayca.collect("random-plant(seed=39)", steps=4000, seed=39)
    chosen = rayca.fit(trial=trial, learner="none", lags=1, seed=39).summary["chosen"]
    assert min(chosen["errors"].values()) > 0.9 * max(chosen["errors"].values())
    assert chosen["network"] == "large"


@pytest.mark.usefixtures("hurried")
def test_a_curved_plant_gets_a_network_that_stays_on_its_circle():
    trial = rayca.collect("pendulum-sites", steps=4000, domain="b").drop(columns="domain")
    fitted, rng = rayca.fit(trial=trial, learner="none"), np.random.default_rng(0)
    assert fitted.summary["chosen"]["network"] == "large"
    state = fitted.model.reset(200, rng)[0]
    for _ in range(200):
        state, seen, *_ = fitted.model.step(before := state, torque := rng.uniform(-2, 2, (200, 1)), rng)
    reward = fitted.model.consequences(before, torque, seen)[0]
    assert np.quantile(np.abs(np.hypot(seen[:, 0], seen[:, 1]) - 1), 0.95) < 0.05
    assert np.quantile(np.abs(seen[:, 2]), 0.95) < 8.5
    assert -16.3 < reward.min() < reward.max() <= 0


@pytest.mark.parametrize("keys", [{}, {"reward_formula": COST + " - abs(flow - previous_flow)", "network": "large"}])
@pytest.mark.usefixtures("brief")
def test_the_model_in_torch_takes_the_same_steps_and_gives_autograds_slopes(keys):
    table = pd.concat([tank(leak=leak, episodes=20).assign(domain=leak) for leak in (0.5, 0.9)])
    table["reward"] = -table["level"].abs()
    model = fit(table, learner="none", lags=3, updates=60, **keys).model
    episodes, rng = rayca.read(table, obs="level,goal", action="flow"), np.random.default_rng(0)
    world = control.learning_world(model, episodes, StructuralSettings(), None)
    problem = control.steering_problem(world, episodes, resolve({"method": "acamda-flow"}, "").learner, 0, rng)
    smooth = problem.smooth(Backend("cpu", rng))
    state, action = smooth.starts(50), torch.linspace(-2, 2, 50)[:, None]
    following, _ = smooth.step(state, action)
    reward, _ = smooth.outcomes(state, action, following)
    shared = [*range(model.dynamics.inputs.width), -1]
    theirs = [problem.world.simulator.step(state[:, shared].numpy(), action.numpy(), rng) for _ in range(200)]
    assert np.abs(following[:, shared].numpy() - np.median([each.state for each in theirs], axis=0)).mean() < 0.03
    assert np.median(np.abs(reward.numpy() - np.median([each.reward for each in theirs], axis=0))) < 0.15

    # The actor's gradient through time is worked out by hand, and autograd can follow the same steps.
    limits = model.action_range
    learning = actor._Learning(smooth, limits, problem, smooth.backend)
    for each in learning.actor.parameters():
        each.data += 0.3 * smooth.backend.tensor(rng.normal(size=each.shape))
    luck, states, actions, pushes = smooth.backend.rng.bit_generator.state, [learning.state], [], []
    for _ in range(actor._AHEAD):
        pushes.append(learning.actor(smooth.features(states[-1]))[0])
        shares = OVERSHOOT * pushes[-1].tanh()
        actions.append(learning.middle + learning.half * (shares + (shares.clamp(-1, 1) - shares).detach()))
        states.append(smooth.step(states[-1], actions[-1])[0])
    returns, _ = learning._returns(torch.stack(states), torch.stack(actions), smooth.features(torch.cat(states[1:])))
    loss = 1e-3 * (torch.stack(pushes).abs() - 2).relu().square().mean() - returns[0].mean()
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, learning.actor.parameters())])
    smooth.backend.rng.bit_generator.state = luck
    learning.update(*(Optimiser(each.parameters(), 0.0, 1) for each in (learning.actor, learning.critic)))
    found = torch.cat([each.grad.flatten() for each in learning.actor.parameters()])
    assert (found - expected / expected.norm().clamp(min=1)).norm() < 1e-3 * found.norm()


@pytest.mark.usefixtures("hurried")
def test_a_transfer_says_what_it_gained_and_keeps_a_policy_that_needs_no_change():
    sites = pd.concat([tank(leak=leak, episodes=25, goals=False).assign(domain=leak) for leak in (0.5, 0.7)])
    fitted = fit(sites, obs="level", reward_formula="-(level - 1) ** 2", ensemble=0, use_graph=False)
    far, same = (tank(leak=leak, episodes=5, seed=1, goals=False) for leak in (0.9, 0.7))
    moved = rayca.transfer(fitted, far, domain="", learner_steps=150_000).findings.adaptation
    assert moved.error < moved.error_before / 2
    kept = rayca.transfer(fitted, same, domain="", learner_steps=3000)
    assert kept.findings.adaptation.kept_policy
    assert kept.policy is fitted.policy


@pytest.mark.usefixtures("brief")
def test_what_worked_on_the_grid_still_does():
    trial = rayca.collect("pendulum-sites", steps=1800, horizon=20)
    quick = {"updates": 30, "learner_steps": 3000, "ensemble": 0, "network": "small", "lags": 1, "use_graph": False}
    assert isinstance(rayca.fit(trial=trial, action_grid=5, **quick).policy.rule, Greedy)
    warm = rayca.transfer(
        rayca.fit(trial=trial, **quick | {"learner_steps": 150_000}),
        task="pendulum-sites",
        target="far",
        learner_steps=400,
        horizon=20,
    )
    assert warm.findings.warm_start.real_steps["warm start"] > 400


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward_formula": "-abs(levle)"}, 'Did you mean "level"'),
        ({"reward_formula": "level +* 2"}, r'from "\* 2" on'),
        ({"reward_formula": "1+" * 600 + "1"}, "too long"),
        ({"reward_formula": "log(level)"}, "no finite value .* where level is -"),
        ({"action_range": "flow=3:-3"}, "the least and then the greatest"),
        ({"action_range": "flo=0:1"}, 'Did you mean "flow"'),
        ({"stride": 50}, "no episode has 50"),
        ({"reward_formula": "level", "method": "augmented", "reward": "goal", "obs": "level"}, "cannot take --reward-"),
    ],
)
def test_a_bad_statement_of_the_problem_is_refused(keys, message):
    with pytest.raises(rayca.InputError, match=message):
        fit(tank(episodes=3), **keys)


@pytest.mark.usefixtures("brief")
def test_a_fit_with_no_reward_says_why_it_has_no_policy():
    assert "because there is no reward" in " ".join(
        fit(tank(episodes=20), updates=20, use_graph=False).summary["warnings"]
    )


def restated(levels, **keys):
    table = pd.DataFrame({"t": range(len(levels)), "obs": levels, "action": [*range(len(levels) - 1), None]})
    return prepared(
        rayca.read(table.assign(reward=table["action"])), StructuralSettings(action_range="action=0:9", **keys)
    )[0]


def test_a_stride_averages_amounts_and_adds_up_rewards():
    episodes = restated([0, 10, 20, 30, 40, 50], stride=2)
    assert episodes.observations.ravel().tolist() == [0, 20, 40]
    assert (episodes.actions.ravel().tolist(), episodes.rewards.tolist()) == ([0.5, 2.5], [1, 5])


def test_a_condition_ends_an_episode_and_the_next_begins_once_it_has_passed():
    episodes = restated([1, 2, 8, 9, 3, 4, 5], terminate_when="obs > 7", reward_formula="obs - previous_obs")
    assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([2, 2], [True, False])
    assert (episodes.observations.ravel().tolist(), episodes.rewards.tolist()) == ([1, 2, 8, 3, 4, 5], [1, 6, 1, 1])


@given(st.integers(2, 5), st.sampled_from([[0.5, 1.5, 2.5], [0, 1], [*"abc"]]))
def test_history_is_the_same_from_a_file_as_step_by_step(lags, labels):
    rng = np.random.default_rng(lags)
    table = pd.DataFrame({"episode": np.arange(24) // 8, "obs": rng.normal(size=24), "action": np.resize(labels, 24)})
    episodes = rayca.read(table)
    history = History.of(episodes, lags)
    states = history.states(episodes)
    stepped = history.after(states, episodes.actions, episodes.observations[episodes.row_of_step + 1])
    within = np.arange(23) % 8 < 7
    np.testing.assert_array_equal(stepped[:-1][within], states[1:][within])
    np.testing.assert_array_equal(history.last_action(stepped), episodes.actions)


@pytest.mark.parametrize(
    "text", ["max(level, 0) * (goal == 1) - flow % 2", "atan2(level, 2) * (1 < flow <= 3 or goal in (1, 2))"]
)
def test_a_formula_means_the_same_in_torch(text, steered):
    rows = np.random.default_rng(0).integers(-3, 4, (50, 6)).astype(np.float32)
    ours = step_formula(text, steered.model.schema, torch).unchecked(torch.tensor(rows))
    np.testing.assert_allclose(ours, step_formula(text, steered.model.schema)(rows), atol=1e-6)


def test_our_pendulum_is_gymnasiums():
    theirs, rng = gymnasium.make("Pendulum-v1", g=14.0), np.random.default_rng(0)
    seen = theirs.reset(seed=0)[0]
    for torque in rng.uniform(-3, 3, (150, 1)):
        step = Pendulum(14.0).step(seen[None].astype(float), torque[None], rng)
        seen, reward, *_ = theirs.step(torque)
        assert [*step.observation[0], step.reward[0]] == pytest.approx([*seen, reward], abs=1e-4)


def test_our_masses_take_the_public_files_steps(public_data):
    file = np.load(public_data / "neorl2" / "DMSD-high-100000-train.npz")
    state = np.column_stack([file["obs"], np.zeros(len(file["obs"]))])
    step = rayca.tasks.make_task("dmsd").simulator.step(state, file["action"], np.random.default_rng(0))
    steady = (file["obs"][:, 4:] == file["next_obs"][:, 4:]).all(axis=1)
    np.testing.assert_allclose(step.observation[steady], file["next_obs"][steady], atol=1e-5)
    np.testing.assert_allclose(step.reward[steady], file["reward"][steady], atol=1e-3)


def test_a_sweep_scores_held_out_rows_at_the_same_stride(tmp_path):
    tank(goals=False).to_csv(tmp_path / "tank.csv", index=False)
    data = {"trial": str(tmp_path / "tank.csv"), "obs": "level", "action": "flow"}
    settings = {"learner": "none", "network": "linear", "lags": 1, "use_graph": False, "method": "acamda-flow"}
    rayca.sweep({"data": data, "settings": settings, "grid": {"stride": [1, 4]}}, tmp_path / "out", serial=True)
    short, long = pd.read_parquet(tmp_path / "out" / "results").sort_values("stride")["heldout_error"]
    assert short < long < 4 * short


@pytest.mark.usefixtures("brief")
def test_a_stored_policy_is_evaluated_and_collected_at_its_stride(tmp_path):
    task = "random-plant(seed=1)"
    keys = {"network": "linear", "lags": 1, "ensemble": 0, "learner_steps": 20_000, "stride": 5, "use_graph": False}
    fitted = rayca.fit(trial=rayca.collect(task, steps=1500), out=tmp_path, **keys)
    played = rayca.read(rayca.collect(task, episodes=2000, policy=tmp_path))
    held = played.actions.reshape(2000, 10, 5)
    assert (np.ptp(held, axis=2).max(), np.ptp(held, axis=1).mean() > 0) == (0, True)
    for source in (fitted, tmp_path / "policy.zip"):
        found = rayca.evaluate(source, task, episodes=2000)
        assert found["return"] == pytest.approx(played.returns.mean(), abs=5 * found["return_se"])


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    ("keys", "edge"),
    [({}, 0), ({"keep_within": "level=:30"}, 30), ({"caution": 0}, None), ({"terminate_when": "level > 1e9"}, None)],
)
def test_a_learner_that_runs_away_is_held_near_the_data_and_beyond_any_limit(keys, edge):
    table = tank(leak=1.0, episodes=20, goals=False).assign(reward=1.0)
    model = fit(table, obs="level", learner="none", network="linear", lags=2, updates=60, **keys).model
    episodes, (low,), (high,) = rayca.read(table, obs="level", action="flow"), model.dynamics.low, model.dynamics.high
    world = control.learning_world(model, episodes, StructuralSettings(**keys), None)
    batch = Batch(replace(world, horizon=1000), 5, np.random.default_rng(0))
    for _ in range(200):
        batch.step(np.full((5, 1), 50.0))
    assert batch.state == pytest.approx(batch.features, rel=1e-5, abs=1e-5)
    if edge is None:
        assert batch.state[:, 0].min() > high + 5 * (high - low)
    else:
        assert batch.state[:, 0] == pytest.approx(low + 2.5 * (max(high, edge) - low))


def loaded_tank(load, seed=0, episodes=100):
    """level' = 0.8 * level + 0.5 * flow + a slow load that nobody records + noise."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        level, hidden = rng.normal(size=2)
        for time in range(60):
            rows.append((episode, time, level, flow := rng.uniform(-0.3, 0.3)))
            level = 0.8 * level + 0.5 * flow + load * hidden + 0.05 * rng.normal()
            hidden = 0.9 * hidden + np.sqrt(1 - 0.9**2) * rng.normal()
    return pd.DataFrame(rows, columns=["episode", "t", "level", "flow"])


def settled_gain(model):
    """How far a steady unit of flow moves the level in the end."""
    state, flow = model.dynamics.inputs.first(np.zeros((2, 1))), np.array([[0.1], [-0.1]])
    for _ in range(60):
        state = model.dynamics.inputs.after(state, flow, model.dynamics.predict(state, flow, np.zeros((2, 0))))
    return (state[0, 0] - state[1, 0]) / 0.2


def test_a_lasting_load_gets_a_history_which_takes_it_less_for_the_plants_own_slowness():
    calm, loaded, by_the_present = (
        fit(loaded_tank(load), obs="level", learner="none", **keys).model
        for load, keys in ((0, {}), (0.05, {}), (0.05, {"lags": 1}))
    )
    truth = 0.5 / (1 - 0.8)
    assert (calm.dynamics.lingering, loaded.dynamics.lingering) == (False, True)
    assert settled_gain(calm) == pytest.approx(truth, rel=0.05)
    assert abs(settled_gain(loaded) - truth) < 2 / 3 * (settled_gain(by_the_present) - truth)


def test_only_a_pair_whose_squares_have_one_sum_is_kept_on_a_circle():
    rng = np.random.default_rng(0)
    angle, flag = rng.uniform(0, 2, 200), 1.0 * (rng.random(200) < 0.5)
    seen = np.column_stack([3 * np.sin(angle), flag, angle, 1 - flag, 3 * np.cos(angle), np.ones(200)])
    circles = Circles.of(seen)
    assert circles.radii == pytest.approx([3, 0, 0, 0, 3, 0])
    assert circles(seen * [1.2, 1, 1, 1, 1.2, 1]) == pytest.approx(seen)
    assert Circles.of(seen + rng.normal(0, 0.05, seen.shape)) is None
    values, slope = torch.tensor(1.1 * seen + 0.1, requires_grad=True), torch.tensor(rng.normal(size=seen.shape))
    moved, pulled_back = _on_circles(values, torch.tensor(circles.partners), torch.tensor(circles.radii))
    assert moved.detach().numpy() == pytest.approx(circles(values.detach().numpy()))
    torch.testing.assert_close(pulled_back(slope), torch.autograd.grad(moved, values, slope)[0])


def test_a_flawless_controller_is_not_doubted_for_the_luck_that_takes_it_past_the_best_return():
    log = rayca.read(pd.DataFrame({"episode": np.arange(400) // 10, "obs": 0.5, "action": 0, "reward": [0, 1] * 200}))
    returns, missed = np.array([np.resize([2, 2, 8, 8], 40), np.full(40, 10)]), np.resize([1.1, -0.9], 40)
    compared = Comparison([_Totals(returns, 0 * returns, 0 * returns, missed, np.zeros((2, 2, 1)), [])])
    assert compared.value(1, today=5).mean > 10

    lucky = _stated(compared, 1, log, log, 10, StructuralSettings(), doubted=False)
    assert (lucky.policy.estimate, lucky.policy.high) == (10, 10)
    assert lucky.improvement.estimate == pytest.approx(5)
