"""The sections of a detection report."""

from __future__ import annotations

from functools import partial
from typing import Any

import polars as pl

from polars_deteval.analysis.errors.heatmap import images_without_size
from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import default_threshold, metrics_of, rules_of
from polars_deteval.report import charts
from polars_deteval.report.blocks import Section, counted, short_cut_off, shown, table
from polars_deteval.report.page import Layout
from polars_deteval.report.pictures import Pictures, image_name, missing_note
from polars_deteval.report.plots import Plots, setting
from polars_deteval.report.results import DetectionResult
from polars_deteval.report.slices import classes_section, sliced
from polars_deteval.report.wording import ERROR_MEANINGS, metric_meanings, protocol_in_words
from polars_deteval.tables import BOX, has_bounds

_WORST_OF_A_TYPE = 4
_WORST_OF_AN_OUTCOME = 10
_ENOUGH_OBJECTS = 10


def _scores(ev: DetectionResult) -> pl.Series:
    return ev.detections.select("score").collect().to_series()


def _at(ev: DetectionResult) -> str:
    threshold = default_threshold(ev.protocol)
    return f" at {geometry_of(ev.protocol).measure} {threshold:g}" if threshold else ""


def _point(ev: DetectionResult, **target: float) -> pl.DataFrame:
    """An operating point, with no more digits in its cut-off than it needs."""
    point = ev.operating_point(**target)
    if (score := point["min_score"].item()) is None:
        return point
    return point.with_columns(min_score=short_cut_off(score, _scores(ev)))


def _cut_offs(ev: DetectionResult, plot: Plots, best: pl.DataFrame) -> Section:
    unit, at = rules_of(ev.protocol).image_noun, _at(ev)
    points = {"best F1": best}
    for rate in metrics_of(ev.protocol)[0].fp_rates or (0.1, 1):
        points[f"false positives per {unit} ≤ {rate:g}"] = _point(ev, max_fp_per_image=rate)
    points["precision ≥ 0.9"] = _point(ev, min_precision=0.9)
    points["recall ≥ 0.9"] = _point(ev, min_recall=0.9)
    rows = pl.concat(point.select(pl.lit(aim).alias("aim"), pl.all()) for aim, point in points.items())
    rows = rows.with_columns(aim=pl.when("reached").then("aim").otherwise(pl.col("aim") + " (out of reach)"))
    lead = f"What a deployment would see{at} if it kept the detections that score at least min_score."
    section = Section("Cut-offs", lead, [plot.pr(), plot.froc()] if at else [plot.froc()])
    notes = (
        []
        if rows["reached"].all()
        else ["where an aim is out of reach, its row shows how close a cut-off comes"]
    )
    rows = rows.drop("reached").rename({"fp_per_image": f"fp per {unit}"})
    section.opening.append(table(rows, verbatim=["min_score"], notes=notes))
    if _scores(ev).is_between(0, 1).all():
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


def _errors(ev: DetectionResult, plot: Plots, min_score: float | None) -> Section:
    summary, images, noun = ev.error_summary(), ev.images.collect(), geometry_of(ev.protocol).noun
    rows = summary.sort("AP_gain", descending=True, nulls_last=True, maintain_order=True).select(
        "error",
        pl.col("error").replace(ERROR_MEANINGS).str.replace("{noun}", noun, literal=True).alias("meaning"),
        "count",
        pl.col("AP_gain").alias("AP gain"),
    )
    section = Section(
        "Errors",
        f"AP{_at(ev)} is {shown(summary['AP'][0])}. Each type is fixed alone, so the gains don't add up.",
        [charts.errors(summary, setting(ev, None)), plot.confusion(min_score=min_score)],
        [table(rows)],
    )
    if not has_bounds(*pl.collect_all([ev.annotations.head(0), ev.detections.head(0)])):
        section.notes.append("Heatmaps need each shape's position, which this run doesn't have.")
    elif (sizeless := len(images_without_size(images))) or images.is_empty():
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
        worth = f"Fixing {count:,} would add {gain:.3f} to AP{_at(ev)}"
        section.takeaways.append(("Costliest error", f"{error.capitalize()}: {meaning}. {worth}."))
    return section


def _classes(
    ev: DetectionResult, scorer: Scorer, min_score: float | None, bootstrap: Bootstrap | None
) -> Section:
    scorer = scorer if min_score is None else scorer.cut_at(min_score)
    rows = sliced(scorer, "label", bootstrap).table.drop("classes", "F1", "fp_per_image", strict=False)
    lead = "The weakest come first. A dash is a metric with nothing to measure it on."
    if min_score is not None:
        lead += f" Precision and recall are those of the scores from {min_score}{_at(ev)}."
    # A class with an object or two would always be the lowest.
    enough = _ENOUGH_OBJECTS if (rows["annotations"] >= _ENOUGH_OBJECTS).sum() > 1 else 0
    which = f" with {enough} objects or more" if rows["annotations"].is_between(1, enough - 1).any() else ""
    rows = rows.rename({"annotations": "objects"})
    return classes_section(rows, scorer.metric_names[0], lead, pl.col("objects") >= enough, which)


