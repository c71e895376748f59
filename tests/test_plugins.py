"""Other people's methods, learners, metrics and tasks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rayca
from rayca import testing
from tests.local_cluster import BIN, ONE_CPU
from tests.test_docs import ROOT, blocks
from tests.test_sweep import rows

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"
TANKS, FAULTY = "examples.plugin.tanks:", "tests.faulty_parts:"
TASK, QUICK = TANKS + "two_sites", {"learner": TANKS + "CrossEntropy", "search_rounds": 2, "trial_episodes": 6}


def run(folder, *command, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.ray
def test_a_copy_of_the_example_sweeps_on_ray_reports_without_it_and_its_runs_reopen(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "mine")
    quick = "seeds.count=3", "updates=50", "use_graph=false", "network=linear", "lags=1", "search_rounds=4"
    sweep = BIN / "rayca", "sweep", "mine/sweep.yaml", "--out", "runs", "--json", *(f"--set={each}" for each in quick)
    result = json.loads(run(tmp_path, *sweep, env=os.environ | ONE_CPU))
    assert (result["done"], result["warnings"]) == (12, [])
    found = rows(tmp_path / "runs")
    assert found["return"].min() > 0.5 * rayca.evaluate(lambda _: 1, TASK, episodes=50)["return"]

    report = json.loads(run(tmp_path, BIN / "rayca", "report", "runs", "--json"))  # tanks.py is not on its path
    [test] = [
        each for each in report["comparisons"] if (each["metric"], each["cell"]) == ("switching", {"domain": "north"})
    ]
    scores = found.query("domain == 'north'").pivot(index="seed", columns="method", values="switching")
    assert (test["method"], test["baseline"]) == ("tanks:Linear", "acamda-flow")
    assert test["p_value"] == pytest.approx(stats.wilcoxon(scores["tanks:Linear"], scores["acamda-flow"]).pvalue)
    assert "switch the pump" in (tmp_path / "runs" / "report.html").read_text()
    assert (tmp_path / "runs" / "report_files" / "training.png").exists()

    row = found.query("method == 'tanks:Linear'").iloc[0]
    program = blocks(ROOT / "docs" / "plugins.md", "py")[0]
    program += f"print(rayca.load('runs', run='{row['run_id']}').session().act([0, 0]))"
    _, action = run(tmp_path, sys.executable, "-c", program, env=os.environ | {"PYTHONPATH": "mine"}).split()
    assert action in ("1", "2")
    [events] = (tmp_path / "runs" / "tensorboard").glob(f"*-{row['run_id'][:6]}")
    curve = [(each.step, each.value) for each in EventAccumulator(str(events)).Reload().Scalars("return/in_the_model")]
    np.testing.assert_allclose(curve, json.loads(row["curves"])["in the model"], rtol=1e-6)


def test_the_example_passes_every_check_and_its_model_is_the_tanks():
    testing.check_task(TASK)
    testing.check_method(TANKS + "Linear", TASK, **QUICK)
    testing.check_learner(TANKS + "CrossEntropy", TASK, search_rounds=3)
    testing.check_metric(TANKS + "Switching", TASK, TANKS + "Linear", **QUICK)
    table = rayca.collect(TASK, episodes=50, domain="north")
    fitted = rayca.fit(trial=table, method=TANKS + "Linear", learner="none", obs="level,inflow", action="pump")
    assert fitted.model.dynamics[1:] == pytest.approx(np.array([[0.9, 0], [1, 0.5], [0, 0.1]]), abs=0.02)


@pytest.mark.parametrize(
    ("check", "arguments", "fault"),
    [
        (testing.check_task, [FAULTY + "unseeded_task"], "one seed gave two"),
        (testing.check_method, [FAULTY + "Unseeded", TASK], "one seed gave two"),
        (testing.check_method, [FAULTY + "Meddling", TASK], "changed its episodes"),
        (testing.check_method, [FAULTY + "Unwritten", TASK], "has no fit"),
        (testing.check_method, [FAULTY + "Clashing", TASK], '"states" .* another type or default'),
        (testing.check_method, [FAULTY + "Till", TASK], "not a whole Method"),
        (testing.check_learner, [FAULTY + "Boastful", TASK], "owns up to 100 steps"),
        (testing.check_learner, [FAULTY + "Idle", TASK], "no better than random"),
        (testing.check_learner, [FAULTY + "Unstorable", TASK], "cannot be stored"),
        (testing.check_metric, [FAULTY + "Undeclared", TASK, TANKS + "Linear"], "does not declare"),
        (testing.check_metric, [FAULTY + "Careless", TASK, TANKS + "Linear"], "is missing"),
        (testing.check_metric, [FAULTY + "Taken", TASK, TANKS + "Linear"], "two columns"),
    ],
)
def test_a_check_names_the_promise_that_is_broken(check, arguments, fault):
    with pytest.raises((AssertionError, rayca.InputError), match=fault):
        check(*arguments, **QUICK if check in (testing.check_method, testing.check_metric) else {})


@pytest.mark.parametrize("keys", [{"metrics": FAULTY + "Undeclared"}, {"method": FAULTY + "Wordy"}])
def test_an_undeclared_column_fails_its_run(tmp_path, keys):
    result = rayca.sweep(
        {"task": TASK, "settings": QUICK | {"method": TANKS + "Linear"}}, tmp_path, serial=True, **keys
    )
    assert "declare" in next(iter(result["errors"].values()))


def test_an_installed_plug_in_goes_by_its_name_and_its_edited_code_is_a_new_rival(tmp_path):
    shutil.copy(EXAMPLE / "tanks.py", tmp_path)
    (about := tmp_path / "tanks-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: tanks\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[rayca.methods]\nlinear = tanks:Linear\nnaive = tanks:Linear\n")
    (tmp_path / "s.yaml").write_text(
        "task: var\nsettings: {method: linear, learner_steps: 900, steps: 200}\nkeep: true\nseeds: 2\n"
    )
    sweep = sys.executable, "-B", "-m", "rayca", "sweep", "s.yaml", "--out", "runs", "--serial", "--json"
    assert [json.loads(run(tmp_path, *sweep))["reused"] for _ in range(2)] == [0, 2]
    program = (
        f"import rayca; print(type(rayca.load('runs', run='{rows(tmp_path / 'runs')['run_id'][0]}').model).__name__);"
        "print(rayca.fit(trial=rayca.collect('door', episodes=9), method='naive').findings.verdict is not None)"
    )
    assert run(tmp_path, sys.executable, "-c", program).split() == ["LinearModel", "True"]
    with (tmp_path / "tanks.py").open("a") as file:
        file.write("# edited\n")
    assert json.loads(run(tmp_path, *sweep))["reused"] == 0
    test = rayca.compare(tmp_path / "runs").iloc[0]
    assert test["method"].startswith("linear, code=")
    assert (test["n"], test["mean_difference"]) == (2, 0)


def test_a_plug_in_is_scored_on_files_beside_a_built_in_and_the_reference_can_be_chosen(tmp_path):
    config = {"data": {"trial": rayca.collect("var", episodes=40, domain="a")}, "seeds": 2, "reference": "d-mlp"}
    rayca.sweep(config, tmp_path, serial=True, method="d-mlp", learner="none", updates=20)
    rayca.sweep(config, tmp_path, serial=True, method=["d-mlp", TANKS + "Linear"], learner="none", updates=20)
    found = pd.read_parquet(tmp_path / "results")
    assert found["linear_ridge"].dropna().tolist() == [0.001] * 2
    errors = found.groupby("method")["heldout_error"].mean()
    assert errors[TANKS + "Linear"] == pytest.approx(errors["d-mlp"], rel=0.03)  # the system is linear
    assert rayca.compare(tmp_path)[["method", "baseline", "n"]].to_numpy().tolist() == [["d-mlp", TANKS + "Linear", 2]]


def test_a_task_takes_arguments_and_a_gymnasium_one_has_domains():
    table = rayca.collect(FAULTY + "tills(tax=0.5)", episodes=40)
    assert table.groupby("domain")["reward"].max().to_dict() == {"town": 0.5, "village": 1.5}
    assert rayca.evaluate(lambda price: 1, FAULTY + "tills", domain="city", episodes=2)["return"] == 15
    env = rayca.make_env(FAULTY + "tills", num_envs=50)
    prices = env.reset(seed=0)[0][:, 0]
    steps = [env.step(np.ones(50, dtype=int)) for _ in range(3)]
    assert set(prices) == {1, 2}
    assert (sum(step[1] for step in steps) == 3 * prices).all()
    assert [step[3].all() for step in steps] == [False, False, True]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (FAULTY + "tills(0.5)", "Name each"),
        (FAULTY + "tills(tax=open('x', 'w'))", "cannot be read"),
        (FAULTY + "tills(fee=1)", "unexpected keyword argument 'fee'"),
        (FAULTY + "till", 'Did you mean "tills"'),
        ("Pendulum-v1(mass=2)", "cannot be made"),
    ],
)
def test_a_mistake_in_a_tasks_name_is_explained(task, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.collect(task, episodes=1)


def listen(observation):
    return "listen"


def test_a_plain_function_is_a_policy(cli):
    assert rayca.evaluate(listen, "tiger") == {"return": -50, "return_se": 0}
    assert cli("evaluate", "tests.test_plugins:listen", "--task", "tiger", "--json").json["return"] == -50
    guessing = rayca.evaluate(
        lambda roar: "open_left" if roar == "roar_right" else "open_right", "tiger", episodes=4000
    )
    assert guessing["return"] == pytest.approx(50 * (0.85 * 10 - 0.15 * 100), abs=4 * guessing["return_se"])
    by_name, by_place = (
        rayca.evaluate(function, "CartPole-v1", episodes=8)
        for function in (lambda seen: int(seen["obs_2"] + seen["obs_3"] > 0), lambda seen: int(sum(seen[2:]) > 0))
    )
    assert by_name == by_place
    assert by_name["return"] > 200
    with pytest.raises(rayca.InputError, match=r'gave "lisen" for "action"\.\nDid you mean "listen"'):
        rayca.evaluate(lambda roar: "lisen", "tiger")
