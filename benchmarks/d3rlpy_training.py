"""Train d3rlpy's algorithms. It runs in d3rlpy's own environment, which has no rayca.

python d3rlpy_training.py ALGORITHM SECONDS UPDATES SEED CHECKPOINTS FOLDER...
"""

import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
from d3rlpy import algos, preprocessing


def main(folder: Path, name: str, seconds: float, updates: int, seed: int, checkpoints: int) -> None:
    """The settings are those of d3rlpy's reproductions of each paper, with rewards and actions scaled."""
    d3rlpy.seed(seed)
    seen = {"observation_scaler": preprocessing.StandardObservationScaler()}
    acted = seen | {"action_scaler": preprocessing.MinMaxActionScaler()}
    scaled = acted | {"reward_scaler": preprocessing.StandardRewardScaler()}
    small = d3rlpy.models.VectorEncoderFactory([64, 64])
    config = {
        "BC": algos.BCConfig(**acted),
        "TD3+BC": algos.TD3PlusBCConfig(**scaled),
        "IQL": algos.IQLConfig(**scaled),
        "CQL": algos.DiscreteCQLConfig(learning_rate=3e-4, batch_size=256, target_update_interval=100),
        "DQN": algos.DoubleDQNConfig(
            learning_rate=3e-3, batch_size=128, gamma=0.95, target_update_interval=50, encoder_factory=small, **seen
        ),
    }[name]
    learner, data = config.create(), d3rlpy.dataset.MDPDataset(**np.load(folder / "data.npz"))
    started, saved, silent = time.process_time(), 0, d3rlpy.logging.NoopAdapterFactory()
    for _ in learner.fitter(data, 10**8, 100, logger_adapter=silent, show_progress=False):
        if max((time.process_time() - started) / seconds, learner.grad_step / updates) >= (saved + 1) / checkpoints:
            learner.save_policy(str(folder / f"{learner.grad_step}.pt"))
            if (saved := saved + 1) == checkpoints:
                return


for each in sys.argv[6:]:
    main(Path(each), sys.argv[1], float(sys.argv[2]), *map(int, sys.argv[3:6]))
