"""Opens a file that anyone may have made.

A DuckDB file can hold code: views, macros, defaults and the like, which would run with the reader's rights.
So it is attached to a confined connection, and is never made the current database for our own queries,
where its macros would take the place of DuckDB's functions.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polars_deteval.errors import InputError
from polars_deteval.store.layout import (
    FORMAT_VERSION,
    ONE_RUN_VERSION,
    for_one_run,
    script,
    view_names,
    write_macros,
)
from polars_deteval.support.database.connection import confine, connect, plain_errors
from polars_deteval.support.database.sql_text import literal
from polars_deteval.support.files.scratch import scratch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OLDEST_READER = "v1.4.0"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ONLY_DATA = re.compile(r"CREATE (TABLE|SCHEMA|SEQUENCE|TYPE) ")
_EXPRESSION = re.compile(r"\b(DEFAULT|GENERATED|CHECK)\b")
_EXCLUDED = re.compile(r'(?<= EXCLUDE \()[\w", ]+(?=\))')
"""DuckDB keeps these column names as a set, and prints them in any order."""


def log_of(file: Path) -> Path:
    """Where DuckDB keeps the changes that it has not yet written into a file."""
    return file.with_name(f"{file.name}.wal")


def existing(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"{path}: no such file", "give the file of a saved run")
    return file


def create(connection: DuckDBPyConnection, file: Path, row_group: int) -> None:
    """Make a new file the connection's current database."""
    options = f"storage_version '{_OLDEST_READER}', row_group_size {row_group}"
    connection.execute(f"attach {literal(str(file))} as saved ({options}); use saved")


def attach(connection: DuckDBPyConnection, file: Path, *, read_only: bool = True) -> None:
    connection.execute(f"attach {literal(str(file))} as saved (type duckdb, read_only {read_only})")


def confined(file: Path, shown: object) -> DuckDBPyConnection:
    """A connection that has the file as `saved`, read-only, and can reach nothing else."""
    connection = confine(connect(), [file, log_of(file)])
    with plain_errors(f"{shown} can't be opened as a saved run"):
        attach(connection, file)
    return connection


def stored_tables(connection: DuckDBPyConnection) -> set[str]:
    """The names of the tables of `saved`. A view is none."""
    names = "select table_name from duckdb_tables() where database_name = 'saved' and schema_name = 'main'"
    return {name for (name,) in connection.execute(names).fetchall()}


def rows_as_text(connection: DuckDBPyConnection, table: str) -> list[dict[str, Any]]:
    rows = connection.sql(f"select columns(*)::varchar from saved.main.{table}")
    return [dict(zip(rows.columns, row, strict=True)) for row in rows.fetchall()]


def header(connection: DuckDBPyConnection, shown: object) -> dict[str, Any]:
    """The row of `run`, in a file of a version that this release knows."""
    refusal = InputError(
        f"{shown} is a DuckDB file, but not a run that deteval saved, or one that was altered"
    )
    with plain_errors(f"{shown} is damaged or was altered"):
        if "run" not in stored_tables(connection):
            raise refusal
        rows = rows_as_text(connection, "run limit 2")
    if len(rows) != 1 or not re.fullmatch("[0-9]{1,9}", rows[0].get("format_version") or ""):
        raise refusal
    [row] = rows
    if int(row["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{shown} has format version {row['format_version']}, from polars_deteval "
            f"{row.get('package_version')}, and this release reads up to version {FORMAT_VERSION}",
            "upgrade polars_deteval",
        )
    return row


def listed_runs(connection: DuckDBPyConnection, shown: object) -> dict[str, dict[str, Any]]:
    """The rows of `runs`, by name. The file of a single run has none."""
    if int(header(connection, shown)["format_version"]) <= ONE_RUN_VERSION:
        return {}
    with plain_errors(f"{shown} is damaged or was altered"):
        rows = rows_as_text(connection, "runs") if "runs" in stored_tables(connection) else []
    runs = {row["run"]: row for row in rows if row.get("run")}
    if not runs or len(runs) < len(rows):
        raise InputError(f"{shown} is damaged or was altered: it doesn't list its runs, each once")
    return runs


@contextmanager
def open_saved(path: str | os.PathLike[str]) -> Iterator[DuckDBPyConnection]:
    """A `confined` connection to a saved run."""
    with confined(existing(path), path) as connection:
        header(connection, path)
        yield connection


def stored_definitions(connection: DuckDBPyConnection) -> dict[str, str]:
    """The statements that make the code in `saved`, by their hash. A connection can be asked only once.

    Only an export shows all of a definition: the catalog's functions leave out the defaults of a macro.
    """
    [(spill,)] = connection.execute("select current_setting('temp_directory')").fetchall()
    Path(spill).mkdir(mode=0o700, exist_ok=True)
    connection.execute(
        f"copy from database saved to memory (schema); export database memory to {literal(spill)}"
    )
    found = {}
    for statement in connection.extract_statements(Path(spill, "schema.sql").read_text(encoding="utf-8")):
        text = statement.query.strip().rstrip(";")
        if not _ONLY_DATA.match(text) or _EXPRESSION.search(_QUOTED.sub("", text)):
            ordered = _EXCLUDED.sub(lambda names: ", ".join(sorted(names[0].split(", "))), text)
            found[hashlib.sha256(ordered.encode()).hexdigest()] = text
    return found


@cache
def _current_definitions(has_many_runs: bool) -> dict[str, str]:
    """Those that this release writes. Storing changes their text, so they go through a file too."""
    statements = "".join(script(f"{name}.sql") for name in ("tables", "runs", *view_names()))
    with scratch() as folder:
        folder.mkdir(mode=0o700)
        file = folder / "empty.duckdb"
        with connect() as connection:
            create(connection, file, 2048)
            connection.execute(statements if has_many_runs else for_one_run(statements))
            write_macros(connection)
        with confined(file, file) as connection:
            return stored_definitions(connection)


def foreign_code(connection: DuckDBPyConnection, file: Path) -> str | None:
    """What `saved` holds that can run and that no release wrote, in words; None if there is nothing."""
    import duckdb

    if log_of(file).exists():  # replaying it evaluates expressions
        return f"a log of unfinished changes, {log_of(file).name}"
    try:
        stored = stored_definitions(connection)
    except duckdb.Error:
        return "definitions that can't be checked"
    released = script("released.txt").split()
    for digest, text in stored.items():
        if digest not in released and not any(digest in _current_definitions(many) for many in (False, True)):
            kind, name = text.replace("(", " ").split()[1:3]
            return f"code that deteval didn't write, in the {kind.lower()} {name}"
    return None
