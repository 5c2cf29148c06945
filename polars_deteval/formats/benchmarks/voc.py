"""PASCAL VOC: an XML file for each image."""

import math
from contextlib import suppress
from xml.etree.ElementTree import Element

import polars as pl

from polars_deteval.formats import drawn
from polars_deteval.formats.base import Probe
from polars_deteval.formats.joining.locate import stems
from polars_deteval.formats.joining.pictures import with_pictures
from polars_deteval.formats.parsing.files import common_folder, files_in, read_xml, relative_stem
from polars_deteval.formats.parsing.rows import CORNERS, Rows
from polars_deteval.formats.reading import SOURCE, Side
from polars_deteval.messages import some
from polars_deteval.support.progress import track

_ROTATED = ("cx", "cy", "w", "h", "angle")


def recognise(probe: Probe) -> bool:
    return bool(probe.first(".xml")) and not probe.text_files


def read(probe: Probe) -> Side:
    reading, files = probe.reading, probe.files_with(".xml")
    root, parts = common_folder(files), 0
    images, objects = Rows(reading, "images", text=True), Rows(reading, reading.table, text=True)
    for file in track(files, f"Reading {reading.name}"):
        document = read_xml(file, reading, "annotation")
        # The file's own name is the id: <filename> often outlives a renaming.
        image_id = relative_stem(file, root)
        size = {side: _text(document, f"size/{side}") for side in ("width", "height")}
        images.add({"image_id": image_id, "file_name": _text(document, "filename"), **size})
        parts += (own_parts := sum(len(part.findall("bndbox")) for part in document.iter("part")))
        if unread := _unread_boxes(document) - own_parts:
            detail = f"{unread} <bndbox> on {image_id}: not the first in an <object>"
            objects.note("skipped_annotation", detail, file)
        for element in document.findall("object"):
            label = _text(element, "name")
            if (shape := _shape(element)) is None:
                objects.note("unsupported_shape", f"{label} on {image_id} has no <bndbox>", file)
                continue
            fields = drawn.shape_fields([shape], (), objects, f"rotated {label} on {image_id}", file)
            fields |= {"image_id": image_id, "label": label, SOURCE: str(file)}
            objects.add(fields, _attributes(element))
    lists = {file.stem: file for file in files_in(root.absolute().parent / "ImageSets" / "Main", (".txt",))}
    # cat_val.txt is not a set: it says which images of val.txt have a cat.
    sets = {name: lists[name] for name in lists if "_" not in name or name.rpartition("_")[2] not in lists}
    if reading.split is not None and reading.split not in sets:
        present = some(list(sets)) or "none"
        raise reading.error(f"has no ImageSets/Main/{reading.split}.txt", f"choose `split=` from: {present}")
    reading.hints |= {"image_sets": sets, "parts": parts}
    table = with_pictures(_without_stale_names(images.frame()), probe)
    return Side(objects.frame(), table, named=True, box_format="xyxy", fixed=True)


def _without_stale_names(images: pl.DataFrame) -> pl.DataFrame:
    """Where most files name their own picture, one that names another file's was renamed since."""
    if images.schema.get("file_name") != pl.String:
        return images
    own, stated = stems(images["image_id"]), stems(images["file_name"])
    is_stale = (own != stated) & stated.is_in(own.implode()) & (2 * (own == stated).sum() > images.height)
    name = own + images["file_name"].str.extract(r"(\.\w+)$").fill_null("")
    return images.with_columns(file_name=name.zip_with(is_stale.fill_null(False), images["file_name"]))


def _unread_boxes(document: Element) -> int:
    """How many boxes are not an object's own, under any letter case."""
    read = sum(element.find("bndbox") is not None for element in document.findall("object"))
    return sum(element.tag.lower() == "bndbox" for element in document.iter()) - read


def _shape(element: Element) -> drawn.Annotation | None:
    """CVAT writes a rotated box as it was before turning, and the angle; roLabelImg, a <robndbox>."""
    with suppress(TypeError, ValueError):
        if element.find("robndbox") is not None:
            cx, cy, w, h, radians = (float(element.findtext(f"robndbox/{name}", "")) for name in _ROTATED)
            return drawn.rectangle((cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), math.degrees(radians))
    if (box := element.find("bndbox")) is None:
        return None
    bounds = [_text(box, corner) for corner in CORNERS]
    for attribute in element.findall("attributes/attribute"):
        if _text(attribute, "name") == "rotation":
            with suppress(TypeError, ValueError):
                return drawn.rectangle(bounds, float(_text(attribute, "value") or 0))
    return drawn.Annotation(bounds)


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _attributes(element: Element) -> dict[str, str | None]:
    """An object's plain fields, its actions, and the attributes that CVAT adds; not its parts."""
    plain = [child for child in (*element, *element.findall("actions/*")) if not len(child)]
    found = {child.tag: child.text for child in plain if child.tag not in ("name", "attributes", "actions")}
    for attribute in element.findall("attributes/attribute"):
        found[_text(attribute, "name") or "attribute"] = _text(attribute, "value")
    return found
