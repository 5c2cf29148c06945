"""Class against class, for detections."""

import polars as pl

from polars_deteval.matching.records import MatchRecords


def confused_pairs(records: MatchRecords) -> pl.DataFrame:
    """The `detection_id`, `label`, `annotation_id` and `true_label` of each object taken for another class.

    A false positive points at the unmatched object of another class that it overlaps most, if that reaches
    the threshold, and each object goes to the best-ranked one that points at it.
    """
    return (
        records.false_positive_pairs(("fn",), records.cutoff)
        .remove("own")
        .join(records.ranking, on="detection_id")
        .filter(pl.col("rank") == pl.col("rank").min().over("annotation_id"))
        .select("detection_id", "label", "annotation_id", "true_label")
    )


def confusion(records: MatchRecords) -> pl.DataFrame:
    """A row per non-empty cell: `truth`, `predicted` and `count`, with null for the background.

    Hits are on the diagonal. Every counted object, and every counted detection, is in exactly one cell.
    """
    confused = confused_pairs(records).lazy()
    missed = records.rows_with("annotations", "fn").join(confused, on="annotation_id", how="anti")
    unexplained = records.rows_with("detections", "fp").join(confused, on="detection_id", how="anti")
    cells = [
        records.rows_with("annotations", "tp").select(truth="label", predicted="label"),
        confused.select(truth="true_label", predicted="label"),
        missed.select(truth="label"),
        unexplained.select(predicted="label"),
    ]
    return (
        pl.concat(cells, how="diagonal")
        .group_by("truth", "predicted")
        .agg(count=pl.len().cast(pl.Int64))
        .sort("truth", "predicted", nulls_last=True)
        .collect()
    )
