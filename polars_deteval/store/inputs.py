"""The `inputs` column of `run`: names and hashes of what was evaluated."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from polars_deteval.errors import InputError
from polars_deteval.tables import Input


@dataclass(frozen=True)
class _SavedInput(Input):
    """An input of a loaded run. Its files may be gone or changed, so it carries their records."""

    records: tuple[dict[str, Any], ...] = ()


class _Listed(msgspec.Struct):
    role: str
    name: str
    files: tuple[dict[str, Any], ...]


def _sha256(path: Path, size: int, mtime_ns: int) -> str | None:
    """None unless the file is still the one that was read. A pipe can't be read twice."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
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


def refuse_an_input(target: str | os.PathLike[str], inputs: tuple[Input, ...], *others: Path) -> None:
    """Refuse to write over a file that was read."""
    files = [*(path for source in inputs for path, _, _ in source.files), *others]
    if Path(target).exists() and any(file.exists() and file.samefile(target) for file in files):
        raise InputError(f"{target}: is one of the inputs; write to another file")


def inputs_to_json(inputs: tuple[Input, ...]) -> str:
    return json.dumps([{"role": s.role, "name": s.name, "files": _records(s)} for s in inputs])


def inputs_from_json(text: str) -> tuple[Input, ...]:
    listed = msgspec.convert(json.loads(text), list[_Listed])
    return tuple(_SavedInput(source.role, source.name, records=source.files) for source in listed)
