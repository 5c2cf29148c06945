"""PASCAL VOC: an XML file for each image."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from polars_deteval.readers.base import SOURCE, Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.parsing.files import common_folder, files_under, read_xml, relative_stem
from polars_deteval.readers.parsing.rows import CORNERS, Rows, rotated
from polars_deteval.support.progress import track

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def recognise(probe: Probe) -> bool:
    return bool(probe.first(".xml")) and not probe.text_files


def read(probe: Probe) -> Side:
    path, reading = probe.path, probe.reading
    files = files_under(path, (".xml",)) if path.is_dir() else [path]
    if not files:
        raise reading.error("holds no .xml files; give the Annotations folder")
    root = common_folder(files)
    images, objects = Rows(reading, "images", text=True), Rows(reading, reading.table, text=True)
    for file in track(files, f"Reading {reading.name}"):
        document = read_xml(file, reading)
        if document.tag != "annotation":
            raise reading.error(f"starts with <{document.tag}>, not VOC's <annotation>; move it away", file)
        # The file's own name is the id: <filename> often outlives a renaming.
        image_id = relative_stem(file, root)
        size = {side: _text(document, f"size/{side}") for side in ("width", "height")}
        images.add({"image_id": image_id, "file_name": _text(document, "filename"), **size})
        if unread := _unread_boxes(document):
            objects.note(
                "skipped_annotation", f"{unread} <bndbox> on {image_id}: not the first in an <object>", file
            )
        for element in document.findall("object"):
            label, box = _text(element, "name"), element.find("bndbox")
            if box is None:
                objects.note("unsupported_shape", f"{label} on {image_id} has no <bndbox>", file)
                continue
            corners: Sequence[object] = [_text(box, corner) for corner in CORNERS]
            if turned := _turned(corners, element):
                corners = turned
                objects.note("enclosing_box", f"rotated {label} on {image_id}", file)
            fields = {"image_id": image_id, "label": label, **dict(zip(CORNERS, corners, strict=True))}
            objects.add(fields | {SOURCE: str(file)}, _attributes(element))
    return Side(objects.frame(), images.frame(), named=True, box_format="xyxy", fixed=True)


def _unread_boxes(document: Element) -> int:
    """How many boxes belong neither to an object nor to one of its parts, under any letter case."""
    read = sum(element.find("bndbox") is not None for element in document.findall("object"))
    parts = sum(len(part.findall("bndbox")) for part in document.iter("part"))
    return sum(element.tag.lower() == "bndbox" for element in document.iter()) - read - parts


def _turned(corners: Sequence[Any], element: Element) -> tuple[float, ...] | None:
    """CVAT writes a rotated box as it was before turning about its centre, with the angle as an attribute."""
    for attribute in element.findall("attributes/attribute"):
        if _text(attribute, "name") == "rotation":
            with suppress(TypeError, ValueError):
                if (angle := float(_text(attribute, "value") or 0)) % 180:
                    return rotated([float(corner) for corner in corners], angle)
    return None


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _attributes(element: Element) -> dict[str, str | None]:
    """An object's plain fields, its actions, and the attributes that CVAT adds; not its parts."""
    plain = [child for child in (*element, *element.findall("actions/*")) if not len(child)]
    found = {child.tag: child.text for child in plain if child.tag not in ("name", "attributes", "actions")}
    for attribute in element.findall("attributes/attribute"):
        found[_text(attribute, "name") or "attribute"] = _text(attribute, "value")
    return found
