"""Runs a user's SQL on a run, saved or not."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.engines.connection import connect, plain_errors, to_frame
from polars_deteval.engines.macros import quoted
from polars_deteval.store.dtypes import distinct_names
from polars_deteval.store.files import open_saved
from polars_deteval.store.layout import Run, write_run

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_CASTS = {
    "hugeint": "bigint",  # the type of a sum of integers, which would arrive as a decimal
    **dict.fromkeys(("interval", "bit", "bignum", "union", "variant", "time with time zone"), "varchar"),
}


def _result(connection: DuckDBPyConnection, sql: str) -> pl.DataFrame:
    """The rows of the last statement, under names and types that Polars can hold."""
    with plain_errors("the query failed"):
        rows: DuckDBPyRelation | None = connection.sql(sql)
        if rows is None:
            return pl.DataFrame()
        casts = [f"::{_CASTS[kind.id]}" if kind.id in _CASTS else "" for kind in rows.types]
        names = distinct_names(rows.columns)
        if any(casts) or names != rows.columns:
            rows = rows.select(", ".join(f"#{i + 1}{casts[i]} as {quoted(n)}" for i, n in enumerate(names)))
        return to_frame(rows)


class Database:
    """A run in memory, laid out as in its file. Keep one to make repeated queries cheap."""

    def __init__(self, run: Run) -> None:
        self._connection = connect(memory_limit=run.memory_limit)
        write_run(self._connection, run)

    def query(self, sql: str) -> pl.DataFrame:
        """Run one or more statements. Whatever they change in the run is undone afterwards."""
        with self._connection.cursor() as cursor:
            return _result(cursor.begin(), sql)


def query_file(path: str | os.PathLike[str], sql: str) -> pl.DataFrame:
    """One query on a saved run, which is opened read-only."""
    with open_saved(path) as connection:
        return _result(connection, sql)
