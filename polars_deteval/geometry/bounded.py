"""What masks, keypoints and rotated boxes share: one column for the shape, beside its bounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.reader import Reader
from polars_deteval.errors import InputError
from polars_deteval.geometry.base import Geometry, Layout, Named, Taken
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.corrections.forms import Move
from polars_deteval.geometry.corrections.frames import frame_corrections
from polars_deteval.geometry.parsing.boxes import has_own_box, take_box
from polars_deteval.geometry.parsing.lists import holds_lists, moved_points, nulls, only_where, scaled_points
from polars_deteval.protocols import Protocol
from polars_deteval.support.json_text import json_values
from polars_deteval.tables import BOX

BOUNDS = dict.fromkeys(BOX, pl.Float64())
BOUNDS_COMMENTS = dict.fromkeys(BOX, "The upright box around the shape, as left, top, width and height.")

_X, _Y, _W, _H = map(pl.col, BOX)
BOX_AREA = _W * _H
MASK_AREA = pl.col("mask_area").fill_null(0).cast(pl.Float64)
BOX_CORNERS = pl.concat_list(_X, _Y, _X + _W, _Y, _X + _W, _Y + _H, _X, _Y + _H)
OUTLINES = "__outlines__"
"""Rows that are to be written have this column, in which `drawn` keeps the polygons that it fills."""


class NoShapesError(InputError):
    """A source has none of the shapes that were asked for."""


class Bounded(Geometry, ABC):
    """A shape that is finer than its box. Its detections have an `area` too, which is set on reading.

    Its `derived_columns` include `_shape`, a number by which to tell two shapes with the same bounds apart.
    """

    column: str
    """The one that holds the shape."""
    spans_its_box = True
    """Whether a shape reaches the sides of its object's box, so that its extent can stand for that."""
    numbers_a_point: int | None = None
    """Where the shape is a list of points, how many numbers each has. The first two are x and y."""

    def is_in(self, columns: Columns) -> bool:
        """Whether a source has such shapes."""
        return any(holds_lists(columns, name) for name in self.spellings)

    def require_shapes(self, columns: Columns) -> None:
        names = (*self.spellings, *self.spare_spellings)
        if columns.height and not any(map(columns.has, names)):
            error = columns.reading.error(
                f"has no {self.plural} (no column {' or '.join(names)})",
                f"add them, name them with `columns={{'YOURS': '{names[0]}'}}`, or leave out {self.option}",
            )
            raise NoShapesError(error.cause, error.remedy)

    @abstractmethod
    def take_shapes(self, columns: Columns, box: Named) -> Named:
        """Given any box, the shape's columns and those of the box that are to be its bounds."""

    def take_with_bounds(self, columns: Columns, layout: Layout) -> Taken:
        """All the geometry's columns. What its shapes will tell is null until `completed`."""
        box, box_format = take_box(columns, layout) if has_own_box(columns) else ({}, None)
        taken = self.take_shapes(columns, box)
        if not set(BOX) <= set(taken):  # All that is left of the box format is whether numbers are fractions.
            declared = box_format or columns.reading.box_format or layout.box_format or ""
            box_format = "rel-xywh" if declared.startswith("rel-") else None
        schema = {**self.columns_of(columns.table), "area": pl.Float64()}
        return {name: nulls(dtype, columns.height) for name, dtype in schema.items()} | taken, box_format

    def take(self, columns: Columns, layout: Layout) -> Taken:
        taken, box_format = self.take_with_bounds(columns, layout)
        if columns.table == "detections" and (own := columns.take("area")) is not None:
            taken["source_area"] = own
        return taken, box_format

    def as_boxes(self, rows: pl.DataFrame, table: str) -> Named:
        """The upright box around each shape of `take_with_bounds`."""
        measured = self.completed(rows, table)
        return {side: only_where(rows[self.column].is_not_null(), measured[side]) for side in BOX}

    def xs(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, a list with the x of each point that it was given as."""
        return rows[self.column].list.gather_every(self.numbers_a_point or 1)

    def scaled(self, rows: pl.DataFrame, width: pl.Series, height: pl.Series) -> pl.DataFrame:
        if self.numbers_a_point:
            points = scaled_points(rows[self.column], width, height, self.numbers_a_point)
            rows = rows.with_columns(points.alias(self.column))
        return super().scaled(rows, width, height)

    def needs_sizes(self, rows: pl.DataFrame) -> bool:
        """Whether some shapes have yet to be `drawn`."""
        return False

    def drawn(
        self, rows: pl.DataFrame, sizes: pl.DataFrame, reading: Reader, *, relative: bool
    ) -> pl.DataFrame:
        """The rows with such shapes made, given the `width` and `height` of each one's image."""
        return rows

    def extents(self, rows: pl.DataFrame, table: str) -> pl.DataFrame:
        """The rows, with the upright box around each shape in place of any box that came with it."""
        return self.completed(rows.with_columns(pl.lit(None, pl.Float64).alias(side) for side in BOX), table)

    def moved(self, rows: pl.DataFrame, move: Move) -> pl.DataFrame:
        if self.numbers_a_point:
            points = moved_points(
                rows[self.column], move.numbers(rows), self.numbers_a_point, move.swaps_axes
            )
            rows = rows.with_columns(points.alias(self.column))
        return super().moved(rows, move)

    def reflection(self, examples: Examples) -> Correction | None:
        """The correction that a shape needs besides, if only its position was mirrored."""
        return None

    def own_corrections(self, examples: Examples) -> Iterable[Correction]:
        """Those that are particular to this shape. They come before the frames that any shape may be in."""
        return ()

    def subtle_corrections(self, examples: Examples) -> Iterable[Correction]:
        return filter(None, [self.reflection(examples)])

    def corrections(self, examples: Examples) -> Iterator[Correction]:
        if reflection := self.reflection(examples):
            yield reflection
        yield from self.own_corrections(examples)
        yield from frame_corrections(self, examples, reflection)

    @abstractmethod
    def completed(self, rows: pl.DataFrame, table: str) -> pl.DataFrame:
        """The rows, with any bounds and `area` that they lack taken from their shapes, in pixels."""

    def beside_boxes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, with null for each shape that only repeats its box or another shape."""
        return rows

    def as_coco(self, rows: pl.DataFrame, table: str) -> Named:
        """The shapes as JSON, under COCO's keys."""
        names = [name for name in self.columns_of(table) if name not in BOX]
        return {name: json_values(rows[name]) for name in names}

    def as_polygons(self, rows: pl.DataFrame, sizes: pl.DataFrame) -> pl.Series:
        """Each shape that `covers_area` as one polygon, given the `width` and `height` of its image."""
        return rows[self.column]

    def detection_area(self, protocol: Protocol) -> pl.Expr:
        return {"box": BOX_AREA, "mask": MASK_AREA, None: pl.col("area")}[protocol.detection_area]

    def object_area(self, protocol: Protocol) -> pl.Expr:
        return BOX_AREA


def own_areas(rows: pl.DataFrame, shapes: Iterable[Bounded], table: str) -> pl.Series:
    """The area that each row would get if it had none: that of its last shape, or else its box's."""
    areas, rows = rows.select(area=BOX_AREA)["area"], rows.with_columns(area=pl.lit(None, pl.Float64))
    for shape in sorted(shapes, key=lambda shape: shape.covers_area):
        measured = (shape.extents if shape.covers_area else shape.completed)(rows, table)
        areas = measured["area"].cast(pl.Float64).zip_with(rows[shape.column].is_not_null(), areas)
    return areas


def lacks_box(rows: pl.DataFrame) -> pl.Series:
    """Whether each row has no box at all. One with part of a box keeps it, for validation to find."""
    return rows.select(pl.all_horizontal(pl.col(BOX).is_null())).to_series()


def with_bounds(rows: pl.DataFrame, bounds: pl.DataFrame) -> pl.DataFrame:
    lacking = lacks_box(rows)
    return rows.with_columns(bounds[side].zip_with(lacking, rows[side]) for side in BOX)
