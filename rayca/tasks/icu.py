"""ICU-Sepsis (Choudhary et al., 2024): 716 states and 25 actions, estimated from real records."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rayca.core.types import Column, Schema
from rayca.errors import InputError
from rayca.tasks.chain import Chain, by_state
from rayca.tasks.task import Task, simulator_task

_DEATH, _SURVIVAL, _HORIZON = 713, 714, 30


def icu_sepsis() -> Task:
    """The tables are read from the package, which is not imported: that would load the retired `gym`."""
    if not (package := find_spec("icu_sepsis")):
        raise InputError("the task icu-sepsis needs its package.\nRun: pip install --no-deps icu-sepsis")
    with np.load(Path(package.origin or "").parent / "envs" / "assets" / "dynamics.npz") as tables:
        initial, transition, clinicians = tables["d_0"], tables["tx_mat"].astype(np.float32), tables["expert_policy"]
    states = np.arange(len(initial))
    actions = tuple(f"doses{number}" for number in range(transition.shape[1]))
    schema = Schema((Column("obs", tuple(f"s{state}" for state in states)),), (Column("action", actions),))
    outcomes = 1.0 * (states == _SURVIVAL), states >= _DEATH
    chain = Chain(schema, _HORIZON, initial, transition, *outcomes, 1.0 * states[:, None])
    best = by_state(np.eye(len(actions))[chain.best_actions()])
    return simulator_task(chain, experts={"clinicians": by_state(clinicians)}, best=best)
