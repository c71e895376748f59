"""The arrays of other libraries, under their own keys."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayca

# Episodes of 3, 2 and 4 steps. Only the second ends by itself.
EPISODE = np.repeat([0, 1, 2], [3, 2, 4])
SEEN = np.column_stack([np.arange(9) + 10.0 * EPISODE, np.ones(9)])
NEXT, ACTED, EARNED = SEEN + np.array([1, 0]), np.arange(9) % 2, np.arange(9.0)
ENDS, STOPS = np.isin(np.arange(9), (2, 4, 8)), np.arange(9) == 4
USUAL = {"observations": SEEN, "actions": ACTED, "rewards": EARNED}
SAVED = {
    "D4RL": USUAL | {"terminals": STOPS, "timeouts": ENDS},
    "d3rlpy 1": USUAL | {"terminals": STOPS, "episode_terminals": ENDS},
    "Gymnasium": USUAL | {"terminations": STOPS, "truncations": ENDS & ~STOPS},
    "Stable-Baselines": {key: values[:, None] for key, values in USUAL.items()}
    | {"dones": ENDS[:, None], "timeouts": (ENDS & ~STOPS)[:, None]},
    "NeoRL": {"obs": SEEN, "action": ACTED, "reward": EARNED, "done": STOPS, "truncated": ENDS & ~STOPS},
    "starts": USUAL | {"terminals": STOPS, "episode_starts": np.roll(ENDS, 1)},
}


def assert_whole(episodes):
    assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([3, 2, 4], [False, True, False])
    assert (episodes.observations[episodes.row_of_step] == SEEN).all()
    assert (episodes.rewards == EARNED).all()


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values


@pytest.mark.parametrize("library", SAVED)
def test_each_librarys_keys_are_read_as_saved(library, tmp_path):
    np.savez(tmp_path / "a.npz", **SAVED[library])
    write_hdf5(tmp_path / "a.hdf5", SAVED[library])
    for source in (SAVED[library], tmp_path / "a.npz", tmp_path / "a.hdf5"):
        assert_whole(episodes := rayca.read(source))
        assert episodes.warnings == ()


def test_the_episodes_that_d3rlpy_2_keeps_apart_are_joined(tmp_path):
    each = {f"{key}_{at}": values[at == EPISODE] for key, values in USUAL.items() for at in range(3)}
    write_hdf5(tmp_path / "a.h5", each | {f"terminated_{at}": at == 1 for at in range(3)} | {"num_episodes": 3})
    assert_whole(rayca.read(tmp_path / "a.h5"))


def test_a_jump_to_another_observation_ends_an_episode_with_a_warning():
    episodes = rayca.read(USUAL | {"terminals": STOPS, "next_observations": NEXT.astype(np.float32)})
    assert_whole(episodes)
    assert (episodes.observations[episodes.row_of_step + 1] == NEXT).all()
    assert "row 2: at 1 rows" in episodes.warnings[0]


def test_flags_name_other_arrays_and_a_warning_names_those_left():
    arrays = {"x": SEEN[:, 0], "y": SEEN[:, 1], "u": ACTED, "r": EARNED, "run": EPISODE, "fell": STOPS, "site": EPISODE}
    flags = {"obs": "x,y", "action": "u", "reward": "r", "episode": "run", "terminated": "fell"}
    assert_whole(episodes := rayca.read(arrays, **flags))
    assert episodes.warnings == ('the trial: the array "site" is not used. Did you mean --domain site?',)
    assert rayca.read(arrays, **flags, domain="site").domains.tolist() == [0, 1, 2]


def test_environments_that_were_stepped_side_by_side_are_told_apart():
    both = {key: np.stack([values[:, 0]] * 2, axis=1) for key, values in SAVED["Stable-Baselines"].items()}
    episodes = rayca.read(both)
    assert_whole(episodes.select(slice(3)))
    assert_whole(episodes.select(slice(3, None)))


def test_an_hdf5_file_past_the_limit_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("observations", (10**9, 100), float, chunks=(10, 100))
    with pytest.raises(rayca.InputError, match="unpacks to"):
        rayca.read(tmp_path / "a.h5")


KEYS = ["terminals", "done", "timeouts", "next_obs", "episode", "episode_starts", "domain", "actions", "rewards", "x"]
ARRAYS = [SEEN, NEXT, ENDS, EPISODE, EARNED * np.nan, EARNED[:4], np.array([*"abcabcabc"]), None, 3, [[1], [2, 3]]]


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(ARRAYS), max_size=4), st.sampled_from([None, "x"]))
def test_any_arrays_give_episodes_or_an_input_error(others, seen):
    try:
        episodes = rayca.read(USUAL | {"terminals": STOPS} | others, obs=seen)
    except rayca.InputError:
        return
    assert episodes.lengths.sum() == len(episodes.rewards) >= 1
