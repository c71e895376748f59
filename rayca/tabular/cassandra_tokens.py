"""The words of a `.pomdp` file, each with its line."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NoReturn

import numpy as np

from rayca.core.store import unreadable
from rayca.core.types import Array
from rayca.errors import InputError, printable, quoted

MAX_BYTES = 2**27
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_KEYWORDS = {"discount", "values", "states", "actions", "observations", "start", "T", "O", "R"}


class Tokens:
    def __init__(self, path: Path) -> None:
        self.file = printable(str(path))
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(
                    f"{self.file}: it has {path.stat().st_size:,} bytes, and the limit is {MAX_BYTES:,}.\n"
                    "Check the path."
                )
            self.text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")  # a comment may hold any bytes
        except OSError as error:
            raise unreadable(path, error) from None
        lines = [line.partition("#")[0].replace(":", " : ").split() for line in self.text.split("\n")]
        self._words, self._ends = [word for line in lines for word in line], np.cumsum([len(line) for line in lines])
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        return self._words[self.position + ahead] if self.position + ahead < len(self._words) else ""

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def skip(self, word: str) -> bool:
        found = self.peek() == word
        self.position += found
        return found

    def refuse(self, problem: str, cure: str, position: int | None = None) -> NoReturn:
        """The position is that of the next word, unless it is given."""
        at = min(self.position if position is None else position, len(self._words) - 1)
        line = np.searchsorted(self._ends, at, side="right") + 1
        raise InputError(f"{self.file}, line {line}: {problem}.\n{cure}")

    def at_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.peek()))

    def at_statement(self) -> bool:
        """Whether the file ends or a new statement begins. A keyword with no colon after it is only a name."""
        modified = self.peek() == "start" and self.peek(1) in ("include", "exclude") and self.peek(2) == ":"
        return not self.peek() or modified or (self.peek() in _KEYWORDS and self.peek(1) == ":")

    def rest(self) -> list[str]:
        words = []
        while not self.at_statement():
            if self.peek(1) == ":":
                self.refuse(
                    f"{quoted(self.peek())} is no keyword",
                    f"Begin the line with one of: {', '.join(sorted(_KEYWORDS))}.",
                )
            words.append(self.take())
        return words

    def numbers(self, shape: tuple[int, ...]) -> Array:
        count, first = int(np.prod(shape)), self.position
        while self.at_number():
            self.position += 1
        if self.position - first != count:
            then = "" if self.at_statement() else f", then {quoted(self.peek())}"
            self.refuse(
                f"{count:,} numbers belong here, and there are {self.position - first:,}{then}",
                "Check them against the numbers of states and observations.",
                self.position if then else max(first - 1, self.position - 1),
            )
        values = np.array(self._words[first : self.position], dtype=float)
        if (np.abs(values) > 1e30).any():
            self.refuse("a number is too large", "Correct it.", first + int(np.abs(values).argmax()))
        return values.reshape(shape)
