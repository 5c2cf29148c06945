"""Opens DuckDB, and moves frames in and out of it without PyArrow."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.support.files import scratch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

T = TypeVar("T")


class _Stream:
    """Shows only an object's Arrow C stream, so that neither library takes its detour through PyArrow."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.__arrow_c_stream__(requested_schema)


def connect(*, memory_limit: int | None = None) -> DuckDBPyConnection:
    """An in-memory database that downloads no extension, and spills to the system's temporary folder."""
    import duckdb

    spill = scratch.new_path()  # DuckDB makes it on first need
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": str(spill)}
    if memory_limit:
        config["memory_limit"] = f"{memory_limit}B"
    connection = duckdb.connect(config=config)
    connection.execute("set python_enable_replacements = false; set enable_progress_bar = false")
    weakref.finalize(connection, scratch.remove, spill)
    return connection


def confine(connection: DuckDBPyConnection, files: Iterable[Path] = ()) -> DuckDBPyConnection:
    """Cut a connection off for good from the network, extensions, settings, and all files but these."""
    connection.execute("set allowed_paths = ?::varchar[]", [list(map(str, files))])
    connection.execute(
        """
        set autoload_known_extensions = false;
        set allow_persistent_secrets = false;
        set enable_external_access = false;
        set lock_configuration = true;
        """
    )
    return connection


def interruptible(connection: DuckDBPyConnection, work: Callable[[], T], seconds: float | None = None) -> T:
    """The result of work on a connection. It is stopped by Ctrl-C, or with a TimeoutError.

    It runs in a thread, since Ctrl-C goes unnoticed while rows stream out of DuckDB.
    """
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(work)
        try:
            return future.result(seconds)
        finally:
            while not future.done():
                connection.interrupt()
                wait([future], timeout=0.05)


@contextmanager
def registered(connection: DuckDBPyConnection, frame: pl.DataFrame) -> Iterator[None]:
    """Let queries read a frame, in its order, under the name `frame`."""
    connection.register("frame", _Stream(frame))
    yield
    connection.unregister("frame")


def to_frame(rows: DuckDBPyRelation) -> pl.DataFrame:
    """A relation's rows, in their order."""
    return pl.DataFrame(_Stream(rows))


@contextmanager
def plain_errors(context: str) -> Iterator[None]:
    """Turn a DuckDB error into one line of ours, and an interrupted query back into Ctrl-C."""
    import duckdb

    try:
        yield
    except (duckdb.Error, pl.exceptions.PolarsError, RuntimeError) as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        if isinstance(error, RuntimeError):
            raise
        cause = " ".join(str(error).partition("\n\nLINE ")[0].split()).rstrip(".!")
        raise InputError(f"{context}: {cause}") from error
