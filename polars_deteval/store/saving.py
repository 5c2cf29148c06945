"""Writes a run's file, whole or not at all, and never over someone's own work."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from polars_deteval.errors import InputError
from polars_deteval.run import Run
from polars_deteval.store.additions import additions
from polars_deteval.store.comments import write_comments
from polars_deteval.store.inputs import original_paths
from polars_deteval.store.layout import Saveable, add_runs, batch_rows, runs_of, write_run
from polars_deteval.store.loading import SavedFile
from polars_deteval.store.opening import attach, create, listed_runs, log_of, open_saved
from polars_deteval.support.database.connection import connect, plain_errors
from polars_deteval.support.files.outputs import atomic_write
from polars_deteval.support.files.scratch import remove, scratch
from polars_deteval.support.files.targets import Kind, check_target

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def _is_run(path: Path) -> bool:
    if added := additions(path):
        raise InputError(f"{path} has {added}")
    return True


def _can_be_added_to(path: Path) -> bool:
    with open_saved(path):
        return True


RUN = Kind("a saved run", "run.duckdb", _is_run)
HISTORY = replace(RUN, recognise=_can_be_added_to)
"""A file to append to, which keeps whatever else it holds."""


def _refuse_to_lose_runs(target: Path, kept: Mapping[str, Run], shown: object) -> None:
    """A history of runs isn't lost to one forgotten option."""
    if target.is_file() and target.stat().st_size:
        with open_saved(target) as connection:
            lost = [name for name in listed_runs(connection, shown) if name not in kept]
        if lost:
            raise InputError(
                f"{shown} has runs that would be lost, such as {lost[0]!r}",
                "pass `append=True` to add to them, or `force=True` to overwrite them",
            )


@contextmanager
def _draft_of(target: Path, limit: int | None) -> Iterator[tuple[Path, "DuckDBPyConnection"]]:
    """A file, and a connection to write it, in the temporary folder: no log or spill appears beside `target`.

    It takes the target's place when the block ends without an error.
    """
    with scratch() as folder:
        folder.mkdir(mode=0o700)
        with plain_errors(f"{target} was not saved"), connect(memory_limit=limit) as connection:
            yield (draft := folder / "draft.duckdb"), connection
            connection.execute("checkpoint")  # closing would do it too, but would hide a full disk
        with draft.open("rb") as source, atomic_write(target) as file:
            remove(folder)  # an open file outlives its name, so a kill from here on leaves nothing
            shutil.copyfileobj(source, file)
    # DuckDB would replay the earlier file's write-ahead log into the new one.
    log_of(target).unlink(missing_ok=True)


def target_for(runs: Iterable[Run], path: str | os.PathLike[str], kind: Kind, *, force: bool) -> Path:
    inputs = (file for run in runs for file in original_paths(run.inputs))
    return check_target(path, kind, inputs, force=force)


def save(saved: Saveable, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write one run, or many by name, as one file."""
    runs = runs_of(saved)
    target, limit = target_for(runs, path, RUN, force=force), runs[0].task.memory_limit
    if not force:
        _refuse_to_lose_runs(target, {} if isinstance(saved, Run) else saved, path)
    with _draft_of(target, limit) as (draft, connection):
        create(connection, draft, batch_rows(limit))
        write_run(connection, saved, limit, target.parent)


def add(runs: Mapping[str, Run], file: SavedFile, target: Path) -> None:
    """Replace a file of many runs by a copy that has these too. Its readers are no obstacle."""
    first = next(iter(runs.values()))
    with _draft_of(target, first.task.memory_limit) as (draft, connection):
        if code := file.copy_to(draft):
            raise InputError(
                f"{file.path} has {code}, so nothing can be added to it",
                "close any program that is writing to it, or load it and save it under another name",
            )
        attach(connection, draft, read_only=False)
        add_runs(connection.execute("use saved"), runs, first.task.memory_limit, target.parent)
        write_comments(connection, first.task.comments(first.protocol))


def rewrite(runs: Mapping[str, Run], path: str | os.PathLike[str], target: Path) -> None:
    """Write a file's runs anew, with further ones, unless it holds someone's own work too."""
    if added := additions(target):
        raise InputError(
            f"{path} has {added}, and this append has to write the file anew",
            "keep your own work in another file, and attach that",
        )
    save(runs, path, force=True)
