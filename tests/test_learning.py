"""Environments over models, the learners that train in them, and transfer to a new domain."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rayca
from rayca.core.registry import TASKS
from rayca.methods.latent.model import adam
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.passes import expected_counts
from rayca.policies.q_network import Step, as_network, double_targets, gradients, random_layers
from rayca.policies.replay import Replay, Replayed
from rayca.simulation.world import Advance
from rayca.tasks.var import Var
from tests.brief import HURRIED, briefly
from tests.enumeration import ragged_episodes, random_pomdp
from tests.test_formats import V1
from tests.test_structural import PUSHED, pushed
from tests.test_sweep import rows

TASK = "cartpole-noisy-hd"
TWO_ROWS = pd.DataFrame({"action": [0, 1], "reward": [0, 1]})


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    with briefly(HURRIED):
        rayca.fit(trial=rayca.collect(TASK, steps=6000), ensemble=2, out=folder)
    return rayca.load(folder)


@pytest.fixture(scope="module")
def tiger_trial():
    return rayca.collect("tiger", episodes=512)


def checked(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*(symmetric and normalized|not having a spec)")
        check_env(env)


@pytest.mark.parametrize("name", TASKS.built_in)
def test_every_task_passes_gymnasiums_checker(name):
    checked(rayca.make_env(name, horizon=5))


def test_fitted_models_pass_gymnasiums_checker_and_a_latent_one_shows_beliefs(cartpole, tiger_trial):
    latent = rayca.make_env(rayca.fit(trial=tiger_trial, preset="single", states=6, updates=20))
    checked(latent)
    checked(rayca.make_env(cartpole, domain="a"))
    assert latent.reset(seed=0)[0].sum() == pytest.approx(1)


def test_a_vector_environment_keeps_termination_from_truncation_and_restarts_at_the_next_step():
    env = rayca.make_env("cartpole-noisy-sd", num_envs=200, horizon=9)
    env.reset(seed=0)
    ended, causes = np.zeros(200, dtype=bool), set()
    for time in range(1, 11):
        seen, reward, terminated, truncated, _ = env.step(np.ones(200, dtype=int))
        assert (reward == ~ended).all()
        assert np.abs(seen[ended]).max(initial=0) <= 0.05
        assert (terminated == (np.abs(seen[:, 2]) > np.radians(12))).all()
        assert not (truncated & (terminated | (time != 9))).any()
        ended = terminated | truncated
        causes |= {name for name, flags in (("fell", terminated), ("cut", truncated)) if flags.any()}
    assert causes == {"fell", "cut"}


def test_the_compiled_gradient_of_dqn_is_torchs():
    rng = np.random.default_rng(0)
    online, target = (tuple(5 * layer for layer in random_layers((3, 8, 8, 6), rng)) for _ in range(2))
    now, then = rng.normal(size=(2, 64, 3)).astype(np.float32)
    rows = Replayed(now, rng.integers((2, 3), size=(64, 2)), rng.normal(size=64), then, 0.9 * rng.integers(2, size=64))

    def value(scores, picks):
        heads = scores[:, :2], scores[:, 2:5]
        return scores[:, 5] + sum(
            head[np.arange(64), pick] - head.mean(1) for head, pick in zip(heads, picks, strict=True)
        )

    layers, hidden = [torch.tensor(layer, requires_grad=True) for layer in online], torch.tensor(now)
    for layer in layers:
        scores = hidden @ layer[:-1] + layer[-1]
        hidden = torch.nn.functional.hardswish(scores)
    picking = as_network(online)(then)[0]
    future = value(as_network(target)(then)[0], (picking[:, :2].argmax(1), picking[:, 2:5].argmax(1)))
    wanted = torch.tensor(rows.reward + rows.carry * future, dtype=torch.float32)
    torch.nn.functional.smooth_l1_loss(value(scores, rows.picks.T), wanted).backward()
    bounds = np.array([0, 2, 5])
    found = gradients(
        online, rows.features, rows.picks, double_targets(online, target, rows, bounds), bounds, Step(0, 0.0)
    )
    for ours, layer in zip(found, layers, strict=True):
        np.testing.assert_allclose(ours, layer.grad, rtol=1e-3, atol=1e-4)


def test_a_target_bootstraps_through_a_cut_and_not_through_an_ending():
    nothing = Replayed(np.zeros((0, 1)), np.zeros((0, 1)), np.zeros(0), np.zeros((0, 1)), np.zeros(0))
    replay = Replay(nothing, capacity=3, lookahead=3, discount=0.5)
    for time in (1, 2, 3):
        terminated, truncated = np.eye(3, dtype=bool)[1:] & (time == 2)
        replay.add(
            np.zeros((3, 1)), np.zeros((3, 1)), Advance(np.full((3, 1), time), np.ones(3), terminated, truncated)
        )
    assert replay.columns.reward.tolist() == [1.75, 1.5, 1.5]
    assert replay.columns.carry.tolist() == [0.125, 0, 0.25]
    assert replay.columns.following.ravel().tolist() == [3, 2, 2]


def test_a_policy_from_random_play_balances_in_a_domain_that_it_never_saw(cartpole):
    assert rayca.evaluate(cartpole, TASK, domain="near", episodes=200)["return"] > 190
    value = cartpole.summary["policy"]
    truth = rayca.evaluate(cartpole, TASK, episodes=3000, horizon=cartpole.summary["horizon"])["return"]
    assert value["estimate"] == pytest.approx(truth, rel=0.01)
    assert truth > 3 * cartpole.summary["random_return"]
    assert value["rests_on"] == "the model"


def test_far_out_a_small_file_places_the_site_and_its_policy_balances_there(cartpole):
    def remote(fitted):
        return rayca.evaluate(fitted, TASK, domain="remote", episodes=200)["return"]

    refitted = rayca.transfer(cartpole, rayca.collect(TASK, steps=200, domain="remote"))
    short_pole, _, long_pole = cartpole.model.dynamics.embeddings
    assert (refitted.model.dynamics.embeddings[0] - short_pole) @ (short_pole - long_pole) > 0
    assert remote(refitted) > 190
    assert refitted.model.dynamics.mechanism is cartpole.model.dynamics.mechanism


def test_a_warm_start_beats_training_from_scratch():
    """It does not from a policy that falls at once out there, as a fresh fit's does on some processors."""
    task = "cartpole-windy-hd"
    warm = rayca.transfer(V1 / "adversarial", task=task, target="remote", learner_steps=6000)
    earned = rayca.evaluate(warm, task, domain="remote", episodes=200)["return"]
    assert earned > max(score for _, score in warm.summary["warm_start"]["curves"]["from scratch"])


