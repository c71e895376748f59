"""Adds the root's pages and the reference to the site. Links are written for the repository, and are mended here."""

import inspect
import io
import posixpath
import re
from contextlib import redirect_stdout
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from typer.main import get_command

import rayca
from rayca.cli.app import app
from rayca.protocols import findings

ROOT = Path(__file__).parents[2]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
OBJECTS = {
    "rayca.workflows.fitted.Fit": "model policy summary findings config session predict save",
    "rayca.policies.policy.Policy": "session horizon schema",
    "rayca.policies.session.Session": "act took end propensity",
    "rayca.protocols.model.Model": "reset step",
    "rayca.protocols.graph.Graph": "edges causes effects adjacency strength stability",
    "rayca.core.types.Episodes": "lengths observations actions rewards terminated returns schema warnings",
    "rayca.Observer": "planned dashboard advanced",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {page: (ROOT / name).read_text() for name, page in ROOT_PAGES.items()}
    pages["style.css"] = Path(__file__).with_name("style.css").read_text()
    pages |= {f"reference/{name}.md": "\n\n".join(parts) for name, parts in _reference().items()}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """A link to a file that the site lacks, such as a config, becomes that file's path in the repository."""
    folder = "" if page.file.src_uri in ROOT_PAGES.values() else "docs"

    def mended(link: re.Match[str]) -> str:
        label, target, anchor = link.groups("")
        path = posixpath.normpath(posixpath.join(folder, target))
        if path in ROOT_PAGES or path.startswith("docs/"):
            return f"[{label}]({ROOT_PAGES.get(path, path.removeprefix('docs/'))}{anchor})"
        return f"`{path}`" if label.startswith("`") else f"{label} (`{path}`)"

    return re.sub(r"\[([^\]]*)\]\((?!http)([\w./-]+)(#[^)]*)?\)", mended, markdown)


def _reference() -> dict[str, list[str]]:
    parts = findings.Findings.__bases__[::-1]
    return {
        "commands": ["# Commands", *(f"## {name}\n\n```text\n{_help(name)}```" for name in get_command(app).commands)],
        "functions": ["# Functions", *(_entry(f"rayca.{name}") for name in rayca.__all__ if name != "Observer")],
        "objects": [
            "# Objects",
            *(_entry(path, members=names.split(), inherited_members=True) for path, names in OBJECTS.items()),
        ],
        "findings": [
            "# The findings of a fit",
            "Each field below is a key of `rayca fit --json`, and an attribute of `Fit.findings`. "
            "A fit has those that apply to its method and its data.",
            *map(_fields, parts),
            "## The types of their values",
            *(_fields(each, "###") for each in findings.Part.__subclasses__() if each not in parts),
            *(_fields(each, "###") for each in findings.Value.__subclasses__()),
        ],
        "plugins": [
            "# What a plug-in imports",
            _entry("rayca.plugins", show_root_full_path=True),
            _entry("rayca.testing", show_root_full_path=True),
        ],
    }


def _fields(part: type[findings.Part], heading: str = "##") -> str:
    """The fields are explained by the comments beside them, which mkdocstrings would drop."""
    fields = re.findall(rf"^    ((?:{'|'.join(part.model_fields)}): .*)", inspect.getsource(part), re.MULTILINE)
    lines = "\n".join(field.replace(" | None = None", "").replace("return_:", "return:") for field in fields)
    more = "It has the fields of a `Value` too." if part.__base__ is findings.Value else ""
    return f"{heading} {part.__name__}\n\n{part.__doc__ or ''} {more}\n\n```python\n{lines}\n```"


def _entry(path: str, **options: object) -> str:
    return f"::: {path}\n    options: {options}"


def _help(command: str) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        app([command, "--help"], prog_name="rayca", standalone_mode=False, terminal_width=78)
    return printed.getvalue()
