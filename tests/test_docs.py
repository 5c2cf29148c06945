"""The examples in the README, the docs and the docstrings run."""

import doctest
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import polars_deteval

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SOURCES = [path for path in (ROOT / "polars_deteval").rglob("*.py") if ">>>" in path.read_text()]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    examples = shutil.copytree(ROOT / "examples", folder / "examples")
    polars_deteval.evaluate(examples / "truth.json", examples / "detections.json").save(folder / "run.duckdb")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_page_examples_run(page, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "page"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        command = ["bash", "-e", "-o", "pipefail"] if language == "sh" else ["duckdb", "-bail", "run.duckdb"]
        finished = subprocess.run(command, input=code, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, f"{code}\n{finished.stderr}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / (name or page.name), heading) for name, heading in links]
    assert [path.name for path, _ in targets if not path.exists()] == []
    assert [
        (path.name, heading) for path, heading in targets if heading and heading not in anchors(path)
    ] == []


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_docstring_examples_run(source):
    name = ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    assert doctest.testmod(importlib.import_module(name)).failed == 0
