"""CVAT's own XML, for images and for video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import polars as pl

from polars_deteval.formats import drawn
from polars_deteval.formats.base import Probe
from polars_deteval.formats.joining.videos import limit_frames
from polars_deteval.formats.parsing.files import read_xml
from polars_deteval.formats.parsing.rows import CORNERS, Rows
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.support.progress import track

_KEPT = ("occluded", "source", "group_id", "keyframe")
_AREAS = ("polygon", "ellipse", "mask")


class _Drawn(NamedTuple):
    image_id: Any
    size: Sequence[Any]
    element: Element
    owner: Element
    """What has the label and the group: the shape itself, or its track."""


def recognise(probe: Probe) -> bool:
    first = probe.first(".xml")
    return bool(first and re.search(r"<annotations[\s>]", first.head)) and not probe.text_files


def read(probe: Probe) -> Side:
    reading = probe.reading
    if len(files := probe.files_with(".xml")) > 1:
        raise reading.error(f"holds {len(files)} .xml files", "give the one annotations.xml to read")
    document = read_xml(files[0], reading, "annotations")
    is_video = document.find("image") is None
    images = _frames(document, reading) if is_video else _images(document, reading)
    labels, points = [], defaultdict[str | None, list[str | None]](list)
    for label in document.findall("meta/*/labels/label"):
        if skeleton := label.findtext("parent"):
            points[skeleton].append(label.findtext("name"))
        elif label.findtext("type") != "tag":
            labels.append(label.findtext("name"))
    objects = Rows(reading, reading.table, text=True)
    for group in track(_groups(_shapes(document, images)), f"Reading {reading.name}"):
        _add_object(group, points, objects)
    categories = pl.DataFrame({"label": labels}, schema={"label": pl.String})
    if reading.wants("keypoints"):
        names = [points.get(label) for label in labels]
        categories = categories.with_columns(keypoints=pl.Series(names, dtype=pl.List(pl.String)))
    return Side(objects.frame(), images, categories, named=not is_video, box_format="xyxy", fixed=True)


def _images(document: Element, reading: Reading) -> pl.DataFrame:
    """Names are the ids: CVAT's own numbers start at 0 here and at 1 in its COCO export.

    The tasks of a project may each have a `0001.jpg`, so a repeated name goes below its subset or task.
    """
    elements = document.findall("image")
    ids = [image.get("name") for image in elements]
    for key in ("subset", "task_id"):
        counts = Counter(ids)
        ids = [
            f"{image.get(key)}/{image.get('name')}" if counts[name] > 1 and key in image.attrib else name
            for name, image in zip(ids, elements, strict=True)
        ]
    images = Rows(reading, "images", text=True)
    for name, image in zip(ids, elements, strict=True):
        tags = [tag.get("label") for tag in image.findall("tag")]
        more: dict[str, Any] = {key: image.get(key) for key in ("subset", "task_id") if key in image.attrib}
        fields = {"image_id": name, "file_name": name} | {key: image.get(key) for key in ("width", "height")}
        images.add(fields, more | ({"tags": tags} if tags else {}))
    return images.frame()


def _frames(document: Element, reading: Reading) -> pl.DataFrame:
    """Every frame of a video, with or without objects."""
    try:
        first, last = (int(document.findtext(f"meta/*/{name}", "")) for name in ("start_frame", "stop_frame"))
    except ValueError:
        raise reading.error("has neither images nor one video's frames", "export each task alone") from None
    if not 0 <= first <= last < 2**53:
        raise reading.error(f"has the frames {first} to {last}, which no video has", "export it again")
    reading.hints["first_frame"] = 0
    step = re.search(r"step\s*=\s*([1-9][0-9]{0,8})", document.findtext("meta/*/frame_filter") or "")
    frames = range(first, last + 1, int(step[1]) if step else 1)
    limit_frames(len(frames), len(document.findall("track/*")), reading)
    ids = pl.int_range(frames.start, frames.stop, frames.step, eager=True)
    size = {side: document.findtext(f"meta//original_size/{side}") for side in ("width", "height")}
    return pl.DataFrame({"image_id": ids, "file_name": "frame_" + ids.cast(pl.String).str.zfill(6), **size})


def _shapes(document: Element, images: pl.DataFrame) -> Iterator[_Drawn]:
    """A shape that is `outside` is none: it marks the frame where a track has ended."""
    for image, image_id in zip(document.findall("image"), images["image_id"], strict=False):
        size = (image.get("width"), image.get("height"))
        for shape in image:
            if shape.tag != "tag" and shape.get("outside") != "1":
                yield _Drawn(image_id, size, shape, shape)
    size = (images["width"][0], images["height"][0])
    for element in document.findall("track"):
        for shape in element:
            is_hidden = {point.get("outside") for point in shape.findall("points")} == {"1"}
            if shape.get("outside") != "1" and not is_hidden:
                frame = shape.get("frame", "")
                yield _Drawn(int(frame) if frame.isdecimal() else frame, size, shape, element)


def _groups(shapes: Iterator[_Drawn]) -> list[list[_Drawn]]:
    """The parts of each object. Shapes of one class in one group are one object, unless several are boxes."""
    groups = defaultdict(list)
    for position, one in enumerate(shapes):
        group = one.owner.get("group_id", "0")
        is_part = group != "0" and one.element.tag in ("box", *_AREAS)
        groups[(one.image_id, one.owner.get("label"), group) if is_part else position].append(one)
    objects = []
    for parts in groups.values():
        are_apart = sum(part.element.tag == "box" for part in parts) > 1
        objects += [[part] for part in parts] if are_apart else [parts]
    return objects


def _add_object(parts: list[_Drawn], points: dict[str | None, list[str | None]], objects: Rows) -> None:
    image_id, size, element, owner = parts[0]
    reading, label = objects.reading, owner.get("label")
    where = f"{element.tag} of {label} on {image_id}"
    with reading.malformed(f"the {where} has missing or unreadable coordinates"):
        if element.tag in ("box", *_AREAS):
            fields = drawn.shape_fields([_shape(part.element) for part in parts], size, objects, where)
        elif element.tag in ("skeleton", "points") and reading.wants("keypoints"):
            fields = _keypoints(element, points.get(label))
        else:
            if element.tag == "skeleton":
                reading.record_unused_geometry("keypoints")
            objects.note("unsupported_shape", where)
            return
    attributes = {name: element.get(name) for name in _KEPT if name in element.attrib}
    if owner is not element:
        attributes["track_id"] = owner.get("id")
    attributes |= {child.get("name", "attribute"): child.text for child in element.findall("attribute")}
    objects.add({"image_id": image_id, "label": label, **fields}, attributes)


def _shape(element: Element) -> drawn.Annotation:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    if element.tag == "box":
        return drawn.rectangle([element.get(name) for name in ("xtl", "ytl", "xbr", "ybr")], degrees)
    if element.tag == "polygon":
        return drawn.polygon(_points(element))
    if element.tag == "ellipse":
        cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
        return drawn.ellipse(cx, cy, rx, ry, degrees)
    from polars_deteval.formats.tools.bitmaps import of_runs

    left, top, width, height = numbers("left", "top", "width", "height")
    bitmap = partial(of_runs, element.get("rle", ""), int(width), int(height))
    return drawn.Annotation((left, top, left + width, top + height), bitmap=bitmap)


def _points(element: Element) -> list[list[str]]:
    return [point.split(",") for point in element.attrib["points"].split(";")]


def _keypoints(element: Element, names: Sequence[str | None] | None) -> dict[str, Any]:
    """A skeleton's points in their declared order, and the box around those that are in the picture."""
    children = {child.get("label"): child for child in element.findall("points")}
    triples = []
    for child in [children.get(name) for name in names or children] if children else [element]:
        if child is None or child.get("outside") == "1":
            triples.append((0.0, 0.0, 0.0))
        else:
            visibility = 1.0 if child.get("occluded") == "1" else 2.0
            triples += [(float(x), float(y), visibility) for x, y in _points(child)]
    bounds = drawn.polygon([triple[:2] for triple in triples if triple[2]] or [(0, 0)]).bounds
    box = dict(zip(CORNERS, bounds, strict=True))
    return box | {"keypoints": [value for triple in triples for value in triple]}
