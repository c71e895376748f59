import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import rayca
from rayca.experiment.grid import load_grid
from rayca.experiment.run import run_keys

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run_as_written(page, cli, request):
    if "two_heaters.txt" in page.read_text():
        shutil.copy(request.getfixturevalue("public_data") / "tclab" / "two_heaters.txt", ".")
    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        elif page.name.startswith("tutorial"):
            for command in re.findall(r"^rayca (.*)", block, re.MULTILINE):
                outcome = cli(*shlex.split(command))
                assert outcome.status == 0, outcome.err


def test_the_reference_gives_each_functions_own_arguments():
    listed = dict(re.findall(r"\| `(\w+)\((.*?)\)` \|", (ROOT / "docs" / "api.md").read_text()))
    functions = {name: getattr(rayca, name) for name in rayca.__all__ if name.islower()}
    assert {name: re.findall(r"\w+", arguments) for name, arguments in listed.items()} == {
        name: list(inspect.signature(function).parameters) for name, function in functions.items()
    }


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in run_keys() if not re.search(rf"`(--|--set )?{key}\b", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("config", sorted((ROOT / "tune_configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid_and_use_reporting_seeds(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("log.csv", "trial.csv"):
        Path(name).write_text("action,reward\na,1\nb,0\n")
    Path("everyone.csv").write_text("preferred,training,passed\n" + "a,a,1\na,b,0\n" * 200)
    Path("pomdp").mkdir()
    for name in re.findall(r"pomdp/\S+POMDP", config.read_text()):
        Path(name).write_text(
            "discount: 0.9\nvalues: reward\nstates: 2\nactions: 2\nobservations: 2\nT: * uniform\nO: * uniform\n"
        )
    assert min(run.config["seed"] for run in load_grid(config, {}).runs) >= 1000
