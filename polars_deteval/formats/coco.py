"""COCO annotation documents and result lists, Ultralytics' `predictions.json` among them."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_deteval.formats.base import Probe
from polars_deteval.formats.parsing.records import records_frame
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.messages import some

NUSCENES_RESULTS = re.compile(
    r'(?s)\{.*("results"\s*:\s*\{.*"(detection_name|use_lidar)"|"use_lidar".*"results")'
)
"""How those start. They may be gigabytes, too much to parse only to see their keys."""


def recognise(probe: Probe) -> bool:
    if NUSCENES_RESULTS.match(probe.head):
        return False
    if probe.document:
        return bool(probe.keys & {"annotations", "images"}) and not probe.keys & {"frames", "data"}
    has_shapes = "bbox" in probe.keys or (not probe.is_folder and probe.keys & {"keypoints", "segmentation"})
    return probe.keys >= {"image_id", "category_id"} and bool(has_shapes)


def read(probe: Probe) -> Side:
    if probe.document:
        return document_side(probe.document, probe.reading)
    if probe.is_folder:
        raise probe.reading.error("is a folder", "give the JSON file inside it")
    return Side(probe.table)


def document_side(document: Mapping[str, Any], reading: Reading) -> Side:
    """A whole document, whose parts may still be unparsed JSON."""
    if "annotations" not in document:
        raise reading.error(
            f"has no 'annotations' (its keys: {some(list(document)) or 'none'})",
            f"give a COCO file, or name its format with `{reading.option('format')}=`",
        )
    images, categories = document.get("images"), document.get("categories")
    if images is not None:
        images = records_frame(images, reading, "'images'")
    reading = reading.for_images(images)
    if categories is not None:
        categories = records_frame(categories, reading, "'categories'")
    records = document["annotations"]
    objects = pl.DataFrame() if records is None else records_frame(records, reading, "'annotations'")
    if objects.height and "segments_info" in objects.columns:
        remedy = "score it with `deteval panoptic` (de.evaluate_panoptic), or give the instances file"
        raise reading.error("is a panoptic file", remedy)
    if "rotation" in objects.columns and "bbox" in objects.columns:
        objects = _turned_by_cvat(objects, reading)
    if reading.role == "detections" and images is not None and not images.height:
        images = None
    return Side(objects, images, categories)


def _turned_by_cvat(objects: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """CVAT writes a rotated box as it was before turning about its centre, with the angle as an attribute."""
    from_cvat = "occluded" in objects.columns and objects["rotation"].dtype.is_numeric()
    boxes = objects["bbox"]
    if not from_cvat or boxes.dtype not in (pl.List(pl.Float64), pl.List(pl.Int64)):
        return objects
    turned = ((objects["rotation"] % 180 != 0) & (boxes.list.len() == 4)).fill_null(False)
    x, y, w, h = (pl.col("bbox").list.get(item, null_on_oob=True) for item in range(4))
    if reading.wants("obb"):
        angle = (pl.col("rotation").fill_null(0) % 360).radians()
        return objects.with_columns(obb=pl.concat_list(x + w / 2, y + h / 2, w, h, angle))
    if not turned.any():
        return objects
    reading.record_unused_geometry("rotated", made_boxes=True)
    cos, sin = pl.col("rotation").radians().cos().abs(), pl.col("rotation").radians().sin().abs()
    across, down = w * cos + h * sin, w * sin + h * cos
    enclosing = pl.concat_list(x + (w - across) / 2, y + (h - down) / 2, across, down)
    reading.note("enclosing_box", [f"row {row + 1}: rotated box" for row in turned.arg_true()])
    return objects.with_columns(bbox=pl.when(turned).then(enclosing).otherwise("bbox"))
