import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rayca.core import progress

FIT = "fit", "--log", "log.csv", "--trial", "trial.parquet", "--out", "out"


@pytest.fixture
def door_files(cli):
    log = cli("collect", "door", "--episodes", 500, "--expert", "strong_bad_bias", "--out", "log.csv", "--json").json
    assert log == {"rows": 500, "episodes": 500, "warnings": []}
    cli("collect", "door", "--episodes", 300, "--out", "trial.parquet")


@pytest.mark.usefixtures("door_files")
def test_collect_fit_and_evaluate_find_the_better_button(cli):
    summary = cli(*FIT, "--json").json
    assert (summary["method"], list(summary["baselines"])) == ("effects", ["no-obs", "naive"])
    assert summary["effects"][0]["estimate"] == pytest.approx(0.2, abs=0.12)
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.zip", "policy.zip", "report.html"]
    assert cli("evaluate", "out", "--task", "door", "--json").json["return"] == pytest.approx(0.6)
    assert 'the action "A", which the task tiger does not have' in cli("evaluate", "out", "--task", "tiger").err


@pytest.mark.usefixtures("door_files")
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--reward", "profit"], 'log.csv: there is no column "profit"'),
        (["--set", "stats=3"], 'Did you mean "states"'),
        (["--set", "states"], "not KEY=VALUE"),
        (["--set", "states=99999"], "1024"),
        (["--method", "best"], "augmented"),
        (["--seed", "-1"], "--seed"),
        (["--episode", ""], "--one-step"),
        (["--log", "absent.csv"], "absent.csv: there is no such file"),
        (["--out", "log.csv/out"], "not a folder"),
    ],
)
def test_bad_input_gives_one_message_status_2_and_no_output(cli, extra, message):
    outcome = cli(*FIT, *extra, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith("error: ")
    assert message in outcome.err
    assert not Path("out").exists()


def test_sweep_and_report_print_their_keys(cli):
    Path("s.yaml").write_text("task: door\nsettings: {trial_episodes: 8}\ngrid: {method: [no-obs, naive]}\nseeds: 2\n")
    result = cli("sweep", "s.yaml", "--out", "out", "--serial", "--set", "updates=20", "--json").json
    assert [result[key] for key in ("runs", "done", "failed", "reused", "dashboard")] == [4, 4, 0, 0, None]
    test = cli("report", "out", "--json").json["comparisons"][0]
    assert [test[key] for key in ("metric", "method", "baseline", "cell", "n")] == ["return", "no-obs", "naive", {}, 2]
    assert test["p_value"] == test["p_holm"] == 1  # with no log, the two methods see the same data


def test_the_command_loads_nothing_heavy_before_it_is_needed():
    program = "import sys, rayca.cli.app; print({'ray', 'torch', 'numba', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_stage_that_reports_nothing_still_gives_a_sign_of_life(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(progress, "_GLANCE", 0.01)
    said = threading.Event()
    monkeypatch.setattr(
        progress, "print", lambda line, **_: line.startswith("Still working") and said.set(), raising=False
    )
    with progress.shown():
        assert said.wait(60)
