"""Reading a YAML config, with what it extends."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from rayca.core.store import unreadable
from rayca.errors import InputError, printable, quoted

MAX_NODES = 100_000
_MAX_BYTES = 2**20
_MAX_EXTENSIONS = 20


def read_config(path: Path, depth: int = 0) -> dict[str, Any]:
    """Return the file's keys over those of the file that it `extends`."""
    file = printable(str(path))
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{file}: it is over 1 MiB, too large for a config.\nCheck the path.")
        config = parse(path.read_text(encoding="utf-8-sig"), file)
    except UnicodeError:
        raise InputError(f"{file}: this is not UTF-8 text.\nSave it as UTF-8.") from None
    except OSError as error:
        raise unreadable(path, error) from None
    if not isinstance(config, dict):
        raise InputError(f"{file}: a config is a set of keys and values.\nStart from tune_configs/quickstart.yaml.")
    if isinstance(data := config.get("data"), dict):
        data.update({key: _beside(path, data[key]) for key in ("log", "trial") if isinstance(data.get(key), str)})
    if "extends" not in config:
        return config
    if depth == _MAX_EXTENSIONS:
        raise InputError(f"{file}: the files that it extends go round in a circle.\nRemove one extends.")
    return merged(read_config(path.parent / str(config.pop("extends")), depth + 1), config)


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay one config over another. A key put in `settings` leaves the base's `grid`, and the reverse."""
    result = {**base, **over}
    for section, rival in {"settings": "grid", "grid": "settings", "data": None, "seeds": None, "search": None}.items():
        if isinstance(base.get(section), dict) and isinstance(over.get(section, {}), dict):
            moved = over[rival] if rival and isinstance(over.get(rival), dict) else {}
            result[section] = {key: value for key, value in base[section].items() if key not in moved} | over.get(
                section, {}
            )
    return result


def parse(text: str, where: str) -> Any:
    try:
        _size(yaml.compose(text, yaml.SafeLoader), {}, where)
        return yaml.safe_load(text)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = printable(str(getattr(error, "problem", None) or error))
        raise InputError(
            f"{where}{line}: this is not YAML ({problem}).\nCheck indentation, brackets and quotes."
        ) from None


def _size(node: yaml.Node | None, known: dict[int, int], where: str) -> int:
    """Count the nodes that aliases would expand to, without expanding them. Refuse repeated keys too."""
    if not isinstance(node, yaml.CollectionNode):
        return 1
    if id(node) not in known:
        known[id(node)] = MAX_NODES  # so that a node inside itself is too large
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in node.value], where)
            children = [child for pair in node.value for child in pair]
        known[id(node)] = 1 + sum(_size(child, known, where) for child in children)
    if known[id(node)] >= MAX_NODES:
        raise InputError(f"{where}: it expands to more than {MAX_NODES:,} values.\nRemove the nested aliases.")
    return known[id(node)]


def _refuse_repeats(keys: list[yaml.Node], where: str) -> None:
    seen = set()
    for key in keys:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise InputError(
                    f"{where}, line {key.start_mark.line + 1}: the key {quoted(key.value)} comes twice.\nKeep one."
                )
            seen.add(key.value)


def _beside(config: Path, file: str) -> str:
    """A relative path starts at the config's folder if the file is there, and else at the working folder."""
    return str(config.parent / file) if (config.parent / file).exists() else file
