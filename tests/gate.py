"""Holding a sweep's runs half done, so that a test can disturb it however short they are."""

import os
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from rayca.protocols.metric import Metric, MetricInfo

_FOLDER = "RAYCA_TEST_GATE"


class Held(Metric):
    """In a process that has a gate's environment, a run waits here for a ticket while the gate is shut."""

    columns = {"passed": MetricInfo("Passed the gate")}

    def __call__(self, case):
        if _FOLDER in os.environ:
            Gate(Path(os.environ[_FOLDER])).wait()
        return {"passed": 1.0}


class Gate:
    METRIC = f"{__name__}:Held"

    def __init__(self, folder):
        self.folder, self.environment = folder, {_FOLDER: str(folder)}

    def __enter__(self):
        (self.folder / "shut").touch()
        return self

    def __exit__(self, *error):
        self.open()

    def open(self):
        for file in self.folder.iterdir():
            file.unlink(missing_ok=True)

    def admit(self, runs):
        for _ in range(runs):
            (self.folder / f"{uuid4()}.ticket").touch()

    def holding(self, processes):
        """Return those of the processes that are in a run, and stay there until more are admitted."""
        if any(self.folder.glob("*.ticket")):
            return []
        return [process for process in processes if (self.folder / f"{process.pid}.held").exists()]

    def wait(self):
        mark = self.folder / f"{os.getpid()}.held"
        while (self.folder / "shut").exists() and not self._take_a_ticket(mark):
            time.sleep(0.05)

    def _take_a_ticket(self, mark):
        for ticket in self.folder.glob("*.ticket"):
            mark.unlink(missing_ok=True)
            with suppress(FileNotFoundError):  # another run took it
                ticket.unlink()
                return True
        mark.touch()
        return False
