from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import rayca
from rayca.core.registry import METHODS
from rayca.methods.structural.model.loss import Batch, loss_and_slopes
from rayca.simulation.rollout import rollout
from rayca.tasks import make_task
from rayca.tasks.cartpole import CartPole
from tests.systems import simulate


@pytest.fixture(scope="module")
def scaled():
    return rayca.collect("var-scaled", steps=6000)


@pytest.fixture(scope="module")
def flow(scaled):
    return rayca.fit(trial=scaled, learner="none")


def pushed(seed=0):
    """level' = 0.5 level + 2 action + noise, and the reward is the action's cost."""
    table = simulate(lambda state, action, noise: 0.5 * state + 2 * action + 0.3 * noise, ["level"], seed, episodes=30)
    return table.assign(cost=-table["action"].abs()).rename(columns={"action": "push", "episode": "run", "t": "hour"})


PUSHED = {"episode": "run", "time": "hour", "obs": "level", "action": "push", "reward": "cost"}


def test_cartpole_without_noise_is_gymnasiums():
    theirs = gymnasium.make("CartPole-v1").unwrapped
    theirs.reset(seed=0)
    for action in (0, 1, 1, 0, 1):
        ours = CartPole().drift(np.array([theirs.state]), np.array([[action]]))
        assert ours[0] == pytest.approx(theirs.step(action)[0], abs=1e-6)


@pytest.mark.parametrize(("name", "expected", "within"), [("cartpole-windy-sd", 22, 2), ("inventory", 0, 25)])
def test_random_play_returns_what_it_should(name, expected, within):
    assert rayca.read(rayca.collect(name, episodes=1000)).returns.mean() == pytest.approx(expected, abs=within)


def test_data_is_split_evenly_over_the_sources_and_carries_only_their_labels():
    table = rayca.collect("cartpole-noisy-hd", steps=600).dropna()
    assert table["domain"].value_counts().to_dict() == {"a": 200, "b": 200, "c": 200}


def test_the_flow_abducts_scaled_noise_which_the_residual_baseline_cannot(flow, scaled):
    ours = rayca.evaluate(flow, "var-scaled")
    residual = rayca.fit(trial=scaled, method="d-mlp", factual_residual=True, learner="none")
    assert flow.summary["method"] == "acamda-flow"
    assert ours["shd"] <= 1
    assert ours["spread"] == pytest.approx(1, abs=0.1)
    assert ours["counterfactual_error"] < min(0.15, rayca.evaluate(residual, "var-scaled")["counterfactual_error"] / 2)


def test_the_embedding_orders_the_domains_and_reaches_an_unseen_one(flow):
    a, b, c = flow.model.dynamics.embeddings[:, 0]
    assert (b - a) / (c - a) == pytest.approx(0.5, abs=0.1)
    far = make_task("var-scaled").domains["far"]
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=(5000, 6)), rng.uniform(-1, 1, (5000, 1))
    estimate = flow.model.dynamics.embed(state, action, far.step(state, action, rng).observation)[0]
    assert 0.6 + 0.4 * (estimate - a) / (c - a) == pytest.approx(1.2, abs=0.06)


@pytest.mark.usefixtures("hurried")
def test_the_model_learns_reward_termination_and_first_states():
    model, task = (
        rayca.fit(trial=rayca.collect("cartpole-noisy-sd", steps=2000), learner="none").model,
        make_task("cartpole-noisy-sd"),
    )
    imagined, real = (rollout(each, task.random, 2000, np.random.default_rng(0)) for each in (model, task.simulator))
    assert imagined.returns.mean() == pytest.approx(real.returns.mean(), rel=0.1)
    assert np.abs(imagined.observations[imagined.first_rows]).max() <= 0.05


@pytest.mark.usefixtures("hurried")
def test_the_repaired_gan_abducts_and_the_printed_one_collapses():
    table = rayca.collect("var", steps=3000)
    repaired, printed = (
        rayca.evaluate(rayca.fit(trial=table, method="add-bfl", updates=600, learner="none", **options), "var")
        for options in ({"factual_residual": False}, {"preset": "paper"})
    )
    assert repaired["counterfactual_error"] < min(0.1, printed["counterfactual_error"] / 2)
    assert printed["spread"] < 0.6 < 0.9 < repaired["spread"] < 1.1


