"""The `.duckdb` file of a run, whatever its task. DuckDB is imported only when a function is called."""

from polars_deteval.store.inputs import refuse_an_input
from polars_deteval.store.layout import ComputedAhead, Run
from polars_deteval.store.loading import load
from polars_deteval.store.queries import Database, query_file
from polars_deteval.store.saving import check_target, save

__all__ = [
    "ComputedAhead",
    "Database",
    "Run",
    "check_target",
    "load",
    "query_file",
    "refuse_an_input",
    "save",
]
