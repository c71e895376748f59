"""Minari's datasets, in and out. Minari itself is an optional extra, and nothing is ever downloaded."""

from __future__ import annotations

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayca.core.types import Array, Column, Episodes
from rayca.data.arrays import named
from rayca.errors import InputError, printable

PREFIX = "minari:"
_ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+", re.ASCII)


def is_minari(source: object) -> bool:
    """A dataset, `minari:ID`, or the folder of one."""
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "iterate_episodes")
    return str(source).startswith(PREFIX) or _data_folder(Path(source).expanduser()) is not None


def _data_folder(path: Path) -> Path | None:
    folders = (each for each in (path / "data", path) if os.path.isfile(each / "metadata.json"))
    return next((each for each in folders if (each / "main_data.hdf5").exists() or (each / "0").is_dir()), None)


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise InputError("Minari is not installed.\nRun: pip install 'minari[arrow,hdf5]'") from None
    return minari


def _home(name: str) -> Path:
    """Return where Minari keeps the dataset `minari:ID`."""
    if not _ID.fullmatch(name.removeprefix(PREFIX)):
        raise InputError(f"{printable(name)}: this is not a Minari id.\nWrite it like minari:plant/random-v0.")
    return Path(_minari().storage.get_dataset_path(name.removeprefix(PREFIX)))


def open_dataset(source: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    name, minari = printable(str(source)), _minari()
    folder = _data_folder(_home(str(source)) if str(source).startswith(PREFIX) else Path(source).expanduser())
    if folder is None:
        raise InputError(f"{name}: Minari holds no such dataset here.\nSee `minari list local`, or `minari download`.")
    try:
        if {"observation_space", "action_space"} <= minari.dataset.minari_storage.MinariStorage.read_raw_metadata(
            folder
        ).keys():
            return minari.MinariDataset(folder)
    except (AssertionError, TypeError, NotImplementedError, AttributeError, ImportError) as error:
        raise InputError(
            f"{name}: Minari cannot open it ({printable(str(error)[:200])}).\nRecord or copy it again."
        ) from None
    # Minari would find the spaces by running whatever code the dataset names as its environment.
    raise InputError(f"{name}: its metadata has no spaces.\nSave it again with a current Minari.")


def dataset_to_frame(dataset: Any) -> pd.DataFrame:
    from rayca.simulation import spaces  # loads Gymnasium

    for space in (dataset.observation_space, dataset.action_space):
        spaces.columns_of_space(space, "")  # refuses images and text
    rows: list[Array] = []
    for episode in dataset.iterate_episodes():
        seen = spaces.to_rows(dataset.observation_space, episode.observations)
        done = np.column_stack(
            [spaces.to_rows(dataset.action_space, episode.actions), episode.rewards, episode.terminations]
        )
        keys = np.column_stack([np.full(len(seen), len(rows)), np.arange(len(seen))])
        rows.append(np.hstack([keys, seen, np.pad(done, ((0, 1), (0, 0)), constant_values=np.nan)]))
    if not rows:
        return pd.DataFrame(columns=["action"])
    table, split = np.vstack(rows), 2 + seen.shape[1]
    columns = {**named("obs", table[:, 2:split]), **named("action", table[:, split:-2])}
    return pd.DataFrame(
        {
            "episode": table[:, 0].astype(int),
            "t": table[:, 1],
            **columns,
            "reward": table[:, -2],
            "terminated": table[:, -1],
        }
    )


def check_free(name: str) -> None:
    if _home(name).exists():
        raise InputError(f"{printable(name)}: Minari already holds this dataset.\nRaise the version in its name.")


def write_dataset(episodes: Episodes, infos: dict[str, Array], name: str) -> None:
    """`infos` have a value for each episode. The description lists the columns, and the labels of coded actions."""
    from gymnasium import spaces

    check_free(name)
    minari, schema = _minari(), episodes.schema
    action_space, actions = _actions(schema.actions, episodes.actions)
    buffers = []
    for at, (step, row, length) in enumerate(
        zip(episodes.first_steps, episodes.first_rows, episodes.lengths, strict=True)
    ):
        last = np.arange(length) == length - 1
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=episodes.observations[row : row + length + 1],
                actions=actions[step : step + length],
                rewards=episodes.rewards[step : step + length],
                terminations=last & episodes.terminated[at],
                truncations=last & ~episodes.terminated[at],
                infos={key: np.full(length + 1, values[at]) for key, values in infos.items()},
            )
        )
    with warnings.catch_warnings(action="ignore"):  # it asks for an author and a link
        minari.create_dataset_from_buffers(
            name.removeprefix(PREFIX),
            buffers,
            observation_space=spaces.Box(-np.inf, np.inf, (len(schema.observations),), np.float64),
            action_space=action_space,
            algorithm_name="rayca augment",
            description=f"Synthetic counterfactuals. {schema}",
        )


def _actions(columns: tuple[Column, ...], actions: Array) -> tuple[Any, Array]:
    from gymnasium import spaces

    if not all(column.labels for column in columns):
        return spaces.Box(actions.min(axis=0), actions.max(axis=0), dtype=np.float64), actions
    sizes, codes = [len(column.labels or ()) for column in columns], actions.astype(np.int64)
    return (spaces.Discrete(sizes[0]), codes[:, 0]) if len(sizes) == 1 else (spaces.MultiDiscrete(sizes), codes)
