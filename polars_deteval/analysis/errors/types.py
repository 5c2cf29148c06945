"""The AP that fixing each type of error would win."""

import polars as pl

from polars_deteval.matching.error_types import ERROR_TYPES, NEAR_MISS
from polars_deteval.matching.records import MatchRecords
from polars_deteval.metrics.curves import average_precision
from polars_deteval.protocols import Protocol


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
        .filter(NEAR_MISS)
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
