"""Gives back saved runs, and reads each of its tables only when a question needs it."""

from __future__ import annotations

import io
import json
import os
import shutil
import weakref
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.store.dtypes import convert
from polars_deteval.store.inputs import has_relative_paths, inputs_from_json
from polars_deteval.store.layout import checksum, rows_of, stored_names
from polars_deteval.store.opening import (
    attach,
    confined,
    existing,
    foreign_code,
    header,
    listed_runs,
    log_of,
    stored_tables,
)
from polars_deteval.support.cache import Cache
from polars_deteval.support.database.connection import connect, plain_errors, to_frame
from polars_deteval.support.database.sql_text import quoted
from polars_deteval.support.files import scratch
from polars_deteval.support.files.paths import relative_path, sources_as_stored
from polars_deteval.tables import Input

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Saved(NamedTuple):
    """What a file holds, before its task has made a run of it."""

    task: str
    protocol: dict[str, Any]
    inputs: tuple[Input, ...]
    tables: dict[str, pl.LazyFrame]
    name: str | None
    intact: bool
    """False if it was edited since it was saved, or has no checksum to tell."""
    tags: dict[str, str]
    time: datetime | None


def _private_file(owner: object) -> Path:
    """A path in a folder that only this user can read, and that lasts no longer than `owner`."""
    folder = scratch.new_path()
    weakref.finalize(owner, scratch.remove, folder)
    folder.mkdir(mode=0o700)
    return folder / "run.duckdb"


class _Tables(dict[str, pl.LazyFrame]):
    """Those that are still to be read from a file are read before they are pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({name: rows.collect().lazy() for name, rows in self.items()},)


class SavedFile:
    """A private copy of a file of one run or many, so that the original may be changed or removed.

    A run is checked, and each of its tables read, only when it is asked for.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._original, copy = path, existing(path), _private_file(self)
        self._has_log, self._damaged = log_of(self._original).is_file(), f"{path} is damaged or was altered"
        self._lock, self._cache = Lock(), Cache()
        try:
            shutil.copyfile(self._original, copy)
            if self._has_log:
                shutil.copyfile(log_of(self._original), log_of(copy))
            self._file = copy.open("rb")
            weakref.finalize(self, self._file.close)
            self._connection = confined(copy, path)
        except InputError as error:
            raise InputError(error.cause.replace(str(copy), str(self._original)), error.remedy) from error
        except OSError as error:
            raise InputError(
                f"{path} can't be copied to the temporary folder ({error.strerror})",
                "if that is full, set TMPDIR to a larger disk",
            ) from error
        finally:
            # An open file outlives its name, so nothing is left behind, however the process ends.
            scratch.remove(copy.parent)
        self._header = header(self._connection, path)
        self.listed = listed_runs(self._connection, path)
        """Empty for the file of a single run."""

    def copy_to(self, file: Path) -> str | None:
        """Make a further copy. If it isn't safe to open unconfined, say why, as `foreign_code` does."""
        with self._lock, file.open("wb") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
        with confined(file, self.path) as checking:
            return "a log of unfinished changes" if self._has_log else foreign_code(checking, file)

    def writable_copy(self) -> DuckDBPyConnection | None:
        """A connection, not confined, whose database is a further copy; None if that has foreign code."""
        connection = connect()
        file = _private_file(connection)
        if self.copy_to(file):
            return None
        attach(connection, file, read_only=False)
        return connection

    def _checked(self, run: str | None) -> tuple[dict[str, pl.Schema], bool]:
        """The tables of one of many runs, or with None all the others; and whether they are intact."""
        stored = stored_tables(self._connection)
        if "polars_schemas" not in stored:
            raise ValueError("it has no table polars_schemas")
        listed = """
            select table_name::varchar, arrow_schema::blob
            from (from saved.main.polars_schemas union all by name select null::varchar as run where false)
            where run is not distinct from ?
        """
        schemas = {}
        for name, empty in self._connection.execute(listed, [run]).fetchall():
            if name not in stored:
                raise ValueError(f"it has no table {name}")
            schemas[name] = pl.read_ipc_stream(io.BytesIO(empty)).schema
        saved_sum, protocol = (
            (self.listed[run] if run else self._header).get("checksum"),
            self._header["protocol"],
        )
        return schemas, bool(saved_sum) and saved_sum == checksum(
            self._connection, "saved", protocol, schemas, run
        )

    def _frame(self, name: str, schema: pl.Schema, run: str | None) -> pl.DataFrame:
        columns = ", ".join(map(quoted, stored_names(schema, run)))
        with self._lock, plain_errors(self._damaged):
            query = f"select {columns} {rows_of('saved', name, run)}"
            return self._cache.get(
                (name, run), lambda: convert(to_frame(self._connection.sql(query)), schema)
            )

    def read(self, run: str | None = None) -> Saved:
        """A run as it was saved, with the same rows, order and types. One of many needs its name."""
        try:
            with plain_errors(self._damaged):
                return self._read(run)
        except InputError:
            raise
        except (ValueError, RecursionError, OSError, pl.exceptions.PanicException) as error:
            raise InputError(f"{self._damaged}: {error}", "evaluate again") from error

    def _read(self, run: str | None) -> Saved:
        described = self._header if run is None else {**self._header, **self.listed[run], "name": run}
        if lacking := [name for name in ("task", "protocol", "inputs") if described.get(name) is None]:
            raise ValueError(f"its run table has no {lacking[0]}")
        protocol, inputs = (
            json.loads(described["protocol"]),
            inputs_from_json(described["inputs"], self._original),
        )
        if not isinstance(protocol, dict):
            raise ValueError("the protocol in its run table is not a JSON object")
        tables, intact = _Tables(), True
        for owner in dict.fromkeys([None, run]):
            schemas, is_intact = self._cache.get(owner, partial(self._checked, owner))
            intact &= is_intact
            for table, schema in schemas.items():
                read = partial(self._frame, table, schema, owner)
                tables[table] = pl.defer(read, schema=schema) if is_intact else read().lazy()
        if "failures" in tables and has_relative_paths(described["inputs"]):
            tables["failures"] = _with_sources(tables["failures"], self.path)
        [(tags, time)] = self._connection.execute(
            "select ?::map(varchar, varchar), ?::timestamp", [described.get("tags"), described.get("time")]
        ).fetchall()
        name = described.get("name")
        return Saved(described["task"], protocol, inputs, tables, name, intact, tags or {}, time)


def _with_sources(failures: pl.LazyFrame, path: str | os.PathLike[str]) -> pl.LazyFrame:
    """Their paths start at the folder that the file is really in, which is absolute only if `path` is."""
    rows, folder = failures.collect(), existing(path).parent
    if not Path(path).expanduser().is_absolute():
        folder = Path(relative_path(folder, Path()))
    if "source_file" in rows.columns:
        rows = rows.with_columns(sources_as_stored(rows["source_file"], folder))
    return rows.lazy()