def _by_key(frame: pl.LazyFrame, wanted: pl.Series) -> dict[Any, dict[str, Any]]:
    rows = frame.filter(pl.col(wanted.name).is_in(wanted.implode())).collect()
    return {row[wanted.name]: row for row in rows.iter_rows(named=True)}


def _worst_errors(ev: DetectionResult, pictures: Pictures | None) -> Section:
    geometry, areas = geometry_of(ev.protocol), ev.annotations.select("annotation_id", "area").collect()
    worst = (
        ev.errors()
        .join(areas, on="annotation_id", how="left", maintain_order="left")
        .sort(
            pl.col("error").cast(pl.Enum(list(ERROR_MEANINGS))),
            -pl.coalesce("score", "area"),
            maintain_order=True,
        )
        .filter(pl.int_range(pl.len()).over("error") < _WORST_OF_A_TYPE)
    )
    if worst.is_empty():
        return Section("Worst errors", "There are none at this threshold.")
    images = _by_key(ev.images, worst["image_id"])
    truth, detections = (
        _by_key(ev.annotations, worst["annotation_id"]),
        _by_key(ev.detections, worst["detection_id"]),
    )
    section = Section(
        "Worst errors", "The most confident false positives of each type, and the largest missed objects."
    )
    cards, places = [], []
    for row in worst.iter_rows(named=True):
        image, lines, shapes = images[row["image_id"]], [], {}
        if row["annotation_id"] is not None:
            shapes["truth"] = geometry.outline(truth[row["annotation_id"]])
            overlap = "" if row["iou"] is None else f", {geometry.measure} {row['iou']:.2f}"
            lines.append(f"truth: {shown(row['true_label'])}{overlap}")
        if row["detection_id"] is not None:
            shapes["detection"] = geometry.outline(detections[row["detection_id"]])
            lines.insert(0, f"detected: {shown(row['label'])}, score {shown(row['score'])}")
        places.append(detections.get(row["detection_id"]) or truth[row["annotation_id"]])
        if pictures and any(map(any, shapes.values())):
            cards.append(pictures.card(image, row["error"], [*lines, shown(image_name(image))], shapes))
    section.notes += missing_note(cards)
    if any(card.jpeg for card in cards):
        section.cards = cards
        return section
    rows = worst.select(
        "error",
        pl.Series("image", [image_name(images[key]) for key in worst["image_id"]]),
        pl.when(pl.col("detection_id").is_not_null()).then("label").alias("detected"),
        pl.col("true_label").alias("truth"),
        "score",
        pl.col("iou").alias(geometry.measure),
        *(
            pl.Series(side, [round(place[side]) for place in places])
            for side in BOX
            if side in geometry.columns
        ),
    )
    section.tables.append(table(rows))
    if not geometry.columns:
        section.notes.append("Drawing them needs each shape's position, which this run doesn't have.")
    elif not pictures:
        section.notes.append("With --image-dir, they are drawn on the pictures.")
    return section


def _worst_outcomes(ev: DetectionResult, pictures: Pictures | None) -> Section:
    """For a protocol without thresholds, whose errors have no types."""
    geometry, rules, section = geometry_of(ev.protocol), rules_of(ev.protocol), Section("Worst errors")
    size = next(iter(geometry.truth_columns), "area")
    kinds = {
        "The most confident false positives": (ev.detections, "detection_id", "fp", "score"),
        f"The largest missed {rules.only_label or 'object'}s": (ev.annotations, "annotation_id", "fn", size),
    }
    for title, (source, key, outcome, order) in kinds.items():
        rows = (
            source.join(ev.matches.filter(outcome=outcome), on=key, how="semi", maintain_order="left")
            .sort(order, descending=True, maintain_order=True)
            .select(pl.col("image_id").alias(rules.image_noun), *geometry.columns, order)
        )
        if (found := rows.head(_WORST_OF_AN_OUTCOME).collect()).height:
            section.tables.append(table(found, title=title, verbatim=[rules.image_noun]))
    section.lead = "" if section.tables else "There are none."
    if pictures:
        section.notes.append(f"A {geometry.noun} is not drawn on pictures.")
    return section


def _sections(
    ev: DetectionResult,
    plot: Plots,
    scorer: Scorer,
    slices: Section,
    bootstrap: Bootstrap | None,
    pictures: Pictures | None,
) -> list[Section]:
    best = _point(ev)
    min_score = best["min_score"].item()
    classes, cut_offs = _classes(ev, scorer, min_score, bootstrap), _cut_offs(ev, plot, best)
    if ev.protocol.iou_thresholds:
        return [_errors(ev, plot, min_score), slices, classes, cut_offs, _worst_errors(ev, pictures)]
    if scorer.categories.height > 1:
        return [cut_offs, slices, classes, _worst_outcomes(ev, pictures)]
    return [cut_offs, slices, _worst_outcomes(ev, pictures)]


def layout(ev: DetectionResult, plot: Plots) -> Layout:
    """The page of a detection run."""
    rules, detections = rules_of(ev.protocol), ev.detections.select(pl.len()).collect().item()
    words, meanings, sections = (
        protocol_in_words(ev.protocol),
        metric_meanings(ev.protocol),
        partial(_sections, ev, plot),
    )
    nouns = rules.only_label or "object", rules.image_noun
    return Layout(
        "Detection report", words, meanings, sections, detections, *nouns, [counted(detections, "detection")]
    )
