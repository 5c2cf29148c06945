"""Pixel metrics as lazy queries. `sql/segmentation.sql` has the same steps.

`pixels` has `truth`, `predicted` (null where no class was predicted) and `pixels`. `categories` has
`category_id`, `label` and `excluded`. The columns named in `by` are kept as group keys.
"""

from collections.abc import Sequence

import polars as pl

from polars_deteval.support.expressions import divide

METRICS = ("mIoU", "PA", "MPA", "FWIoU", "Dice")
COUNTS = ("truth_pixels", "predicted_pixels", "correct_pixels")


def _ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return pl.when(denominator > 0).then(divide(numerator.cast(pl.Float64), denominator))


def _exact_sum(values: pl.Expr) -> pl.Expr:
    """A sum in fixed point. Integers add alike in any order, so the last digit is the same on every run."""
    return (values * 2.0**64).cast(pl.Int128).sum().cast(pl.Float64) * 2.0**-64


def _mean(values: pl.Expr) -> pl.Expr:
    return _ratio(_exact_sum(values), values.count())


def confusion(pixels: pl.LazyFrame, by: Sequence[str] = ()) -> pl.LazyFrame:
    """A row per non-empty cell of each group's confusion matrix."""
    return pixels.group_by(*by, "truth", "predicted").agg(pl.col("pixels").sum())


def class_counts(pixels: pl.LazyFrame, by: Sequence[str] = ()) -> pl.LazyFrame:
    """A row per group and `category_id` seen in it, with its `COUNTS`."""
    count, nothing = pl.col("pixels"), pl.lit(0, pl.Int64)
    correct = pl.when(pl.col("truth") == pl.col("predicted")).then(count).otherwise(nothing)
    # Each cell counts once for its row and once for its column.
    rows = pixels.select(
        *by, category_id="truth", truth_pixels=count, predicted_pixels=nothing, correct_pixels=correct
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
    counted = pl.col("truth_pixels").sum()
    truth, iou, accuracy, dice = (
        pl.when(~pl.col("excluded")).then(name) for name in ("truth_pixels", "IoU", "accuracy", "Dice")
    )
    aggregates = {
        "pixels": counted,
        "classes": iou.count().cast(pl.Int64),
        "mIoU": _mean(iou),
        "PA": _ratio(pl.col("correct_pixels").sum(), counted),
        "MPA": _mean(accuracy),
        "FWIoU": _ratio(_exact_sum(truth * iou), truth.sum()),
        "Dice": _mean(dice),
    }
    return classes.group_by(*by).agg(**aggregates) if by else classes.select(**aggregates)