def test_a_small_file_mends_a_policy_that_fails_and_one_from_another_site_does_not():
    """Far out, zero-shot swings from 8 to 198 between fits. A stored fit holds that yardstick still."""
    task, source = "cartpole-windy-hd", rayca.load(V1 / "adversarial")
    right, wrong = (rayca.transfer(source, rayca.collect(task, steps=200, domain=at)) for at in ("remote", "a"))
    zero_shot, mended, misled = (rayca.evaluate(each, task, domain="remote") for each in (source, right, wrong))
    assert zero_shot["return"] < 150
    if wrong.summary["adaptation"]["kept_policy"]:  # near a tie in the model, which the processor's rounding decides
        assert misled["return"] == zero_shot["return"]
    else:
        assert misled["return"] < zero_shot["return"]
    assert not right.summary["adaptation"]["kept_policy"]
    assert mended["return"] > zero_shot["return"] + 5 * mended["return_se"]


@pytest.mark.usefixtures("hurried")
def test_a_continuous_action_comes_from_a_stated_grid_and_leaving_the_data_is_warned_of():
    table = pushed()
    table["cost"] = table.groupby("run")["level"].shift(-1).fillna(0) + 100 * table["push"]
    table = table[table.groupby("run")["level"].transform(lambda level: level.cummax() < 2.5)]
    fitted = rayca.fit(trial=table, updates=200, learner_steps=40_000, ensemble=0, caution=0, terminated="", **PUSHED)
    assert fitted.session().act(0.0) == pytest.approx(table["push"].max())
    notes = " ".join(fitted.summary["warnings"])
    assert "9 evenly spaced values" in notes
    assert 'outside the range of the data, mostly in "level"' in notes


