"""The `.duckdb` file of a run, whatever its task. DuckDB is imported only when a function is called."""

from polars_deteval.store.files import check_target, load, save
from polars_deteval.store.inputs import refuse_an_input
from polars_deteval.store.layout import Run
from polars_deteval.store.queries import Database, query_file

__all__ = ["Database", "Run", "check_target", "load", "query_file", "refuse_an_input", "save"]
