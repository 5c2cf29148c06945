"""The section of a detection report on the labels that the model doubts."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_deteval.geometry import geometry_of
from polars_deteval.report.blocks import Card, Gallery, Section, missing_pictures, table
from polars_deteval.report.pictures import Pictures, Shape, draw, image_name, is_drawn
from polars_deteval.report.results import DetectionResult
from polars_deteval.report.text import counted, shown

_TITLE = "Suspect labels"
_LIKELY = 0.3
_MOST, _AT_FIRST = 24, 8

Row = Mapping[str, Any]


def rows_by_key(frame: pl.LazyFrame, key: str, wanted: pl.Series) -> dict[Any, Row]:
    rows = frame.filter(pl.col(key).is_in(wanted.implode())).collect()
    return {row[key]: row for row in rows.iter_rows(named=True)}


def _in_words(suspect: Row) -> str:
    label, suggested = shown(suspect["label"]), shown(suspect["suggested_label"])
    return {
        "wrong_class": f"labelled {label}, but detected as {suggested}",
        "missing": f"{suggested} detected where nothing is labelled",
        "misplaced": f"{label} detected a little way from its label",
        "spurious": f"{label} labelled where nothing is detected",
    }[suspect["kind"]]


def suspects_section(ev: DetectionResult, pictures: Pictures | None) -> Section:
    """The likeliest mistakes in the truth: drawn if there are pictures, and else listed."""
    likely = ev.suspect_labels().filter(pl.col("suspicion") >= _LIKELY)
    if likely.is_empty():
        return Section(_TITLE, "The model gives no strong reason to doubt any label.")
    lead = (
        f"{counted(likely.height, 'place')} where the truth may be wrong, because the model confidently "
        "disagrees; the likeliest first. Only a look can settle each, and a model can't judge labels that it "
        "was trained on."
    )
    geometry, top = geometry_of(ev.protocol), likely.head(_MOST)
    images = rows_by_key(ev.images, "image_id", top["image_id"])
    if pictures is None or not is_drawn(geometry):
        rows = top.select(
            pl.col("kind").str.replace("_", " "),
            "suspicion",
            pl.Series("image", [image_name(images[key]) for key in top["image_id"]]),
            pl.Series("evidence", [_in_words(suspect) for suspect in top.to_dicts()]),
            pl.col("annotation_id", "detection_id").cast(pl.String),
        )
        return Section(
            _TITLE,
            lead,
            [table(rows.head(_AT_FIRST), headings={"annotation_id": "object", "detection_id": "detection"})],
        )

    objects = rows_by_key(ev.annotations, "annotation_id", top["annotation_id"])
    detections = rows_by_key(ev.detections, "detection_id", top["detection_id"])
    cards = []
    for place, suspect in enumerate(top.to_dicts()):
        shapes, image, kind = [], images[suspect["image_id"]], suspect["kind"].replace("_", " ")
        if found := detections.get(suspect["detection_id"]):
            shapes.append(
                Shape("detection", geometry.outline(found), f"{shown(found['label'])} {found['score']:.2f}")
            )
        if true := objects.get(suspect["annotation_id"]):
            shapes.append(Shape("truth", geometry.outline(true), shown(true["label"])))
        lines = [_in_words(suspect), f"suspicion {suspect['suspicion']:.2f}", shown(image_name(image))]
        drawing = draw(image, shapes, pictures, focus=shapes)
        cards.append(Card(kind, lines, [drawing], tags={"kind": kind}, extra=place >= _AT_FIRST))
    return Section(_TITLE, lead, [Gallery(cards), *missing_pictures(cards)])
