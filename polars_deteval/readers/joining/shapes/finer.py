"""Takes the shapes that are finer than a box, or says that they were passed over."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple, cast

import polars as pl

from polars_deteval.geometry import GEOMETRIES
from polars_deteval.geometry.bounded import Bounded, lacks_box, with_bounds
from polars_deteval.readers.base import Reading, Side
from polars_deteval.readers.joining.shapes import corners, keypoints, masks
from polars_deteval.readers.joining.shapes.boxes import has_box, take_box
from polars_deteval.readers.joining.shapes.lists import depth_of, holds_lists, nulls, only_where
from polars_deteval.readers.parsing.cells import as_number
from polars_deteval.readers.parsing.columns import Columns
from polars_deteval.tables import BOX


class Finer(NamedTuple):
    names: tuple[str, ...]
    """The columns that may hold the shape."""
    take: Callable[[Columns], dict[str, pl.Series]]


FINER = {
    "rotated": Finer(corners.NAMES, corners.take_corners),
    "keypoints": Finer(keypoints.NAMES, keypoints.take_keypoints),
    "mask": Finer(masks.NAMES, masks.take_mask),
}
"""A table with several of these and no box is scored by the first."""


def held_shapes(columns: Columns) -> list[str]:
    """The finer geometries that a table has shapes of."""
    held = [name for name, finer in FINER.items() if any(holds_lists(columns, n) for n in finer.names)]
    return ["rotated", *held] if columns.has(*corners.EIGHT_COLUMNS) else held


def has_own_box(columns: Columns) -> bool:
    """Whether a table with finer shapes has boxes too. An empty `bbox` is made a missing one."""
    name = columns.find("bbox")
    if name is not None and depth_of(columns.left[name].dtype) == 1:
        boxes = columns.left[name].cast(pl.List(pl.Float64), strict=False)
        if (boxes.list.len() == 0).any():
            columns.left[name] = only_where(boxes.list.len() > 0, columns.left[name])
    if name is not None and columns.height and not columns.left[name].count():
        del columns.left[name]
    if columns.has(*corners.EIGHT_COLUMNS):  # Its first four are no box.
        return columns.has("bbox") or columns.has(*BOX)
    return has_box(columns)


def take_finer(
    columns: Columns, side: Side, name: str | None = None
) -> tuple[dict[str, pl.Series], str | None]:
    """The geometry's columns. What its shapes will tell is null until `Bounded.completed`."""
    reading = columns.reading
    geometry = GEOMETRIES[name or reading.geometry.name]
    finer = FINER[geometry.name]
    import_module("numpy")  # It will be needed, and loads now while another thread parses the other file.
    is_ours = columns.take("mask_area") is not None if "mask_area" in geometry.columns else False
    is_absent = (
        columns.height
        and geometry.name not in held_shapes(columns)
        and not any(map(columns.has, finer.names))
    )
    if is_absent and not (geometry.name == "rotated" and (has_box(columns) or columns.has("segmentation"))):
        raise columns.reading.error(
            f"has no {geometry.plural} (no {' or '.join(finer.names)} column); add them, name them with "
            f"--column YOURS={finer.names[0]}, or leave out {geometry.option}"
        )
    taken = finer.take(columns)
    box, box_format = take_box(columns, side) if has_own_box(columns) else ({}, None)
    if "corners" in taken:
        if box and columns.height and not taken["corners"].count():
            reading.note("upright_boxes", "no row has corners or an angle")
        taken["corners"], box = corners.or_rectangles(taken["corners"], box), {}

    schema = {**geometry.columns, "area": pl.Float64()}
    if columns.table == "annotations":
        schema |= geometry.truth_columns
        if "keypoints" in taken and columns.height and not columns.has("area") and name is None:
            reading.note("estimated_area", "0.53 of the box")
    elif is_ours and columns.has("area"):
        taken["area"] = columns.require("area", as_number)
    elif not box or not _first_has_box(box, reading):
        box = {}
        if "keypoints" in taken and holds_lists(columns, "segmentation"):
            taken["area"] = masks.pixel_counts(masks.take_mask(columns)["mask"])
    if columns.table == "detections" and name is None and (own := columns.take("area")) is not None:
        taken["source_area"] = own
    if not box:
        declared = reading.box_format or side.box_format or box_format or ""
        box_format = "rel-xywh" if declared.startswith("rel-") else None
    return {n: nulls(dtype, columns.height) for n, dtype in schema.items()} | box | taken, box_format


def _first_has_box(box: dict[str, pl.Series], reading: Reading) -> bool:
    """As in pycocotools, the first detection decides whether all are sized by their boxes."""
    if reading.first_has_box is None and len(box["x"]):
        reading.first_has_box = any(side[0] is not None for side in box.values())
    return reading.first_has_box is not False


def boxes_from_shapes(columns: Columns, side: Side, name: str) -> tuple[dict[str, pl.Series], str | None]:
    """The upright box around each shape of the geometry `name`."""
    taken, box_format = take_finer(columns, side, name)
    rows = pl.DataFrame(taken)
    shapeless = rows.select(pl.all_horizontal(pl.selectors.nested().is_null())).to_series()
    if masks.POLYGONS in rows.columns:
        rows = with_bounds(rows, masks.bounds_of_polygons(rows[masks.POLYGONS]))
    lacking = lacks_box(rows)
    rows = cast(Bounded, GEOMETRIES[name]).completed(rows, columns.table)
    if "mask_area" in rows.columns:
        shapeless |= lacking & rows["mask_area"].is_null()
    columns.reading.pass_over(name, made_boxes=True)
    note_unused(columns.reading, columns.height)
    box = {side: only_where(~shapeless, rows[side]) for side in BOX}
    if columns.table == "detections" and "mask_area" in rows.columns and masks.POLYGONS not in rows.columns:
        box["mask_area"] = rows["mask_area"]  # pycocotools sizes these by their pixels.
    return box, box_format


def note_unused(reading: Reading, height: int) -> None:
    """Say which shapes were passed over for boxes."""
    for name, made_boxes in reading.finer_shapes.items() if height else ():
        geometry = GEOMETRIES[name]
        rule = "boxes_from_shapes" if made_boxes and reading.table == "detections" else "unused_geometry"
        reading.note(rule, f"{geometry.plural}, which {geometry.option} scores")
