"""The sections of a detection report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.analysis.errors.heatmap import images_without_size
from polars_deteval.analysis.errors.operating import scores_are_probabilities
from polars_deteval.analysis.errors.outcomes import default_threshold
from polars_deteval.analysis.errors.types import worst_errors
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.engines.points import FP_RATES
from polars_deteval.report import charts
from polars_deteval.report.blocks import Section, counted, short_cut_off, shown, table
from polars_deteval.report.pictures import Box, Card, Pictures, image_name, missing_note
from polars_deteval.report.slices import classes_section, sliced
from polars_deteval.report.wording import ERROR_MEANINGS
from polars_deteval.tables import BOX, POINT

if TYPE_CHECKING:
    from polars_deteval.tasks.detection.evaluation import Evaluation

_WORST_OF_A_TYPE = 4
_WORST_POINTS = 10
_ENOUGH_OBJECTS = 10


def _point(ev: Evaluation, **target: Any) -> pl.DataFrame:
    """An operating point, with no more digits in its cut-off than it needs."""
    point = ev.operating_point(**target)
    if (score := point["min_score"].item()) is None:
        return point
    return point.with_columns(min_score=short_cut_off(score, ev._outcomes().matches["score"]))


def _cut_offs(ev: Evaluation, best: pl.DataFrame) -> Section:
    outcomes, plot = ev._outcomes(), ev.plot
    unit, at = (
        ("scan", "") if outcomes.iou_threshold is None else ("image", f" at IoU {outcomes.iou_threshold:g}")
    )
    points = {"best F1": best}
    for rate in FP_RATES if unit == "scan" else (0.1, 1):
        points[f"false positives per {unit} ≤ {rate:g}"] = _point(ev, max_fp_per_image=rate)
    points["precision ≥ 0.9"] = _point(ev, min_precision=0.9)
    points["recall ≥ 0.9"] = _point(ev, min_recall=0.9)
    rows = pl.concat(point.select(pl.lit(aim).alias("aim"), pl.all()) for aim, point in points.items())
    rows = rows.with_columns(
        aim=pl.col("aim") + pl.when("reached").then(pl.lit("")).otherwise(pl.lit(" (out of reach)"))
    )
    section = Section(
        "Cut-offs",
        f"What a deployment would see{at} if it kept the detections that score at least min_score.",
        [plot.pr(), plot.froc()] if at else [plot.froc()],
    )
    notes = ["where an aim is out of reach, its row shows how close a cut-off comes"] * (
        not rows["reached"].all()
    )
    rows = rows.drop("reached").rename({"fp_per_image": f"fp per {unit}"})
    section.opening.append(table(rows, verbatim=["min_score"], notes=notes))
    if scores_are_probabilities(outcomes):
        section.charts.append(plot.calibration())
    else:
        section.notes.append("There is no calibration chart, because not all scores are from 0 to 1.")
    if at:
        section.charts.append(plot.iou_sweep())
    if (row := best.row(0, named=True))["reached"]:
        gives = f"precision {shown(row['precision'])} and recall {shown(row['recall'])}{at}"
        cost = f"{row['fp_per_image']:.2f} false positives per {unit}"
        section.takeaways.append(("Best F1", f"Scores from {row['min_score']} give {gives}, with {cost}."))
    return section


def _errors(ev: Evaluation, min_score: float | None) -> Section:
    summary, plot, threshold = ev.error_summary(), ev.plot, ev._outcomes().iou_threshold
    rows = summary.sort("AP_gain", descending=True, nulls_last=True, maintain_order=True).select(
        "error",
        pl.col("error").replace(ERROR_MEANINGS).alias("meaning"),
        "count",
        pl.col("AP_gain").alias("AP gain"),
    )
    section = Section(
        "Errors",
        f"At IoU {threshold:g}, where AP is {shown(summary['AP'][0])}. "
        "Each type is mended alone, so the gains don't add up.",
        [charts.errors(summary, plot._setting(None)), plot.confusion(min_score=min_score)],
        [table(rows)],
    )
    if (sizeless := len(images_without_size(ev._frames.images))) or ev._frames.images.is_empty():
        section.notes.append(
            f"Heatmaps need sizes, which are missing for {counted(sizeless, 'image')}; --images gives them."
        )
    else:
        section.charts += [plot.heatmap(outcome=outcome, min_score=min_score) for outcome in ("fp", "fn")]
    if min_score is not None:
        section.lead += (
            " The types cover all detections; the other charts, those kept at the cut-off with the best F1."
        )
    error, meaning, count, gain = rows.row(0)
    if gain:
        worth = f"Mending {count:,} would add {gain:.3f} to AP at IoU {threshold:g}"
        section.takeaways.append(("Costliest error", f"{error.capitalize()}: {meaning}. {worth}."))
    return section


def _classes(ev: Evaluation, min_score: float | None, bootstrap: Bootstrap | None) -> Section:
    scorer = ev._scorer if min_score is None else ev._scorer.cut_at(min_score)
    rows = sliced(scorer, "label", bootstrap).table.drop("classes", "F1", "fp_per_image", strict=False)
    lead = "The weakest come first. A dash is a metric with nothing to measure it on."
    if min_score is not None:
        at = "" if (threshold := default_threshold(ev.protocol)) is None else f", at IoU {threshold:g}"
        lead += f" Precision and recall are those of the scores from {min_score}{at}."
    # A class with an object or two would always be the lowest.
    enough = _ENOUGH_OBJECTS if (rows["annotations"] >= _ENOUGH_OBJECTS).sum() > 1 else 0
    which = f" with {enough} objects or more" * rows["annotations"].is_between(1, enough - 1).any()
    rows = rows.rename({"annotations": "objects"})
    return classes_section(rows, scorer.metric_names[0], lead, pl.col("objects") >= enough, which)


def _by_key(frame: pl.DataFrame, key: str, wanted: pl.Series) -> dict[Any, dict[str, Any]]:
    return {row[key]: row for row in frame.filter(pl.col(key).is_in(wanted.implode())).iter_rows(named=True)}


def _worst_boxes(ev: Evaluation, pictures: Pictures | None) -> Section:
    worst, tables = worst_errors(ev._outcomes(), ev.errors(), _WORST_OF_A_TYPE), ev._frames
    worst = worst.sort(pl.col("error").cast(pl.Enum(list(ERROR_MEANINGS))), maintain_order=True)
    images = _by_key(tables.images, "image_id", worst["image_id"])
    sides = {
        "truth": ("annotation_id", _by_key(tables.annotations, "annotation_id", worst["annotation_id"])),
        "detection": ("detection_id", _by_key(tables.detections, "detection_id", worst["detection_id"])),
    }
    section = Section(
        "Worst errors", "The most confident false positives of each type, and the largest missed objects."
    )
    cards: list[Card] = []
    places = []
    for row in worst.iter_rows(named=True):
        boxes = [
            Box(kind, *(found[row[key]][side] for side in BOX))
            for kind, (key, found) in sides.items()
            if row[key] is not None
        ]
        places.append(", ".join(f"{side:.0f}" for side in boxes[-1][1:]))
        if pictures:
            image = images[row["image_id"]]
            lines = (
                []
                if row["score"] is None
                else [f"detected: {shown(row['label'])}, score {shown(row['score'])}"]
            )
            if row["true_label"] is not None:
                overlap = "" if row["iou"] is None else f", IoU {row['iou']:.2f}"
                lines.append(f"truth: {shown(row['true_label'])}{overlap}")
            cards.append(pictures.card(image, row["error"], [*lines, shown(image_name(image))], boxes))
    if worst.is_empty():
        section.lead = "There are none at this threshold."
    elif any(card.jpeg for card in cards):
        section.cards = cards
    else:
        rows = worst.select(
            "error",
            image=pl.Series([image_name(images[key]) for key in worst["image_id"]]),
            detected=pl.when(pl.col("detection_id").is_not_null()).then("label"),
            truth="true_label",
            score="score",
            IoU="iou",
            **{"x, y, w, h": pl.Series(places)},
        )
        section.tables.append(table(rows))
        section.notes += [] if pictures else ["With --image-dir, they are drawn on the pictures."]
    section.notes += missing_note(cards)
    return section


def _worst_points(ev: Evaluation, pictures: Pictures | None) -> Section:
    outcomes, section = ev._outcomes(), Section("Worst errors")
    kinds = {
        "The most confident false positives": ("detections", "fp", "score"),
        "The largest missed nodules": ("annotations", "fn", "diameter"),
    }
    for title, (source, outcome, key) in kinds.items():
        rows = (
            outcomes.rows_with(source, outcome)
            .sort(key, descending=True, maintain_order=True)
            .head(_WORST_POINTS)
        )
        if (found := rows.select(pl.col("image_id").alias("scan"), *POINT, key).collect()).height:
            section.tables.append(table(found, title=title, verbatim=["scan"]))
    section.lead = "" if section.tables else "There are none."
    section.notes += ["Points in scans are not drawn on pictures."] if pictures else []
    return section


def sections(
    ev: Evaluation, slices: Section, bootstrap: Bootstrap | None, pictures: Pictures | None
) -> list[Section]:
    """In the page's order."""
    best = _point(ev)
    min_score = best["min_score"].item()
    if not ev.protocol.iou_thresholds:
        classes = [_classes(ev, min_score, bootstrap)] if ev._frames.categories.height > 1 else []
        return [_cut_offs(ev, best), slices, *classes, _worst_points(ev, pictures)]
    errors = _errors(ev, min_score)
    return [
        errors,
        slices,
        _classes(ev, min_score, bootstrap),
        _cut_offs(ev, best),
        _worst_boxes(ev, pictures),
    ]
