"""Tells 3-D and rotated boxes by their columns. As flat, upright ones, two that don't touch could match."""

import re
from collections.abc import Iterable

import polars as pl

from polars_deteval.columns.cells import as_number
from polars_deteval.errors import InputError

THIRD_AXIS = (
    "(b?box_)?(z_(0|1|2|min|max|c|center|centre|start|end)?|(min|max|c|d|center|centre|coord)_z)"
    "|b?box_(d|depth|l|length)"
    "|(b?box_)?(yaw|heading)_(angle|rad|deg)?"
).replace("_", "[ ._-]?")
"""A pattern, for Python and SQL alike, of the names of a box's place or size in depth, and of its yaw.

`depth` and `length` alone are none: with no place on a third axis, they are an object's distance or size.
Nor are KITTI's `z_3d` and `rotation_y`, which belong to another box than the one in the picture.
"""

ANGLE = (
    "([br]?box_|obb_)?(angle|theta|rot|rotation|rotation_angle)_[(]?(deg|degrees|rad|radians)?[)]?".replace(
        "_", "[ ._-]?"
    )
)
"""Likewise, of a rotated box's angle."""

_MAYBE_ANGLE = "r|a|phi|orientation|deg|degrees|rad|radians"

FORMS = "cx cy cz length width height and any yaw, or x1 y1 z1 x2 y2 z2, or a list box3d of seven numbers"
"""The ways in which a 3-D box is read."""

PAIRED = (("depth", "length"), ("depth", "l"), ("front", "back"))
"""Names that are a place and a size, or two faces, only together."""


def depth_columns(names: Iterable[str]) -> list[str]:
    """Those among some columns of numbers that make a box beside them 3-D."""
    by_lowercase = {name.lower(): name for name in names}
    found = [name for lowercase, name in by_lowercase.items() if re.fullmatch(THIRD_AXIS, lowercase)]
    for pair in PAIRED:
        if set(pair) <= set(by_lowercase):
            found += [by_lowercase[name] for name in pair]
    return found


def may_be_turn(values: pl.Series) -> bool:
    """Whether a column has a vague name for an angle, and more values than EXIF's eight orientations."""
    is_named = re.fullmatch(_MAYBE_ANGLE, values.name.lower()) is not None
    return is_named and as_number(values).drop_nulls().n_unique() > 8


def is_turn(values: pl.Series, table: str, *, is_centred: bool = False) -> bool:
    """Whether a column is an angle beside a centre, or one that a model predicts. Any other is metadata."""
    if not re.fullmatch(ANGLE, values.name.lower()) or values.dtype.is_nested():
        return False
    angles = as_number(values).drop_nulls()
    return (angles != 0).any() if is_centred else table == "detections" and angles.n_unique() > 1


def require_flat(frame: pl.LazyFrame, table: str, remedy: str) -> None:
    """Refuse a frame whose boxes are 3-D or rotated."""
    schema, subject = frame.collect_schema(), f"the table of {table}"
    if found := depth_columns(name for name, dtype in schema.items() if dtype.is_numeric()):
        cause, remedy = not_flat(found, remedy)
        raise InputError(f"{subject} {cause}", remedy)
    for name in schema:
        if re.fullmatch(ANGLE, name.lower()) and is_turn(frame.select(name).collect()[name], table):
            cause, remedy = not_upright(name, remedy)
            raise InputError(f"{subject} {cause}", remedy)


def not_upright(column: str, remedy: str) -> tuple[str, str]:
    """The cause and the remedy for a table with a column that `is_turn`."""
    return (
        f"has {column!r} beside its boxes, so they are rotated, and can't be taken as upright",
        "evaluate reads `corners`, or an `obb` list of centre, width, height and radians, clockwise on "
        f"screen. If that is metadata, {remedy}",
    )


def not_flat(columns: list[str], remedy: str) -> tuple[str, str]:
    """The cause and the remedy for a table that has these `depth_columns`."""
    return (
        f"has {', '.join(map(repr, columns))} beside its boxes, so they are 3-D, and can't be taken as 2-D",
        f"evaluate reads them if both sides have {FORMS}. If they are 2-D and that is metadata, {remedy}",
    )
