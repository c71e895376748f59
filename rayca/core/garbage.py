"""Sparing rayca's own processes most of Python's searches for garbage."""

import atexit
import gc


def collect_seldom() -> None:
    """Walking all that the libraries load, as they do and again at the exit, takes a quarter of a short command."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
