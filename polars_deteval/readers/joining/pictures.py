"""Pictures on disk: finding them by name, and reading their sizes."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.readers.base import Reading
from polars_deteval.readers.joining.locate import PICTURE_SUFFIXES, agreeing_paths
from polars_deteval.readers.parsing.files import files_under
from polars_deteval.support.progress import track
from polars_deteval.tables import IMAGES

_EXIF_ORIENTATION = 0x0112


class PictureFolder:
    """The pictures below a folder. No name or link leads outside it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        if not self.folder.is_dir():
            raise InputError(f"{folder}: no such folder; give the one that holds the pictures")

    @cached_property
    def names(self) -> pl.Series:
        """Every picture's path below the folder."""
        pictures = files_under(self.folder, PICTURE_SUFFIXES)
        return pl.Series([path.relative_to(self.folder).as_posix() for path in pictures], dtype=pl.String)

    def find(self, names: Sequence[str]) -> list[Path | str]:
        """For each name its picture, or else the reason that it has none.

        That is the file of this very name, or the only picture whose stem and folders agree with it.
        """
        found: dict[str, list[str]] = {}
        for name in names:
            exact = Path(os.path.normpath(self.folder / name))
            found[name] = [str(exact)] if exact.is_relative_to(self.folder) and os.path.isfile(exact) else []  # noqa: PTH113
        if missing := [name for name, paths in found.items() if not paths]:
            for name, picture in agreeing_paths(pl.Series(missing), self.names).rows():
                found[missing[name]].append(self.names[picture])
        return [self._only(found[name]) for name in names]

    def _only(self, names: list[str]) -> Path | str:
        paths = [self.folder / name for name in names if (self.folder / name).is_file()]
        if len(paths) != 1:
            return "several pictures have this name" if paths else "picture not found"
        is_inside = paths[0].resolve().is_relative_to(self.folder)
        return paths[0] if is_inside else "picture is a link out of the folder"


def picture_sizes(paths: list[Path], reading: Reading) -> pl.DataFrame:
    """Each picture's name and size, from its header alone. A quarter turn in its EXIF data is applied."""
    from PIL import Image

    rows = []
    for path in track(paths, "Reading image sizes"):
        try:
            with Image.open(path) as picture:
                # The base class's method reads the header only; PNG's own would decode the pixels.
                turned = Image.Image.getexif(picture).get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
                size = picture.size[::-1] if turned else picture.size
        except (OSError, ValueError, Image.DecompressionBombError):
            raise reading.error(
                "its size can't be read; replace it, or give sizes with --images", path
            ) from None
        rows.append((path.name, *size))
    return pl.DataFrame(rows, schema=IMAGES, orient="row")
