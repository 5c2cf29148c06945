"""Gives a source's shapes to the geometry that is being read, and says which ones were left unused."""

from dataclasses import replace

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.errors import InputError
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.geometry import GEOMETRIES, Geometry, if_finer, shapes_in
from polars_deteval.geometry.base import Taken
from polars_deteval.geometry.parsing import boxes
from polars_deteval.geometry.parsing.spellings import corner_and_size
from polars_deteval.messages import Message
from polars_deteval.protocols.protocol import geometry_is_default
from polars_deteval.tables import BOX, has_bounds


def take_shape(columns: Columns, side: Side, reading: Reading) -> Taken:
    """The columns of the geometry that is being read. Where boxes are wanted, finer shapes give theirs."""
    if not reading.geometry.encloses_others:
        return reading.geometry.take(columns, side)
    finer = shapes_in(columns)
    if finer and not boxes.has_own_box(columns):
        taken, box_format = finer[0].take_with_bounds(columns, side)
        reading.record_unused_geometry(finer[0].name, made_boxes=True)
        note_unused(reading, columns.height)
        return finer[0].as_boxes(pl.DataFrame(taken), columns.table), box_format
    for unused in finer:
        reading.record_unused_geometry(unused.name)
    if not boxes.has_box(columns):
        for geometry in GEOMETRIES.values():
            if geometry.columns and (columns.has(*geometry.columns) or geometry.is_in(columns)):
                raise _other_geometry(geometry, reading)
    # A format that fixes its boxes has only 2-D ones, and a user may say so too.
    if not side.fixed and geometry_is_default(reading.protocol):
        boxes.refuse_depth(columns)
        if "rotated" not in reading.finer_shapes:
            boxes.refuse_angle(columns)
    note_unused(reading, columns.height)
    return reading.geometry.take(columns, side)


def note_unused(reading: Reading, height: int) -> None:
    """Say which shapes were passed over for boxes."""
    if not height:
        return
    for name, made_boxes in reading.finer_shapes.items():
        geometry = GEOMETRIES[name]
        rule = "boxes_from_shapes" if made_boxes and reading.table == "detections" else "unused_geometry"
        reading.note(rule, Message(geometry.plural, f"{geometry.option} scores them"))


def _other_geometry(held: Geometry, reading: Reading) -> InputError:
    wanted = reading.geometry
    remedy = f"evaluate it with {held.option} in place of {wanted.option}"
    if if_finer(wanted):  # The other side may have chosen it, with no option.
        remedy = f"convert it again with {wanted.option}, or evaluate it with {held.option}"
    remedy += f", or give a source that has {wanted.plural}"
    return reading.error(f"holds {held.plural}, not {wanted.plural}", remedy)


def require_geometry(side: Side, reading: Reading) -> None:
    """Refuse tables that were read before as another geometry, unless they serve for the one wanted."""
    if side.geometry is None:
        return
    if side.geometry not in GEOMETRIES:
        raise reading.error(f"holds the unknown geometry {side.geometry!r}", "upgrade, or read the original")
    held, wanted = GEOMETRIES[side.geometry], reading.geometry
    if wanted is held or not wanted.columns:
        return
    lacks_bounds = not has_bounds(side.objects) or (if_finer(held) and side.objects["x"].has_nulls())
    if lacks_bounds or not wanted.encloses_others:
        raise _other_geometry(held, reading)
    if if_finer(held):
        reading.record_unused_geometry(held.name)
        note_unused(reading, side.objects.height)


def reinterpreted(side: Side, reading: Reading) -> Side:
    """Tables read before, whose four numbers may be declared anew only while they are still as written."""
    declared = reading.box_format
    if declared is None or declared == side.box_format or not has_bounds(side.objects):
        return side
    boxes.refuse_other_format(side, reading)
    if side.box_format != "xywh":
        raise reading.error(f"its boxes were already read as {side.box_format}", "read the original again")
    box = corner_and_size([side.objects[name] for name in BOX], declared)
    relative = declared.startswith("rel-")
    return replace(side, objects=side.objects.with_columns(**box), box_format=declared, relative=relative)