@pytest.mark.parametrize("learner", ["dqn", "dreamer"])
def test_a_learner_on_beliefs_does_better_than_always_listening(tiger_trial, learner):
    fitted = rayca.fit(trial=tiger_trial, preset="single", states=12, learner=learner)
    assert rayca.evaluate(fitted, "tiger")["return"] > 0


@pytest.mark.parametrize("seed", range(3))
def test_adam_and_em_compute_one_likelihood(seed):
    model = random_pomdp(seed, columns=seed, terminates=True)
    corpus = Corpus.of(ragged_episodes(model, seed), model.alphabet)
    assert adam.log_likelihood(model, corpus) == pytest.approx(expected_counts(model, corpus)[0], rel=1e-5)


def test_the_papers_fitter_finds_the_frequencies_of_a_trial():
    trial = rayca.collect("door", episodes=400)
    with torch.device("meta"):  # a tensor made without naming its device would fail, as it would beside a GPU
        summary = rayca.fit(trial=trial, preset="paper", states=4, updates=600, device="cpu").summary
    found = {name: value["estimate"] for name, value in summary["actions"].items()}
    assert found == pytest.approx(trial.groupby("action")["reward"].mean().to_dict(), abs=0.02)


@pytest.fixture(scope="module")
def coupled():
    quick = {"updates": 50, "learner_steps": 2000, "ensemble": 0, "use_graph": False}
    with briefly():
        return rayca.fit(trial=rayca.collect("var", steps=900), beta=3, **quick)


@pytest.mark.usefixtures("brief")
def test_a_transfer_with_no_learner_gives_a_model_and_no_policy(coupled, tmp_path):
    rayca.transfer(coupled, rayca.collect("var", steps=100, domain="far"), learner="none", out=tmp_path)
    moved = rayca.load(tmp_path)
    assert moved.policy is None
    assert {"policy", "random_return", "curves"}.isdisjoint(moved.summary)
    assert len(moved.summary["embedding"]) == coupled.model.dynamics.embeddings.shape[1]


@pytest.mark.usefixtures("brief")
def test_after_a_warm_start_the_fitted_episodes_still_cannot_assess_the_policy(coupled):
    warm = rayca.transfer(coupled, task="var", target="far", learner_steps=1000)
    with pytest.raises(rayca.InputError, match="a fit saw these episodes"):
        rayca.assess(warm, trial=rayca.collect("var", steps=900))


@pytest.mark.usefixtures("brief")
def test_a_warm_start_keeps_the_fits_warnings_and_counts_every_real_step(coupled, monkeypatch):
    taken, step = [], Var.step
    monkeypatch.setattr(Var, "step", lambda self, state, *rest: taken.append(len(state)) or step(self, state, *rest))
    summary = rayca.transfer(coupled, task="var", target="far", learner_steps=1000).summary
    assert 'acamda-flow does not use the key "beta"' in " ".join(summary["warnings"])
    assert set(coupled.summary["warnings"]) <= set(summary["warnings"])
    report, survey = summary["warm_start"], taken[:100]
    assert sum(report["real_steps"].values()) == sum(taken) + sum(survey)  # each counts the survey that they share
    assert report["steps_to_goal"]["from scratch"] >= report["training_steps_to_goal"]["from scratch"] + 192 * 50


def test_the_model_free_reference_counts_every_real_step_and_uses_the_learner_in_its_row(tmp_path, monkeypatch):
    taken, step = [], Var.step
    monkeypatch.setattr(Var, "step", lambda self, state, *rest: taken.append(len(state)) or step(self, state, *rest))
    monkeypatch.setattr("rayca.experiment.execute.score", lambda case, metrics: {})
    monkeypatch.setattr("rayca.experiment.execute.collect", lambda task, episodes: rayca.read(TWO_ROWS))
    config = {"task": "var", "settings": {"method": "v-dqn", "learner_steps": 1200}}
    rayca.sweep(config, tmp_path, serial=True, learner=["dqn", "dreamer"])
    found = rows(tmp_path).set_index("learner")
    assert found["samples"].sum() == sum(taken)
    assert found["curves"]["dqn"] != found["curves"]["dreamer"]
