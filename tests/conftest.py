import compileall
import gc
import json
import os
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import rayca
from rayca.cli.app import main
from rayca.core.garbage import collect_seldom
from tests.brief import HURRIED, briefly
from tests.local_cluster import LocalBucket

settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    collect_seldom()
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (Ray's tests take longest, and must not wait for the others)
    config.option.loadscopereorder = False  # xdist would begin with the groups that have the most tests
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(rayca.__file__).parent, quiet=2)  # or each of Ray's workers would compile it anew


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel, a file's tests share their fixtures. Two Rays would clash, so their one long group goes first."""
    items.sort(key=lambda item: not item.get_closest_marker("ray"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if item.get_closest_marker("ray") else item.path.stem))
    gc.freeze()  # or each full collection would walk all that the libraries have loaded


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture
def brief():
    with briefly():
        yield


@pytest.fixture
def hurried():
    with briefly(HURRIED):
        yield


@pytest.fixture
def no_baselines(monkeypatch):
    """They leave a latent fit's own answer as it is."""
    monkeypatch.setattr("rayca.methods.latent.method.AUGMENTED.baselines", ())


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rayca", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")  # a longer life would make the server look like a process that Ray left behind
def bucket(tmp_path_factory):
    program = shutil.which("weed")
    if program is None:
        pytest.skip("buckets are tested against SeaweedFS, and its program weed is not on the PATH")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LocalBucket.ENVIRONMENT.items():
            patch.setenv(name, value)
        with closing(LocalBucket(program, tmp_path_factory.mktemp("bucket"))) as started:
            yield started
