"""Takes rotated boxes from corners, or from a centre, a size and an angle."""

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_number
from polars_deteval.geometry.base import Named
from polars_deteval.geometry.parsing.lists import NUMBERS, flattened, nulls, only_where, take_numbers
from polars_deteval.geometry.parsing.masks import POLYGONS, take_runs_and_polygons
from polars_deteval.tables import BOX

NAMES = ("corners", "poly", "obb", "rbox")
"""Corners come first: Ultralytics writes both `poly` and `rbox`, and rounds the angle."""
_EIGHT_COLUMNS = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
_MOST_RADIANS = 20
_ANGLES = ("angle", "rotation", "theta", "yaw", "heading")


def corners_of(obb: pl.Expr) -> pl.Expr:
    """The corners of a list of centre x and y, width, height and radians, clockwise on screen."""
    cx, cy, w, h, angle = (obb.list.get(item, null_on_oob=True) for item in range(5))
    cos, sin = angle.cos() * 0.5, angle.sin() * 0.5
    numbers = []
    for across, down in ((-w, -h), (w, -h), (w, h), (-w, h)):
        numbers += [cx + across * cos - down * sin, cy + across * sin + down * cos]
    return pl.when(obb.is_not_null()).then(pl.concat_arr(numbers).arr.to_list())


def gather_eight_columns(columns: Columns) -> None:
    """Make `x1`, `y1` to `x4`, `y4` one column of corners. With a fifth point, they are something else."""
    box = columns.get("bbox")
    if box is not None and isinstance(box.dtype, pl.Struct) and set(box.struct.fields) == set(_EIGHT_COLUMNS):
        columns.left |= {
            field.name: field.alias("value") for field in columns.require("bbox").struct.unnest()
        }
    if columns.has(*_EIGHT_COLUMNS) and not columns.has("x5") and not columns.has("corners"):
        numbers = [columns.require(name, as_number) for name in _EIGHT_COLUMNS]
        columns.left["corners"] = pl.select(value=pl.concat_arr(numbers).arr.to_list()).to_series()


def take_corners(columns: Columns, box: Named) -> Named:
    """`corners`. A row with only a box gets its rectangle's. Bounds always come from the corners."""
    found = [_as_corners(take_numbers(columns, name), columns, name) for name in NAMES if columns.has(name)]
    if not found and (polygons := take_runs_and_polygons(columns).get(POLYGONS)) is not None:
        outlines = _as_corners(only_where(polygons.list.len() > 0, flattened(polygons)), columns, "polygon")
        # Beside boxes, polygons that mostly have other than four corners are the outlines of masks.
        if not box or (outlines.list.len() == 8).sum() * 2 >= outlines.count():
            found.append(outlines)
    corners = pl.select(pl.coalesce(found)).to_series() if found else nulls(NUMBERS, columns.height)
    if box and columns.height and not corners.count():
        if angle := next(filter(columns.has, _ANGLES), None):
            raise columns.reading.error(
                f"has a column {angle!r}, whose unit and sign differ between tools",
                "give `corners`, or an `obb` list of centre, width, height and radians, clockwise on screen",
            )
        columns.reading.note("upright_boxes", "no row has corners or an angle")
    return {"corners": _or_rectangles(corners, box)}


def _as_corners(numbers: pl.Series, columns: Columns, name: str) -> pl.Series:
    if (closed := numbers.list.len() == 10).any():  # A ring may end with its first corner.
        closed &= numbers.list.head(2) == numbers.list.tail(2)
        numbers = numbers.list.head(8).zip_with(closed.fill_null(False), numbers)
    has_angle = (numbers.list.len() == 5).fill_null(False)
    if not has_angle.any():
        return numbers
    reading, obb = columns.reading, only_where(has_angle, numbers)
    if (reading.box_format or "").startswith("rel-"):
        raise reading.error(f"its {name!r} has an angle, so it can't be fractions", "give pixels or corners")
    angle = obb.list.get(4)
    in_degrees = (angle.abs() > _MOST_RADIANS) & angle.is_finite()
    negative = (obb.list.get(2) < 0) | (obb.list.get(3) < 0)
    columns.reject(obb, in_degrees, name, "in radians: its angle is over three full turns")
    columns.reject(obb, negative, name, "a centre, a size from 0 and an angle")
    corners = obb.to_frame("obb").select(corners_of(pl.col("obb"))).to_series()
    corners = corners if has_angle.all() else corners.zip_with(has_angle, numbers)
    return only_where(~(in_degrees | negative).fill_null(False), corners)


def _or_rectangles(corners: pl.Series, box: Named) -> pl.Series:
    if not box or not corners.has_nulls():
        return corners
    x, y, w, h = (pl.lit(box[side]) for side in BOX)
    rectangles = pl.concat_arr(x, y, x + w, y, x + w, y + h, x, y + h).arr.to_list()
    return pl.select(pl.coalesce(pl.lit(corners), pl.when(w >= 0, h >= 0).then(rectangles))).to_series()
