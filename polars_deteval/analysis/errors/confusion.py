"""Class against class, for detections."""

import polars as pl

from polars_deteval.matching.records import MatchRecords


def confusion_cases(records: MatchRecords) -> pl.LazyFrame:
    """A row for each thing that `confusion` counts: its two ids, its `truth` and its `predicted`.

    Hits are on the diagonal. A false positive points at the unmatched object of another class that it
    overlaps most, if that reaches the threshold, and each object goes to the best-ranked one that points at
    it. So every counted object, and every counted detection, is in exactly one cell.
    """
    matches = records.matches.lazy()
    confused = (
        records.false_positive_pairs(("fn",), records.cutoff)
        .lazy()
        .filter(pl.col("label") != pl.col("true_label"))
        .unique("detection_id", keep="first")
        .join(matches.select("detection_id", "rank"), on="detection_id")
        .filter(pl.col("rank") == pl.col("rank").min().over("annotation_id"))
    )
    missed = matches.filter(outcome="fn").join(confused, on="annotation_id", how="anti")
    unexplained = matches.filter(outcome="fp").join(confused, on="detection_id", how="anti")
    cases = [
        matches.filter(outcome="tp").select(
            "detection_id", "annotation_id", truth="label", predicted="label"
        ),
        confused.select("detection_id", "annotation_id", truth="true_label", predicted="label"),
        missed.select("annotation_id", truth="label"),
        unexplained.select("detection_id", predicted="label"),
    ]
    return pl.concat(cases, how="diagonal")


def confusion(records: MatchRecords) -> pl.DataFrame:
    """A row per non-empty cell: `truth`, `predicted` and `count`, with null for the background."""
    cells = confusion_cases(records).group_by("truth", "predicted").agg(count=pl.len().cast(pl.Int64))
    return cells.sort("truth", "predicted", nulls_last=True).collect()
