"""Telling someone who waits how far a long fit has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PATIENCE = 10.0  # seconds of silence


class _Lines:
    def __init__(self) -> None:
        self.started = self.spoke = time.monotonic()

    def __call__(self, doing: str, share: float) -> None:
        if (now := time.monotonic()) - self.spoke >= PATIENCE and share > 0:
            self.spoke, left = now, (now - self.started) * (1 - share) / share
            print(f"{doing}: {share:.0%} done, about {left:,.0f} s left", file=sys.stderr, flush=True)


_shown: ContextVar[_Lines | None] = ContextVar("progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Outside this block, as in a sweep's runs, `reached` says nothing."""
    token = _shown.set(_Lines())
    try:
        yield
    finally:
        _shown.reset(token)


def reached(doing: str, share: float) -> None:
    """`share` of the work lies behind."""
    if lines := _shown.get():
        lines(doing, share)
