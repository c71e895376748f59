"""Telling someone who waits how far a long fit has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread

PATIENCE = 10.0  # seconds of silence
_GLANCE = 1.0


class _Lines:
    def __init__(self) -> None:
        self.started = self.spoke = time.monotonic()

    def __call__(self, doing: str, share: float) -> None:
        if (now := time.monotonic()) - self.spoke >= PATIENCE and share > 0:
            self.say(f"{doing}: {share:.0%} done, about {(now - self.started) * (1 - share) / share:,.0f} s left")

    def say(self, line: str) -> None:
        self.spoke = time.monotonic()
        print(line, file=sys.stderr, flush=True)

    def keep_alive(self, finished: Event) -> None:
        """A stage that cannot tell how far it has come still gives a sign of life."""
        while not finished.wait(_GLANCE):
            if (now := time.monotonic()) - self.spoke >= 1.5 * PATIENCE:
                self.say(f"Still fitting, after {now - self.started:,.0f} s")


_shown: ContextVar[_Lines | None] = ContextVar("progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Outside this block, as in a sweep's runs, `reached` says nothing."""
    token, finished = _shown.set(lines := _Lines()), Event()
    Thread(target=lines.keep_alive, args=(finished,), daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        _shown.reset(token)


def reached(doing: str, share: float) -> None:
    """`share` of the work lies behind."""
    if lines := _shown.get():
        lines(doing, share)
