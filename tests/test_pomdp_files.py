from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.tabular.cassandra_reader import read_pomdp
from rayca.tasks import make_task
from tests.enumeration import random_pomdp

HEAD = "discount: 0.5\nvalues: reward\nstates: dry damp wet\nactions: wait water\nobservations: pale green\n"
BODY = """
T: * identity
T: water : * uniform  # a later line overrides an earlier one
T: water : wet
0 0.25 0.75
T: wait : 2 : wet 0.9
T:wait:wet:damp 1e-1
O: * uniform
O: water
1 0
.5 .5
0 1
R: * : * : * : * -1
R: water : dry : wet
3 4
R: wait : wet
1 1
2 6
0 0
R: water : * : damp : green 7
"""
GARDEN = HEAD + BODY


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "garden.pomdp").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "garden.pomdp"

    return save


@pytest.mark.parametrize("text", [GARDEN, "\ufeff" + GARDEN.replace("\n", "\r\n"), b"# caf\xe9\n" + GARDEN.encode()])
def test_every_form_of_entry_is_read(saved, text):
    file = read_pomdp(saved(text))
    np.testing.assert_allclose(
        file.transition, [[[1, 0, 0], [0, 1, 0], [0, 0.1, 0.9]], [[1 / 3] * 3, [1 / 3] * 3, [0, 0.25, 0.75]]]
    )
    np.testing.assert_allclose(file.sensor, [[[0.5, 0.5]] * 3, [[1, 0], [0.5, 0.5], [0, 1]]])
    rewards = dict(zip(map(tuple, file.moves.tolist()), file.rewards.tolist(), strict=True))
    assert [rewards[move] for move in ((0, 0, 0), (1, 0, 2), (0, 2, 1), (1, 2, 1))] == [
        [-1, -1],
        [3, 4],
        [2, 6],
        [-1, 7],
    ]


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: 0.2 0.3\n0.5", [0.2, 0.3, 0.5]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: damp", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: dry wet", [0.5, 0, 0.5]),
        ("start include: dry 2", [0.5, 0, 0.5]),
        ("start include: 0 1 2", [1 / 3] * 3),
        ("start exclude: dry", [0, 0.5, 0.5]),
    ],
)
def test_every_form_of_start_is_read_and_reset_returns_to_it(saved, line, start):
    file = read_pomdp(saved(f"{HEAD}{line}{BODY}T: wait : dry reset"))
    np.testing.assert_allclose([file.start, file.transition[0, 0]], [start, start])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'no line "states:"'),
        (GARDEN.replace("0.25 0.75", "0.25 0.5"), 'line 9: T: "water" : "wet" sums to 0.75'),
        (GARDEN.replace("0.25 0.75", "1"), "line 10: 3 numbers belong here, and there are 2"),
        (GARDEN.replace("0.25", "0,25"), 'line 10: .* then "0,25"'),
        (
            GARDEN.replace("R: water : dry", "R: watr : dry"),
            'line 19: "watr" is not one of the actions.\nDid you mean "water"',
        ),
        (GARDEN.replace("O: * uniform", ""), 'nothing gives O: "wait" : "dry"'),
        (GARDEN.replace("values", "valeus"), "line 2"),
        (GARDEN.replace("dry damp wet", "9000"), "line 3: a table would need 81,000,000 numbers"),
        (GARDEN.replace("discount: 0.5", "discount: 1"), "may be infinite"),
    ],
)
def test_a_fault_is_named_with_its_line(saved, text, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.solve(saved(text))


@given(st.data())
def test_a_damaged_file_is_solved_or_refused(saved, data):
    words = GARDEN.split(" ")
    at = data.draw(st.integers(0, len(words)))
    words[at : at + data.draw(st.integers(0, 3))] = data.draw(
        st.lists(st.sampled_from([*words, "1e999", "start:", "²"]), max_size=2)
    )
    try:
        value = rayca.solve(saved(" ".join(words)), beliefs=8)["value"]
    except rayca.InputError:
        return
    assert np.isfinite(value)


@pytest.mark.parametrize(("kind", "value"), [("reward", 0.5 + 1), ("cost", 0.5)])
def test_a_value_is_in_the_files_terms_and_rewards_are_not_observed(saved, kind, value):
    """Guess a coin that stays as it fell, and is shown after each guess if the file gives rewards."""
    sensor = "identity" if kind == "reward" else "uniform"
    text = f"discount: 0.5 values: {kind} states: 2 actions: 2 observations: 2 T: * identity O: * {sensor}"
    paid = 1 if kind == "reward" else 0.5
    assert rayca.solve(saved(f"{text} R: 0:0:*:* {paid} R: 1:1:*:* {paid}"))["value"] == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [("tiger.95", 19.3713), ("cheese.95", 3.4862), ("paint.95", 3.2936), ("shuttle.95", 32.8897), ("4x3.95", 1.8893)],
)
def test_the_classic_problems_reach_their_known_values(public_data, name, value):
    assert rayca.solve(public_data / "pomdp" / f"{name}.POMDP")["value"] == pytest.approx(value, rel=0.002)


def test_as_a_task_a_file_keeps_rewards_tied_to_observations_and_has_an_expert(saved):
    path = saved(f"{HEAD}start: wet{BODY}")
    first = rayca.collect(path, episodes=20_000, horizon=1)
    outcomes = (
        first.assign(seen=first["obs"].shift(-1))
        .query("action == 'water'")
        .value_counts(["seen", "reward"], normalize=True)
    )
    assert outcomes.to_dict() == pytest.approx(
        {("green", -1): 0.75, ("green", 7): 0.125, ("pale", -1): 0.125}, abs=0.01
    )
    expert, chance = (
        rayca.collect(path, episodes=200, expert=name)["reward"].mean() for name in ("perfect_good", None)
    )
    assert expert > chance + 0.2


def test_a_sweep_notices_an_edited_file(saved, tmp_path):
    config = {"task": str(saved(GARDEN)), "settings": {"trial_episodes": 20, "preset": "single", "updates": 10}}
    assert [rayca.sweep(config, tmp_path / "out", serial=True)["reused"] for _ in range(2)] == [0, 1]
    saved(GARDEN.replace("green 7", "green 8"))
    assert rayca.sweep(config, tmp_path / "out", serial=True)["reused"] == 0


@given(st.integers(0, 999), st.integers(0, 2), st.booleans())
def test_a_written_model_reads_back_with_the_same_tables_and_values(tmp_path, seed, columns, terminates):
    model = random_pomdp(seed, columns=columns, terminates=terminates)
    rayca.export(model, path := tmp_path / f"model-{seed}-{columns}-{terminates}.pomdp")
    states, file = len(model.initial), read_pomdp(path)
    np.testing.assert_allclose(file.transition[:, :states, :states], model.transition * model.survival, atol=1e-12)
    truth = make_task(str(path)).simulator
    np.testing.assert_allclose(replace(truth, horizon=model.horizon).action_values(), model.action_values(), atol=1e-9)
