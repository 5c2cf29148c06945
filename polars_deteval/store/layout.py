"""Lays a run out as tables, a view and macros in a DuckDB database, and reads it back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.engines.connection import registered, to_frame
from polars_deteval.engines.macros import literal, quoted
from polars_deteval.protocols import Protocol, size_ranges
from polars_deteval.store.comments import TABLES, column_comment, protocol_comments
from polars_deteval.store.dtypes import convert, stored_schema
from polars_deteval.store.inputs import inputs_from_json, inputs_to_json
from polars_deteval.store.linking import linked_macros_sql
from polars_deteval.support.progress import progress
from polars_deteval.support.resources import shipped
from polars_deteval.tables import Input
from polars_deteval.version import __version__

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FORMAT_VERSION = 2

_BATCH_ROWS = 8 * 122_880
"""Whole DuckDB row groups, which go straight to the file."""


@dataclass(frozen=True)
class Run:
    """What a file holds."""

    task: str
    protocol: dict[str, Any]
    inputs: tuple[Input, ...]
    tables: Mapping[str, pl.LazyFrame]
    memory_limit: str | None = None
    """What DuckDB may use while it takes the tables in, such as `2GB`."""


def _script(name: str) -> str:
    return (shipped("sql") / "file" / name).read_text(encoding="utf-8")


def _write_table(connection: DuckDBPyConnection, name: str, rows: pl.LazyFrame) -> None:
    empty = rows.collect_schema().to_frame()
    schema = stored_schema(empty.schema)
    connection.execute(
        "insert into polars_schemas values (?, ?)", [name, empty.write_ipc_stream(None).getvalue()]
    )
    with registered(connection, schema.to_frame()):
        connection.execute(f"create table {quoted(name)} as from frame")
    with progress(f"Saving {name}", None) as advance:
        for batch in rows.collect_batches(chunk_size=_BATCH_ROWS):
            with registered(connection, convert(batch, schema)):
                connection.execute(f"insert into {quoted(name)} from frame")
            advance(batch.height)


def _write_comments(connection: DuckDBPyConnection, own: Mapping[str, str]) -> None:
    tables = connection.execute(
        "select table_name, table_type from information_schema.tables "
        "where table_catalog = current_database()"
    ).fetchall()
    for table, table_type in tables:
        kind = "view" if table_type == "VIEW" else "table"
        comment = literal(own.get(table) or TABLES.get(table, "A table of the run."))
        connection.execute(f"comment on {kind} {quoted(table)} is {comment}")
        for column in connection.table(quoted(table)).columns:
            comment = literal(own.get(f"{table}.{column}") or column_comment(table, column))
            connection.execute(f"comment on column {quoted(table)}.{quoted(column)} is {comment}")


def write_run(connection: DuckDBPyConnection, run: Run) -> None:
    """Fill the connection's current database, which is empty."""
    connection.execute(_script("tables.sql"))
    connection.execute(
        "insert into run values (?, ?, ?, ?, ?)",
        [FORMAT_VERSION, __version__, run.task, json.dumps(run.protocol), inputs_to_json(run.inputs)],
    )
    for name, rows in run.tables.items():
        _write_table(connection, name, rows)
    comments = {}
    if "assignments" in run.tables:
        protocol = Protocol(**run.protocol)
        smallest, largest = size_ranges(protocol)["all"]
        connection.execute(_script("matches.sql").format(smallest=smallest, largest=largest))
        comments = protocol_comments(protocol)
    connection.execute(linked_macros_sql())
    _write_comments(connection, comments)


def read_run(connection: DuckDBPyConnection) -> Run:
    """The run in the connection's current database, held in memory."""
    [(task, protocol, inputs)] = connection.execute("select task, protocol, inputs from run").fetchall()
    tables = {}
    for name, empty in connection.execute("select table_name, arrow_schema from polars_schemas").fetchall():
        schema = pl.read_ipc_stream(empty).schema
        stored = connection.table(quoted(name)).select(", ".join(map(quoted, stored_schema(schema))))
        tables[name] = convert(to_frame(stored), schema).lazy()
    return Run(task, json.loads(protocol), inputs_from_json(inputs), tables)
