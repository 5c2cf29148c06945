"""The sections of a detection report, in order, and those on classes, keypoints and suspect labels."""

from dataclasses import replace

import polars as pl

from polars_deteval.protocols import has_degrees
from polars_deteval.tasks.detection.view.cases import DetectionCases, describe_suspect, evidence
from polars_deteval.tasks.detection.view.cut_offs import cut_offs_section, page_cut_off
from polars_deteval.tasks.detection.view.errors import error_sections, worst_outcomes_section
from polars_deteval.tasks.detection.view.words import at_threshold, recall_word
from polars_deteval.views.blocks import Section, Table
from polars_deteval.views.pictures.shapes import is_drawn
from polars_deteval.views.report import Report, gallery_blocks
from polars_deteval.views.text import counted, plural

_ENOUGH_OBJECTS = 10
_LIKELY = 0.3
_RATES = ("precision", "recall")
_MOST_SUSPECTS, _SUSPECTS_AT_FIRST = 24, 8


def _classes(view: DetectionCases, report: Report, kept: str) -> Section:
    rows = view.run.summary("label").table.select("label", "images", "annotations", *report.metrics)
    if view.min_score is not None:
        rates = view.run.summary("label", {"min_score": view.min_score}, metrics=_RATES).table
        rows = rows.join(rates.select("label", *_RATES), on="label", how="left", maintain_order="left")
    # A class with an object or two would always be the lowest.
    enough = _ENOUGH_OBJECTS if (rows["annotations"] >= _ENOUGH_OBJECTS).sum() > 1 else 0
    which = ""
    if rows["annotations"].is_between(1, enough - 1).any():
        which = f" with {enough} {plural(view.object_noun)} or more"
    section = report.classes(rows, named=pl.col("annotations") >= enough, which=which)
    if view.min_score is not None:
        at = at_threshold(view.protocol)
        section.lead += f" Precision and {recall_word(view.protocol)} are for {kept}{at and f',{at}'}."
    return section


def _keypoints(view: DetectionCases, kept: str) -> Section:
    rows = view.ev.keypoint_errors(min_score=view.min_score).select("keypoint", pl.exclude("keypoint"))
    rows = rows.sort("similarity", nulls_last=True, maintain_order=True)
    lead = (
        f"Each point of the objects that were found{at_threshold(view.protocol)}, for {kept}; "
        "the weakest first. Distances are in pixels, and relative to the root of the object's area. "
        "Similarity is the point's term of OKS, and swapped is the share that lies on another of its points, "
        "also in the poses that missed their object."
    )
    headings = {name: name.replace("_", " ") for name in rows.columns if "_" in name}
    section = Section("Keypoints", lead, [Table(rows, headings=headings, bar="similarity")])
    if weakest := rows.drop_nulls("similarity").head(3).select("keypoint", "similarity").rows():
        names = ", ".join(f"{name} ({value:.3f})" for name, value in weakest)
        section.takeaways.append(("Weakest keypoints", f"By similarity: {names}."))
    return section


def _suspects(view: DetectionCases) -> Section:
    """The likeliest mistakes in the truth: drawn if there are pictures, and else listed."""
    likely = view.frame("suspects").filter(pl.col("suspicion") >= _LIKELY)
    if likely.is_empty():
        return Section("Suspect labels", "The model gives no strong reason to doubt any label.")
    lead = (
        f"{counted(likely.height, 'place')} where the truth may be wrong, because the model "
        "disagrees; the likeliest first. Only a look can settle each, and a model can't judge labels that it "
        "was trained on."
    )
    if view.pictures is None or not is_drawn(view.geometry):
        top = likely.head(_SUSPECTS_AT_FIRST)
        rows = top.select(
            pl.col("kind").str.replace("_", " "),
            "suspicion",
            view.image_names(top),
            pl.Series("evidence", map(evidence, top.to_dicts())),
            object=pl.col("annotation_id").cast(pl.String),
            detection=pl.col("detection_id").cast(pl.String),
        )
        notes = [f"these are the first {top.height}"] if top.height < likely.height else []
        return Section("Suspect labels", lead, [Table(rows, notes=notes)])
    cards = [
        replace(card, tags={"kind": card.title}, extra=place >= _SUSPECTS_AT_FIRST)
        for place, card in enumerate(view.cards(likely.head(_MOST_SUSPECTS), describe_suspect))
    ]
    totals = likely.group_by(pl.col("kind").str.replace("_", " ")).len("count").sort("kind")
    return Section("Suspect labels", lead, gallery_blocks(cards, totals))


def sections(view: DetectionCases, report: Report) -> list[Section]:
    min_score, kept, best = page_cut_off(view, report.question["min_score"])
    cut = replace(view, min_score=min_score, grid=(32, 32))
    cut_offs = cut_offs_section(cut, kept, best, is_chosen=report.question["min_score"] is not None)
    slices = report.slices(view.geometry.usual_slices)
    if not has_degrees(view.protocol):  # its errors have no types
        classes = [_classes(cut, report, kept)] if view.frame("categories").height > 1 else []
        return [cut_offs, slices, *classes, worst_outcomes_section(cut, kept)]
    errors = error_sections(cut, kept)
    if view.geometry.has_parts:
        errors.append(_keypoints(cut, kept))
    suspects = [_suspects(view)] if "suspects" in view.run.table_names else []
    return [*errors, slices, _classes(cut, report, kept), cut_offs, *suspects]
