"""LabelMe: a JSON file for each image."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from polars_deteval.formats import drawn
from polars_deteval.formats.base import Probe
from polars_deteval.formats.joining.pictures import with_pictures
from polars_deteval.formats.parsing.rows import CORNERS, Rows
from polars_deteval.formats.reading import SOURCE, Side
from polars_deteval.formats.tools.poses import Point, Pose, poses_of, with_poses

_AREAS = ("rectangle", "polygon", "circle", "mask", "oriented_rectangle", "rotation")
_KEPT = ("group_id", "description", "difficult")


def recognise(probe: Probe) -> bool:
    first = probe.first(".json") or probe
    if not (first.in_memory or re.search('"(shapes|imageData)"', first.head)):
        return False
    return "shapes" in first.document and bool(first.keys & {"imagePath", "imageData", "imageWidth"})


def read(probe: Probe) -> Side:
    reading = probe.reading
    images, objects = Rows(reading, "images"), Rows(reading, reading.table)
    poses: list[Pose] = []
    for stem, file, document in probe.documents():
        with reading.malformed("is not a LabelMe file", "move it away, or save it again", file):
            # The file's own name is the id: imagePath often outlives a renaming.
            name = PureWindowsPath(document.get("imagePath") or "").name or None
            image_id, size = stem or name, (document.get("imageWidth"), document.get("imageHeight"))
            fields = {"image_id": image_id, "file_name": name, "width": size[0], "height": size[1]}
            images.add(fields, document.get("flags"))
            groups, points = _objects(document["shapes"], image_id, file, objects)
            boxes: dict[Hashable, list[float]] = {}
            for parts in groups:
                first, shapes = parts[0], [_shape(part) for part in parts]
                if reading.wants("mask") and all(shape.is_box for shape in shapes):
                    shapes = [drawn.filled(shape) for shape in shapes]  # As LabelMe's own converters do.
                where = f"{first.get('shape_type') or 'polygon'} of {first['label']} on {image_id}"
                fields = {"image_id": image_id, "label": first["label"], SOURCE: file}
                fields |= drawn.shape_fields(shapes, size, objects, where, file)
                owner = first.get("group_id")
                key = object() if owner is None or owner in boxes else owner
                boxes[key] = [fields[side] for side in CORNERS]
                if reading.role == "detections" and "score" in first:
                    fields["score"] = first["score"]
                kept = {key: first[key] for key in _KEPT if first.get(key) not in (None, "")}
                objects.add(fields, kept | (first.get("flags") or {}) | (first.get("attributes") or {}))
        remedy = "give the points of an object the group_id of its rectangle"
        with reading.malformed("its points make no poses", remedy, file):
            poses += poses_of(points, boxes)
    rows, classes = with_poses(objects.frame(), poses, reading)
    return Side(
        rows, with_pictures(images.frame(), probe), classes, named=True, box_format="xyxy", fixed=True
    )


def _objects(shapes: Any, image_id: Any, file: str, objects: Rows) -> tuple[list[list[Any]], list[Point]]:
    """The parts of each object, and the points. As in LabelMe's converters, a class and a group make one."""
    groups, points = defaultdict(list), []
    for position, shape in enumerate(shapes):
        kind, label, group = shape.get("shape_type") or "polygon", shape["label"], shape.get("group_id")
        if label == "__ignore__":  # LabelMe's name for what is of no class.
            objects.note("skipped_annotation", f"{kind} of {label} on {image_id}", file)
        elif kind in _AREAS:
            groups[position if group is None else (label, group)].append(shape)
        elif kind == "point" and objects.reading.wants("keypoints"):
            [(x, y)] = shape["points"]
            points.append(Point(str(label), float(x), float(y), group))
        elif kind == "point" and group is not None:
            objects.reading.record_unused_geometry("keypoints")
        else:
            objects.note("unsupported_shape", f"{kind} of {label} on {image_id}", file)
    return list(groups.values()), points


def _shape(shape: Mapping[str, Any]) -> drawn.Annotation:
    kind, around = shape.get("shape_type"), drawn.polygon(shape["points"])
    if kind == "rectangle":  # It may have been dragged from any corner.
        return drawn.Annotation(around.bounds)
    if kind == "circle":
        cx, cy, x, y = around.outline or ()
        radius = math.hypot(x - cx, y - cy)
        return drawn.ellipse(cx, cy, radius, radius)
    if kind == "mask":  # Its two points are the first pixel and the last.
        from polars_deteval.formats.tools.bitmaps import of_png

        left, top, right, bottom = map(int, around.bounds)
        bitmap = partial(of_png, shape["mask"], right + 1 - left, bottom + 1 - top)
        return drawn.Annotation((left, top, right + 1, bottom + 1), bitmap=bitmap)
    is_rotated = kind in ("oriented_rectangle", "rotation")
    return around._replace(corners=around.outline) if is_rotated else around
