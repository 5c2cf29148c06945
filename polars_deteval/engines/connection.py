"""Opens DuckDB, and moves frames in and out of it without PyArrow."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation


class _Stream:
    """Shows only an object's Arrow C stream, so that neither library takes its detour through PyArrow."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.__arrow_c_stream__(requested_schema)


def connect(*, memory_limit: str | None = None) -> DuckDBPyConnection:
    """An in-memory database that downloads no extension, and spills to the system's temporary folder."""
    import duckdb

    spill = Path(gettempdir()) / f"deteval-{os.urandom(8).hex()}"  # DuckDB makes it on first need
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": str(spill)}
    connection = duckdb.connect(config=config | ({"memory_limit": memory_limit} if memory_limit else {}))
    connection.execute("set python_enable_replacements = false; set enable_progress_bar = false")
    weakref.finalize(connection, rmtree, spill, ignore_errors=True)
    return connection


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
    except (duckdb.Error, pl.exceptions.ComputeError) as error:
        cause = " ".join(str(error).partition("\n\nLINE ")[0].split()).rstrip(".!")
        raise InputError(f"{context}: {cause}") from error
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
