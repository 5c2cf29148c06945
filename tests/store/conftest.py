import shutil
from pathlib import Path

import pytest

import polars_deteval as de

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def example():
    return de.evaluate(EXAMPLES / "truth.json", EXAMPLES / "detections.json")


@pytest.fixture(scope="session")
def original(example, tmp_path_factory):
    example.save(path := tmp_path_factory.mktemp("saved") / "run.duckdb")
    return path


@pytest.fixture
def saved(original, tmp_path):
    """The example as a file that a test may change, alone in its folder."""
    return Path(shutil.copy(original, tmp_path))
