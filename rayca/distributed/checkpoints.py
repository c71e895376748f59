"""A checkpoint of an RLlib algorithm, as a policy that acts without Ray."""

from __future__ import annotations

import logging
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.rl_module import RLModule

from rayca.core.network import Network
from rayca.core.torch_backend import to_numpy
from rayca.errors import InputError, printable
from rayca.policies.greedy import Greedy
from rayca.policies.policy import Policy
from rayca.policies.steering import Scaled
from rayca.simulation.env import WorldEnv
from rayca.simulation.world import Choices, World
from rayca.workflows.environments import environment

_ACTIVATIONS = {torch.nn.Tanh: "tanh", torch.nn.ReLU: "relu", torch.nn.SiLU: "silu"}
_CURE = "Train one of RLlib's default networks, or give a function of the observation as module:function."


def policy_in(folder: Path, source: Any = None) -> Policy:
    """`source` is what `make_env` was given, where the checkpoint does not say. RLlib's files are pickles."""
    place = folder.resolve() / "learner_group" / "learner" / "rl_module" / "default_policy"
    if not place.is_dir():
        raise InputError(f"{printable(str(folder))}: it holds no single agent's network.\n{_CURE}")
    config = pickle.loads((folder / "class_and_ctor_args.pkl").read_bytes())["ctor_args_and_kwargs"][0][0]
    named = (config.get("env_config") or {}).get("env") or config.get("env")
    if source is None and not isinstance(named, WorldEnv | str):
        raise InputError(f"{printable(str(folder))}: it does not name its environment.\nUse rayca.from_rllib.")
    env = named if source is None and isinstance(named, WorldEnv) else environment(source or named, None, None, None)
    assert isinstance(env, WorldEnv)
    logging.getLogger("ray").setLevel(logging.ERROR)  # it warns of its own deprecated calls
    module = RLModule.from_checkpoint(str(place))
    connected = config.get("_env_to_module_connector") or config.get("_module_to_env_connector")
    if connected or module.is_stateful() or module.observation_space.shape != env.observation_space.shape:
        raise InputError(f"{printable(str(folder))}: its network sees more than the observation.\n{_CURE}")
    return Policy(env.world.filter, _rule(module, env.world, bool(config.get("normalize_actions"))), env.world.horizon)


def _rule(module: Any, world: World, normalised: bool) -> Greedy | Scaled:
    if not isinstance(space := module.action_space, spaces.Box):
        return greedy(module, world.choices)
    limits = np.array([space.low.ravel(), space.high.ravel()], dtype=float)
    # SAC squashes its samples, and yet RLlib's deterministic action is the plain mean. So its own class is asked.
    far = module.get_inference_action_dist_cls().from_logits(torch.full((1, limits.size), 2.0))
    squashed = bool(far.to_deterministic().sample().max() < 2)
    reach = limits if normalised else np.outer([-1.0, 1.0], np.ones(limits.shape[1]))
    return Scaled(_network(module), reach, limits, squashed)


def greedy(module: Any, choices: Choices) -> Greedy:
    return Greedy(_network(module), choices)


def _network(module: Any) -> Network:
    """Copy the path from features to action scores. In a dueling DQN the advantages alone decide."""
    encoder = (
        getattr(module, "pi_encoder", None) or getattr(module, "encoder", None) or getattr(module, "_encoder", None)
    )
    head = next((getattr(module, name) for name in ("pi", "_pi_head", "af") if hasattr(module, name)), None)
    parts = [getattr(encoder, "actor_encoder", None) or encoder, head]
    leaves = [each for part in parts if part is not None for each in part.modules() if not list(each.children())]
    layers, between = leaves[::2], {_ACTIVATIONS.get(type(each)) for each in leaves[1::2]}
    if head is None or len(between) != 1 or None in between or {type(each) for each in layers} != {torch.nn.Linear}:
        raise InputError(f"this is not a plain network with one kind of activation.\n{_CURE}")
    weights = tuple(np.ascontiguousarray(to_numpy(layer.weight).T)[None] for layer in layers)
    return Network(weights, tuple(to_numpy(layer.bias)[None, None] for layer in layers), None, str(between.pop()))
