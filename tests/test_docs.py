import ast
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import rayca
from rayca import plugins
from rayca.cli.app import app
from rayca.experiment.grid import load_grid
from rayca.experiment.run import run_keys
from rayca.protocols.findings import Findings

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(text):
    lines = re.findall(r"^rayca (\w+ .*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build fails on a link to no page or no heading, and on a page that the navigation lacks."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.usefixtures("hurried")
def test_the_examples_run_as_written(page, cli, request):
    if "two_heaters.txt" in page.read_text():
        shutil.copy(request.getfixturevalue("public_data") / "tclab" / "two_heaters.txt", ".")
    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        elif page.name.startswith("tutorial"):
            for command in commands(block):
                outcome = cli(*command)
                assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_shown_have_only_flags_that_exist(page):
    known = get_command(app).commands
    for name, *words in commands("".join(blocks(page, "(?:sh|text)"))):
        flags = {flag for parameter in known[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags


def test_the_reference_has_every_public_name(site):
    def page(name):
        return (site / "reference" / f"{name}.html").read_text()

    pages = page("functions") + page("objects") + page("plugins")
    names = [f"rayca.{name}" for name in rayca.__all__] + [f"rayca.plugins.{name}" for name in plugins.__all__]
    assert [name for name in names if f'id="{name}"' not in pages] == []
    assert [key for key in Findings.model_fields if f">{key}<" not in page("findings")] == []
    assert [name for name in get_command(app).commands if f"Usage: rayca {name} " not in page("commands")] == []


def test_the_site_loads_nothing_from_the_network(site):
    remote = re.compile(r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [file.name for file in files if remote.search(file.read_text())] == []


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
    monkeypatch.setattr("rayca.methods.sequence.suitability._predicts_better", lambda *_: False)  # two fits a task
    for name in ("log.csv", "trial.csv"):
        Path(name).write_text("action,reward\na,1\nb,0\n")
    Path("everyone.csv").write_text("preferred,training,passed\n" + "a,a,1\na,b,0\n" * 200)
    Path("pomdp").mkdir()
    for name in re.findall(r"pomdp/\S+POMDP", config.read_text()):
        Path(name).write_text(
            "discount: 0.9\nvalues: reward\nstates: 2\nactions: 2\nobservations: 2\nT: * uniform\nO: * uniform\n"
        )
    assert min(run.config["seed"] for run in load_grid(config, {}).runs) >= 1000


def test_the_scripts_behind_the_tables_import_only_names_that_exist():
    """Most of them need peers or hours, and so never run here."""
    root = Path(__file__).parents[1]
    files = [*root.glob("benchmarks/*.py"), *root.glob("analysis/*.py")]
    imports = [
        node
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rayca")
    ]
    assert len(imports) > len(files)
    for node in imports:
        exec(ast.unparse(node), {})
