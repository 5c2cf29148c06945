"""The sections of a segmentation report."""

from __future__ import annotations

from functools import partial

import polars as pl

from polars_deteval.analysis.errors.pixels import worst_images
from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.report import charts
from polars_deteval.report.blocks import Section, counted, shown, table
from polars_deteval.report.page import Layout
from polars_deteval.report.pictures import Pictures, image_name, missing_note
from polars_deteval.report.results import SemanticResult
from polars_deteval.report.slices import classes_section, sliced

_NO_CLASS = "(no class)"
_WORST_IMAGES = 12
_MISTAKES = 8
_MATRIX_CLASSES = 30
_MEANINGS = {
    "mIoU": "mean class IoU",
    "PA": "pixel accuracy",
    "MPA": "mean class accuracy",
    "FWIoU": "IoU weighted by area",
    "Dice": "mean class Dice",
}


def _confusion(ev: SemanticResult) -> Section:
    cells = ev.confusion()
    chart = charts.confusion(cells.rename({"pixels": "count"}), _NO_CLASS, str(ev.protocol), _MATRIX_CLASSES)
    section = Section(
        "Confusion", "The numbers are pixels. The shade is their share of the true class.", [chart]
    )
    mistakes = (
        cells.filter(pl.col("truth").ne_missing(pl.col("predicted")))
        .with_columns(pl.col("predicted").fill_null(_NO_CLASS))
        .sort("pixels", descending=True, maintain_order=True)
        .head(_MISTAKES)
    )
    if mistakes.height:
        section.tables.append(table(mistakes, title="The largest mistakes"))
        truth, predicted, pixels = mistakes.select("truth", "predicted", "pixels").row(0)
        taken = f"Class {shown(truth)} is taken for {shown(predicted)} in {counted(pixels, 'pixel')}."
        section.takeaways.append(("Largest mistake", taken))
    return section


def _classes(ev: SemanticResult, scorer: Scorer, bootstrap: Bootstrap | None) -> Section:
    classes = ev.class_metrics()
    rows = classes.select(
        "label",
        "IoU",
        "accuracy",
        "Dice",
        pl.col("truth_pixels").alias("true pixels"),
        pl.col("predicted_pixels").alias("predicted pixels"),
    )
    if bootstrap:
        ends = sliced(scorer, "label", bootstrap).table.select(
            "label", IoU_low="mIoU_low", IoU_high="mIoU_high"
        )
        rows = rows.join(ends, on="label", how="left", maintain_order="left")
    excluded = classes.filter("excluded")["label"]
    lead = "The weakest come first. A dash is a metric with no pixel to measure it on."
    section = classes_section(rows, "IoU", lead, ~pl.col("label").is_in(excluded.implode()))
    if len(excluded):
        section.notes.append(f"Classes left out of the means: {shown(', '.join(excluded))}.")
    return section


def _worst(ev: SemanticResult, scorer: Scorer, pictures: Pictures | None) -> Section:
    worst = worst_images(scorer, ev.pixels, _WORST_IMAGES).with_columns(
        pl.col("predicted").fill_null(_NO_CLASS)
    )
    if worst.is_empty():
        return Section("Worst images", "Every counted pixel is right.")
    section = Section(
        "Worst images", "Those with the lowest mIoU of their own, each with its largest mistake."
    )
    images = worst.select("image_id").join(scorer.images, on="image_id", maintain_order="left").to_dicts()
    names = pl.Series("image", list(map(image_name, images)))
    section.tables.append(table(worst.select(names, pl.exclude("image_id")), bar="mIoU"))
    if pictures:
        # `file_name` is the label map's. The photograph shares only its stem, which is the id.
        cards = [
            pictures.card(
                {"image_id": key},
                f"mIoU {shown(score)}",
                [f"{shown(truth)} taken for {shown(predicted)}", shown(str(key))],
                {},
            )
            for key, score, truth, predicted in worst.select("image_id", "mIoU", "truth", "predicted").rows()
        ]
        section.cards = cards if any(card.jpeg for card in cards) else []
        section.notes += missing_note(cards)
    return section


def _sections(
    ev: SemanticResult,
    scorer: Scorer,
    slices: Section,
    bootstrap: Bootstrap | None,
    pictures: Pictures | None,
) -> list[Section]:
    return [_classes(ev, scorer, bootstrap), _confusion(ev), slices, _worst(ev, scorer, pictures)]


def layout(ev: SemanticResult) -> Layout:
    """The page of a semantic segmentation run."""
    rows = ev.pixels.select(pl.len()).collect().item()
    return Layout(
        "Segmentation report", ev.protocol.description, _MEANINGS, partial(_sections, ev), rows, "pixel"
    )
