"""Which device a run uses, and installs that cannot be written to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rayca
from tests.test_sweep import rows

RUN = {"task": "var", "settings": {"method": "d-mlp", "learner": "none", "steps": 400, "updates": 10}}
with_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def test_a_run_that_reserved_no_gpu_stays_on_the_cpu_of_a_node_that_has_one(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert rayca.sweep(RUN, tmp_path, serial=True)["errors"] == {}
    assert rows(tmp_path)[["device", "device_used"]].to_numpy().tolist() == [["auto", "cpu"]]


@without_a_gpu
@pytest.mark.parametrize("keys", [{"gpus": 0.5}, {"device": "cuda"}])
def test_a_gpu_that_was_asked_for_and_cannot_be_used_is_an_error(tmp_path, keys):
    [error] = rayca.sweep(RUN, tmp_path, serial=True, **keys)["errors"].values()
    assert 'torch cannot use the device "cuda"' in error


@with_a_gpu
@pytest.mark.parametrize("method", ["acamda-flow", "acamda", "d-mlp"])
def test_a_gpu_is_named_in_the_row_and_learns_what_the_cpu_does(tmp_path, method):
    assert rayca.sweep(RUN, tmp_path, serial=True, method=method, steps=2000, gpus=[0, 1])["errors"] == {}
    found = rows(tmp_path).sort_values("gpus")
    assert found["device_used"].tolist() == ["cpu", torch.cuda.get_device_name()]
    assert found["mse"].iloc[1] == pytest.approx(found["mse"].iloc[0], rel=1e-3)


@with_a_gpu
def test_a_sequence_fit_on_a_gpu_beats_the_doctor(tmp_path):
    run = {"task": "ward", "expert": "doctor", "log_episodes": 600, "trial_episodes": 100, "states": 2, "updates": 250}
    assert rayca.sweep(run, tmp_path, serial=True, method="sequence", gpus=1)["errors"] == {}
    [row] = rows(tmp_path).to_dict("records")
    assert row["device_used"] == torch.cuda.get_device_name()
    assert row["return"] > row["status_quo_return"] + 3


def test_a_kernel_compiles_where_no_folder_can_be_written(tmp_path):
    package = Path(rayca.__file__).parent
    read_only = "unshare", "--mount", "sh", "-c", f'mount --bind -o ro {package} {package} && exec "$@"', "sh"
    if subprocess.run([*read_only, "true"], capture_output=True).returncode:
        pytest.skip("making the package read-only needs the right to mount")
    program = (
        "import numpy as np, rayca.policies.dqn;"
        "from rayca.methods.latent.model.stepwise import _normalise_row as normalise;"
        "row = np.zeros(2); normalise(np.array([1.0, 3.0]), row, 2); print(row.round(2))"
    )
    homeless = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{package}/nowhere")
    assert (
        subprocess.check_output([*read_only, sys.executable, "-c", program], env=homeless, text=True) == "[0.25 0.75]\n"
    )
