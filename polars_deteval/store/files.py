"""Saving and opening `.duckdb` files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from polars_deteval.engines.connection import connect, plain_errors
from polars_deteval.engines.macros import literal
from polars_deteval.errors import InputError
from polars_deteval.store.inputs import refuse_an_input
from polars_deteval.store.layout import FORMAT_VERSION, Run, read_run, write_run
from polars_deteval.support.outputs import atomic_write, writable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OLDEST_READER = "v1.4.0"
_ADDED_TABLES = """
    select table_name from information_schema.tables
    where table_catalog = 'saved' and not (table_schema = 'main' and table_name in (
        select table_name from polars_schemas union select unnest(['run', 'matches', 'polars_schemas'])
    ))
    order by all
"""


@contextmanager
def open_saved(path: str | os.PathLike[str]) -> Iterator[DuckDBPyConnection]:
    """A read-only connection to a saved run of a version that this release knows."""
    import duckdb

    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"{path}: no such file; give a run saved with --out or save()")
    with connect() as connection:
        with plain_errors(f"{path} can't be opened as a saved run"):
            connection.execute(f"attach {literal(str(file))} as saved (type duckdb, read_only); use saved")
        try:
            [(version, package)] = connection.execute(
                "select format_version::integer, package_version from run where format_version is not null"
            ).fetchall()
        except (duckdb.Error, ValueError):
            raise InputError(f"{path} is a DuckDB file, but not a run that deteval saved") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, from polars_deteval {package}, and this release "
                f"reads up to version {FORMAT_VERSION}; upgrade polars_deteval"
            )
        yield connection


def _require_ours(path: str | os.PathLike[str]) -> None:
    with open_saved(path) as connection, plain_errors(f"{path} is not a run that deteval saved"):
        added = connection.execute(_ADDED_TABLES).fetchall()
    if added:
        raise InputError(f"{path} has tables that deteval didn't write ({', '.join(t for (t,) in added)})")


def check_target(path: str | os.PathLike[str], force: bool = False) -> None:
    """Refuse a path that can't be written or, without `force`, that holds anything but an earlier run."""
    target = writable(path, "run.duckdb")
    if target.exists() and target.stat().st_size and not force:
        try:
            _require_ours(path)
        except InputError as error:
            raise InputError(
                f"{error}; to overwrite it, pass --force (force=True), or choose another name"
            ) from None


def save(run: Run, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write the run as one file, whole or not at all.

    The file is built in the system's temporary folder, so that no log or spill appears beside `path`.
    """
    refuse_an_input(path, run.inputs)
    check_target(path, force)
    target = Path(path).expanduser().resolve()
    with TemporaryDirectory(prefix="deteval-") as scratch:
        draft = Path(scratch) / "draft.duckdb"
        with plain_errors(f"{path} was not saved"), connect(memory_limit=run.memory_limit) as connection:
            connection.execute(
                f"attach {literal(str(draft))} as saved (storage_version '{_OLDEST_READER}'); use saved"
            )
            write_run(connection, run)
            connection.execute("checkpoint")  # closing would do it too, but would hide a full disk
        with draft.open("rb") as source, atomic_write(target) as file:
            shutil.copyfileobj(source, file)
    # DuckDB would replay the earlier file's write-ahead log into the new one.
    target.with_name(f"{target.name}.wal").unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Run:
    """The run that was saved, with the same rows, order and types."""
    with open_saved(path) as connection, plain_errors(f"{path} is damaged or was altered"):
        return read_run(connection)
