"""Reads with DuckDB. `FILE.duckdb::TABLE` is opened read-only, and its views can reach no other file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.formats.parsing.files import record
from polars_deteval.formats.reading import Reading, as_path
from polars_deteval.messages import some
from polars_deteval.support.database.connection import connect
from polars_deteval.support.database.sql_text import literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_SUFFIXES = (".duckdb", ".ddb", ".db")
_STREAMING_MEMORY = 100_000_000
_TABLES = "select table_schema, table_name from information_schema.tables where table_catalog = ?"


def in_database(source: object) -> bool:
    """Whether a source names a database, or a table in one."""
    path = as_path(source)
    if path is None or path.is_dir():
        return False
    file = path if path.exists() else Path(str(path).partition("::")[0])
    return file.suffix.lower() in _SUFFIXES or (file != path and file.is_file())


def _find(connection: DuckDBPyConnection, source: object, reading: Reading) -> DuckDBPyRelation:
    name, _, wanted = str(as_path(source)).partition("::")
    record(file := Path(name), reading)
    # Its views may name it as DuckDB does when it opens the file itself.
    catalog = file.stem if file.stem.lower() not in ("memory", "main", "system", "temp") else "source"
    connection.execute(
        f"attach {literal(str(file.absolute()))} as {quoted(catalog)} (type duckdb, read_only)"
    )
    connection.execute("set enable_external_access = false; set lock_configuration = true")
    tables = connection.execute(_TABLES, [catalog]).fetchall()
    spelled = wanted.replace('"', "").lower()
    fitting = [own for own in tables if spelled in (".".join(own).lower(), own[1].lower())]
    fitting = [own for own in fitting if own[0] == "main"] or fitting
    if len(fitting) != 1:
        cause = f"has {'several tables' if fitting else 'no table'} {wanted!r}" if wanted else "is a database"
        listed = some(sorted(".".join(own).removeprefix("main.") for own in tables), 20)
        raise reading.error(cause, f"give {file}::TABLE, with one of: {listed}", file=file)
    return connection.sql("from " + ".".join(map(quoted, (catalog, *fitting[0]))))


@contextmanager
def _connected(reading: Reading, memory_limit: int | None = None) -> Iterator[DuckDBPyConnection]:
    """A connection, which an error closes."""
    import duckdb

    connection = connect(memory_limit=memory_limit)
    try:
        yield connection
    except Exception as error:
        connection.close()
        if not isinstance(error, duckdb.Error):
            raise
        cause, remedy = str(error).partition("\n")[0], "check the file in DuckDB"
        if isinstance(error, duckdb.PermissionException):
            remedy = "a view may not read other files, so give those, or make it a table"
        elif "conflict" in cause.lower():
            remedy = "close the connection that is writing to it, or in Python give its `table(name)`"
        raise reading.error(f"can't be read ({cause})", remedy) from None


def read_database(source: object, reading: Reading) -> pl.DataFrame:
    with _connected(reading) as connection, connection:
        return pl.DataFrame(_find(connection, source, reading).pl())


def scan_database(source: object, reading: Reading) -> pl.LazyFrame:
    """To be read a part at a time. The file stays open while the frame lasts."""
    with _connected(reading, memory_limit=_STREAMING_MEMORY) as connection:
        rows: pl.LazyFrame = _find(connection, source, reading).pl(lazy=True)
    return rows
