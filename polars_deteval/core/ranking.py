"""Numbers the images and classes, and puts the detections in their one total order."""

from __future__ import annotations

import polars as pl

from polars_deteval.core.runs import place_in_run, put, run_starts
from polars_deteval.protocols import Protocol, size_ranges
from polars_deteval.tables import BOX

_ROWS = 2**32  # a row's number is a UInt32


def numbering(column: str, number: str, *frames: pl.LazyFrame) -> pl.LazyFrame:
    """The distinct values of a column, numbered from 0 in ascending order."""
    values = pl.concat(frame.select(column).unique() for frame in frames)
    return values.unique().sort(column).with_row_index(number)


def cell_numbers(images: pl.LazyFrame, classes: pl.LazyFrame) -> pl.LazyFrame:
    """The numbering of images with `first_cell`, so that `first_cell + class` numbers an image and class."""
    count = classes.select(classes=pl.len().cast(pl.Int64))
    return images.join(count, how="cross").select("image_id", first_cell=pl.col("image") * pl.col("classes"))


def numbered(frame: pl.LazyFrame, images: pl.LazyFrame, classes: pl.LazyFrame) -> pl.LazyFrame:
    """Replace `image_id` and `label` by `first_cell`, `class` and their sum, `cell`. Row order is kept.

    Detections compete only within a cell. `first_cell` rises with `image_id`.
    """
    return (
        frame.join(images, on="image_id", how="left", maintain_order="left")
        .join(classes, on="label", how="left", maintain_order="left")
        .with_columns(cell=pl.col("first_cell") + pl.col("class"))
        .drop("image_id", "label")
    )


def ranked(detections: pl.LazyFrame) -> pl.LazyFrame:
    """Numbered detections by falling score, then image, then input `row`, with their `rank` from 1."""
    order = pl.arg_sort_by("score", "first_cell", descending=[True, False], maintain_order=True)
    return (
        detections.with_columns(row=order)
        .select("row", pl.col("cell", "class", *BOX).gather(pl.col("row")))
        .with_row_index("rank", offset=1)
    )


def placed(detections: pl.LazyFrame) -> pl.LazyFrame:
    """Add each ranked detection's `place` in its cell, from 1."""
    # One packed integer sorts much faster than two columns.
    by_cell = (pl.col("cell").cast(pl.Int128) * _ROWS + pl.col("rank")).sort()
    rank = pl.col("by_cell").cast(pl.UInt32, wrap_numerical=True)
    place = place_in_run(run_starts(pl.col("by_cell") - rank))
    return (
        detections.with_columns(by_cell=by_cell).with_columns(place=put(place, at=rank - 1)).drop("by_cell")
    )


def in_size(protocol: Protocol, size: str) -> pl.Expr:
    """Whether a detection's area is in a size range."""
    return (pl.col("w") * pl.col("h")).is_between(*size_ranges(protocol)[size])
