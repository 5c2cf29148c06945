"""Ultralytics' P and R, and the line with which its older versions end a curve, under weights."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_deteval.metrics.weighted import Values, Weights, weighted_sums

_CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHING = 101
"""How many neighbouring confidences the mean F1 is averaged over."""


def extensions(
    detections: pl.DataFrame, matched: pl.DataFrame, curves: int, steps: int
) -> Callable[[Weights, Values], Values]:
    """The AP that `trapezoid-extended` adds, by resample, curve and threshold, given the weighted objects."""
    tp, counted = (pl.col(name).cast(pl.Int64).sum() for name in ("tp", "counted"))
    by_step = [matched.filter(step=step) for step in range(steps)]
    all_counted = weighted_sums(detections, counted, curves)
    parts = [(weighted_sums(own, tp, curves), weighted_sums(own, counted, curves)) for own in by_step]

    def weigh(weights: Weights, objects: Values) -> Values:
        hits, taken = (np.stack([part[n](weights) for part in parts], axis=2) for n in (0, 1))
        precision = hits / np.maximum(hits + all_counted(weights)[:, :, None] - taken, 1)
        recall = hits / np.maximum(objects[:, :, None], 1)
        left = 100 - np.searchsorted(np.arange(101) * 0.01, recall)
        return np.asarray(precision / np.where(recall < 1, 1 - recall, 1) * left * (left + 1) / 200 / 100)

    return weigh


def _f1(curve: pl.DataFrame) -> Values:
    """One curve's F1 at each confidence. Precision and recall are interpolated linearly between scores."""
    hits, rising = curve["tp"].cum_sum().to_numpy(), -curve["score"].to_numpy()
    recall = np.interp(-_CONFIDENCES, rising, hits / curve["objects"][0], left=0)
    precision = np.interp(-_CONFIDENCES, rising, hits / np.arange(1, len(hits) + 1), left=1)
    return np.asarray(2 * precision * recall / (precision + recall + 1e-16))


def _best_confidence(rows: pl.DataFrame) -> float:
    """The first maximum of the smoothed mean F1 of a slice's curves. One with no detection has F1 0."""
    mean = np.sum([_f1(curve) for curve in rows.partition_by("curve")], axis=0) / rows["curves"][0]
    padded = np.pad(mean, _SMOOTHING // 2, mode="edge")
    return float(_CONFIDENCES[np.convolve(padded, np.ones(_SMOOTHING) / _SMOOTHING, "valid").argmax()])


def rates_at_best_f1(
    scored: pl.DataFrame, objects: pl.DataFrame, slices: pl.DataFrame
) -> Callable[[Weights, Values], dict[str, Values]]:
    """Each curve's precision and recall at the confidence where the mean F1 of its slice is best.

    `scored` are the true and false positives by curve and rank, and `slices` has each curve's `slice`. The
    confidence is chosen once, on the images as they are, so intervals are for the rates at that confidence.
    """
    rows = scored.join(objects.group_by("curve").len("objects"), on="curve", maintain_order="left").join(
        slices.select("curve", "slice", curves=pl.len().over("slice")), on="curve", maintain_order="left"
    )
    best = {own["slice"][0]: _best_confidence(own) for own in rows.partition_by("slice")}
    confidence = pl.col("slice").replace_strict(best, default=None, return_dtype=pl.Float64)
    score, above, tp = pl.col("score"), pl.col("above"), pl.col("tp")
    # The confidence lies a `share` of the way from the last score above it to the `next`.
    rows = (
        rows.with_columns(above=score >= confidence)
        .with_columns(next=~above & above.shift(fill_value=False).over("curve"))
        .with_columns(share=((score.shift() - confidence) / (score.shift() - score)))
        .filter(above | pl.col("next"))
    )
    share = pl.col("share").filter("next").sum()
    amounts = ((tp & above).sum(), above.sum(), tp.sum(), pl.len(), share, pl.col("next").sum())
    totals = [weighted_sums(rows, amount.cast(pl.Float64), slices.height) for amount in amounts]
    # Above a curve's best score, precision is 1. With no detection at all, it is 0.
    has_rows = np.isin(np.arange(slices.height), scored["curve"].unique().to_numpy())

    def weigh(weights: Weights, objects: Values) -> dict[str, Values]:
        hits, counted, next_hits, next_counted, shares, nexts = (total(weights) for total in totals)
        share = shares / np.maximum(nexts, 1)
        precision = np.where(counted > 0, hits / np.maximum(counted, 1), has_rows)
        precision += share * (next_hits / np.maximum(next_counted, 1) - precision)
        recall = (hits + share * (next_hits - hits)) / np.maximum(objects, 1)
        return {
            "precision at best F1": np.where(objects > 0, precision, np.nan),
            "recall at best F1": np.where(objects > 0, recall, np.nan),
        }

    return weigh
