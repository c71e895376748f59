"""Every built-in passes the checks that users run on their own parts. RLlib's are in test_actors.py.

The actor learns in structural models alone, and is in test_control.py.
"""

import pytest

from rayca import testing
from rayca.core.registry import LEARNERS, METHODS, METRICS, TASKS

TIGER = {"task": "tiger", "expert": "noisy_good", "log_episodes": 64, "trial_episodes": 16, "horizon": 5}
LATENT = TIGER | {"states": 3, "updates": 12}
STRUCTURAL = {"task": "cartpole-noisy-hd", "steps": 600, "updates": 20, "learner_steps": 2000, "ensemble": 0}
FOR_METHOD = dict.fromkeys(["augmented", "no-obs", "naive"], LATENT) | {"v-dqn": STRUCTURAL | {"learner_steps": 400}}
FOR_METHOD["effects"] = {"task": "random-decision", "expert": "drawn", "log_episodes": 2000, "trial_episodes": 100}
FOR_METHOD["sequence"] = {"task": "ward", "expert": "doctor", "log_episodes": 60, "states": 2, "updates": 10}
FOR_LEARNER = {"planner": {"task": "tiger"}, "dqn": {"learner_steps": 40_000}, "dreamer": {"learner_steps": 120_000}}


@pytest.mark.parametrize("name", [*TASKS.built_in, "CartPole-v1", "Pendulum-v1(g=5.0)"])
def test_every_task(name):
    testing.check_task(name)


@pytest.mark.parametrize("name", METHODS.built_in)
@pytest.mark.usefixtures("brief")
def test_every_method(name):
    testing.check_method(name, **FOR_METHOD.get(name, STRUCTURAL))


@pytest.mark.parametrize(
    "name", [name for name in LEARNERS.built_in if name != "actor" and not name.startswith("rllib")]
)
def test_every_learner(name):
    testing.check_learner(name, **FOR_LEARNER[name])


@pytest.mark.parametrize("name", METRICS.built_in)
@pytest.mark.usefixtures("brief")
def test_every_metric(name):
    if name == "mechanisms":
        testing.check_metric(name, method="d-mlp", **STRUCTURAL)
    elif name == "figures":
        testing.check_metric(name, method="effects", **FOR_METHOD["effects"])
    else:
        testing.check_metric(name, "gridworld", "no-obs", preset="single", states=3, updates=5, trial_episodes=8)
