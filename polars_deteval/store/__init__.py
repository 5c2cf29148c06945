"""The `.duckdb` file of a run, whatever its task. DuckDB is imported only when a function is called."""

from polars_deteval.store.layout import runs_of
from polars_deteval.store.loading import SavedFile
from polars_deteval.store.queries import AS_IN_FILE, query_file, query_run
from polars_deteval.store.saving import HISTORY, RUN, add, rewrite, save, target_for

__all__ = [
    "AS_IN_FILE",
    "HISTORY",
    "RUN",
    "SavedFile",
    "add",
    "query_file",
    "query_run",
    "rewrite",
    "runs_of",
    "save",
    "target_for",
]
