"""Plug-ins that each break one promise, and some that tests observe with."""

import itertools
import os
from dataclasses import dataclass, replace
from functools import partial

import gymnasium
import numpy as np

from examples.plugin.tanks import CrossEntropy, Linear, LinearRule, Tank
from rayca import plugins as rc

_calls = itertools.count()


class Unseeded(Linear):
    def fit(self, episodes, settings, context):
        return super().fit(episodes, settings, replace(context, seed=next(_calls)))


class Meddling(Linear):
    def fit(self, episodes, settings, context):
        episodes.rewards[:] += 1
        return super().fit(episodes, settings, context)


class Wordy(Linear):
    def fit(self, episodes, settings, context):
        return replace(super().fit(episodes, settings, context), row={"rank": 3})


class Unwritten(rc.Method):
    pass


class ClashingSettings(rc.MethodSettings):
    states: int = 4


class Clashing(Linear):
    settings = ClashingSettings


class Boastful(CrossEntropy):
    def train(self, problem, settings, rng):
        return rc.Trained(super().train(problem, settings, rng).rule, 100)


class Idle(rc.Learner):
    def train(self, problem, settings, rng):
        return rc.Trained(LinearRule(np.zeros((3, 3)), problem.world.choices), 0)


@dataclass(frozen=True)
class UnmarkedRule(LinearRule):
    pass


class Unstorable(CrossEntropy):
    def train(self, problem, settings, rng):
        trained = super().train(problem, settings, rng)
        return trained._replace(rule=UnmarkedRule(**vars(trained.rule)))


class Undeclared(rc.Metric):
    columns = {"size": rc.MetricInfo("Size")}

    def __call__(self, case):
        return {"sise": 1.0}


class Careless(rc.Metric):
    columns = {"size": rc.MetricInfo("Size")}

    def __call__(self, case):
        return {"size": case.solution.model.horizon}


class Taken(Careless):
    columns = {"seed": rc.MetricInfo("Seed")}


class NoisyTank(Tank):
    def step(self, state, action, rng):
        return super().step(state, action, np.random.default_rng())


def unseeded_task():
    return rc.simulator_task(NoisyTank(0.1, 0.1))


class Till(gymnasium.Env):
    """Pays `price` for action 1, and closes after three steps."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, price):
        self.price = price

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.float32([self.price]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.price]), self.price * action, False, self.time == 3, {}


def tills(tax=0):
    prices = {"town": 1, "village": 2, "city": 5}
    return rc.gymnasium_task({name: partial(Till, price - tax) for name, price in prices.items()}, targets=("city",))


class VisibleGpus(rc.Metric):
    columns = {"visible_gpus": rc.MetricInfo("GPUs that the run could use")}

    def __call__(self, case):
        return {"visible_gpus": len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").replace(",", ""))}


class Dial(gymnasium.Env):
    """Pays the whole number that it is set to."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Box(-1, 2, (1,), np.int64)
    experts = {"eager": lambda env, observation, rng: [7]}

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action[0]), False, False, {}
