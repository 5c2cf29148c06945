"""Lays runs out as tables, a view and macros in a DuckDB database.

Many runs have their truth once, and each other table has the rows of them all, told apart by `run`.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.engines.macros import run_script
from polars_deteval.errors import InputError
from polars_deteval.run import Run
from polars_deteval.store.comments import write_comments
from polars_deteval.store.dtypes import convert, distinct_names, stored_schema
from polars_deteval.store.inputs import inputs_to_json
from polars_deteval.store.linking import linked_macros_sql
from polars_deteval.support.database.connection import registered
from polars_deteval.support.database.sql_text import literal, quoted
from polars_deteval.support.files.paths import failures_to_store, messages_to_store
from polars_deteval.support.progress import progress
from polars_deteval.support.resources import shipped
from polars_deteval.version import __version__

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FORMAT_VERSION = 3
ONE_RUN_VERSION = 2
"""Version 3 added files of many runs. That of a single run is as it was, so earlier releases can open it."""

_ROW_GROUP, _VECTOR = 122_880, 2048
"""DuckDB's usual number of rows in a group, and the number that any other must be a multiple of."""
_BYTES_A_ROW, _BYTES_A_COLUMN = 1200, 10**6
"""What DuckDB is allowed for each while it stores a batch, from measured peaks."""
_WIDER = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "UINTEGER", "BIGINT"), "BIGINT"),
    **{"FLOAT": "DOUBLE", "DOUBLE": "DOUBLE", "VARCHAR": "VARCHAR"},
}
"""The types between which a column may vary from run to run, since each can be read back from a wider one."""


Saveable = Run | Mapping[str, Run]
"""One run, or many of one task, protocol and truth, by name."""


def runs_of(saved: Saveable) -> list[Run]:
    return [saved] if isinstance(saved, Run) else list(saved.values())


