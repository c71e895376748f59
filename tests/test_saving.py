"""A folder holds one whole fit, whatever befalls a save."""

import itertools
import resource
import shutil
import signal
import zipfile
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


def test_a_kill_after_any_step_of_a_save_or_of_the_next_leaves_one_whole_fit(fits, tmp_path, monkeypatch):
    """A kill leaves the folder as it was at that moment, so a copy is taken after each change, and halfway through."""
    numbers, seen = itertools.count(), []

    def watched(function):
        def step(location, *more):
            for arguments in [(more[0][:9],), more] if function.__name__ == "write_bytes" else [more]:
                function(location, *arguments)
                seen.append(shutil.copytree(Path(location).parent, tmp_path / str(next(numbers))))

        return step

    def killed(fitted, folder):
        with monkeypatch.context() as patch:
            for name in ("write_bytes", "move", "remove"):
                patch.setattr(store, name, watched(getattr(store, name)))
            seen.clear()
            fitted.save(folder)
        return list(seen)

    fits["a"].save(tmp_path / "fit")
    first = killed(fits["b"], tmp_path / "fit")
    acts = "".join(rayca.load(each).session().act() for each in first)
    assert (acts[0], acts[-1], "ba" in acts) == ("a", "b", False)
    torn = first[acts.index("b") - 2]
    assert contents(torn)["policy.zip"] != contents(torn)[".rayca-policy.zip.old"]
    again = killed(replace(fits["b"], policy=None), torn)
    assert {getattr(rayca.load(each).policy, "horizon", None) for each in again} == {1, None}
    assert contents(torn).keys() == {"model.zip"}


@pytest.mark.parametrize("name", ["model.zip", "policy.zip", "report.html"])
def test_a_fit_replaces_no_file_that_rayca_did_not_write(name, tmp_path):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("data", "another program's")
    before = contents(tmp_path)
    with pytest.raises(rayca.InputError, match="rayca did not write"):
        rayca.fit(trial=trial("a"), out=tmp_path)
    assert contents(tmp_path) == before


def test_an_output_replaces_its_own_earlier_self_and_neither_an_input_nor_an_edited_file(cli, fits):
    fits["a"].save("fit")
    Path("mine.csv").write_text("id\n1\n")
    Path("data").mkdir()
    trial("a").to_parquet("data/part.parquet")
    for seed in (0, 1):
        assert cli("collect", "door", "--episodes", 5, "--seed", seed, "--out", "ours.csv").status == 0
        assert cli("export", "fit", "--out", "ours.pomdp").status == 0
    for command, cause in {
        "predict fit ours.csv --out ./ours.csv": "is an input",
        "predict fit ours.csv --out mine.csv": "did not write",
        "collect door --episodes 5 --out mine.csv": "did not write",
        "export fit --out mine.csv": "did not write",
        "export fit --out fit/model.zip": "is an input",
        "fit --trial data --out data": "is an input",
        "predict fit data --out data/scored.parquet": "lies in the input",
    }.items():
        assert cause in cli(*command.split()).err
    Path("ours.csv").write_text(Path("ours.csv").read_text() + "5,0,A,1,False,True\n")
    assert "changed since" in cli("collect", "door", "--episodes", 5, "--out", "ours.csv").err
    assert Path("mine.csv").read_text() == "id\n1\n"
