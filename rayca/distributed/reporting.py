"""A fit's reports as a Tune trial's results and checkpoints. A checkpoint holds plain arrays, and no pickle."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from rayca.core.reporting import Report, State

_FILE = "training.npz"


class Reporter:
    """It begins from the trial's checkpoint, if Tune has one: the trial's own, or another's that PBT has copied."""

    def __init__(self) -> None:
        self.scores: list[float] = []
        self._state: State | None = None
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as folder:
                if (file := Path(folder, _FILE)).exists():
                    with np.load(file, allow_pickle=False) as arrays:
                        self._state = dict(arrays)
                    self.scores = self._state.pop("scores").tolist()

    def as_report(self, result: Callable[[], dict[str, Any]]) -> Report:
        """Each score is added to `scores`, and then Tune gets the `result`."""

        def hear(score: float, state: State | None) -> None:
            self.scores.append(score)
            self._state = state
            self.send(result())

        return Report(hear, self._state)

    def send(self, result: dict[str, Any], files: Mapping[str, bytes | None] | None = None) -> None:
        """The checkpoint has the `files` beside the latest state."""
        with tempfile.TemporaryDirectory(prefix="rayca-checkpoint-") as folder:
            if self._state:
                np.savez(Path(folder, _FILE), allow_pickle=False, scores=self.scores, **self._state)
            for name, content in (files or {}).items():
                if content is not None:
                    Path(folder, name).write_bytes(content)
            tune.report(result, checkpoint=tune.Checkpoint.from_directory(folder) if self._state or files else None)
