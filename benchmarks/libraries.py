"""The two pieces of training that rayca writes itself, beside what torch offers for them."""

import sys
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.commands import cost
from benchmarks.measuring import Figures, fastest
from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser
from rayca.policies.q_network import Step, double_targets, learn, no_moments, random_layers
from rayca.policies.replay import Replayed

_UPDATES, _ROWS, _SIZES = 500, 256, (6, 64, 64, 3)


def _seconds(update: Callable[[], None]) -> float:
    return fastest(lambda: [update() for _ in range(_UPDATES)])[0] / _UPDATES


def _network(rng: np.random.Generator) -> MaskedMlps:
    return MaskedMlps(Backend("cpu", rng), np.ones((1, _SIZES[0]), dtype=bool), _SIZES[1:], activation="hardswish")


def _step(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def _dqn(rng: np.random.Generator) -> Figures:
    now, then = rng.normal(size=(2, _ROWS, _SIZES[0])).astype(np.float32)
    rows = Replayed(now, rng.integers(2, size=(_ROWS, 1)), rng.normal(size=_ROWS), then, np.full(_ROWS, 0.9))
    layers, old = random_layers(_SIZES, rng), random_layers(_SIZES, rng)
    moments, bounds = no_moments(layers), np.array([0, 2])
    ours = _seconds(
        lambda: learn(
            layers, moments, now, rows.picks, double_targets(layers, old, rows, bounds), bounds, Step(0, 1e-3)
        )
    )
    online, target, given = _network(rng), _network(rng), Replayed(*map(torch.tensor, rows))
    optimiser, reward = torch.optim.Adam(online.parameters(), fused=True), given.reward.float()

    def value(scores: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
        return scores[:, 2] + scores.gather(1, picks)[:, 0] - scores[:, :2].mean(dim=1)

    def update() -> None:
        with torch.no_grad():
            best = online(given.following)[0, :, :2].argmax(dim=1, keepdim=True)
            wanted = reward + 0.9 * value(target(given.following)[0], best)
        _step(optimiser, torch.nn.functional.smooth_l1_loss(value(online(given.features)[0], given.picks), wanted))

    return {"microseconds": 1e6 * ours, "torch_over_ours": _seconds(update) / ours}


def _adamw(rng: np.random.Generator) -> Figures:
    network, inputs = _network(rng), torch.randn(_ROWS, _SIZES[0])
    optimiser, theirs = (
        Optimiser(network.parameters(), 1e-3, 10**6),
        torch.optim.AdamW(network.parameters(), fused=True),
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 10**6)

    def update() -> None:
        _step(theirs, (network(inputs) - inputs[:, :3]).square().mean())
        schedule.step()

    ours = _seconds(lambda: optimiser.step((network(inputs) - inputs[:, :3]).square().mean()))
    plain, with_class = (
        min(cost(sys.executable, "-c", f"import torch; {then}")["cpu_seconds"] for _ in range(3))
        for then in ("", "torch.optim.AdamW([torch.zeros(1)])")
    )
    return {
        "microseconds": 1e6 * ours,
        "torch_over_ours": _seconds(update) / ours,
        "import_seconds": with_class - plain,
    }


def torch_updates() -> Figures:
    """One update of a network of DQN's size, on one thread."""
    rng = np.random.default_rng(1000)
    return {"dqn": _dqn(rng), "adamw": _adamw(rng)}
