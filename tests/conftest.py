import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking an evaluation takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the repository does not hold."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout, in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture(scope="session", params=["polars", "duckdb"])
def engine(request):
    return request.param


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def deteval(capsys):
    """Runs the command in this process: `deteval("evaluate", truth, detections, "--json").json`."""
    from polars_deteval.cli import main

    def run(*args):
        status = main([str(arg) for arg in args])
        return Finished(status, *capsys.readouterr())

    return run
