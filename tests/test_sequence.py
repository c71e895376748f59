"""The sequence family: its likelihood, what it learns, and all that a user can do with its fit."""

import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import rayca
from rayca.core import progress
from rayca.core.types import concatenate
from rayca.methods.sequence import method
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.fitting import Fitter
from rayca.methods.sequence.model.forward import sum_out
from rayca.methods.sequence.model.model import SequenceModel
from rayca.methods.sequence.model.network import Weights
from rayca.methods.sequence.model.steps import Steps
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp
from rayca.tasks import make_task
from tests.brief import HURRIED, briefly
from tests.test_sweep import rows

QUICK = {"method": "sequence", "states": 2, "updates": 20}


def ward(log, trial, seed=0, **more):
    return (
        rayca.collect("ward", episodes=log, expert="doctor", seed=seed, **more),
        rayca.collect("ward", episodes=trial, seed=seed, **more),
    )


def untrained(episodes, states, seed=0):
    encoding = Encoding.of(episodes, Alphabet.of(episodes, 12))
    weights = Weights.random(encoding, states, 1, np.random.default_rng(seed))
    weights = replace(weights, heads=10 * weights.heads.clip(-0.1, 0.1), choosing=10 * weights.choosing.clip(-0.1, 0.1))
    starts = episodes.observations[episodes.first_rows]
    return SequenceModel(encoding, weights, int(episodes.lengths.max()), starts, np.full(len(starts), -1))


