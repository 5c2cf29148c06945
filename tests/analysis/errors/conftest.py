import json
from pathlib import Path

import pytest

import polars_deteval as de

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="session")
def example_documents():
    return tuple(json.loads((EXAMPLES / name).read_text()) for name in ("truth.json", "detections.json"))


@pytest.fixture(scope="session")
def example(example_documents):
    return de.evaluate(*example_documents)
