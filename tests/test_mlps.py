"""The networks' own slopes, against autograd's."""

import numpy as np
import pytest
import torch

from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser

MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 1, 1]], dtype=bool)


@pytest.mark.parametrize("activation", ["silu", "relu"])
@pytest.mark.parametrize(("sizes", "skip"), [((2,), False), ((5, 2), False), ((6, 5, 2), True)])
def test_slopes_in_the_parameters_and_the_inputs_equal_autograds(activation, sizes, skip):
    backend = Backend("cpu", rng := np.random.default_rng(0))
    networks = MaskedMlps(backend, MASK, sizes, skip=skip, activation=activation, last_gain=1)
    inputs, targets = backend.tensor(rng.normal(size=(30, 4))), backend.tensor(rng.normal(size=(3, 30, 2)))
    optimiser = Optimiser(networks.parameters(), 0.1, 3)
    for _ in range(3):  # which moves the linear path off zero
        networks.regress(inputs, targets)
        optimiser.apply()
    free = inputs.clone().requires_grad_()
    loss = (networks(free) - targets).square().mean(dim=(1, 2)).sum()
    of_inputs, *expected = torch.autograd.grad(loss, [free, *networks.parameters()])
    networks.regress(inputs, targets)
    torch.testing.assert_close([each.grad for each in networks.parameters()], expected)
    trace = networks.plain.traced(inputs)
    torch.testing.assert_close(networks.plain.pulled_back(trace, (trace.outputs - targets) / 30), of_inputs)
    moved = networks.export()(inputs.numpy() + np.array([0, 5, 0, 0])) - networks.export()(inputs.numpy())
    assert (np.abs(moved).max(axis=(1, 2)) > 0).tolist() == MASK[:, 1].tolist()
