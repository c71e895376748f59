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


def returns_by_update(
    name: str, data: Episodes, task: str, seconds: float, seed: int, tests: int, checkpoints: int = 5
) -> dict[int, float]:
    """Return what each checkpoint truly earns."""
    seen, last = Observed(data.schema), np.isin(np.arange(len(data.actions)), data.first_steps + data.lengths - 1)
    ended = last & data.terminated[data.episode_of_step]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "data.npz"),
            observations=seen.features(np.nan_to_num(data.observations[data.row_of_step])).astype(np.float32),
            actions=data.actions.astype(int if data.schema.actions[0].labels else np.float32),
            rewards=data.rewards.astype(np.float32),
            terminals=ended,
            timeouts=last & ~ended,
        )
        script = Path(__file__).with_name("d3rlpy_training.py")
        command = os.environ["D3RLPY_PYTHON"], script, folder, name, str(seconds), str(seed), str(checkpoints)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rules = {int(file.stem): _Scripted(torch.jit.load(file)) for file in Path(folder).glob("*.pt")}
    policies = {update: Policy(seen, rules[update], int(data.lengths.max())) for update in sorted(rules)}
    return {at: rayca.evaluate(each, task, episodes=tests, seed=seed)["return"] for at, each in policies.items()}
