"""CPU time to a return of 190 in a learned CartPole, beside two peers; and the speed of a learned environment."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import rayca
from benchmarks.measuring import SEEDS, Figures, fastest
from rayca.simulation.env import WorldEnv
from rayca.simulation.world import Batch, World
from rayca.workflows.config import resolve

GOAL, PATIENCE = 190, 60.0
Picker = Callable[[np.ndarray], np.ndarray]


def learned(task: str, seed: int) -> object:
    return rayca.fit(trial=rayca.collect(task, steps=2000, seed=seed), learner="none", seed=seed)


def score(world: World, pick: Picker) -> float:
    batch, alive, total = Batch(world, 50, np.random.default_rng(0)), np.ones(50, dtype=bool), 0.0
    for _ in range(world.horizon):
        advance = batch.step(world.choices.actions(pick(batch.features).reshape(-1, 1)))
        total, alive = total + advance.reward @ alive, alive & ~advance.terminated
        if not alive.any():
            break
    return total / len(alive)


class Stopwatch:
    """Scores a peer after each second of its training. Scoring is not on its clock."""

    def __init__(self, world: World) -> None:
        self.world, self.seconds, self.reached, self.last = world, 0.0, False, time.process_time()

    def goes_on(self, pick: Picker) -> bool:
        if time.process_time() - self.last > 1:
            self.seconds += time.process_time() - self.last
            self.reached, self.last = bool(score(self.world, pick) >= GOAL), time.process_time()
        return not self.reached and self.seconds < PATIENCE


def ours(world: World, seed: int) -> tuple[float, bool]:
    """Time the whole default training, its own scoring included, though it passes the goal earlier."""
    rng, started = np.random.default_rng(seed), time.process_time()
    policy, _ = resolve({"method": "acamda-flow", "learner": "dqn"}, "").learner.learn(world, rng)
    seconds, world = time.process_time() - started, replace(world, filter=policy.filter)
    return seconds, bool(score(world, lambda seen: policy.rule.choose(seen, 1).astype(int)) >= GOAL)


def stable_baselines3(world: World, seed: int) -> tuple[float, bool]:
    """The settings are those of RL Baselines3 Zoo for CartPole-v1."""
    from stable_baselines3 import DQN

    schedule = {"learning_starts": 1000, "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
    exploring = {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
    agent = DQN(
        "MlpPolicy",
        WorldEnv(world),
        2.3e-3,
        100_000,
        batch_size=64,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        **schedule,
        **exploring,
    )
    watch = Stopwatch(world)
    agent.learn(50_000, lambda *_: watch.goes_on(lambda seen: agent.predict(seen, deterministic=True)[0]))
    return watch.seconds, watch.reached


def rllib(world: World, seed: int) -> tuple[float, bool]:
    """The settings are those of RLlib's tuned example for CartPole. It all runs in this process."""
    import torch
    from ray.rllib.algorithms.dqn import DQNConfig

    from rayca.distributed.rllib import scratch_ray

    replay = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 50_000, "alpha": 0.6, "beta": 0.4}
    network = {"fcnet_hiddens": [256], "fcnet_activation": "tanh", "head_fcnet_hiddens": [256]}
    zeros = dict.fromkeys(("fcnet_bias_initializer", "head_fcnet_bias_initializer"), "zeros_")
    with scratch_ray():
        config = DQNConfig().environment(rayca.register_rllib_env(), env_config={"env": WorldEnv(world)})
        config.training(lr=5e-4, n_step=(2, 5), epsilon=[(0, 1.0), (10_000, 0.02)], replay_buffer_config=replay)
        config.rl_module(model_config=network | zeros).debugging(seed=seed).reporting(
            min_sample_timesteps_per_iteration=200
        )
        agent = config.build_algo()
        module, watch = agent.get_module(), Stopwatch(world)
        while watch.goes_on(lambda seen: module.forward_inference({"obs": torch.tensor(seen)})["actions"].numpy()):
            agent.train()
        agent.stop()
    return watch.seconds, watch.reached


def peers() -> Figures:
    worlds = {seed: rayca.make_env(learned("cartpole-noisy-sd", seed), horizon=200).world for seed in SEEDS[:3]}
    ours(replace(worlds[SEEDS[0]], horizon=5), 0)
    found: Figures = {}
    for name, learner in (("rayca", ours), ("stable_baselines3", stable_baselines3), ("rllib", rllib)):
        seconds, reached = zip(*(learner(world, seed) for seed, world in worlds.items()), strict=True)
        found[name] = {"seconds": seconds, "reached": reached}
        counted = list(found["rayca"]["reached"])  # a run of ours that missed the goal has no time to compare
        times = (np.sum(each, where=counted) for each in (seconds, found["rayca"]["seconds"]))
        found[name]["times_rayca"] = np.divide(*times) if any(counted) else None
    return found


def environment() -> Figures:
    tiger = rayca.fit(trial=rayca.collect("tiger", episodes=256), preset="single")
    found = {}
    for name, fitted in (("structural", learned("cartpole-windy-hd", 1000)), ("latent", tiger)):
        env = rayca.make_env(fitted, num_envs=256)
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(200)]
        seconds = fastest(partial(lambda env, actions: [env.step(each) for each in actions], env, actions))[0]
        found[f"{name}_steps_per_second"] = 256 * len(actions) / seconds
    return found
