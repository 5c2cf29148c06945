"""The examples in the README, the docs and the docstrings run."""

import doctest
import importlib
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_deteval as de
from polars_deteval import compat
from polars_deteval.tasks.detection.view.plots import Plots
from tests.tasks.panoptic.test_panoptic import files, strip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SOURCES = [path for path in (ROOT / "polars_deteval").rglob("*.py") if ">>>" in path.read_text()]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    examples = shutil.copytree(ROOT / "examples", folder / "examples")
    de.evaluate(examples / "truth.json", examples / "detections.json").save(folder / "run.duckdb")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / (name or page.name), heading) for name, heading in links]
    assert [path.name for path, _ in targets if not path.exists()] == []
    assert [
        (path.name, heading) for path, heading in targets if heading and heading not in anchors(path)
    ] == []


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    saved = {page: page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "reference").iterdir()}
    stale = sorted(page.name for page in pages | saved if pages.get(page) != saved.get(page))
    assert not stale, "run `make docs`"


def example_runs():
    """What the docstrings' examples take for granted, in a copy of the workspace."""
    files(Path(), strip("AAAA00BBBB", A=1, B=7), strip("0aaaaabb00", a=1, b=7))
    pose = pl.DataFrame({"image_id": [1], "label": "cat", "area": 1e4, "keypoints": [[10, 10, 2, 50, 50, 2]]})
    found = pose.with_columns(keypoints=[13, 14, 1, 50, 50, 1], score=0.9)
    return {
        "de": de,
        "runs": de.evaluate_runs("examples/truth.json", "examples/models.parquet", run_by="model"),
        "ev": de.evaluate("examples/truth.json", "examples/detections.json"),
        "maps": de.evaluate_segmentation("examples/segmentation/truth", "examples/segmentation/predictions"),
        "poses": de.evaluate(pose, found, geometry="keypoints", sigmas=[0.1, 0.1]),
    }


def test_docstring_examples_run(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "examples"))
    runs = example_runs()
    for source in SOURCES:
        name = ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        assert doctest.testmod(importlib.import_module(name), extraglobs=runs).failed == 0


def public_functions(thing):
    if inspect.isroutine(thing):
        yield thing
    elif inspect.ismodule(thing):
        for name in thing.__all__:
            yield from public_functions(getattr(thing, name))
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        methods = [own for name, own in inspect.getmembers(thing, inspect.isroutine) if name[0] != "_"]
        yield from (own for own in methods if own.__module__.startswith("polars_deteval"))


def test_each_public_function_names_its_options_and_has_an_example():
    lacking = []
    for function in dict.fromkeys(own for thing in (de, compat, Plots) for own in public_functions(thing)):
        text = inspect.getdoc(function)
        options = [
            p.name for p in inspect.signature(function).parameters.values() if p.default is not p.empty
        ]
        lacking += [(function.__qualname__, name) for name in options if not re.search(rf"\b{name}\b", text)]
        # These have one example for all their steps.
        if ">>>" not in text and not re.match("Collector|COCOeval|CocoEvaluator", function.__qualname__):
            lacking.append((function.__qualname__, "an example"))
    assert lacking == []
