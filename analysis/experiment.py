"""What the scripts beside this one share. Each prints the tables that the manual quotes, with no training."""

from pathlib import Path

import pandas as pd

from rayca.report.study import Study
from rayca.report.tables import as_markdown


def load(name: str, only: str | None = None) -> Study:
    study = Study.load([Path(__file__).parent / "results" / name])
    return Study(study.rows.query(only), study.errors, study.about) if only else study


def show(*tables: pd.DataFrame) -> None:
    print(*map(as_markdown, tables), sep="\n")
