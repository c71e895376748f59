"""Where tensors live, where their randomness comes from, and which rows of a batch this process holds."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, distributed, nn

from rayca.core.devices import note_use
from rayca.core.types import Array, Rng
from rayca.errors import InputError, printable, quoted


def torch_device(name: str) -> torch.device:
    """Return the device that the key `device` names, having tried it. There is no falling back to another."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.zeros(1, device=name).add(1).to("cpu").to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"torch cannot use the device {quoted(name)} here ({printable(str(error).splitlines()[0])}).\n"
            "Install a CUDA build of torch and a driver that suits it, or set device=cpu."
        ) from None
    note_use(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)
    return device


class Backend:
    """All randomness is NumPy's, so that every device and every rank draws alike.

    Rank r of n holds the rows r, r + n, ... Ranks draw the same batch, and each takes the rows that it holds.
    """

    def __init__(self, device: str, rng: Rng, rank: int = 0, ranks: int = 1) -> None:
        self.device = torch_device(device)
        self.rng, self.rank, self.ranks = rng, rank, ranks
        self.batch, self.held = np.zeros(0, dtype=int), np.ones(0, dtype=bool)  # the last one, and this rank's rows

    def tensor(self, values: Array) -> Tensor:
        dtype = torch.int64 if values.dtype.kind in "iu" else torch.float32
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device=self.device)

    def view(self, values: Array) -> Tensor:
        """Return a tensor of the same type. On the CPU it shares their memory."""
        return torch.from_numpy(values).to(self.device)

    def parameter(self, values: Array) -> nn.Parameter:
        return nn.Parameter(self.tensor(values))

    def pick(self, rows: Array, count: int) -> Tensor:
        """Draw a batch. Its size is the same on every device, so that a result does not depend on the node."""
        return self.own(rows[self.rng.integers(len(rows), size=count)])

    def batches(self, rows: Array, updates: int, count: int) -> tuple[Tensor, ...]:
        """Draw all the batches of a training on one rank."""
        return self.tensor(rows[self.rng.integers(len(rows), size=(updates, count))]).unbind()

    def own(self, batch: Array) -> Tensor:
        """Return where the rows of a batch that this rank holds lie among its own."""
        self.batch, self.held = batch, batch % self.ranks == self.rank
        return self.tensor(batch[self.held] // self.ranks)

    def noise(self, effects: int) -> Tensor:
        """Draw Gaussian noise, shape (effects, rows), for this rank's rows of the last batch."""
        return self.tensor(self.rng.standard_normal((effects, len(self.held)), dtype=np.float32)[:, self.held])

    def average(self, means: list[Tensor]) -> None:
        """Turn means over this rank's rows of the last batch into means over all of it, in place."""
        if self.ranks > 1:
            share = float(self.held.mean())
            joined = torch.cat([each.flatten() for each in means])
            joined = joined * share if share else torch.zeros_like(joined)
            distributed.all_reduce(joined)
            for each, total in zip(means, joined.split([each.numel() for each in means]), strict=True):
                each.copy_(total.view_as(each))

    def largest(self, values: Tensor) -> Tensor:
        """Return each row's maximum over the batch of every rank."""
        maximum = nn.functional.pad(values, (0, 1), value=-np.inf).amax(dim=1, keepdim=True)
        if self.ranks > 1:
            distributed.all_reduce(maximum, distributed.ReduceOp.MAX)
        return maximum


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
