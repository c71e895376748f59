"""d3rlpy's offline learners. D3RLPY_PYTHON names the interpreter of an environment that has d3rlpy."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import rayca
from rayca.plugins import Array, Episodes, Observed, Policy


@dataclass(frozen=True)
class _Scripted:
    network: torch.nn.Module

    def choose(self, features: Array, steps_left: int) -> Array:
        with torch.no_grad():
            return self.network(torch.tensor(features).float()).double().numpy().reshape(len(features), -1)


def _arrays(data: Episodes) -> dict[str, Array]:
    """d3rlpy takes the next row for what followed, so an episode that was cut off keeps its last observation."""
    rows = np.setdiff1d(np.arange(len(data.observations)), (data.first_rows + data.lengths)[data.terminated])
    rows = rows[~np.isnan(data.observations[rows]).all(axis=1) | np.isin(rows, data.row_of_step)]
    step = np.searchsorted(data.row_of_step, rows, "right") - 1
    owner = data.episode_of_step[step]
    last = np.diff(owner, append=-1) != 0
    return {
        "observations": Observed(data.schema).features(np.nan_to_num(data.observations[rows])).astype(np.float32),
        "actions": data.actions[step].astype(int if data.schema.actions[0].labels else np.float32),
        "rewards": data.rewards[step].astype(np.float32),
        "terminals": last & data.terminated[owner],
        "timeouts": last & ~data.terminated[owner],
    }


def _trained(name: str, sets: list[Episodes], *budget: float) -> list[dict[int, Policy]]:
    """Return each data set's checkpoints. `budget` is the seconds, the updates, the seed and the checkpoints."""
    with tempfile.TemporaryDirectory() as top:
        folders = [Path(tempfile.mkdtemp(dir=top)) for _ in sets]
        for folder, data in zip(folders, sets, strict=True):
            np.savez(folder / "data.npz", **_arrays(data))
        script = Path(__file__).with_name("d3rlpy_training.py")
        command = os.environ["D3RLPY_PYTHON"], script, name, *map(str, budget), *folders
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [
            {
                int(file.stem): Policy(Observed(data.schema), _Scripted(torch.jit.load(file)), int(data.lengths.max()))
                for file in folder.glob("*.pt")
            }
            for folder, data in zip(folders, sets, strict=True)
        ]


def scores_by_update(
    name: str, data: Episodes, task: str, seconds: float, seed: int, tests: int, checkpoints: int = 5
) -> dict[int, dict[str, float]]:
    """Return what each checkpoint truly earns."""
    [policies] = _trained(name, [data], seconds, 10**8, seed, checkpoints)
    return {at: rayca.evaluate(policies[at], task, episodes=tests, seed=seed) for at in sorted(policies)}


def returns_after(name: str, sets: list[Episodes], task: str, updates: int) -> list[float]:
    trained = _trained(name, sets, 1e9, updates, 0, 1)
    return [rayca.evaluate(each[updates], task, episodes=100, horizon=200)["return"] for each in trained]
