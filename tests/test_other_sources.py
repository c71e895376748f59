"""Gymnasium's environments, Minari's datasets, arrays, and folders of Parquet files."""

import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rayca
from rayca.data import table
from rayca.data.writer import to_frame
from tests.test_structural import PUSHED, pushed

COIN = '''
import gymnasium
from gymnasium import spaces

class Coin(gymnasium.Env):
    """Call a hidden coin. Three calls make an episode, which is then cut off."""

    observation_space = spaces.Dict(calls=spaces.Discrete(4, start=10), noise=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(2, start=5)
    experts = {"peeks": lambda env, observation, rng: env.side}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.calls, self.side = 10, 5 + (self.np_random.random() < 0.2)
        return {"calls": 10, "noise": [0, 0]}, {}

    def step(self, action):
        self.calls += 1
        return {"calls": self.calls, "noise": [0, 1]}, float(action == self.side), False, self.calls == 13, {}
'''


def test_a_gymnasium_id_gives_gymnasiums_own_steps():
    rows = rayca.collect("Pendulum-v1", episodes=2).query("episode == 1")
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.reset()
    env.state = np.array([np.arctan2(rows["obs_1"].iloc[0], rows["obs_0"].iloc[0]), rows["obs_2"].iloc[0]])
    seen, reward, *_ = env.step(rows["action"].to_numpy()[:1])
    assert [*seen, reward] == pytest.approx(
        [*rows[["obs_0", "obs_1", "obs_2"]].iloc[1], rows["reward"].iloc[0]], abs=1e-5
    )
    assert (len(rows), rows["truncated"].sum(), rows["action"].abs().max() > 1.9) == (201, 1, True)


@pytest.mark.parametrize("name", ["Blackjack-v1", "Taxi-v3", "MountainCarContinuous-v0"])
def test_a_smaller_dataset_of_an_environment_is_a_prefix_of_a_larger_one(name):
    small, large = (rayca.collect(name, episodes=size, horizon=5) for size in (3, 20))
    pd.testing.assert_frame_equal(small, large[large["episode"] < 3])


def test_a_users_own_environment_is_collected_from_fitted_and_evaluated(cli):
    Path("coin.py").write_text(COIN)
    cli("collect", "coin:Coin", "--episodes", 200, "--expert", "peeks", "--out", "log.csv")
    cli("collect", "coin:Coin", "--episodes", 200, "--out", "trial.csv")
    log = pd.read_csv("log.csv")
    assert (log["obs_0"].tolist(), log["reward"].mean(), log["terminated"].any()) == ([10, 11, 12, 13] * 200, 1, False)
    cli("fit", "--log", "log.csv", "--trial", "trial.csv", "--set", "preset=single", "--out", "out")
    best = 0.8 + 2  # the first reward gives the coin away
    assert cli("evaluate", "out", "--task", "coin:Coin", "--json").json["return"] == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Nowhere-v0", "cannot be made"),
        ("nowhere:make", "cannot be imported"),
        ("math:tau", "no function"),
        ("os:getcwd", "gymnasium.Env"),
    ],
)
def test_a_task_that_is_not_there_is_refused(name, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.collect(name, episodes=1)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


@pytest.mark.usefixtures("hurried")
def test_a_minari_dataset_of_noiseless_cartpole_leads_to_a_policy_that_balances_it(minari, tmp_path):
    env, buffers = gymnasium.make("CartPole-v1"), []
    env.action_space.seed(0)
    for seed in range(100):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and steps[-1][2]):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            steps.append((action, *outcome))
        buffers.append(
            minari.data_collector.EpisodeBuffer(None, None, None, np.array(seen), *map(list, zip(*steps, strict=True)))
        )
    with warnings.catch_warnings(action="ignore"):
        dataset = minari.create_dataset_from_buffers("pole/random-v0", buffers, env)
    episodes = rayca.read(dataset)
    np.testing.assert_array_equal(episodes.observations, np.vstack([each.observations for each in buffers]))
    assert episodes.fingerprint() == rayca.read(tmp_path / "minari" / "pole" / "random-v0").fingerprint()
    assert episodes.terminated.all()
    fitted = rayca.fit(trial="minari:pole/random-v0", ensemble=0, network="linear", lags=1, use_graph=False)
    assert rayca.evaluate(fitted, "CartPole-v1", episodes=20)["return"] >= 190


def test_counterfactuals_written_for_minari_read_back(minari):
    fitted = rayca.fit(trial=pushed(), learner="none", updates=50, use_graph=False, **PUSHED)
    frame = rayca.augment(fitted, pushed(), ratio=0.05, out="minari:more-v0", **PUSHED)
    written, stored = rayca.read(frame, **PUSHED), rayca.read("minari:more-v0")
    for name in ("observations", "actions", "rewards"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(written, name))
    assert minari.load_dataset("more-v0")[0].infos["factual_row"][0] == frame["factual_row"][0]
    for out, message in (("minari:more-v0", "already holds"), ("minari:../x-v0", "not a Minari id")):
        with pytest.raises(rayca.InputError, match=message):
            rayca.augment(fitted, pushed(), out=out, **PUSHED)


