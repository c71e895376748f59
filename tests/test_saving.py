"""A folder holds one whole fit, whatever befalls a save."""

import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

import rayca
from rayca.core import store


def trial(best):
    return pd.DataFrame({"action": ["a", "b"] * 30}).assign(reward=lambda rows: 1 * (rows["action"] == best))


@pytest.fixture(scope="module")
def fits():
    return {best: rayca.fit(trial=trial(best)) for best in "ab"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_disk_that_fills_up_leaves_the_earlier_result_and_no_part(fits, tmp_path):
    rayca.fit(trial=trial("a"), out=tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (sorted(map(len, before.values()))[1] - 100, limits[1]))
    try:
        with pytest.raises(rayca.InputError, match="cannot be written"):
            rayca.fit(trial=trial("b"), out=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("fault", "raised"), [(OSError, rayca.InputError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_fault_between_two_renames_is_undone(fits, tmp_path, monkeypatch, fault, raised):
    class Failing(fs.LocalFileSystem):
        def move(self, source, target):
            if target.endswith("model.zip"):
                raise fault
            super().move(source, target)

    fits["a"].save(tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(store, "locate", lambda location: (Failing(), str(location)))
    with pytest.raises(raised):
        fits["b"].save(tmp_path)
    assert contents(tmp_path) == before


def test_saves_and_loads_at_once_only_ever_meet_whole_fits(fits, tmp_path):
    def save_and_load(best):
        fits[best].save(tmp_path)
        opened = rayca.load(tmp_path)
        return opened.session().act(None) == opened.summary["policy_table"][0]["action"]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_load, "ab" * 40))
    assert contents(tmp_path).keys() == {"model.zip", "policy.zip"}


@pytest.mark.parametrize("name", ["model.zip", "policy.zip"])
def test_a_mixed_folder_is_refused_even_if_the_data_and_settings_are_the_same(fits, tmp_path, name):
    released = Path(__file__).parent / "formats" / "v1"
    fits["a"].save(tmp_path / "a")
    replace(fits["a"], policy=fits["b"].policy).save(tmp_path / "b")
    shutil.copytree(released / "latent", tmp_path / "old")
    for folder, other in ((tmp_path / "a", tmp_path / "b"), (tmp_path / "old", released / "structural")):
        shutil.copy(other / name, folder)
        with pytest.raises(rayca.InputError, match="different fits"):
            rayca.load(folder)
