from pathlib import Path

import pytest

import polars_deteval as de

pytest.importorskip("flask", reason="Flask is not installed")

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def example():
    return de.evaluate(EXAMPLES / "truth.json", EXAMPLES / "detections.json")


@pytest.fixture(scope="session")
def original(example, tmp_path_factory):
    example.save(path := tmp_path_factory.mktemp("explored") / "run.duckdb")
    return path


@pytest.fixture(scope="session")
def site(original):
    from tests.explorer.site import Site

    return Site(original, image_dir=EXAMPLES / "pictures")
