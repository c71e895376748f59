"""The file in which sessions keep their steps. It only grows, and any number of processes may add to it.

A step is written when its action is chosen, as `pending`, and again when more is known. Its last row counts.
"""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rayca.core import store
from rayca.core.outputs import as_plain_text
from rayca.core.together import locked
from rayca.core.types import Schema, label_key, unused_name
from rayca.errors import InputError, printable, quoted

_OWN = ("episode", "t", "arm", "propensity", "terminated", "pending")


class Record:
    def __init__(self, location: store.Location, schema: Schema, has_arm: bool) -> None:
        if store.is_uri(location) or Path(location).suffix.lower() != ".csv":
            raise InputError(
                f"{printable(str(location))}: a record is a CSV file on a disk.\nName one that ends in .csv."
            )
        self.path, self.reward = Path(location).expanduser(), schema.reward or "reward"
        users = [*(column.name for column in (*schema.observations, *schema.actions)), self.reward]
        self.names = {name: unused_name(name, {*users}) for name in _OWN if has_arm or name != "arm"}
        own = list(self.names.values())
        self.header = [*own[:-3], *users, *own[-3:]]

    def append(self, own: Mapping[str, Any], users: Mapping[str, Any]) -> None:
        cells = {self.names[name]: own.get(name) for name in self.names} | dict(users)
        with self._opened() as file:
            file.write(_line([cells.get(name) for name in self.header]))
            file.flush()
            os.fsync(file.fileno())

    def steps_of(self, episode: object) -> list[dict[str, str]]:
        """Return the last row of each of an episode's steps."""
        key = label_key(episode)
        with self._opened() as file:
            file.seek(0)
            text = file.read().decode()
        if key.replace('"', '""') not in text and key.lower() not in ("true", "false"):
            return []
        rows = csv.DictReader(io.StringIO(text, newline=""))
        return list(
            {row[self.names["t"]]: row for row in rows if label_key(row[self.names["episode"]]) == key}.values()
        )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("a+b") as file, locked(self.path):
                file.seek(0)
                if not (first := file.readline()):
                    file.write(_line(self.header))
                elif first != _line(self.header):
                    raise InputError(
                        f"{printable(str(self.path))}: it is not a record of this policy, whose header is "
                        f"{quoted(','.join(self.header))}.\nName another file."
                    )
                _end_the_last_line(file)
                yield file
        except OSError as error:
            raise InputError(
                f"{printable(str(self.path))}: it cannot be written ({error}).\nName another file."
            ) from None


def _end_the_last_line(file: IO[bytes]) -> None:
    """A crash can leave half a row, which goes. An editor can leave a whole one without its newline."""
    file.seek(-1, os.SEEK_END)
    if file.read() != b"\n":
        file.seek(0)
        if (content := file.read()).endswith((b",true", b",false")) and content.count(
            b",", content.rfind(b"\n")
        ) >= content.count(b",", 0, content.find(b"\n")):
            file.write(b"\n")
        else:
            file.truncate(content.rfind(b"\n") + 1)


def _line(cells: list[Any]) -> bytes:
    text = io.StringIO()
    plain = [str(cell).lower() if isinstance(cell, bool) else as_plain_text(cell) for cell in cells]
    csv.writer(text, lineterminator="\n").writerow(plain)
    return text.getvalue().encode()
