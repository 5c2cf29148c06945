"""Precision, recall and their kin, from counts of true and false positives."""

from typing import Any

import polars as pl

from polars_deteval.support.expressions import divide

RATES = ("precision", "recall", "F1", "fp_per_image")


def fractions(tp: Any, fp: Any, objects: Any, images: Any) -> dict[str, tuple[Any, Any]]:
    """The numerator and the denominator of each of `RATES`. The counts are expressions or arrays."""
    return {
        "precision": (tp, tp + fp),
        "recall": (tp, objects),
        "F1": (2 * tp, tp + fp + objects),
        "fp_per_image": (fp, images),
    }


def rates(tp: pl.Expr, fp: pl.Expr, objects: pl.Expr, images: pl.Expr | None = None) -> dict[str, pl.Expr]:
    """`RATES` by name, null where the denominator is 0. Without `images`, there is no `fp_per_image`."""
    return {
        name: divide(numerator, denominator).fill_nan(None)
        for name, (numerator, denominator) in fractions(tp, fp, objects, images).items()
        if denominator is not None
    }
