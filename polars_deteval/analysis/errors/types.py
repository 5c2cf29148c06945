"""What kind of mistake each error is, and what fixing each kind would win (TIDE; Bolya et al., 2020)."""

from __future__ import annotations

import polars as pl

from polars_deteval.matching.pairs import BACKGROUND_IOU
from polars_deteval.matching.records import MatchRecords
from polars_deteval.metrics.curves import average_precision
from polars_deteval.protocols import Protocol

ERROR_TYPES = ("localization", "classification", "both", "duplicate", "background", "missed")

_NEAR_MISS = pl.col("error").is_in(["localization", "classification"])


def _explained(records: MatchRecords) -> pl.LazyFrame:
    """The type and the object of each false positive that is not on the background."""
    foreground, iou = records.cutoff, pl.col("iou")
    own = pl.col("label") == pl.col("true_label")
    # Only a detection's best object within its class, and its best outside it, can decide its type.
    best = (
        records.false_positive_pairs(("tp", "fn"), min(BACKGROUND_IOU, foreground))
        .lazy()
        .with_columns(own=own)
        .unique(["detection_id", "own"], keep="first")
    )
    # In order of precedence. An object of its own class above the threshold must have been taken.
    tests = {
        "localization": own & (iou >= BACKGROUND_IOU) & (iou <= foreground),
        "classification": ~own & (iou >= foreground),
        "duplicate": own & (iou >= foreground),
        "both": ~own & (iou > BACKGROUND_IOU),
    }
    error = pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in tests.items())
    return (
        best.with_columns(error=error.cast(pl.Enum(list(tests))))
        .filter(pl.col("error") == pl.col("error").min().over("detection_id"))
        .select("detection_id", "annotation_id", "true_label", "iou", pl.col("error").cast(pl.String))
    )


def typed_errors(records: MatchRecords) -> pl.DataFrame:
    """The `errors` table: the false positives, then the objects that were missed outright, in input order.

    An image's rows depend on that image alone, so the tables of separate images can be concatenated.
    """
    false_positives = (
        records.rows_with("detections", "fp")
        .select("image_id", "label", "detection_id", "score")
        .join(_explained(records), on="detection_id", how="left", maintain_order="left")
        .with_columns(pl.col("error").fill_null("background"))
        .collect()
    )
    missed = (
        records.rows_with("annotations", "fn")
        .join(
            false_positives.lazy().filter(_NEAR_MISS), on="annotation_id", how="anti", maintain_order="left"
        )
        .select("image_id", "label", "annotation_id", true_label="label", error=pl.lit("missed"))
        .collect()
    )
    return pl.concat([false_positives, missed], how="diagonal").select(
        "error",
        "image_id",
        "label",
        "detection_id",
        "annotation_id",
        "true_label",
        "score",
        "iou",
        iou_threshold=pl.lit(records.iou_threshold, pl.Float64),
    )


def _mean_ap(matches: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """One row: the `AP` of one threshold's matches, interpolated and averaged as the protocol says."""
    area = average_precision(protocol.interpolation)
    if protocol.average == "pooled":
        return matches.select(area)
    return matches.group_by("label").agg(area).select(pl.col("AP").sort().mean())


def error_summary(records: MatchRecords, errors: pl.DataFrame) -> pl.DataFrame:
    """A row per type of error: its `count`, the `AP` now, and the `AP_gain` from fixing that type alone.

    Of the localization and classification errors that point at one unmatched object, the best-ranked becomes
    its hit. Any other false positive is fixed by deleting it, and a missed object by not counting it.
    """
    outcome = pl.col("outcome")
    matches = records.matches.lazy().select("label", "detection_id", "annotation_id", "rank", "outcome")
    unmatched = matches.filter(outcome == "fn")
    false_positives = errors.lazy().join(matches.select("detection_id", "rank"), on="detection_id").collect()
    corrected = (
        false_positives.lazy()
        .filter(_NEAR_MISS)
        .join(unmatched, on="annotation_id", how="semi")
        .filter(pl.col("rank") == pl.col("rank").min().over("annotation_id"))
        .collect()
    )

    def fixed(error: str) -> pl.LazyFrame:
        hits = corrected.lazy().filter(error=error)
        settled = errors.lazy().filter(error=error) if error == "missed" else hits
        parts = [
            matches.filter(outcome == "tp").select("label", "rank", "outcome"),
            hits.select(pl.col("true_label").alias("label"), "rank", outcome=pl.lit("tp")),
            false_positives.lazy().remove(error=error).select("label", "rank", outcome=pl.lit("fp")),
            unmatched.join(settled, on="annotation_id", how="anti").select("label", "rank", "outcome"),
        ]
        return _mean_ap(pl.concat(parts), records.protocol)

    now = pl.lit(_mean_ap(matches, records.protocol).collect().item(), pl.Float64)
    return pl.concat(
        fixed(error)
        .select(
            error=pl.lit(error),
            count=pl.lit((errors["error"] == error).sum(), pl.Int64),
            AP=now,
            AP_gain=(pl.col("AP") - now).round(14) + 0.0,  # sums in another order differ in the last bit
            iou_threshold=pl.lit(records.iou_threshold, pl.Float64),
        )
        .collect()
        for error in ERROR_TYPES
    )
