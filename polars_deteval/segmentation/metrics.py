"""Pixel metrics as lazy queries. `sql/segmentation.sql` has the same steps.

`pixels` has `truth`, `predicted` (null where no class was predicted) and `pixels`. `categories` has
`category_id`, `label` and `excluded`. The columns named in `by` are kept as group keys.
"""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_deteval.core.boxes import divide

METRICS = ("mIoU", "PA", "MPA", "FWIoU", "Dice")
COUNTS = ("truth_pixels", "predicted_pixels", "correct_pixels")


def _ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return pl.when(denominator > 0).then(divide(numerator.cast(pl.Float64), denominator))


def confusion(pixels: pl.LazyFrame, by: Sequence[str] = ()) -> pl.LazyFrame:
    """A row per non-empty cell of each group's confusion matrix."""
    return pixels.group_by(*by, "truth", "predicted").agg(pl.col("pixels").sum())


def class_counts(pixels: pl.LazyFrame, by: Sequence[str] = ()) -> pl.LazyFrame:
    """A row per group and `category_id` seen in it, with its `COUNTS`."""
    count, nothing = pl.col("pixels"), pl.lit(0, pl.Int64)
    right = count * pl.col("truth").eq_missing(pl.col("predicted"))
    # Each cell counts once for its row and once for its column.
    rows = pixels.select(
        *by, category_id="truth", truth_pixels=count, predicted_pixels=nothing, correct_pixels=right
    )
    columns = pixels.drop_nulls("predicted").select(
        *by, category_id="predicted", truth_pixels=nothing, predicted_pixels=count, correct_pixels=nothing
    )
    return pl.concat([rows, columns]).group_by(*by, "category_id").agg(pl.col(COUNTS).sum())


def class_metrics(counts: pl.LazyFrame, categories: pl.LazyFrame) -> pl.LazyFrame:
    """`class_counts` with each class's `label`, `excluded`, `IoU`, `accuracy` and `Dice`."""
    truth, predicted, correct = map(pl.col, COUNTS)
    return counts.join(categories.select("category_id", "label", "excluded"), on="category_id").with_columns(
        IoU=_ratio(correct, truth + predicted - correct),
        accuracy=_ratio(correct, truth),
        Dice=_ratio(2 * correct, truth + predicted),
    )


def overall_metrics(classes: pl.LazyFrame, by: Sequence[str] = ()) -> pl.LazyFrame:
    """From `class_metrics`, a row per group: `pixels`, `classes` (those in mIoU) and `METRICS`."""
    included, truth = ~pl.col("excluded"), pl.col("truth_pixels")
    aggregates = {
        "pixels": truth.sum(),
        "classes": included.sum().cast(pl.Int64),
        "mIoU": pl.col("IoU").filter(included).mean(),
        "PA": _ratio(pl.col("correct_pixels").sum(), truth.sum()),
        "MPA": pl.col("accuracy").filter(included).mean(),
        "FWIoU": _ratio((truth * pl.col("IoU")).filter(included).sum(), truth.filter(included).sum()),
        "Dice": pl.col("Dice").filter(included).mean(),
    }
    # A fixed order of addition gives the same last digit on every run.
    ordered = classes.sort("category_id")
    return ordered.group_by(*by).agg(**aggregates) if by else ordered.select(**aggregates)
