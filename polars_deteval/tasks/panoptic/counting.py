"""Counts the pixels that each true segment shares with each predicted one."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.errors import InputError
from polars_deteval.support.threads import in_threads
from polars_deteval.tasks.semantic.counting import count_cells
from polars_deteval.tasks.semantic.files import read_map


def read_ids(path: str | Path) -> NDArray[Any]:
    """Each pixel's segment id: R + 256·G + 65536·B, or the value of a PNG with one channel."""
    values = read_map(Path(path))
    if values.ndim == 3 and values.shape[2] == 3:
        red, green, blue = (values[..., channel].astype(np.int32) for channel in range(3))
        return red | green << 8 | blue << 16
    if values.ndim != 2 or values.dtype.kind not in "iub":
        raise InputError(f"{path} holds no segment ids; save them as an RGB PNG")
    return values


def _count(paths: tuple[str | None, str | None]) -> tuple[str | None, NDArray[np.int64]]:
    """How the two maps differ in shape, or else their cells."""
    nothing = np.empty((0, 3), np.int64)
    if paths[0] is None or paths[1] is None:
        return None, nothing
    truth, predicted = read_ids(paths[0]), read_ids(paths[1])
    if truth.shape != predicted.shape:
        return f"{paths[0]} is {truth.shape} but {paths[1]} is {predicted.shape}", nothing
    return None, count_cells(truth, predicted)


def count_pixels(maps: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """For rows of `image_id` and the paths `truth` and `predicted`: any difference in shape, and the cells.

    A cell has `image_id`, the segment ids `truth` and `predicted`, and their shared `pixels`.
    """
    counted = in_threads(_count, maps.select("truth", "predicted").rows(), "Counting pixels")
    faults, cells = zip(*counted, strict=True)
    table = pl.DataFrame(np.concatenate(cells), schema=["truth", "predicted", "pixels"], orient="row")
    image = np.repeat(np.arange(maps.height), [len(own) for own in cells])
    return pl.Series(faults, dtype=pl.String), table.insert_column(0, maps["image_id"].gather(image))
