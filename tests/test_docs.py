import re
from pathlib import Path

import pytest

from rayca.experiment.grid import load_grid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run_as_written(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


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
    assert min(run.config.seed for run in load_grid(config, {}).runs) >= 1000