@given(st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_the_sum_and_its_gradient_are_those_over_all_hidden_paths(states, length, seed):
    terms = torch.tensor(np.random.default_rng(seed).normal(0, 3, (length, states, states)), requires_grad=True)
    paths = product(range(states), repeat=length + 1)
    total = torch.stack([terms[range(length), path[:-1], path[1:]].sum() for path in paths]).logsumexp(0)
    total.backward()
    totals, posterior, _ = sum_out(terms.detach().exp().numpy(), np.zeros(length), np.array([length]))
    assert totals[0] == pytest.approx(total.item())
    assert posterior == pytest.approx(terms.grad.numpy(), abs=1e-9)


@pytest.mark.parametrize("confounded", [True, False])
def test_the_likelihood_of_measurements_with_gaps_is_the_sum_over_all_hidden_paths(confounded):
    episodes = rayca.read(ward(30, 1, horizon=3, domain="a")[0].drop(columns="domain")).marked(confounded=confounded)
    model, one = untrained(episodes, 2), episodes.select(slice(1))
    encoding, weights, taken = model.encoding, model.weights, one.actions[:, 0].astype(int)
    assert np.isnan(one.observations).any()
    memory, levels = encoding.memories(one), encoding.alphabet.reward.nearest(one.rewards)
    situation = model.beliefs.situation(memory)
    before, after = weights.before(situation), weights.after(situation, taken)
    logits = weights.outputs(encoding.inputs(memory).dense(), -1, taken)[1][..., : len(weights.groups)]
    moves, outcomes = special.softmax(logits[..., :2], -1), special.softmax(logits[..., 2:], -1)
    units = encoding.scale * encoding.surprise
    means = (encoding.centre + encoding.scale * encoding.carried * encoding.standardised(memory))[:, None]
    densities = stats.norm.pdf(
        one.observations[1:, None], means + units * after.means, units * np.exp(after.log_scales)
    )
    total, steps = 0, np.arange(3)
    for path in map(np.array, product(range(2), repeat=4)):
        now, then = path[:-1], path[1:]
        chosen = np.exp(before.choice[steps, now, taken].sum()) if confounded else 1
        followed = (moves[steps, now, then] * outcomes[steps, now, levels]).prod() * np.nanprod(densities[steps, then])
        total += np.exp(before.initial[0, path[0]]) * chosen * followed
    assert model.log_likelihood(episodes)[0] == pytest.approx(np.log(total), rel=1e-5)


@pytest.mark.parametrize("task", ["ward", "sepsis"])
def test_the_gradient_in_the_networks_outputs_is_that_by_finite_differences(task):
    episodes = rayca.read(rayca.collect(task, episodes=20, horizon=3))
    episodes = replace(episodes, confounded=np.arange(20) % 2 == 0)
    model, chosen, rng = untrained(episodes, 3), np.arange(6), np.random.default_rng(0)
    steps = Steps.of(model.encoding, episodes)
    outputs = model.weights.outputs(*steps.shown(chosen, np.full(6, -1)))
    gradients = steps.scored(chosen, *outputs, with_trial_actions=True).gradients
    for which, output in enumerate(outputs):
        for column in range(output.shape[-1]):
            nudge = rng.normal(0, 0.003, output.shape) * (np.arange(output.shape[-1]) == column)
            up, down = (
                steps.scored(chosen, *outputs[:which], output + each, *outputs[which + 1 :], True).totals.sum()
                for each in (nudge, -nudge)
            )
            assert (up - down) / 2 == pytest.approx((gradients[which] * nudge).sum(), rel=0.01, abs=1e-5)


def test_a_network_that_ignores_its_inputs_has_the_likelihood_of_the_tabular_model():
    frame = rayca.collect("tiger", episodes=20, expert="noisy_good", horizon=5)
    episodes = rayca.read(frame)
    episodes.rewards[:] = 0
    episodes = replace(episodes, confounded=np.arange(20) % 2 == 0)
    episodes.observations[episodes.first_rows] = np.nan  # the tables would predict these, and the network is given them
    model, rng = untrained(episodes, 3), np.random.default_rng(1)
    initial, moves, sights, habits = (
        rng.dirichlet(np.ones(size), count) for size, count in ((3, 1), (3, 3), (2, 3), (3, 4))
    )
    heads, choosing = 0 * model.weights.heads, 0 * model.weights.choosing
    heads[-1], choosing[-1] = (
        np.log(np.hstack([moves, np.ones((3, model.encoding.outcomes)), sights])),
        np.log([*initial[0], *habits.flat]),
    )
    ours = replace(model, weights=replace(model.weights, heads=heads, choosing=choosing))
    emission = np.full((model.encoding.alphabet.missing, 3), 1 / model.encoding.outcomes)
    emission[:2] = sights.T
    tables = Pomdp(model.encoding.alphabet, initial[0], np.stack([moves] * 3), emission, habits[:3].T, 5)
    assert ours.log_likelihood(episodes) == pytest.approx(tables.log_likelihood(episodes), rel=1e-5)


def test_the_filter_has_the_beliefs_of_the_likelihood_on_a_trial():
    episodes = rayca.read(ward(1, 30, horizon=4, domain="a")[1].drop(columns="domain"))
    model = untrained(episodes, 3)
    beliefs, memory = model.beliefs, model.beliefs.start(episodes.observations[episodes.first_rows])
    for time in range(4):
        steps = episodes.first_steps + time
        seen = episodes.observations[episodes.row_of_step[steps] + 1]
        memory = beliefs.update(memory, episodes.actions[steps], seen, episodes.rewards[steps])
    assert memory[:, -3:] == pytest.approx(model.summed(episodes, np.full(30, -1))[1][steps], abs=1e-5)


@pytest.mark.parametrize(("noise", "offset", "gap"), [(0.0, 0, 0), (0.3, 0, 0), (0.3, 1e9, 0), (0.3, 0, np.nan)])
def test_a_column_that_repeats_the_reward_does_so_in_the_model_too(noise, offset, gap):
    episodes, rng = rayca.read(rayca.collect("nudges", episodes=300)), np.random.default_rng(0)
    episodes.observations[:, -1] += rng.normal(0, noise, len(episodes.observations))
    episodes.observations[5, -1] += gap
    episodes.rewards[:] += offset
    model = untrained(episodes, 2)
    model = replace(model, weights=replace(model.weights, heads=0 * model.weights.heads))
    (state, before), taken = model.reset(2000, rng), rng.integers(2, size=(2000, 1)) * 1.0
    step = model.step(state, taken, rng)
    assert np.nanstd(step.observation[:, -1] - step.reward) == pytest.approx(noise, rel=0.1, abs=1e-6)
    assert step.observation[:, 0] == pytest.approx(0.5 * before[:, 0] + taken[:, 0], abs=1e-6)  # the burden


def test_a_column_that_moves_seldom_late_or_little_is_still_drawn():
    rng, time = np.random.default_rng(0), np.arange(85_000) % 5
    table = {
        "episode": np.arange(85_000) // 5,
        "action": rng.integers(2, size=85_000),
        "reward": rng.normal(size=85_000),
    }
    table["obs_balance"] = rng.normal(0, 1e4, 17_000).repeat(5) + rng.normal(0, 8, 85_000)
    table["obs_late"], table["obs_once"] = (time > 2) * rng.integers(2, size=85_000), 1 * (np.arange(85_000) == 77)
    episodes = rayca.read(pd.DataFrame(table))
    assert Encoding.of(episodes, Alphabet.of(episodes, 12)).surprise.all()


def test_the_hidden_values_go_to_the_confounder_and_not_to_a_column_that_repeats_the_reward():
    log, trial = (rayca.collect("nudges", episodes=n, expert=who) for n, who in ((2000, "coach"), (100, None)))
    episodes = concatenate([rayca.read(log).marked(confounded=True), rayca.read(trial).marked(confounded=False)])
    fitter = Fitter(episodes, Encoding.of(episodes, Alphabet.of(episodes, 12)), 14, 500, "cpu")

    def gain_of_nudging(states):
        model, rng = fitter(states, np.ones(2100, dtype=bool), np.random.default_rng(0)), np.random.default_rng(0)
        never, always = (rollout(model, lambda *_, a=a: np.full((2000, 1), a), 2000, rng) for a in (0.0, 1.0))
        return always.returns.mean() - never.returns.mean()

    assert abs(gain_of_nudging(4) + 2.4) < (gain_of_nudging(1) + 2.4) / 3  # the truth is -2.4


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    with briefly(HURRIED):
        return rayca.fit(*ward(1500, 600), out=folder, method="sequence", states=2, updates=500), folder


def test_it_beats_the_doctor_at_the_fitted_sites_and_at_an_unseen_one(fitted):
    found, earned = fitted[0].findings, rayca.evaluate(fitted[0], "ward", episodes=3000)["return"]
    assert earned > found.status_quo.high + 3
    assert found.policy.low < earned < found.policy.high
    assert found.advice == "adopt"
    elsewhere = rayca.collect("ward", episodes=2000, expert="doctor", domain="new")["reward"].sum() / 2000
    assert rayca.evaluate(fitted[0], "ward", domain="new")["return"] > elsewhere


def test_it_sees_the_harm_of_a_drug_that_the_log_gives_only_to_the_infected(fitted):
    truth, found = rayca.evaluate(lambda seen: "drug", "ward", episodes=4000)["return"], fitted[0].findings
    ours, pooled = (each.actions["drug"].estimate for each in (found, found.baselines["naive"]))
    assert abs(ours - truth) < (pooled - truth) / 2


def test_the_stored_policy_acts_with_numpy_alone_and_as_it_did(fitted):
    program = (
        f"import sys, rayca; print(rayca.load({str(fitted[1])!r}).session().act([None, -3, 0]));"
        "print({'ray', 'torch', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["fluids", "set()"]
    assert rayca.evaluate(fitted[1], "ward", episodes=50) == rayca.evaluate(fitted[0], "ward", episodes=50)


def test_the_environment_is_the_model_of_the_site_that_is_named(fitted):
    def drift(domain):
        env = rayca.make_env(fitted[1], num_envs=2000, domain=domain)
        env.reset(seed=0)
        wait = fitted[0].model.schema.actions[0].labels.index("wait")
        return sum(env.step(np.full(2000, wait))[1].mean() for _ in range(10))

    assert drift("a") > drift("c") + 3  # pressure falls faster at c


def test_a_transfer_predicts_the_new_site_better_and_does_no_harm(fitted):
    moved = rayca.transfer(fitted[0], rayca.collect("ward", episodes=60, domain="new"))
    assert moved.findings.adaptation.predicts_better
    before, after = (rayca.evaluate(each, "ward", domain="new", episodes=3000) for each in (fitted[0], moved))
    assert after["return"] > before["return"] - 3 * before["return_se"]


@pytest.mark.usefixtures("brief")
def test_a_policy_keeps_to_what_is_allowed_and_today_pays_the_costs_too():
    log, trial = ward(200, 60)
    fit = rayca.fit(log, trial, cost={"drug": 2}, allow={"fluids": "obs_temperature > 1"}, states=1, updates=200)
    assert fit.summary["method"] == "sequence"
    paid = (log["reward"].sum() - 2 * (log["action"] == "drug").sum()) / 200
    assert fit.findings.status_quo.estimate == pytest.approx(paid)
    assert fit.session().act([0, -3, 2]) == "fluids"
    assert fit.session().act([0, -3, 0]) != "fluids"
    assert pickle.loads(pickle.dumps(fit.policy)).session().act([0, -3, 2]) == "fluids"


@pytest.mark.usefixtures("brief")
def test_a_trial_from_another_system_is_a_mismatch_and_is_answered_alone():
    log, trial = ward(100, 60, horizon=3)
    fit = rayca.fit(log.assign(obs_temperature=log["obs_temperature"] + 10), trial, **QUICK)
    assert (fit.findings.verdict, fit.findings.advice != "adopt") == ("mismatch", True)
    assert "obs_temperature" in fit.findings.mismatches[0]


@pytest.mark.parametrize("kept", ["log", "trial"])
def test_one_file_is_enough_and_a_log_alone_is_never_adopted(kept):
    files = dict(zip(("log", "trial"), ward(40, 40, horizon=3), strict=True))
    found = rayca.fit(**{kept: files[kept]}, **QUICK).findings
    assert found.policy.low < found.policy.estimate < found.policy.high
    assert kept == "trial" or (found.advice, found.verdict) == ("test", "undecided")


@pytest.mark.parametrize(
    ("task", "expert", "expected"),
    [("tiger", "noisy_good", "augmented"), ("gridworld", "shortest_path", "augmented"), ("ward", "doctor", "sequence")],
)
def test_the_default_is_tabular_where_tables_hold_the_data(task, expert, expected):
    log, trial = rayca.collect(task, episodes=100, expert=expert), rayca.collect(task, episodes=40)
    assert rayca.check(log, trial)["method"] == expected


@pytest.mark.usefixtures("brief")
def test_the_baselines_of_a_sweep_are_of_the_same_family(tmp_path):
    run = {"task": "ward", "expert": "doctor", "log_episodes": 30, "trial_episodes": 12, "horizon": 3}
    rayca.sweep({"settings": run | QUICK}, tmp_path, serial=True, method=["no-obs", "naive"], family="sequence")
    found = rows(tmp_path).set_index("method")
    assert found["episodes"].to_dict() == {"no-obs": 12, "naive": 42}
    assert "log" in found.loc["naive", "failed_checks"]


def test_a_fit_past_a_limit_is_refused_before_any_training(monkeypatch):
    monkeypatch.setattr(method, "MAX_CELLS", 100)
    monkeypatch.setattr(Fitter, "__call__", None)
    with pytest.raises(rayca.InputError, match="the limit is 100"):
        rayca.fit(*ward(20, 20))


@pytest.mark.usefixtures("brief")
def test_a_long_fit_tells_python_users_how_far_it_is(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    rayca.fit(*ward(20, 20, horizon=2), **QUICK)
    assert "left" in capsys.readouterr().err


def test_sepsis_has_the_values_that_dynamic_programming_gives():
    truth = make_task("sepsis").simulator
    assert truth.transition.sum(axis=2) == pytest.approx(1)
    values = np.zeros(len(truth.reward))
    for _ in range(20):
        values = truth.transition.mean(axis=1) @ (truth.reward + ~truth.ends * values)
    played = rayca.collect("sepsis", episodes=20_000)["reward"].sum() / 20_000
    assert played == pytest.approx(truth.initial @ values / truth.initial.sum(), abs=0.02)
    assert rayca.collect("sepsis", episodes=20_000, expert="doctor")["reward"].sum() / 20_000 == pytest.approx(
        0.31, abs=0.03
    )


def test_the_clinicians_of_icu_sepsis_earn_their_published_value():
    log = rayca.collect("icu-sepsis", episodes=10_000, expert="clinicians", horizon=200)
    assert log["reward"].sum() / 10_000 == pytest.approx(0.78, abs=0.015)
