"""Shapes as annotation tools store them, and the columns that they give under each geometry."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from polars_deteval.formats.parsing.rows import CORNERS, Rows

_ELLIPSE_VERTICES = 180


class Annotation(NamedTuple):
    """In pixels."""

    bounds: Sequence[Any]
    """Left, top, right and bottom. A plain box keeps them as they were written, numbers or not."""
    outline: Sequence[float] | None = None
    """x, y, x, y, ... around anything but a plain box or a bitmap."""
    corners: Sequence[float] | None = None
    """Those of a rotated box, or of the one around an ellipse."""
    bitmap: Callable[[], Any] | None = None
    """Decodes the pixels within `bounds`, as an array."""

    @property
    def is_box(self) -> bool:
        return self.outline is None and self.bitmap is None


def polygon(points: Iterable[Sequence[Any]]) -> Annotation:
    outline = [_number(value) for x, y in points for value in (x, y)]
    return Annotation(_bounds(outline), outline)


def filled(box: Annotation) -> Annotation:
    """A plain box as a polygon."""
    left, top, right, bottom = box.bounds
    return polygon([(left, top), (right, top), (right, bottom), (left, bottom)])


def rectangle(bounds: Sequence[Any], degrees: float = 0, pivot: Sequence[float] | None = None) -> Annotation:
    """A box that is turned clockwise on the screen, about `pivot` or else about its centre."""
    if degrees % (180 if pivot is None else 360) == 0:
        return Annotation(bounds)
    left, top, right, bottom = map(_number, bounds)
    points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    corners = _turned(points, degrees, pivot or ((left + right) / 2, (top + bottom) / 2))
    return Annotation(_bounds(corners), corners, corners)


def ellipse(cx: float, cy: float, rx: float, ry: float, degrees: float = 0) -> Annotation:
    """One that is turned about its centre."""
    angles = (math.tau * step / _ELLIPSE_VERTICES for step in range(_ELLIPSE_VERTICES))
    outline = _turned([(cx + rx * math.cos(a), cy + ry * math.sin(a)) for a in angles], degrees, (cx, cy))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    corners = rectangle((cx - rx, cy - ry, cx + rx, cy + ry), degrees).corners
    return Annotation((cx - across, cy - down, cx + across, cy + down), outline, corners)


def shape_fields(
    parts: Sequence[Annotation], size: Sequence[Any], rows: Rows, where: str, file: object = None
) -> dict[str, Any]:
    """The columns of one object, which may be drawn in several parts. `size` is its image's width and height.

    A box among the parts is the object's box, and the others are its mask.
    """
    boxes, finer = [part for part in parts if part.is_box], [part for part in parts if not part.is_box]
    around = boxes or finer
    bounds = around[0].bounds if len(around) == 1 else _bounds([_number(v) for p in around for v in p.bounds])
    fields: dict[str, Any] = dict(zip(CORNERS, bounds, strict=True))
    if len(parts) > 1:
        rows.note("read_as", f"{len(parts)} shapes in one group are one object: {where}", file)
    if not finer:
        return fields
    if rows.reading.wants("mask"):
        return fields | _mask(finer, size, rows, where)
    if rows.reading.wants("corners") and len(finer) == 1:
        [shape] = finer
        if corners := shape.corners or (shape.outline if len(shape.outline or ()) == 8 else None):
            return fields | {"corners": list(corners)}
    is_rotated = len(finer) == 1 and finer[0].outline is finer[0].corners is not None
    if not rows.reading.wants("corners"):
        rows.reading.record_unused_geometry("rotated" if is_rotated else "mask", made_boxes=not boxes)
    if not boxes:
        rows.note("enclosing_box", where, file)
    return fields


def _mask(parts: Sequence[Annotation], size: Sequence[Any], rows: Rows, where: str) -> dict[str, Any]:
    polygons = [list(part.outline) for part in parts if part.outline is not None]
    if len(polygons) == len(parts):
        return {"polygons": polygons}
    if polygons:
        raise rows.reading.error(f"{where} is grouped from polygons and masks", "convert them to one kind")
    from polars_deteval.formats.tools.bitmaps import merged

    return {"mask": merged(parts, _bounds([float(v) for part in parts for v in part.bounds]), size)}


def _number(value: Any) -> float:
    """A missing coordinate is left for validation to find."""
    return math.nan if value is None else float(value)


def _bounds(points: Sequence[float]) -> tuple[float, ...]:
    if not points or not all(map(math.isfinite, points)):
        return (math.nan,) * 4
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


def _turned(points: Iterable[Sequence[float]], degrees: float, pivot: Sequence[float]) -> list[float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = ((x - pivot[0], y - pivot[1]) for x, y in points)
    return [
        value for x, y in offsets for value in (pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos)
    ]
