"""A program written against any release keeps working. `formats/released/` records each, and is never regenerated."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rayca.experiment.run import Run, run_config, run_keys
from tests import released

ROOT = Path(__file__).parents[1]
RELEASES = [json.loads(file.read_text()) for file in sorted((ROOT / "tests/formats/released").glob("*.json"))]


def missing(section, now):
    return {(name, item) for each in RELEASES for name, items in each[section].items() for item in items} - {
        (name, item) for name, items in now.items() for item in items
    }


def test_every_released_argument_keeps_its_name_default_and_position():
    now = released.signatures()
    assert missing("signatures", now) == set()
    for name, before in (pair for each in RELEASES for pair in each["signatures"].items()):
        positional = [parameter for parameter in before if "POSITIONAL" in parameter]
        assert now[name][: len(positional)] == positional


def test_every_released_flag_is_there():
    assert missing("flags", released.flags()) == set()


def test_every_released_key_keeps_its_default():
    for each in RELEASES:
        assert each["keys"].items() <= released.keys().items()


def test_every_released_json_key_column_and_attribute_is_there(tmp_path):
    assert missing("results", released.results(tmp_path)) == set()


@pytest.mark.parametrize("folder", sorted((ROOT / "analysis/results").iterdir()), ids=lambda path: path.name)
def test_a_stored_run_has_the_id_that_its_settings_give(folder):
    rows = pq.read_table(folder / "results").to_pylist()
    for row in rows[:: 1 + len(rows) // 300]:
        config = run_config({key: row[key] for key in run_keys() if row.get(key) is not None})
        assert Run(config, row["data"], row["algorithm_version"], row.get("code")).id == row["run_id"]
