"""Telling someone who waits how far a long job has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread

PATIENCE = 2.0  # seconds of silence at first. Lines then thin out, so that a long job's log stays short.
_LONGEST_SILENCE, _GLANCE = 30.0, 0.25


class _Lines:
    def __init__(self) -> None:
        self.started = self.spoke = self.began = time.monotonic()

    def __call__(self, doing: str, share: float) -> None:
        """A share of 0 begins a new stage, whose time is reckoned by itself."""
        now = time.monotonic()
        self.began = self.began if share else now
        if 0 < share < 1:
            self._say(f"{doing}: {share:.0%} done, about {(now - self.began) * (1 - share) / share:,.0f} s left", 0.5)

    def keep_alive(self, finished: Event) -> None:
        """A stage that cannot tell how far it has come still gives a sign of life."""
        while not finished.wait(_GLANCE):
            self._say(f"Still working, after {time.monotonic() - self.started:,.0f} s", 1.0)

    def _say(self, line: str, sooner: float) -> None:
        now = time.monotonic()
        silence = sooner * min((now - self.started) / 2, _LONGEST_SILENCE)
        if now - self.started >= PATIENCE and now - self.spoke >= silence:
            self.spoke = now
            print(line, file=sys.stderr, flush=True)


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
