"""Finds a user's own work in a run's file, so that it is never lost unasked."""

import io
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.store.layout import script, stored_names, view_names
from polars_deteval.store.opening import listed_runs, open_saved
from polars_deteval.support.database.connection import plain_errors

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ADDED_TABLES = """
    select table_name from (
        select database_name, schema_name, table_name from duckdb_tables()
        union all select database_name, schema_name, view_name from duckdb_views() where not internal
    )
    where database_name = 'saved' and not (schema_name = 'main' and table_name in (
        select table_name from saved.polars_schemas union select unnest(?)
    ))
    order by all
"""
_MACROS = "select distinct function_name from duckdb_functions() where database_name = 'saved' order by all"
_COLUMNS = "select table_name, column_name from duckdb_columns() where database_name = 'saved' order by all"


def _added_columns(connection: "DuckDBPyConnection") -> list[str]:
    ours = defaultdict(set, runs={"time", "tags", "inputs", "checksum"})
    listed = connection.execute("select table_name::varchar, arrow_schema::blob from saved.polars_schemas")
    for table, empty in listed.fetchall():
        schema = pl.read_ipc_stream(io.BytesIO(empty)).schema
        ours[table] |= {name.lower() for run in (None, "any") for name in stored_names(schema, run)}
    return [
        f"{table}.{name}"
        for table, name in connection.execute(_COLUMNS).fetchall()
        if table in ours and name.lower() not in {"run", *ours[table]}
    ]


def _added_macros(connection: "DuckDBPyConnection") -> list[str]:
    ours = script("released.txt").split()
    return [name for (name,) in connection.execute(_MACROS).fetchall() if name not in ours]


def additions(path: Path) -> str | None:
    """The tables, columns or macros that someone added to a run's file, in words."""
    with open_saved(path) as connection, plain_errors(f"{path} is not a run that deteval saved"):
        ours = ["run", "polars_schemas", *view_names(), *(["runs"] if listed_runs(connection, path) else [])]
        added = {
            "tables": [table for (table,) in connection.execute(_ADDED_TABLES, [ours]).fetchall()],
            "columns": _added_columns(connection),
            "macros": _added_macros(connection),
        }
    found = [f"{kind} that deteval didn't write ({', '.join(own)})" for kind, own in added.items() if own]
    return " and ".join(found) or None
