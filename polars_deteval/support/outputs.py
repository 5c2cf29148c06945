"""Writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from polars_deteval.errors import InputError


def writable(path: str | os.PathLike[str], example: str) -> Path:
    """The file that `path` names, unless it can't be written. `example` is a name that would do."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device; give a file name such as {example}")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} doesn't exist; create it first")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{path}: the folder {target.parent} is not writable; write elsewhere")
    return target


def _open_nameless(folder: Path) -> BinaryIO | None:
    """A file that vanishes with the process unless it is linked. Only Linux has them, on most disks."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` if the block ends without an error.

    A symbolic link is followed, and an earlier file's permissions are kept.
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".deteval-{os.urandom(8).hex()}.tmp")
    nameless = _open_nameless(target.parent)
    try:
        with nameless or temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # The absolute source makes the folder unused; giving one selects the call that follows links.
                os.link(f"/proc/self/fd/{file.fileno()}", temporary, src_dir_fd=file.fileno())
        with suppress(OSError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary.unlink(missing_ok=True)
