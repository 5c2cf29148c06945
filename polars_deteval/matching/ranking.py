"""Puts the detections in their one total order.

Matching works on *numbered* tables, which have integers in place of ids and labels: `image` rises with
`image_id`, and `cell` is one number for an image and a `class`. Detections compete only within a cell.
"""

from __future__ import annotations

import polars as pl

from polars_deteval.protocols import Protocol, size_ranges
from polars_deteval.support.windows import place_in_run, put, run_starts


def cell(classes: int | pl.Expr) -> pl.Expr:
    """The `cell` of a row's `image` and `class`, given the number of classes."""
    return (pl.col("image").cast(pl.Int64) * classes + pl.col("class")).alias("cell")


def ranked(detections: pl.LazyFrame) -> pl.LazyFrame:
    """Add each numbered detection's `rank`, from 1: by falling score, then image, then input order.

    The rows stay where they are. The column `by_rank` lists their numbers in rank order.
    """
    ranks = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)
    # With the row's number in the key, the sort need not be stable, which makes it quicker.
    order = pl.arg_sort_by("score", pl.col("image").cast(pl.UInt64) * 2**32 + ranks, descending=[True, False])
    return detections.with_columns(by_rank=order).with_columns(rank=put(ranks, at=pl.col("by_rank")))


def placed(detections: pl.LazyFrame) -> pl.LazyFrame:
    """Add each ranked detection's `place` in its cell, from 1."""
    # One packed integer sorts much faster than two columns.
    count, packed = pl.len().cast(pl.Int64), pl.col("by_cell")
    place = place_in_run(run_starts(packed // count))
    return (
        detections.with_columns(by_cell=(pl.col("cell") * count + pl.col("rank") - 1).sort())
        .with_columns(place=put(place, at=pl.col("by_rank").gather(packed % count)))
        .drop("by_cell")
    )


def under_cap(protocol: Protocol) -> pl.Expr:
    """Whether a placed detection is among those that the protocol looks at."""
    return pl.col("place") <= min(protocol.max_detections or 2**32, 2**32 - 1)


def in_size(protocol: Protocol, size: str) -> pl.Expr:
    """Whether a detection's area is in a size range."""
    return (pl.col("w") * pl.col("h")).is_between(*size_ranges(protocol)[size])
