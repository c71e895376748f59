"""The files of Stata, SPSS, SAS and R."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from rayca.errors import InputError, choices, printable

ValueLabels = dict[str, dict[Any, str]]  # for each column, the meaning of its codes

R_SUFFIXES = (".rds", ".rda", ".rdata")
READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_package(path: Path, file: str, most_rows: int, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    suffix = path.suffix.lower()
    try:
        with warnings.catch_warnings(action="ignore"):  # of classes that R has and pandas lacks
            if suffix in R_SUFFIXES:
                return _read_r(path, file, encoding), {}
            import pyreadstat

            frame, about = getattr(pyreadstat, READERS[suffix])(path, row_limit=most_rows, encoding=encoding)
            return frame, about.variable_value_labels
    except (InputError, FileNotFoundError):
        raise
    except Exception as error:  # these parsers have no common error for a damaged file
        raise InputError(
            f"{file}: it cannot be read as a {suffix} file ({printable(str(error)[:200])}).\n"
            "Save it again, or export it as CSV."
        ) from None


def _read_r(path: Path, file: str, encoding: str | None) -> pd.DataFrame:
    import rdata

    found = rdata.read_rds(path, default_encoding=encoding or "utf-8")
    objects = found if isinstance(found, dict) else {"": found}
    frames = {name: each for name, each in objects.items() if isinstance(each, pd.DataFrame)}
    if len(frames) != 1:
        raise InputError(
            f"{file}: it holds {len(frames)} data frames.\nSave one by itself, with saveRDS. {choices('', frames)}"
        )
    return frames.popitem()[1].reset_index(drop=True)
