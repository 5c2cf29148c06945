"""What masks, keypoints and rotated boxes share: one column for the shape, beside its bounds."""

from abc import abstractmethod

import polars as pl

from polars_deteval.geometry.base import Geometry
from polars_deteval.protocols import Protocol
from polars_deteval.tables import BOX

BOUNDS = dict.fromkeys(BOX, pl.Float64())
BOUNDS_COMMENTS = {
    side: f"The {meaning} of the upright box around the shape, in pixels."
    for side, meaning in zip(BOX, ("left edge", "top edge", "width", "height"), strict=True)
}

Column = str | pl.Expr
BOX_AREA = pl.col("w") * pl.col("h")


class Bounded(Geometry):
    """A shape that is finer than its box. Its detections have an `area` too, which is set on reading.

    Its `derived_columns` include `_shape`, a number by which to tell two shapes with the same bounds apart.
    """

    column: str
    """The one that holds the shape."""
    spans_its_box = True
    """Whether a shape reaches the sides of its object's box, so that its extent can stand for that."""

    @abstractmethod
    def overlap(self, found: pl.Series, objects: pl.DataFrame, protocol: Protocol) -> pl.Series:
        """The overlap of each shape `found` with the object in the same row; null if either is broken."""

    @abstractmethod
    def completed(self, rows: pl.DataFrame, table: str) -> pl.DataFrame:
        """The rows, with any bounds and `area` that they lack taken from their shapes, in pixels."""

    def detection_area(self, protocol: Protocol) -> pl.Expr:
        return BOX_AREA if protocol.detection_area == "box" else pl.col("area")

    def object_area(self, protocol: Protocol) -> pl.Expr:
        return BOX_AREA


def lacks_box(rows: pl.DataFrame) -> pl.Series:
    """Whether each row has no box at all. One with part of a box keeps it, for validation to find."""
    return rows.select(pl.all_horizontal(pl.col(BOX).is_null())).to_series()


def with_bounds(rows: pl.DataFrame, bounds: pl.DataFrame) -> pl.DataFrame:
    lacking = lacks_box(rows)
    return rows.with_columns(bounds[side].zip_with(lacking, rows[side]) for side in BOX)


def as_expression(value: Column | bool | float) -> pl.Expr:
    """A name stands for a column."""
    if isinstance(value, pl.Expr):
        return value
    return pl.col(value) if isinstance(value, str) else pl.lit(value)
