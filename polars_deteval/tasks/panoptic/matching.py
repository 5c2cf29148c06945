"""Matches segments. Those of one side never overlap, so an IoU above 0.5 leaves no choice to make."""

import polars as pl

from polars_deteval.support.expressions import divide

VOID = 0
MATCH_COLUMNS = ("image_id", "label", "detection_id", "annotation_id", "iou", "outcome")


def segment_pairs(annotations: pl.DataFrame, detections: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
    """A row per predicted segment and true one that share `pixels`, with their `iou` and both labels.

    `annotation_id` is null for the pixels on void, which are left out of the union.
    """
    truth = annotations.select(
        "image_id", "annotation_id", "iscrowd", truth="segment_id", true_label="label", true_area="area"
    )
    predicted = detections.select("image_id", "detection_id", "label", "area", predicted="segment_id")
    shared, on_void = pl.col("pixels"), pl.col("truth") == VOID
    union = pl.col("area") + pl.col("true_area") - shared - (shared * on_void).sum().over("detection_id")
    return (
        cells.join(predicted, on=["image_id", "predicted"], maintain_order="left")
        .join(truth, on=["image_id", "truth"], how="left", maintain_order="left")
        .with_columns(iou=divide(shared, union), on_void=on_void)
    )


def overlaps_enough() -> pl.Expr:
    """Whether a row of `segment_pairs` would be a match, if the classes agreed."""
    return ~pl.col("iscrowd") & (pl.col("iou") > 0.5)


def match_segments(annotations: pl.DataFrame, detections: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """`matches`: a row per predicted segment, then one per missed segment that is no crowd."""
    same_class = pl.col("label") == pl.col("true_label")
    hits = pairs.filter(overlaps_enough(), same_class).select("detection_id", "annotation_id", "iou")
    forgiven = (
        pairs.filter(pl.col("on_void") | (pl.col("iscrowd") & same_class))
        .group_by("detection_id")
        .agg(forgiven=pl.col("pixels").sum())
    )
    outcome = (
        pl.when(pl.col("annotation_id").is_not_null())
        .then(pl.lit("tp"))
        .when(2 * pl.col("forgiven") > pl.col("area"))
        .then(pl.lit("ignored"))
        .otherwise(pl.lit("fp"))
    )
    predicted = (
        detections.join(hits, on="detection_id", how="left", maintain_order="left")
        .join(forgiven, on="detection_id", how="left", maintain_order="left")
        .with_columns(outcome=outcome)
    )
    missed = annotations.remove("iscrowd").join(hits, on="annotation_id", how="anti", maintain_order="left")
    misses = missed.select("image_id", "label", "annotation_id", outcome=pl.lit("fn"))
    return pl.concat([predicted.select(MATCH_COLUMNS), misses], how="diagonal")
