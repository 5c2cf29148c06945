"""Takes a 3-D box from a table: a list of seven numbers, a centre with a size and a yaw, or two corners."""

import math
import re
from collections.abc import Sequence

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_number
from polars_deteval.geometry.parsing.depth import FORMS
from polars_deteval.geometry.parsing.lists import NUMBERS, holds_lists, only_where, take_numbers

_CORNERS = ("xmin", "ymin", "zmin", "xmax", "ymax", "zmax")
_CENTRES = (("cx", "cy", "cz"), ("x", "y", "z"))
_SIZES = (("length", "width", "height"), ("l", "w", "h"), ("dx", "dy", "dz"), ("size_x", "size_y", "size_z"))
_SIZES_IN_A_VOLUME = (("width", "height", "depth"), ("w", "h", "d"))
"""Along x, y and z. Beside these, `x`, `y` and `z` are as often a corner as the centre."""
_IN_CAMERA = ("x_3d", "y_3d", "z_3d", "length_3d", "width_3d", "height_3d", "rotation_y")
"""KITTI's: the centre of the bottom, with x to the right, y down and z ahead."""
_YAWS = ("yaw", "heading", "yaw_rad", "heading_rad", "yaw_radians", "heading_radians")
_YAWS_IN_DEGREES = ("yaw_deg", "heading_deg", "yaw_degrees", "heading_degrees")
_TURN = re.compile(
    r"yaw|heading|rotation|orientation|quaternion|theta|azimuth|(\b|_)((angle|rot)[yz]?|quat|psi|phi)(\b|_)"
    r"|^(r_?[yz]?|q_?w)$"
)
"""Names that leave the axis or the unit in doubt."""


def _first_present(columns: Columns, spellings: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    return next((names for names in spellings if columns.has(*names)), ())


def _centre_and_size(columns: Columns) -> tuple[str, ...]:
    """The names of those six columns; none if any is lacking."""
    centre = _first_present(columns, _CENTRES)
    size = _first_present(columns, _SIZES + _SIZES_IN_A_VOLUME if "cx" in centre else _SIZES)
    return centre + size if centre and size else ()


def has_cuboids(columns: Columns) -> bool:
    in_columns = columns.has(*_CORNERS) or columns.has(*_IN_CAMERA) or bool(_centre_and_size(columns))
    return in_columns or holds_lists(columns, "box3d")


def _take_yaw(columns: Columns) -> pl.Series:
    for name in filter(columns.has, _YAWS):
        return columns.require(name, as_number)
    for name in filter(columns.has, _YAWS_IN_DEGREES):
        return columns.require(name, as_number).radians()
    for name in (name for name in columns.left if _TURN.search(name.lower())):
        raise columns.reading.error(
            f"has 3-D boxes with no yaw, and {name!r} may be their turn",
            f"if it is in radians about an upward z, pass `columns={{{name!r}: 'yaw'}}`; or add a column yaw",
        )
    return pl.zeros(columns.height, eager=True)


def _listed(numbers: Sequence[pl.Series]) -> pl.Series:
    return pl.select(pl.concat_arr(*numbers).cast(NUMBERS)).to_series()


def _from_camera(columns: Columns) -> pl.Series:
    """Its columns stay, as metadata. A row that is only in the picture has sizes of -1, or none."""
    x, y, z, length, width, height, turn = (
        columns.convert(columns.left[columns.find(name) or name], as_number, name) for name in _IN_CAMERA
    )
    boxes = _listed([z, -x, height * 0.5 - y, length, width, height, -turn - math.pi / 2])
    return only_where((length != -1).fill_null(False), boxes)


def take_cuboids(columns: Columns) -> pl.Series:
    """The seven numbers of `box3d`."""
    if not columns.height and not has_cuboids(columns):
        return pl.Series(dtype=NUMBERS)
    if holds_lists(columns, "box3d"):
        return take_numbers(columns, "box3d")
    if columns.has(*_IN_CAMERA):
        return _from_camera(columns)
    if names := _centre_and_size(columns):
        numbers = [columns.require(name, as_number) for name in names]
    elif columns.has(*_CORNERS):
        corners = [columns.require(name, as_number) for name in _CORNERS]
        axes = list(zip(corners[:3], corners[3:], strict=True))
        numbers = [(low + high) * 0.5 for low, high in axes] + [high - low for low, high in axes]
    else:
        raise columns.missing(f"3-D box: {FORMS}", "box3d")
    return _listed([*numbers, _take_yaw(columns)])
