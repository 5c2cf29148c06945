"""The page of a panoptic run."""

from functools import partial
from typing import Protocol

import polars as pl

from polars_deteval.report.blocks import Section
from polars_deteval.report.layout import Layout, Report
from polars_deteval.report.pictures import image_name
from polars_deteval.report.results import Result, image_row
from polars_deteval.report.segmentation import MapCase, ReadMaps, maps_gallery
from polars_deteval.report.slices import classes_section, slices_section, with_intervals
from polars_deteval.report.text import shown

_WORST_IMAGES = 12
_QUALITIES = {"PQ": "panoptic quality", "SQ": "mean IoU of the matches", "RQ": "F1 of the segments"}
_MEANINGS = _QUALITIES | {f"{name}_{kind}": kind for name in _QUALITIES for kind in ("things", "stuff")}


class PanopticResult(Result, Protocol):
    def class_metrics(self) -> pl.DataFrame: ...


def _classes(ev: PanopticResult, report: Report) -> Section:
    kind = pl.when("isthing").then(pl.lit("thing")).otherwise(pl.lit("stuff")).alias("kind")
    rows = ev.class_metrics().drop_nulls("PQ").select("label", kind, *_QUALITIES, "tp", "fp", "fn")
    lead = "The weakest come first. Classes that neither side has are left out."
    return classes_section(report, with_intervals(report, rows, "PQ"), "PQ", lead)


def _worst(report: Report, read_maps: ReadMaps) -> Section:
    by_image = report.result.summary("image_id").filter(pl.col("PQ") < 1)
    worst = by_image.sort("PQ", maintain_order=True).head(_WORST_IMAGES).select("image_id", *_QUALITIES)
    if worst.is_empty():
        return Section("Worst images", "Every segment is matched exactly.")
    names = pl.Series("image", [image_name(image_row(report.result, key)) for key in worst["image_id"]])
    lead = (
        "Those with the lowest PQ of their own. Missed segments, false positives and pixels of another class "
        "are marked as wrong."
    )
    section = Section("Worst images", lead, [report.table(worst.select(names, *_QUALITIES), bar="PQ")])
    cases = []
    for (image_id, *qualities), name in zip(worst.rows(), names, strict=True):
        values = ", ".join(f"{key} {shown(value)}" for key, value in zip(_QUALITIES, qualities, strict=True))
        cases.append(MapCase(image_id, name, values, [shown(name)]))
    section.blocks += maps_gallery(report, read_maps, cases)
    return section


def _sections(ev: PanopticResult, read_maps: ReadMaps, report: Report) -> list[Section]:
    return [_classes(ev, report), slices_section(report), _worst(report, read_maps)]


def layout(ev: PanopticResult, read_maps: ReadMaps) -> Layout:
    sections = partial(_sections, ev, read_maps)
    return Layout(
        "Panoptic report",
        f"{ev.protocol} on segments",
        ev.protocol.description,
        _MEANINGS,
        sections,
        "segment",
    )
