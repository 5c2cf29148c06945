"""A matcher's sparse results, joined into the form that weighing and crediting start from."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.matching.settings import is_counted
from polars_deteval.support.expressions import divide


class Records(NamedTuple):
    """The matching of one size range or object slice. Every frame has `image_id` and `label`."""

    objects: pl.DataFrame
    """The counted objects, with `annotation_id`."""
    detections: pl.DataFrame
    """By `rank`, with `score` and `counted`: whether it is a false positive if it claims nothing."""
    claims: pl.DataFrame
    """Rows of `detections` with the `annotation_id` taken, the threshold's index `step`, and `tp`."""
    steps: int
    """How many thresholds there are."""

    def recall(self, annotations: pl.DataFrame) -> pl.Series:
        """For each annotation, the share of thresholds at which it is found; null unless it counts."""
        hits = self.claims.filter("tp").group_by("annotation_id").len()
        found = self.objects.join(hits, on="annotation_id", how="left").select(
            "annotation_id", recall=divide(pl.col("len").fill_null(0), pl.lit(self.steps))
        )
        ids = annotations.select("annotation_id")
        return ids.join(found, on="annotation_id", how="left", maintain_order="left")["recall"]


def records_of(matcher: Matcher) -> Records:
    tables, thresholds = matcher.tables, matcher.protocol.iou_thresholds
    objects = tables.annotations.filter(is_counted(matcher.protocol)).select(
        "image_id", "label", "annotation_id"
    )
    detections = tables.detections.select("image_id", "label", "score").hstack(matcher.ranking()).sort("rank")
    step = pl.lit(pl.Series(thresholds, dtype=pl.Float64)).search_sorted(
        pl.col("iou_threshold").fill_null(0.0)
    )
    claims = matcher.assignments().select(
        "detection_id", "annotation_id", step=step.cast(pl.Int64), tp=pl.col("outcome") == "tp"
    )
    claims = detections.join(claims, on="detection_id", maintain_order="left_right").drop("detection_id")
    return Records(objects, detections.drop("detection_id"), claims, max(len(thresholds), 1))