@pytest.mark.parametrize("method", [name for name, target in METHODS.built_in.items() if "structural" in target])
def test_every_method_learns_and_survives_saving_with_no_tensor_off_its_device(method, tmp_path, monkeypatch):
    monkeypatch.setattr("rayca.methods.structural.model.outcome_training._UPDATES", 50)
    # A tensor made without naming its device would land on "meta" and fail, as it would beside a GPU.
    options = {"use_graph": False} if method != "acamda-flow" else {}
    with torch.device("meta"):
        fitted = rayca.fit(
            trial=pushed(), method=method, updates=150, device="cpu", learner="none", **PUSHED, **options
        )
    fitted.save(tmp_path)
    error = fitted.summary["heldout_error"]["level"]
    assert error["model"] == pytest.approx(0.3, abs=0.06)
    state, action = np.ones((5, 1)), np.full((5, 1), 0.5)
    before, after = (
        each.model.step(state, action, np.random.default_rng(0)) for each in (fitted, rayca.load(tmp_path))
    )
    np.testing.assert_array_equal(before.observation, after.observation)
    if method in ("acamda-flow", "acamda"):
        rng = np.random.default_rng(1)
        same = fitted.model.dynamics.counterfactual(state, action, before.observation, action, np.zeros((5, 0)), rng)
        np.testing.assert_allclose(same, before.observation, atol=1e-5)


@pytest.mark.usefixtures("hurried")
def test_counterfactuals_come_in_the_users_columns_linked_to_their_rows(cli):
    table = pushed().sort_values(["run", "hour"], ignore_index=True)
    table.to_csv("plant.csv", index=False)
    flags = [part for key, value in PUSHED.items() for part in (f"--{key}", value)]
    refused = cli("fit", "--log", "plant.csv", "--method", "acamda", *flags, "--out", "out")
    assert (refused.status, "--unconfounded" in refused.err, Path("out").exists()) == (2, True, False)
    summary = cli(
        "fit", "--log", "plant.csv", "--unconfounded", *flags, "--set", "learner=none", "--out", "out", "--json"
    ).json
    assert summary["edges"] == [["level", "level"], ["push", "level"]]
    result = cli("augment", "out", "plant.csv", *flags[:4], "--ratio", 0.5, "--out", "more.csv", "--json").json
    assert (result["rows"], result["episodes"]) == (1170, 585)
    more = pd.read_csv("more.csv")
    before, after = more[more["hour"] == 0], more[more["hour"] == 1]
    factual, following = (table.iloc[before["factual_row"] - 2 + shift] for shift in (0, 1))
    assert more["synthetic"].all()
    np.testing.assert_allclose(before["level"], factual["level"])
    truth = following["level"].to_numpy() + 2 * (before["push"].to_numpy() - factual["push"].to_numpy())
    np.testing.assert_allclose(after["level"], truth, atol=0.15)
    np.testing.assert_allclose(before["cost"], -before["push"].abs(), atol=0.1)


@pytest.mark.usefixtures("hurried")
def test_a_model_that_does_not_beat_nothing_changes_says_so():
    walk = simulate(lambda state, action, noise: state + noise, ["obs"], 0, episodes=30)
    fitted = rayca.fit(trial=walk.assign(obs_still=1.0), forbid="obs:obs", updates=50)
    assert any('predicts "obs" no better' in warning for warning in fitted.summary["warnings"])
    assert fitted.summary["heldout_error"]["obs_still"]["model"] == pytest.approx(0, abs=1e-9)


@pytest.mark.usefixtures("brief")
def test_a_diverging_gan_is_a_message_and_not_a_result():
    with pytest.raises(rayca.InputError, match="diverged"):
        rayca.fit(trial=pushed(), method="bicogan", learning_rate=1e6, updates=30, **PUSHED)


@pytest.mark.parametrize(("count", "mean_first"), [(0, False), (1, False), (4, False), (4, True)])
def test_the_compiled_loss_has_the_value_and_slopes_of_torchs_mixture(count, mean_first):
    rng, shifts = np.random.default_rng(0), np.array([True, False])
    batch = Batch(rng.normal(size=(9, 2)), rng.integers(3, size=9), (np.arange(9) < 3) & mean_first, shifts, mean_first)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in ((2, 9, 6), (3, 2), (2, 3, count))]
    heads, embeddings, raw = tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    place = torch.nn.functional.pad(embeddings[batch.domains] * torch.tensor(shifts)[:, None, None], (1, 0), value=1)
    location, log_scale = ((each * place).sum(dim=2).T for each in heads.chunk(2, dim=2))
    error, log_scale = torch.tensor(batch.targets) - location, 6 * (log_scale / 6).tanh()
    expected = error.square().mean()
    if count:
        laws = torch.distributions
        noise = laws.MixtureSameFamily(
            laws.Categorical(logits=raw[:, 0]), laws.Normal(raw[:, 1], raw[:, 2].exp() + 0.03)
        )
        scaled = (error.detach() if mean_first else error) / log_scale.exp() * noise.stddev + noise.mean
        expected = (
            (log_scale - noise.stddev.log() - noise.log_prob(scaled)) * torch.tensor(~batch.nudged)[:, None]
        ).mean()
        expected = (error**2 + 0.01).sqrt().mean() + expected / 100 if mean_first else expected
    value, slopes = loss_and_slopes(batch, *arrays)
    assert value == pytest.approx(expected.item(), rel=1e-4)
    for ours, theirs in zip(slopes, torch.autograd.grad(expected, tensors, materialize_grads=True), strict=True):
        assert ours == pytest.approx(theirs.numpy(), rel=1e-3, abs=1e-5)
