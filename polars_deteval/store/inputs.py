"""The `inputs` column of `run`: names and hashes of what was evaluated."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from polars_deteval.support.files.paths import relative_path
from polars_deteval.tables import Input, paths_of


@dataclass(frozen=True)
class _SavedInput(Input):
    """An input of a loaded run. Its files may be gone or changed, so it carries their records."""

    records: tuple[dict[str, Any], ...] = ()
    saved_in: Path | None = None

    def paths(self) -> list[Path]:
        root = Path(self.name.partition("::")[0])
        files = [root, *(root / str(record.get("name")) for record in self.records)] if self.records else []
        return [*files, self.saved_in] if self.saved_in else files


class _Listed(msgspec.Struct):
    role: str
    name: str
    files: tuple[dict[str, Any], ...]
    relative: bool = False
    """Whether `name` starts at the run file's folder. Earlier releases kept it as it was typed."""
    options: dict[str, Any] = {}
    flat: bool = False


@lru_cache(maxsize=16)
def _digest(path: Path, size: int, changed_ns: int) -> str:
    """It is kept while the file stays as it is, since many runs often come from one."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256(path: Path, size: int, mtime_ns: int) -> str | None:
    """None unless the file is still the one that was read. A pipe can't be read twice."""
    with suppress(OSError):
        if path.is_file():
            digest = _digest(path.absolute(), size, path.stat().st_ctime_ns)
            now = path.stat()
            return digest if (now.st_size, now.st_mtime_ns) == (size, mtime_ns) else None
    return None


def _records(source: Input) -> tuple[dict[str, Any], ...]:
    if isinstance(source, _SavedInput):
        return source.records
    return tuple(
        {"name": path.name, "bytes": size, "sha256": _sha256(path, size, mtime_ns)}
        for path, size, mtime_ns in source.files
    )


def inputs_to_json(inputs: tuple[Input, ...], folder: Path | None) -> str:
    """With paths that start at `folder`, where the run's file goes; as they are for a run in memory."""
    listed = []
    for source in inputs:
        name, records = source.name, _records(source)
        is_relative = folder is not None and bool(records or Path(name).is_absolute())
        if folder is not None and is_relative:
            name = relative_path(name, folder)
        listed.append({"role": source.role, "name": name, "files": records, "relative": is_relative})
        further = {"options": dict(source.options), "flat": source.lists_no_images}
        listed[-1] |= {key: value for key, value in further.items() if value}
    return json.dumps(listed)


def inputs_from_json(text: str, saved_in: Path) -> tuple[Input, ...]:
    inputs = []
    for source in msgspec.convert(json.loads(text), list[_Listed]):
        name = os.path.normpath(saved_in.parent / source.name) if source.relative else source.name
        inputs.append(_SavedInput(source.role, name, (), source.options, source.flat, source.files, saved_in))
    return tuple(inputs)


def has_relative_paths(text: str) -> bool:
    """Whether the paths in the file that has these inputs start at its folder."""
    return any(source.get("relative") for source in json.loads(text))


def original_paths(inputs: tuple[Input, ...]) -> Iterator[Path]:
    """The inputs' files, but for the one that a run was loaded from: saving it there again loses nothing."""
    return paths_of(replace(one, saved_in=None) if isinstance(one, _SavedInput) else one for one in inputs)
