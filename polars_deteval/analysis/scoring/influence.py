"""Splits a class's AP into a part for each image, so that any set of images can be judged by a sum."""

import polars as pl

from polars_deteval.matching.records import MatchRecords
from polars_deteval.support.expressions import divide


def ap_influence(records: MatchRecords) -> pl.DataFrame:
    """Rows of `image_id`, `label`, `credit` and `weight` (its objects). Their ratio is the class's raw AP.

    Raw AP times the objects is the sum of the precisions at the hits. A detection's credit is the derivative
    of that sum by how often the detection counts: a hit earns its own precision and lifts the later ones, and
    a false positive lowers the later ones. Credits are averaged over the thresholds.
    """
    detections, tp = records.detections.sort("label", "rank"), pl.col("tp")
    hits, seen = tp.cum_sum().over("label"), pl.int_range(1, pl.len() + 1).over("label")

    def from_here(term: pl.Expr) -> pl.Expr:
        return (term * tp).cum_sum(reverse=True).over("label")

    steps = len(records.thresholds)
    precision, share = pl.col("precision"), pl.col("share")
    parts = [records.objects.select("image_id", "label", credit=0.0, weight=1.0)]
    for step in range(steps):
        matched = records.matched.filter(step=step).select("rank", "tp")
        credit = (precision + from_here(share)) * tp - from_here(precision * share)
        parts.append(
            detections.lazy()
            .join(matched.lazy(), on="rank", how="left", maintain_order="left")
            .filter(tp.fill_null(pl.col("counted")))
            .with_columns(tp.fill_null(False))
            .with_columns(precision=divide(hits, seen), share=1 / seen)
            .select("image_id", "label", credit=credit / steps, weight=0.0)
            .filter(pl.col("credit") != 0)
            .collect(engine="in-memory")
            .pipe(_summed)
        )
    return _summed(pl.concat(parts))


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    """Totals by image and class, added in the rows' order, so that threads can't change the last digit."""
    grouped = rows.group_by("image_id", "label").agg("credit", "weight")
    return grouped.with_columns(pl.col("credit", "weight").list.sum())
