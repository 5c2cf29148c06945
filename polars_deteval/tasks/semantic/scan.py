"""Streams pairs of label maps into tables. Only a few maps are in memory at a time."""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.errors import InputError
from polars_deteval.support.progress import progress
from polars_deteval.support.threads import in_threads
from polars_deteval.tables import IMAGES
from polars_deteval.tasks.semantic.counting import count_cells, run_length_encode
from polars_deteval.tasks.semantic.files import read_map
from polars_deteval.tasks.semantic.lookups import Palette
from polars_deteval.tasks.semantic.pairing import MapPair, MapPairs

_FAULTS = ("_unpaired", "_not_2d", "_unequal_shapes", "_non_integer", "_stray_color", "_gray_as_rgb")


class Scan(NamedTuple):
    images: pl.DataFrame
    faults: pl.DataFrame
    """For each row of `images`, a column per fault, which describes it for the expectations or is null."""
    cells: pl.DataFrame
    """`image_id`, `truth`, `predicted` and `pixels` as stored: nothing is yet remapped or ignored."""


def _array(source: Any, name: str, palette: Palette | None, faults: dict[str, Any]) -> NDArray[Any]:
    if isinstance(source, np.ma.MaskedArray):
        return np.where(source.mask, np.int8(-1), source.data)
    if not isinstance(source, str | os.PathLike):
        try:
            return np.asarray(source)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array in main memory: {error}") from None
    values = read_map(Path(source))
    if values.ndim == 3 and palette is None and Path(source).suffix.lower() != ".npy":
        if values.shape[-1] != 3 or (values[..., 1:] != values[..., :1]).any():
            raise InputError(
                f"{source} holds RGB colours, not labels; say which colour is which class with "
                "--palette voc or --palette FILE (palette= in Python)"
            )
        faults["_gray_as_rgb"] = name
        return values[..., 0]
    return values


def _from_colours(values: NDArray[Any], palette: Palette) -> tuple[NDArray[Any], str | None]:
    """The labels, and the first colour that the palette lacks."""
    packed = values[..., 0].astype(np.int32)
    for channel in (1, 2):
        packed <<= 8
        packed |= values[..., channel]
    known = np.array(sorted((r << 16 | g << 8 | b, label) for (r, g, b), label in palette.items()))
    [colours], lengths = run_length_encode(packed.ravel())
    index = np.searchsorted(known[:, 0], colours).clip(max=len(known) - 1)
    if (unknown := colours[known[index, 0] != colours]).size:
        return packed, str(tuple(int(unknown[0]).to_bytes(3)))
    labels = known[index, 1]
    return (labels if lengths is None else np.repeat(labels, lengths)).reshape(packed.shape), None


def _non_integer(values: NDArray[Any]) -> str | None:
    """The first value that is no 64-bit integer."""
    if np.can_cast(values.dtype, np.int64):
        return None
    if values.dtype.kind not in "uf":
        return f"values of type {values.dtype}"
    with np.errstate(invalid="ignore"):
        wrong = values[values.astype(np.int64) != values]
    return str(wrong[0]) if wrong.size else None


def read_labels(
    source: Any, name: str, palette: Palette | None, faults: dict[str, Any]
) -> NDArray[Any] | None:
    """One side's labels; or None, with the reason in `faults`."""
    values = _array(source, name, palette, faults)
    if palette is not None and values.shape[2:] == (3,) and values.dtype == np.uint8:
        values, unknown = _from_colours(values, palette)
        if unknown:
            faults.setdefault("_stray_color", f"{name} has {unknown}")
            return None
    if values.ndim != 2:
        faults.setdefault("_not_2d", f"{name} has shape {values.shape}")
    elif wrong := _non_integer(values):
        faults.setdefault("_non_integer", f"{name} has {wrong}")
    else:
        return values
    return None


def _count(pair: MapPair, palette: Palette | None) -> tuple[dict[str, Any], NDArray[np.int64]]:
    """An image's columns and faults, and its cells: none if a fault prevents counting."""
    row: dict[str, Any] = {"image_id": pair.image_id, "file_name": pair.file_name}
    names = [
        str(source) if isinstance(source, str | os.PathLike) else f"{role} {pair.image_id}"
        for role, source in (("truth", pair.truth), ("prediction", pair.prediction))
    ]
    if pair.truth is None:
        row["_unpaired"] = f"{names[1]} has no truth"
    elif pair.prediction is None:
        row["_unpaired"] = f"{names[0]} has no prediction"
    else:
        truth = read_labels(pair.truth, names[0], palette, row)
        predicted = read_labels(pair.prediction, names[1], palette, row)
        if truth is not None and predicted is not None:
            if truth.shape == predicted.shape:
                row["height"], row["width"] = truth.shape
                return row, count_cells(truth, predicted)
            row["_unequal_shapes"] = f"{names[0]} is {truth.shape} but {names[1]} is {predicted.shape}"
    return row, np.empty((0, 3), dtype=np.int64)


def scan(pairs: MapPairs, palette: Palette | None) -> Scan:
    """Count every pair. Only a list can be read in threads: an iterator may reuse its buffers."""
    count, counted = partial(_count, palette=palette), []
    if isinstance(pairs, list):
        counted = in_threads(count, pairs, "Counting pixels")
    else:
        with progress("Counting pixels", None) as advance:
            for pair in pairs:
                counted.append(count(pair))
                advance(1)
    if not counted:
        raise InputError("truth and predictions are both empty; give at least one pair of label maps")
    rows, cells = zip(*counted, strict=True)
    ids = [row["image_id"] for row in rows]
    numbered = all(isinstance(image_id, int | np.integer) for image_id in ids)
    image_id = pl.Series("image_id", list(map(int if numbered else str, ids)))
    image_index = np.repeat(np.arange(len(rows)), [len(image) for image in cells])
    table = pl.DataFrame(np.concatenate(cells), schema=["truth", "predicted", "pixels"], orient="row")
    return Scan(
        pl.DataFrame(rows, schema=IMAGES).insert_column(0, image_id),
        pl.DataFrame(rows, schema=dict.fromkeys(_FAULTS, pl.String)),
        table.insert_column(0, image_id.gather(image_index)),
    )
