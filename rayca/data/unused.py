"""Naming what a file holds and no role takes, with the flags that would take it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence

from rayca.errors import printable, quoted

_UNIT = "episode|ep|trajectory|traj|patient|subject|person|user|customer|session|run|batch|stay|icustay"
_LIKELY_NAMES = {
    "episode": rf"({_UNIT})s? ?(id|no|number|index)?|id",
    "time": r"(time ?)?(step|stamp)?s?|time .*|date ?(time)?|day|week|month|visit|stage|bloc",
    "action": r"actions?( .*)?|treatment|treat|trt|arm|dose",
    "reward": r"rewards?|outcome|y",
    "terminated": r"dones?|terminals?|terminations?|is terminal",
    "truncated": r"timeouts?|truncations?",
    "domain": r"site|cent(re|er)|clinic|hospital|plant|machine",
    "propensity": r"pscore|propensity score|(action )?prob(ability)?",
}
NAMES_A_PERSON = re.compile(r"(patient|subject|person|participant|user|customer|case|member) ?(id|no|number)?|[ps]?id")
NAMES_AN_ID = re.compile(rf"{NAMES_A_PERSON.pattern}|{_LIKELY_NAMES['episode']}|.* id|index|row|unnamed \d+|")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+")  # as pandas and R head them
_MOST_LISTED = 12


def unused_note(
    file: str, kind: str, names: Sequence[str], taken: Collection[str], later: Collection[str] = ()
) -> list[str]:
    """`kind` is "column" or "array", and `taken` holds the roles that are filled or were switched off.

    What stands `later` than the action may well have come after it, and is not suggested as an observation.
    """
    names = [name for name in dict.fromkeys(names) if not _ROW_NUMBERS.fullmatch(name)]
    if not names:
        return []
    hints = {}
    for role, pattern in _LIKELY_NAMES.items():
        likely = [name for name in names if re.fullmatch(pattern, words(name))]
        if likely and role not in taken:
            hints[role] = likely[0]
    others = [name for name in names if name not in hints.values() and name not in later]
    listed = ", ".join(map(quoted, names[:_MOST_LISTED]))
    listed += f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else ""
    note = f"{file}: the {kind}s {listed} are not used." if names[1:] else f"{file}: the {kind} {listed} is not used."
    if hints:
        note += f" Did you mean {' '.join(as_flag(role, name) for role, name in hints.items())}?"
    if others and "obs" not in taken:
        note += f" Name what was known before each decision, as in {as_flag('obs', ','.join(others[:3]))}."
    return [note]


def words(name: str) -> str:
    """Return a name such as `PatientID` or `follow_up` as plain words."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def as_flag(role: str, value: str) -> str:
    return f"--{role} {printable(shlex.quote(value[:200]))}"
