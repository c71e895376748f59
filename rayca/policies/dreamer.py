"""The actor-critic of Gasse et al.'s appendix D, trained on a model's imagined episodes."""

from __future__ import annotations

import numpy as np
import torch

from rayca.core.network import Network
from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser
from rayca.core.types import Array, Rng
from rayca.policies.greedy import Greedy
from rayca.policies.learning import Checkpoints, LearningProblem, Trained
from rayca.simulation.world import Batch

_EPOCHS, _HIDDEN, _RATE = 1000, 32, 0.01
_FIRST_ENTROPY, _LAST_ENTROPY = 0.3, 0.003  # without a large bonus at first, it settles on the safest action
_EPISODES, _MAX_UNROLL = 80, 5  # as many steps as the paper's 8 episodes of 50, in a tenth of the calls


def train_dreamer(problem: LearningProblem, steps: int | None, rng: Rng) -> Trained:
    """Each epoch imagines a batch, and takes one step along the temporal-difference advantage."""
    world, choices, backend = problem.world, problem.world.choices, Backend(problem.device, rng)
    batch, checkpoints = Batch(world, _EPISODES, rng), Checkpoints(world, rng, episodes=256)
    unroll, unmasked = min(world.horizon, _MAX_UNROLL), np.ones((1, batch.features.shape[1]), dtype=bool)
    epochs = -(-steps // (_EPISODES * unroll)) if steps else _EPOCHS
    actor, critic = (
        MaskedMlps(backend, unmasked, (_HIDDEN, size), activation="relu") for size in (sum(choices.sizes), 1)
    )
    optimiser = Optimiser([*actor.parameters(), *critic.parameters()], _RATE, epochs, floor=1)
    offsets = np.cumsum([0, *choices.sizes[:-1]])
    for epoch in range(1, epochs + 1):
        features, picks, reward, following, going_on = _imagine(batch, actor.export(), unroll)
        inputs = backend.tensor(features)
        with torch.no_grad():
            future = backend.tensor(problem.discount * going_on) * critic(backend.tensor(following))[0, :, 0]
        advantage = backend.tensor(reward / problem.reward_unit) + future - critic(inputs)[0, :, 0]
        log_chances = torch.cat(
            [head.log_softmax(dim=1) for head in actor(inputs)[0].split(choices.sizes, dim=1)], dim=1
        )
        taken = log_chances.gather(1, backend.tensor(picks + offsets)).sum(dim=1)
        entropy = -(log_chances.exp() * log_chances).sum(dim=1)
        bonus = _FIRST_ENTROPY * (_LAST_ENTROPY / _FIRST_ENTROPY) ** (epoch / epochs)
        optimiser.step((advantage.square() - advantage.detach() * taken - bonus * entropy).mean())
        if epoch % 50 == 0 or epoch == epochs:
            checkpoints.offer(batch.steps, Greedy(actor.export(), choices))
    return checkpoints.trained()


def _imagine(batch: Batch, actor: Network, steps: int) -> list[Array]:
    choices, rows = batch.world.choices, []
    for _ in range(steps):
        features = batch.features
        scores = actor(features)[0]
        picks = choices.best(scores + batch.rng.gumbel(size=scores.shape))  # a draw from each head's softmax
        advance = batch.step(choices.actions(picks))
        batch.restart(advance.terminated | advance.truncated)
        rows.append((features, picks, advance.reward, advance.features, ~advance.terminated))
    return [np.concatenate(column) for column in zip(*rows, strict=True)]
