from pathlib import Path

import duckdb
import pytest

import polars_deteval as de

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def example():
    return de.evaluate(EXAMPLES / "truth.json", EXAMPLES / "detections.json")


@pytest.fixture(scope="session")
def database(example):
    """The macros, beside the example's images, annotations and detections."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        de.install_macros(connection)
        for name in ("images", "annotations", "detections"):
            connection.from_arrow(getattr(example, name).collect().to_arrow()).create(name)
        yield connection


@pytest.fixture
def sql(database):
    """Runs a query, with frames as temporary tables: `sql("from t", t=frame)`."""
    with database.cursor() as cursor:

        def run(query, *parameters, **frames):
            for name, frame in frames.items():
                cursor.register(name, frame.lazy().collect().to_arrow())
            return rows.pl() if (rows := cursor.sql(query, params=parameters)) is not None else None

        yield run
