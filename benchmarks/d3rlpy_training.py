"""Train one of d3rlpy's algorithms for some CPU seconds. It runs in d3rlpy's own environment, which has no rayca.

python d3rlpy_training.py FOLDER ALGORITHM SECONDS SEED CHECKPOINTS
"""

import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
from d3rlpy import algos, preprocessing


def main(folder: Path, name: str, seconds: float, seed: int, checkpoints: int) -> None:
    """The settings are those of d3rlpy's reproductions of each paper, with rewards and actions scaled."""
    d3rlpy.seed(seed)
    scaled = {
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler(),
        "reward_scaler": preprocessing.StandardRewardScaler(),
    }
    config = {
        "BC": algos.BCConfig(observation_scaler=scaled["observation_scaler"], action_scaler=scaled["action_scaler"]),
        "TD3+BC": algos.TD3PlusBCConfig(**scaled),
        "IQL": algos.IQLConfig(**scaled),
        "CQL": algos.DiscreteCQLConfig(learning_rate=3e-4, batch_size=256, target_update_interval=100),
    }[name]
    learner, data = config.create(), d3rlpy.dataset.MDPDataset(**np.load(folder / "data.npz"))
    started, saved, silent = time.process_time(), 0, d3rlpy.logging.NoopAdapterFactory()
    for _ in learner.fitter(data, 10**8, 100, logger_adapter=silent, show_progress=False):
        if time.process_time() - started > seconds * (saved + 1) / checkpoints:
            learner.save_policy(str(folder / f"{learner.grad_step}.pt"))
            if (saved := saved + 1) == checkpoints:
                return


main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), *map(int, sys.argv[4:]))
