"""The one error that users are meant to see, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a file, flag or config. The message says where, what and how to mend it."""


def quoted(value: object) -> str:
    """Quote a user's text for a message, cut short and with control characters spelt out."""
    text = str(value)
    text = text if len(text) <= 60 else text[:57] + "..."
    return f'"{printable(text)}"'


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on instead of showing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def choices(wanted: str, present: Iterable[object]) -> str:
    """Return a sentence that lists what is present and suggests the nearest name."""
    names = [str(name) for name in present]
    listed = ", ".join(quoted(name) for name in names[:40]) + (", ..." if len(names) > 40 else "")
    nearest = get_close_matches(wanted, names, n=1)
    suggestion = f"Did you mean {quoted(nearest[0])}? " if nearest else ""
    return f"{suggestion}Choose from: {listed}." if names else "There are none to choose from."