def batch_rows(memory_limit: int | None) -> int:
    """The rows that are stored at once. As one row group, they go straight to the file."""
    if memory_limit is None:
        return _ROW_GROUP
    return min(max(memory_limit // _BYTES_A_ROW // _VECTOR, 1) * _VECTOR, _ROW_GROUP)


def script(name: str) -> str:
    return (shipped("sql") / "file" / name).read_text(encoding="utf-8")


def view_names() -> list[str]:
    """The views that any task saves."""
    return sorted({file.stem for file in (shipped("sql") / "file").glob("*.sql")} - {"tables", "runs"})


def for_one_run(views_sql: str) -> str:
    return re.sub(r"(?m)^.*-- many runs\n", "", views_sql)


def stored_names(schema: pl.Schema, run: str | None) -> list[str]:
    """The names of a table's columns in the file. Among many runs, `run` is taken."""
    return distinct_names(schema) if run is None else distinct_names(["run", *schema])[1:]


def rows_of(database: str, table: str, run: str | None) -> str:
    """The `from` clause for one run's rows, or with None for all the rows."""
    where = "" if run is None else f" where run = {literal(run)}"
    return f"from {quoted(database)}.main.{quoted(table)}{where}"


def checksum(
    connection: DuckDBPyConnection,
    database: str,
    protocol: str,
    schemas: Mapping[str, pl.Schema],
    run: str | None = None,
) -> str:
    """A hash of the protocol and of each table's rows in their order. It shows edits, not forgeries."""
    parts: list[Any] = [protocol]
    for name, schema in sorted(schemas.items()):
        columns = ", ".join(map(quoted, stored_names(schema, run)))
        rows = f"select count(*), sum(hash(rowid, {columns})) {rows_of(database, name, run)}"
        parts.append([name, connection.execute(rows).fetchall()])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _make_room(connection: DuckDBPyConnection, batch: pl.DataFrame) -> None:
    """Raise the memory limit to what a wide batch needs, since DuckDB would refuse it."""
    needed = int(2 * batch.estimated_size()) + _BYTES_A_COLUMN * batch.width
    [(limit,)] = connection.execute(
        "select parse_formatted_bytes(current_setting('memory_limit'))"
    ).fetchall()
    if needed > limit:
        connection.execute(f"set memory_limit = '{needed}B'")


def _insert(connection: DuckDBPyConnection, table: str, row: Mapping[str, Any]) -> None:
    columns, marks = ", ".join(map(quoted, row)), ", ".join("?" * len(row))
    connection.execute(f"insert into {table} ({columns}) values ({marks})", list(row.values()))


def _create_or_widen(connection: DuckDBPyConnection, name: str, empty: pl.DataFrame) -> None:
    """Make a table that can hold such rows. One run's detections may have columns that another's lack."""
    table = quoted(name)
    with registered(connection, empty):
        connection.execute(f"create table if not exists {table} as from frame")
        own, new = connection.table(table), connection.table("frame")
        known = {column.lower(): str(kind) for column, kind in zip(own.columns, own.types, strict=True)}
        kinds = dict(zip(new.columns, map(str, new.types), strict=True))
    for column, kind in kinds.items():
        earlier = known.get(column.lower())
        if earlier is None:
            connection.execute(f"alter table {table} add column {quoted(column)} {kind}")
        elif earlier != kind and {earlier, kind} <= _WIDER.keys():
            wider = max((_WIDER[earlier], _WIDER[kind]), key=["BIGINT", "DOUBLE", "VARCHAR"].index)
            connection.execute(f"alter table {table} alter column {quoted(column)} type {wider}")
        elif earlier != kind:
            raise InputError(
                f"the column {column!r} of {name} is {earlier} in one run and {kind} in another",
                "give it one type, or rename it",
            )


def _write_table(
    connection: DuckDBPyConnection, name: str, rows: pl.LazyFrame, memory_limit: int | None, run: str | None
) -> pl.Schema:
    empty = rows.collect_schema().to_frame()
    schema = dict(zip(stored_names(empty.schema, run), stored_schema(empty.schema).values(), strict=True))

    def stored(batch: pl.DataFrame) -> pl.DataFrame:
        batch = convert(batch, schema)
        if run is None:
            return batch
        return pl.DataFrame([pl.repeat(run, batch.height, dtype=pl.String, eager=True).alias("run"), *batch])

    listed = {"table_name": name, "arrow_schema": empty.write_ipc_stream(None).getvalue()}
    _insert(connection, "polars_schemas", listed if run is None else listed | {"run": run})
    _create_or_widen(connection, name, stored(empty))
    with progress(f"Saving {name}", None) as advance:
        for batch in (
            rows.collect_batches(chunk_size=batch_rows(memory_limit)) if memory_limit else [rows.collect()]
        ):
            if memory_limit is not None:
                _make_room(connection, batch)
            with registered(connection, stored(batch)):
                connection.execute(f"insert into {quoted(name)} by name from frame")
            advance(batch.height)
    return empty.schema


def _to_store(name: str, rows: pl.LazyFrame, folder: Path | None) -> pl.LazyFrame:
    """A table with no absolute path of ours. A run of an earlier release may have some in its findings."""
    if folder is not None and name == "failures":
        return failures_to_store(rows.collect(), folder).lazy()
    if folder is not None and name.endswith("findings"):
        findings = rows.collect()
        return findings.with_columns(map(messages_to_store, findings)).lazy()
    return rows


def _database_of(connection: DuckDBPyConnection) -> str:
    [(name,)] = connection.execute("select current_database()").fetchall()
    return str(name)


def _write_tables(
    connection: DuckDBPyConnection,
    run: Run,
    tables: Iterable[str],
    memory_limit: int | None,
    folder: Path | None,
    name: str | None = None,
) -> str:
    """Write these tables, under the run's `name` if it is one of many, and give their checksum."""
    schemas = {
        table: _write_table(connection, table, _to_store(table, run.table(table), folder), memory_limit, name)
        for table in tables
    }
    return checksum(connection, _database_of(connection), json.dumps(asdict(run.protocol)), schemas, name)


def _history(run: Run, folder: Path | None) -> dict[str, Any]:
    tags = {"key": list(run.tags), "value": list(run.tags.values())}  # how DuckDB takes a map
    return {"inputs": inputs_to_json(run.inputs, folder), "time": run.time, "tags": tags}


def write_macros(connection: DuckDBPyConnection) -> None:
    run_script(connection, f"begin;{linked_macros_sql()}commit;")


def write_run(
    connection: DuckDBPyConnection, saved: Saveable, memory_limit: int | None, folder: Path | None = None
) -> None:
    """Fill the connection's current database, which is empty. In a file, paths start at its `folder`.

    Under a `memory_limit`, the tables are streamed.
    """
    run = runs_of(saved)[0]
    connection.execute(script("tables.sql") + ("" if isinstance(saved, Run) else script("runs.sql")))
    views = run.task.views_sql(run.protocol)
    header: dict[str, Any] = {
        "package_version": __version__,
        "task": run.task.name,
        "protocol": json.dumps(asdict(run.protocol)),
    }
    write_macros(connection)
    if isinstance(saved, Run):
        digest = _write_tables(connection, run, run.table_names, memory_limit, folder)
        header |= {"format_version": ONE_RUN_VERSION, "name": run.name, **_history(run, folder)}
        views = for_one_run(views)
    else:
        digest = _write_tables(connection, run, run.task.truth_tables(run), memory_limit, folder)
        header |= {"format_version": FORMAT_VERSION}
        add_runs(connection, saved, memory_limit, folder)
    _insert(connection, "run", header | {"checksum": digest})
    connection.execute(views)
    write_comments(connection, run.task.comments(run.protocol))


def add_runs(
    connection: DuckDBPyConnection, runs: Mapping[str, Run], memory_limit: int | None, folder: Path | None
) -> None:
    """Add to a database of many runs, which has the truth of these."""
    first = next(iter(runs.values()))
    truth = first.task.truth_tables(first)
    for name, run in runs.items():
        own = [table for table in run.table_names if table not in truth]
        with run.cache.forgetting():
            digest = _write_tables(connection, run, own, memory_limit, folder, name)
        _insert(connection, "runs", {"run": name, **_history(run, folder), "checksum": digest})
