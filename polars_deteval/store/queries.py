"""Runs a user's SQL on a run, saved or not.

The query may reach other files, as it could in DuckDB itself, but only while no foreign code is at hand.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.store.dtypes import distinct_names
from polars_deteval.store.layout import Saveable, runs_of, write_run
from polars_deteval.store.loading import SavedFile
from polars_deteval.store.opening import attach, confined, existing, foreign_code, open_saved
from polars_deteval.support.cache import Cache
from polars_deteval.support.database.connection import connect, interruptible, plain_errors, to_frame
from polars_deteval.support.database.sql_text import quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

AS_IN_FILE = "file"
"""The key under which a cache holds the `SavedFile` that has just what its runs have."""

_CASTS = {
    "hugeint": "bigint",  # the type of a sum of integers, which would arrive as a decimal
    **dict.fromkeys(("interval", "bit", "bignum", "union", "variant", "time with time zone"), "varchar"),
}
_LEAST_MEMORY = 150 * 10**6
_TEXT = re.compile(r"""--.*|/\*(?s:.*?)\*/|'((?:[^']|'')*)'|"((?:[^"]|"")*)"|\$\$(.*?)\$\$""")
_IS_A_RUN = """
    select count(*) from (
        select database_name, table_name from duckdb_tables()
        union all select database_name, view_name from duckdb_views()
    )
    where database_name = 'saved' and lower(table_name) in ('run', 'polars_schemas')
"""


def _attached_files(connection: DuckDBPyConnection, sql: str) -> list[Path]:
    """The local files that a query's `attach` statements name."""
    import duckdb

    statements = [
        s.query for s in connection.extract_statements(sql) if s.type == duckdb.StatementType.ATTACH
    ]
    texts = ["".join(found).replace("''", "'") for found in _TEXT.findall("\n".join(statements))]
    names = [os.path.expanduser(text.removeprefix("duckdb:")) for text in texts]  # noqa: PTH111
    return [Path(name).resolve() for name in names if os.path.isfile(name)]  # noqa: PTH113


def _refuse_altered_runs(connection: DuckDBPyConnection, sql: str) -> None:
    """A run that the query attaches may have been sent too. Any other database is the user's to trust."""
    for file in _attached_files(connection, sql):
        with file.open("rb") as start:
            if start.read(12)[8:] != b"DUCK" or "encryption_key" in sql.lower():
                continue
        with confined(file, file) as checking:
            code = foreign_code(checking, file) if checking.execute(_IS_A_RUN).fetchall() != [(0,)] else None
        if code:
            raise InputError(
                f"{file} has {code}, so it can't be attached", "query it alone, with deteval sql"
            )


def _rows(connection: DuckDBPyConnection, sql: str) -> pl.DataFrame:
    """The rows of the last statement, under names and types that Polars can hold."""
    rows: DuckDBPyRelation | None = connection.sql(sql)
    if rows is None:
        return pl.DataFrame()
    casts = [f"::{_CASTS[kind.id]}" if kind.id in _CASTS else "" for kind in rows.types]
    names = distinct_names(rows.columns)
    if any(casts) or names != rows.columns:
        rows = rows.select(", ".join(f"#{i + 1}{casts[i]} as {quoted(n)}" for i, n in enumerate(names)))
    return to_frame(rows)


def _result(connection: DuckDBPyConnection, sql: str, context: str = "the query failed") -> pl.DataFrame:
    with plain_errors(context):
        _refuse_altered_runs(connection, sql)
        return interruptible(connection, lambda: _rows(connection, sql))


def _database(saved: Saveable, cache: Cache) -> tuple[DuckDBPyConnection, str]:
    """A connection to the runs laid out as in their file, and the name of its database."""
    # A copy of the file that they were loaded from serves as it is, and no table needs to be read for it.
    file: SavedFile | None = cache.get(AS_IN_FILE, lambda: None)
    if file is not None and (copy := file.writable_copy()):
        return copy, "saved"
    limit = runs_of(saved)[0].task.memory_limit
    limit = limit and max(limit, _LEAST_MEMORY)
    write_run(connection := connect(memory_limit=limit), saved, limit)
    return connection, "memory"


def query_run(saved: Saveable, cache: Cache, sql: str) -> pl.DataFrame:
    """Run one or more statements. Whatever they change in the runs is undone afterwards."""
    connection, database = cache.get("database", lambda: _database(saved, cache))
    with connection.cursor() as cursor:
        return _result(cursor.execute(f"use {database}").begin(), sql)


def query_file(path: str | os.PathLike[str], sql: str) -> pl.DataFrame:
    """One query on a saved run, which is opened read-only."""
    file = existing(path)
    with open_saved(path) as connection:
        code = foreign_code(connection, file)
    if code:
        with confined(file, path) as connection:
            context = (
                f"{path} has {code}, so it is queried with no access to other files, and the query failed"
            )
            return _result(connection.execute("use saved"), sql, context)
    with connect() as connection:
        with plain_errors(f"{path} can't be opened as a saved run"):
            attach(connection, file)
        return _result(connection.execute("use saved"), sql)
