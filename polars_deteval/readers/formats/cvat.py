"""CVAT's own XML, for images and for video."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.readers.base import Reading, Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.parsing.files import files_under, read_xml
from polars_deteval.readers.parsing.rows import CORNERS, Rows, ellipse, enclosing, rotated
from polars_deteval.support.progress import track

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_FRAMES = 10_000_000
_KEPT = ("occluded", "source", "group_id", "keyframe")


def recognise(probe: Probe) -> bool:
    first = probe.first(".xml")
    return bool(first and re.search(r"<annotations[\s>]", first.head)) and not probe.text_files


def read(probe: Probe) -> Side:
    path, reading = probe.path, probe.reading
    files = files_under(path, (".xml",)) if path.is_dir() else [path]
    if len(files) != 1:
        raise reading.error(f"holds {len(files)} .xml files; give the one annotations.xml to read")
    document = read_xml(files[0], reading)
    if document.tag != "annotations":
        raise reading.error(f"starts with <{document.tag}>, not CVAT's <annotations>; check --truth-format")
    objects = Rows(reading, reading.table, text=True)

    def add(shape: Element, image_id: object, label: str | None, **more: Any) -> None:
        where = f"{shape.tag} of {label} on {image_id}"
        try:
            corners, exact = _corners(shape)
        except (KeyError, ValueError):
            raise reading.error(
                f"the {where} has missing or unreadable coordinates; export it again"
            ) from None
        if corners is None or not exact:
            objects.note("unsupported_shape" if corners is None else "enclosing_box", where, files[0])
        if corners is not None:
            attributes = {name: shape.get(name) for name in _KEPT if name in shape.attrib} | more
            attributes |= {child.get("name", "attribute"): child.text for child in shape.findall("attribute")}
            box = dict(zip(CORNERS, corners, strict=True))
            objects.add({"image_id": image_id, "label": label, **box}, attributes)

    is_video = document.find("image") is None
    images = _frames(document, reading) if is_video else _images(document, reading)
    for image in track(document.findall("image"), f"Reading {reading.name}"):
        for shape in image:
            if shape.tag != "tag":
                add(shape, image.get("name"), shape.get("label"))
    for element in track(document.findall("track"), f"Reading {reading.name}"):
        for shape in element:
            if shape.get("outside") != "1":  # That only marks the frame where a track has ended.
                frame = shape.get("frame", "")
                image_id = int(frame) if frame.isdecimal() else frame
                add(shape, image_id, element.get("label"), track_id=element.get("id"))
    declared = document.findall("meta/*/labels/label")
    labels = [label.findtext("name") for label in declared if label.findtext("type") != "tag"]
    categories = pl.DataFrame({"label": labels}, schema={"label": pl.String})
    return Side(objects.frame(), images, categories, named=not is_video, box_format="xyxy", fixed=True)


def _images(document: Element, reading: Reading) -> pl.DataFrame:
    """Names are the ids: CVAT's own numbers start at 0 here and at 1 in its COCO export."""
    images = Rows(reading, "images", text=True)
    for image in document.findall("image"):
        name, tags = image.get("name"), [tag.get("label") for tag in image.findall("tag")]
        more: dict[str, Any] = {key: image.get(key) for key in ("subset", "task_id") if key in image.attrib}
        fields = {"image_id": name, "file_name": name} | {key: image.get(key) for key in ("width", "height")}
        images.add(fields, more | ({"tags": tags} if tags else {}))
    return images.frame()


def _frames(document: Element, reading: Reading) -> pl.DataFrame:
    """Every frame of a video, with or without objects."""
    try:
        first, last = (int(document.findtext(f"meta/*/{name}", "")) for name in ("start_frame", "stop_frame"))
    except ValueError:
        raise reading.error(
            "has neither images nor one video's frame range; export each task on its own"
        ) from None
    if not 0 <= first <= last < MAX_FRAMES:
        raise reading.error(f"has frames {first} to {last}, past the limit of {MAX_FRAMES:,}; split the task")
    step = re.search(r"step\s*=\s*([1-9][0-9]{0,8})", document.findtext("meta/*/frame_filter") or "")
    ids = pl.int_range(first, last + 1, int(step[1]) if step else 1, eager=True)
    size = {side: document.findtext(f"meta//original_size/{side}") for side in ("width", "height")}
    return pl.DataFrame({"image_id": ids, "file_name": "frame_" + ids.cast(pl.String).str.zfill(6), **size})


def _corners(shape: Element) -> tuple[tuple[Any, ...] | None, bool]:
    """A shape's box, or None where it has no extent of its own; and whether the shape is that very box."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    angle = float(shape.get("rotation", 0))
    if shape.tag == "box" and angle % 180 == 0:
        return tuple(shape.get(name) for name in ("xtl", "ytl", "xbr", "ybr")), True
    if shape.tag == "box":
        return rotated(numbers("xtl", "ytl", "xbr", "ybr"), angle), False
    if shape.tag == "polygon":
        return enclosing(point.split(",") for point in shape.attrib["points"].split(";")), False
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
        return ellipse(cx, cy, rx, ry, angle), False
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return (left, top, left + width, top + height), False
    return None, False