ARRAYS = {
    "observations": np.arange(10.0).reshape(5, 2),
    "actions": np.array([0, 2, 3, 0, 2]),
    "rewards": np.arange(5.0)[:, None],
    "terminals": np.array([0, 1, 0, 0, 0.0]),
    "timeouts": np.array([False, False, False, True, False]),
}


def test_arrays_end_an_episode_at_a_terminal_or_a_timeout_and_only_the_first_terminates(tmp_path):
    np.savez(tmp_path / "data.npz", **ARRAYS, next_observations=ARRAYS["observations"] + 2)
    plain, whole = rayca.read(ARRAYS), rayca.read(tmp_path / "data.npz")
    for episodes in (plain, whole):
        assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([2, 2, 1], [True, False, False])
        assert episodes.schema.actions[0].labels == (0, 2, 3)
    assert whole.observations[:, 0].tolist() == [0, 2, 4, 4, 6, 8, 8, 10]
    assert np.isnan(plain.observations[[2, 5, 7]]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.zeros(4)}, r'"rewards" has the shape \(4,\), and there are 5 actions'),
        ({"rewards": np.array([0, 0, np.nan, 0, 0])}, 'row 2, column "reward"'),
        ({"terminals": np.full(5, 0.5)}, "neither 0 nor 1"),
        ({"observations": np.zeros((5, 84, 84))}, "over 1,000 values"),
        ({"actions": [[0], [1, 2]]}, "ragged"),
    ],
)
def test_faulty_arrays_are_refused(change, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.read(ARRAYS | change)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("episodes", [3, 100])
def test_a_file_past_the_row_limit_is_refused(tmp_path, monkeypatch, kind, episodes):
    rayca.collect("tiger", episodes=episodes, out=tmp_path / f"log.{kind}")
    monkeypatch.setattr(table, "MAX_ROWS", 100)
    with pytest.raises(rayca.InputError, match="the limit is 100"):
        rayca.read(tmp_path / f"log.{kind}")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("rayca.workflows.collect_files._FILE_STEPS", 1)
    files = rayca.collect("door", episodes=5000, expert="noisy_good", out=f"{tmp_path}/log/")
    assert files["episodes"].tolist() == [1024] * 4 + [904]
    return tmp_path / "log"


def test_a_folder_holds_what_a_file_would_and_exact_passes_use_all_of_it(folder):
    whole = rayca.collect("door", episodes=5000, expert="noisy_good")
    pd.testing.assert_frame_equal(to_frame(rayca.read(folder)), to_frame(rayca.read(whole)))
    sampled, passed = (
        rayca.fit(folder, method="naive", preset="single", sample_rows=100, passes=passes).summary
        for passes in (0, 100)
    )
    truth = whole.query("action == 'B'")["reward"].mean()
    assert passed["actions"]["B"]["estimate"] == pytest.approx(truth, abs=1e-3)
    assert sampled["actions"]["B"]["estimate"] != pytest.approx(truth, abs=1e-3)
    assert passed["data"]["log_episodes"] == 5000


def test_a_sampled_folder_keeps_its_rare_labels_and_names_its_faults(folder):
    file, options = folder / "part-00002048.parquet", {"preset": "single", "sample_rows": 100, "updates": 10}
    rows = pd.read_parquet(file)
    rows.assign(action=rows["action"].mask(rows.index == 7, "C")).to_parquet(file)
    assert list(rayca.fit(folder, **options).summary["actions"]) == ["A", "B", "C"]
    rows.assign(reward=rows["reward"].mask(rows.index == 7)).to_parquet(file)
    with pytest.raises(rayca.InputError, match=r'part-00002048.parquet, row 8, column "reward"'):
        rayca.fit(folder, **options)


def test_a_box_of_whole_numbers_is_logged_as_it_was_played():
    dial = "tests.faulty_parts:Dial"
    trial, log = (rayca.collect(dial, episodes=20, horizon=100, expert=who).dropna() for who in (None, "eager"))
    assert trial["action"].value_counts(normalize=True).to_dict() == pytest.approx(
        dict.fromkeys([-1, 0, 1, 2], 0.25), abs=0.04
    )
    assert (trial["action"] == trial["reward"]).all()
    assert set(log["action"]) == set(log["reward"]) == {2}
    assert rayca.evaluate(lambda _: 0.9, dial, episodes=2, horizon=1)["return"] == 1


@pytest.mark.parametrize(("horizon", "length"), [(None, 200), (400, 400), (7, 7)])
def test_the_horizon_may_lie_beyond_an_environments_own_limit(horizon, length):
    episodes = rayca.read(rayca.collect("Pendulum-v1", episodes=2, horizon=horizon))
    assert (episodes.lengths.tolist(), episodes.terminated.any()) == ([length] * 2, False)
