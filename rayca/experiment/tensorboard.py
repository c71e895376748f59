"""A run's training curves, as a file that TensorBoard reads."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

from rayca.core import store
from rayca.protocols.findings import Curve


def write_curves(folder: store.Location, run_name: str, curves: Mapping[str, Curve]) -> None:
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory(prefix="rayca-curves-") as scratch:
        with SummaryWriter(scratch) as writer:
            for name, curve in curves.items():
                for steps, score in curve:
                    writer.add_scalar("return/" + "_".join(name.split()), score, steps)
        events = next(Path(scratch).iterdir()).read_bytes()
    store.write_atomically(store.join(folder, "tensorboard", run_name, "events.out.tfevents.rayca"), events)
