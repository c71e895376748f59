import numpy as np
import pandas as pd
import pytest

import rayca
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.forms import Form
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import Slices, full_pass
from tests.enumeration import ragged_episodes, random_pomdp


def estimates(summary):
    return {name: value["estimate"] for name, value in summary["actions"].items()}


def presses(opened_a, closed_a, opened_b, closed_b):
    counts = [opened_a, closed_a, opened_b, closed_b]
    return pd.DataFrame({"action": np.repeat(list("AABB"), counts), "reward": np.repeat([1, 0, 1, 0], counts)})


@pytest.mark.parametrize("seed", range(3))
def test_the_log_pulls_an_unlucky_trial_to_the_bound_of_appendix_b(seed):
    summary = rayca.fit(presses(5400, 1600, 2400, 600), presses(5, 5, 5, 5), preset="single", seed=seed).summary
    assert estimates(summary) == pytest.approx({"A": 0.54, "B": 0.5}, abs=3e-3)
    assert estimates(summary["baselines"]["no-obs"]) == pytest.approx({"A": 0.5, "B": 0.5}, abs=1e-4)
    assert estimates(summary["baselines"]["naive"]) == pytest.approx({"A": 5405 / 7010, "B": 2405 / 3010}, abs=1e-4)


def test_a_log_and_four_trial_episodes_solve_tiger_and_pooling_them_does_not():
    log, trial = rayca.collect("tiger", episodes=8192, expert="noisy_good"), rayca.collect("tiger", episodes=4)
    augmented, naive = (
        rayca.evaluate(rayca.fit(log, trial, method=method, preset="single"), "tiger", episodes=4000)
        for method in ("augmented", "naive")
    )
    assert augmented["return"] > 85 > 0 > naive["return"]
    assert augmented["js"] < naive["js"]


@pytest.mark.parametrize(("reward", "pooled", "low", "high"), [("passed", 0.3479, 0, 0.2), ("score", 2.8315, 0, 1.5)])
def test_real_data_gives_an_effect_near_the_truth_where_pooling_does_not(public_data, reward, pooled, low, high):
    files = public_data / "wsc" / "log.csv", public_data / "wsc" / "trial.csv"
    summary = rayca.fit(*files, action="training", reward=reward).summary
    effect = summary["effects"][0]
    assert (effect["action"], effect["versus"]) == ("math", "vocab")
    assert low < effect["estimate"] < high
    means = pd.read_csv(public_data / "wsc" / "everyone.csv").groupby("training")[reward].mean()
    assert effect["low"] < means["math"] - means["vocab"] < effect["high"] < pooled
    assert summary["baselines"]["naive"]["effects"][0]["estimate"] == pytest.approx(pooled, rel=0.03)


@pytest.mark.parametrize("method", ["effects", "augmented"])
def test_a_policy_uses_several_columns_and_reports_rewards_in_their_units(method):
    rng = np.random.default_rng(0)
    trial = pd.DataFrame(
        {"age": rng.uniform(20, 80, 3000), "ward": rng.choice(["east", "west"], 3000), "dose": rng.choice([0, 5], 3000)}
    )
    suits = (trial["age"] > 50) == (trial["dose"] == 5)
    trial["gain"] = 1000 + 200 * suits + rng.normal(0, 30, 3000)
    fitted = rayca.fit(trial=trial, obs=["age", "ward"], action="dose", reward="gain", method=method)
    assert [fitted.session().act({"age": age, "ward": "east"}) for age in (30, 70)] == [0, 5]
    assert fitted.summary["policy"]["estimate"] == pytest.approx(1200, abs=20)
    assert any("bins" in warning for warning in fitted.summary["warnings"]) == (method == "augmented")


def stop_or_go(ending):
    """Going pays 1 and stopping 3; a stop ends the episode, as the column `ending` says."""
    rows = [
        {"episode": episode, "action": "go" if time < episode % 6 else "stop"}
        for episode in range(60)
        for time in range(episode % 6 + 1)
    ]
    frame = pd.DataFrame(rows)
    return frame.assign(reward=np.where(frame["action"] == "go", 1, 3), **{ending: frame["action"] == "stop"})


def test_termination_ends_the_rewards_and_being_cut_off_does_not():
    ended, cut = (rayca.fit(trial=stop_or_go(ending), states=2) for ending in ("terminated", "truncated"))
    assert estimates(ended.summary) == pytest.approx({"go": 6, "stop": 3}, abs=0.1)
    session = ended.session()
    assert [session.act(None, 1) for _ in range(6)] == ["go"] * 5 + ["stop"]
    assert estimates(cut.summary)["stop"] > 6


def test_several_action_columns_come_back_by_name():
    trial = pd.DataFrame({"drug": list("aabb") * 20, "dose": [1, 2] * 40, "reward": [0, 0, 1, 0] * 20})
    assert rayca.fit(trial=trial, action="drug,dose").session().act() == {"drug": "b", "dose": 1}


def test_an_unseen_observation_gives_one_warning_and_an_action():
    session = rayca.fit(trial=rayca.collect("tiger", episodes=8), states=4, updates=20, preset="single").session()
    with pytest.warns(UserWarning, match='"purr" in "obs" was never seen') as caught:
        actions = [session.act("purr", -1) for _ in range(3)]
    assert len(caught) == 1
    assert set(actions) <= {"listen", "open_left", "open_right"}


def test_the_order_of_rows_does_not_change_a_fit():
    trial = rayca.collect("tiger", episodes=40)
    shuffled = trial.assign(episode=100 - trial["episode"]).sample(frac=1, random_state=0)
    first, second = (rayca.fit(trial=each, states=4, updates=30, preset="single") for each in (trial, shuffled))
    assert first.summary == second.summary


@pytest.mark.parametrize("kind", ["departure", "sensing"])
@pytest.mark.parametrize("seed", range(3))
def test_a_form_has_the_likelihood_of_the_model_that_it_becomes(kind, seed):
    plain = random_pomdp(seed, columns=seed, terminates=True)
    episodes, layout = ragged_episodes(plain, seed), Layout(Form(plain.alphabet, kind), 3)
    tables = layout.random(np.random.default_rng(seed))
    [(score, _)] = full_pass(Slices(Corpus.of(episodes, plain.alphabet)), [(layout, tables)])
    assert score == pytest.approx(layout.to_pomdp(tables, 5).log_likelihood(episodes).sum(), rel=1e-4)


@pytest.mark.usefixtures("hurried", "no_baselines")
def test_where_only_an_inspection_tells_anything_the_model_says_so_and_the_policy_inspects(public_data):
    """The expert sees each part's flaws and never inspects, and the best policy that cannot see them earns 3.33."""
    task = str(public_data / "pomdp" / "paint.95.POMDP")
    log, trial = (
        rayca.collect(task, episodes=n, expert=who, horizon=20) for n, who in ((2000, "noisy_good"), (64, None))
    )
    fitted = rayca.fit(log, trial)
    assert fitted.summary["chosen"]["form"] == "sensing"
    assert rayca.evaluate(fitted, task, horizon=20)["return"] > 2.8
