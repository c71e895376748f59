"""A neural fit reports as it trains, and goes on from any of its reports."""

from functools import cache

import numpy as np
import pytest

import rayca
from rayca.core import store
from rayca.core.reporting import REPORTS, Report
from rayca.experiment.execute import execute
from rayca.experiment.grid import load_grid

PLANT = {"task": "var", "steps": 400, "learner": "none", "use_graph": False, "updates": 112}
WARD = {"task": "ward", "method": "sequence", "trial_episodes": 16, "horizon": 3, "states": 2, "updates": 16}
RUNS = {"flow": PLANT | {"method": "acamda-flow"}, "gan": PLANT | {"method": "acamda", "updates": 16}, "sequence": WARD}


def run_with(keys, resumed=None, listening=True):
    """Return the row with the model, and each score with its state."""
    keys, heard = keys | {"test_episodes": 20}, []
    [run] = load_grid({"task": keys.pop("task"), "settings": keys, "seeds": [1]}, {}).runs
    row, solution = execute(run, None, Report(lambda *told: heard.append(told), resumed) if listening else None)
    row |= {"cpu_seconds": None, "model": hash(store.pack(solution.model, {}))}
    return {key: str(value) for key, value in row.items()}, heard


@cache
def undisturbed(name):
    return run_with(RUNS[name])


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.usefixtures("brief")
def test_a_run_that_goes_on_from_a_report_ends_as_one_that_nobody_watched(name):
    row, heard = undisturbed(name)
    assert len(heard) == REPORTS
    resumed, rest = run_with(RUNS[name], heard[4][1])
    assert [score for score, _ in rest] == [score for score, _ in heard[5:]]
    assert resumed == row == run_with(RUNS[name], listening=False)[0]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.usefixtures("brief")
def test_another_learning_rate_acts_on_the_restored_weights_and_they_make_the_runs_model(name):
    _, heard = undisturbed(name)
    still = RUNS[name] | {"learning_rate": 1e-9}
    (row, rest), (untrained, _) = run_with(still, heard[3][1]), run_with(still, listening=False)
    np.testing.assert_allclose([score for score, _ in rest], heard[3][0], rtol=1e-5)
    assert heard[-1][0] != pytest.approx(heard[3][0], rel=1e-5)
    assert row["model"] != untrained["model"]


def test_a_checkpoint_of_another_shape_is_refused():
    with pytest.raises(rayca.InputError, match="another shape"):
        run_with(WARD | {"states": 3}, undisturbed("sequence")[1][0][1])
