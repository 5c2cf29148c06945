"""Boxes in three dimensions, turned about the vertical: vehicles around a sensor, or lesions in a scan."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.geometry import kernels
from polars_deteval.geometry.base import Geometry, Layout, Outline, Plan, Similarity, Taken
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.corrections.cuboids import PARTS, cuboid_corrections, yaw_corrections
from polars_deteval.geometry.parsing.boxes import has_flat_box, take_box
from polars_deteval.geometry.parsing.cuboids import has_cuboids, take_cuboids
from polars_deteval.geometry.parsing.lists import NUMBERS
from polars_deteval.protocols import Protocol
from polars_deteval.support.expressions import Column, as_expression, iou_by
from polars_deteval.support.resources import shipped

_BOX = pl.col("box3d")
_X, _Y, _Z, _LENGTH, _WIDTH, _HEIGHT, _YAW = PARTS.values()
_IS_FINITE = (
    pl.all_horizontal(part.abs() < 1e50 for part in PARTS.values()) & (_BOX.list.len() == 7)
).fill_null(False)
_PLAN_PIXELS = 1000


def iou_3d(a: Column, b: Column, *, bev: bool = False, crowd: bool | Column = False) -> pl.Expr:
    """Intersection over union of the volumes of two 3-D boxes, computed exactly.

    Each is a list of seven numbers: the centre's x, y and z with z up, then length, width, height, and yaw in
    radians from x towards y. With `bev` (the bird's-eye view), it is that of their footprints. Where `crowd`
    is true, `b` is a crowd and the intersection is divided by the size of `a` alone. A missing or non-finite
    number, or a negative size, gives null.

    >>> boxes = pl.DataFrame({"a": [[0, 0, 0, 4, 2, 3, 0]], "b": [[0, 0, 1, 4, 2, 3, 0]]})
    >>> boxes.select(iou_3d("a", "b"), bev=iou_3d("a", "b", bev=True)).row(0)
    (0.5, 1.0)
    """
    first, second = (as_expression(box).cast(NUMBERS) for box in (a, b))
    return iou_by(partial(kernels.cuboids.iou_by_row, flat=bev), first, second, crowd)


def _from_sensor(rows: pl.DataFrame, images: pl.DataFrame) -> pl.DataFrame:
    """Each box's `ahead`, `left` and `yaw`: from the `ego` of its image, or else from the origin."""
    if images.schema.get("ego") != pl.Struct(dict.fromkeys(("x", "y", "yaw"), pl.Float64)):
        return rows.select(ahead=_X, left=_Y, yaw=_YAW)
    poses = images.select("image_id", pl.col("ego").struct.unnest()).unique("image_id")
    placed = rows.select("image_id", _BOX).join(poses, on="image_id", how="left", maintain_order="left")
    dx, dy, turn = _X - pl.col("x"), _Y - pl.col("y"), pl.col("yaw")
    return placed.select(
        ahead=dx * turn.cos() + dy * turn.sin(), left=dy * turn.cos() - dx * turn.sin(), yaw=_YAW - turn
    )


class Boxes3D(Geometry):
    name = "box3d"
    noun = "3-D box"
    columns = pl.Schema({"box3d": NUMBERS})
    spellings = ("box3d",)
    comments: Mapping[str, str] = {
        "box3d": "The centre's x, y and z with z up; length, width and height; and yaw in radians."
    }
    has_area = False
    usual_slices = ("distance",)
    suites = (shipped("expectations") / "geometry" / "box3d.json",)

    def is_in(self, columns: Columns) -> bool:
        return has_cuboids(columns)

    def take(self, columns: Columns, layout: Layout) -> Taken:
        """A box in the picture, beside the one in space, is kept as `x`, `y`, `w` and `h`."""
        boxes = take_cuboids(columns)
        bounds, box_format = take_box(columns, layout) if has_flat_box(columns) else ({}, None)
        if columns.reading.box_format and not bounds:
            option = columns.reading.option("box_format")
            raise columns.reading.error(
                "its boxes are 3-D, and read by their names", f"leave out `{option}=`"
            )
        return {"box3d": boxes, **bounds}, box_format

    def corrections(self, examples: Examples) -> Iterator[Correction]:
        return cuboid_corrections(examples)

    def subtle_corrections(self, examples: Examples) -> Iterator[Correction]:
        return yaw_corrections()

    def are_sound(self, rows: pl.DataFrame) -> pl.Series:
        return rows.select(_IS_FINITE).to_series()

    def derived_columns(self, rows: pl.DataFrame, images: pl.DataFrame) -> dict[str, pl.Expr | pl.Series]:
        is_only_in_picture = pl.lit(False)
        if "length_3d" in rows.columns:  # KITTI's DontCare, or the placeholders of a 2-D detector
            is_unsized = pl.col("length_3d").cast(pl.Float64, strict=False).eq_missing(-1)
            is_only_in_picture = _BOX.is_null() & (is_unsized | ("score" in rows.columns))
        return {
            "_finite": _IS_FINITE | is_only_in_picture,
            "_least_size": pl.min_horizontal(_LENGTH, _WIDTH, _HEIGHT),
            "_turn": _YAW.abs(),
        }

    def distances(self, rows: pl.DataFrame, images: pl.DataFrame) -> pl.Series:
        """Seen from above."""
        ahead, left, _ = _from_sensor(rows, images)
        return (ahead**2 + left**2).sqrt()

    def plan(self, annotations: pl.DataFrame, images: pl.DataFrame) -> Plan:
        """The bird's-eye view, with x up the page. It holds the sensor and the objects that count."""
        places = _from_sensor(annotations.remove("ignore").filter(_IS_FINITE), images).drop("yaw")
        places = pl.concat([places, pl.DataFrame({"ahead": 0.0, "left": 0.0})])
        (near, right), (far, left) = places.min().row(0), places.max().row(0)
        margin = 0.1 * max(far - near, left - right, 1)
        scale = _PLAN_PIXELS / (12 * margin)

        def place(rows: pl.DataFrame) -> pl.DataFrame:
            seen = _from_sensor(rows, images)
            return rows.with_columns(
                x=(left + margin - seen["left"]) * scale,
                y=(far + margin - seen["ahead"]) * scale,
                w=0.0,
                h=0.0,
                footprint=pl.concat_list(_LENGTH * scale, _WIDTH * scale, seen["yaw"]),
            )

        width, height = (round((extent + 2 * margin) * scale) for extent in (left - right, far - near))
        spans = f"x {near - margin:.0f} to {far + margin:.0f}, y {right - margin:.0f} to {left + margin:.0f}"
        return Plan(width, height, place, f"from above, with x up the page ({spans})")

    def outline(self, row: Mapping[str, Any]) -> Outline:
        """The footprint of a row that is placed on the plan, with a line from its centre to its front."""
        numbers = row.get("x"), row.get("y"), *(row.get("footprint") or [None])
        if not all(isinstance(number, float) and math.isfinite(number) for number in numbers):
            return Outline()
        x, y, (length, width, yaw) = row["x"], row["y"], row["footprint"]

        def at(along: float, across: float) -> tuple[float, float]:
            ahead, left = along * length / 2, across * width / 2
            cos, sin = math.cos(yaw), math.sin(yaw)
            return x - ahead * sin - left * cos, y - ahead * cos + left * sin

        return Outline(rings=[[at(1, 1), at(1, -1), at(-1, -1), at(-1, 1)]], lines=[[at(0, 0), at(1, 0)]])


class Between3DBoxes(Similarity):
    """Their overlap, or the distance of their centres; in space or, if `flat`, seen from above."""

    geometry = "box3d"

    def __init__(self, name: str, measure: str, *, flat: bool, is_distance: bool) -> None:
        self.name, self.measure, self._flat, self.lower_is_better = name, measure, flat, is_distance

    def find_pairs(
        self, detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, protocol: Protocol
    ) -> pl.DataFrame:
        find = kernels.cuboids.nearby if self.lower_is_better else kernels.cuboids.overlapping
        return find(detections, objects, min_iou, self._flat)


IN_SPACE = (
    Between3DBoxes("iou", "3-D IoU", flat=False, is_distance=False),
    Between3DBoxes("bev", "bird's-eye IoU", flat=True, is_distance=False),
    Between3DBoxes("distance", "centre distance", flat=False, is_distance=True),
    Between3DBoxes("bev-distance", "bird's-eye distance", flat=True, is_distance=True),
)
