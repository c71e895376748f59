"""RLlib's PPO and DQN as learners. Their networks are exported, and then act without Ray."""

from __future__ import annotations

import logging
import math
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rayca.core import workers
from rayca.core.devices import reserved_gpus
from rayca.core.torch_backend import torch_device
from rayca.core.types import Rng
from rayca.distributed import internals
from rayca.distributed.capacity import wait_for_room
from rayca.distributed.checkpoints import greedy
from rayca.distributed.runtime import connected
from rayca.distributed.tasks import as_tasks
from rayca.errors import InputError
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.simulation.env import WorldEnv, WorldVectorEnv
from rayca.simulation.world import Choices

ENV_NAME = "rayca"
_ENVIRONMENTS, _MAX_JOINT_ACTIONS = 32, 4096


class _ScaledVectorEnv(WorldVectorEnv):
    unit = 1.0

    def step(self, actions: Any) -> Any:
        features, reward, *rest = super().step(actions)
        return features, reward / self.unit, *rest


def _create_env(config: Mapping[str, Any]) -> WorldEnv | WorldVectorEnv:
    """`env_config` holds `env`, a result of `rayca.make_env`, and optionally a `reward_unit` to divide by."""
    template = config["env"]
    if "num_envs" not in config:
        return WorldEnv(template.world, template.continuous)
    vector = _ScaledVectorEnv(template.world, config["num_envs"], template.continuous)
    vector.unit = config.get("reward_unit", 1.0)
    return vector


def register_env() -> str:
    tune.register_env(ENV_NAME, _create_env)
    return ENV_NAME


def train_rllib(name: str, problem: LearningProblem, total: int, runners: int, rng: Rng) -> Trained:
    """RLlib's learner lives in the process that builds it, and a cluster's driver is on a small head."""
    training = partial(_trained, name, problem, total, runners, rng)
    with connected(None, dashboard=False) as cluster:
        if cluster.wait is None or cluster.reserved or ray.util.get_current_placement_group():
            return training()
        workers.current().release()
        return as_tasks([training], {"CPU": 1.0, "GPU": reserved_gpus(problem.device, 0)})[0]


def _trained(name: str, problem: LearningProblem, total: int, runners: int, rng: Rng) -> Trained:
    with built(name, problem, total, runners, rng) as (algorithm, choices):
        checkpoints, steps = Checkpoints(problem.world, rng, episodes=256), 0
        while steps < total:
            before, steps = steps, int(algorithm.train()["num_env_steps_sampled_lifetime"])
            if 12 * steps // total > 12 * before // total:
                checkpoints.offer(steps, greedy(algorithm.get_module(), choices))
        return checkpoints.trained()


@contextmanager
def built(name: str, problem: LearningProblem, steps: int, runners: int, rng: Rng) -> Iterator[tuple[Any, Choices]]:
    """Yield the algorithm on a running Ray, and the choices that its outputs stand for."""
    choices = problem.world.choices
    if name == "dqn":  # it has one head
        if math.prod(choices.sizes) > _MAX_JOINT_ACTIONS:
            raise InputError(
                f"rllib-dqn would need {math.prod(choices.sizes):,} actions.\nUse learner=dqn or rllib-ppo."
            )
        choices = choices.joined()
    config = _config(name, replace(problem, world=replace(problem.world, choices=choices)), steps, runners, rng)
    with scratch_ray():
        workers.current().release()
        if runners and not ray.util.get_current_placement_group():  # a trial's were reserved with it
            wait_for_room([{"CPU": 1.0}] * runners)
        register_env()
        algorithm = config.build_algo()
        try:
            yield algorithm, choices
        finally:
            algorithm.stop()


@contextmanager
def scratch_ray() -> Iterator[None]:
    """Run RLlib quietly, and leave none of its files behind."""
    logging.getLogger("ray").setLevel(logging.ERROR)
    with (
        redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory(prefix="rayca-rllib-") as scratch,
        internals.rllib_logs_in(scratch),
        connected(None, dashboard=False),
    ):
        yield


def _config(name: str, problem: LearningProblem, steps: int, runners: int, rng: Rng) -> Any:
    if name == "ppo":
        config = PPOConfig().training(
            lr=2e-3,
            train_batch_size_per_learner=4096,
            minibatch_size=512,
            num_epochs=8,
            lambda_=0.9,
            entropy_coeff=0.01,
            vf_clip_param=1e3,
        )
    else:
        config = DQNConfig().training(
            lr=1e-3,
            train_batch_size_per_learner=128,
            training_intensity=4,  # with many environments the default makes far too few updates
            n_step=3,
            target_network_update_freq=1000,
            epsilon=[[0, 1.0], [steps // 5, 0.05]],
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 100_000},
        )
    return (
        config.training(gamma=problem.discount)
        .environment(ENV_NAME, env_config={"env": WorldEnv(problem.world), "reward_unit": problem.value_unit})
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=_ENVIRONMENTS,
            gym_env_vectorize_mode="vector_entry_point",
        )
        .learners(num_gpus_per_learner=int(torch_device(problem.device).type == "cuda"))
        .rl_module(
            model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="relu", vf_share_layers=False)
        )
        .reporting(min_time_s_per_iteration=0)
        .debugging(seed=int(rng.integers(2**31)), log_level="ERROR", log_sys_usage=False)
    )
