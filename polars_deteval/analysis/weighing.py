"""AP and recall as functions of how often each image counts, computed on the matches that exist.

Matching is per image, so repeating an image changes no match: it only multiplies that image's true and false
positives. Arrays here have a row per resample. Frames have `image`, a column number in the weights.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.records import Records
from polars_deteval.core.curves import recall_grid
from polars_deteval.core.runs import run_starts
from polars_deteval.protocols import Interpolation, Metric, Protocol

Weights = NDArray[np.int32]
Values = NDArray[np.float64]
_CACHED = 1 << 16  # entries of an array that stays in the processor's cache


def _indices(column: pl.Series) -> NDArray[np.intp]:
    return column.to_numpy().astype(np.intp)


def ratio(numerator: Values, denominator: Values) -> Values:
    """NaN where the denominator is 0."""
    out = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    return np.divide(numerator, denominator, out=out, where=denominator != 0)


def in_batches(function: Callable[[Weights], Values], entries: int) -> Callable[[Weights], Values]:
    """The function applied to a few resamples at a time, given how many entries it holds for each."""
    step = max(_CACHED // max(entries, 1), 1)
    return lambda weights: np.concatenate(
        [function(weights[i : i + step]) for i in range(0, len(weights), step)]
    )


def weighted_sums(rows: pl.DataFrame, amount: pl.Expr, curves: int) -> Callable[[Weights], Values]:
    """The total of an aggregate `amount` for each `curve`."""
    rows = rows.group_by("curve", "image").agg(amount=amount).sort("curve", "image")
    starts = _indices(rows["curve"].is_first_distinct().arg_true())
    curve, image, amounts = (
        _indices(rows["curve"])[starts],
        _indices(rows["image"]),
        rows["amount"].to_numpy(),
    )

    def sums(weights: Weights) -> Values:
        totals = np.zeros((len(weights), curves))
        totals[:, curve] = np.add.reduceat(weights.take(image, axis=1) * amounts, starts, axis=1)
        return totals

    return in_batches(sums, rows.height)


def _running(weights: Weights) -> Weights:
    """The sum of the first 0, 1, 2, ... entries."""
    totals = np.zeros((len(weights), weights.shape[1] + 1), np.int32)
    np.cumsum(weights, axis=1, out=totals[:, 1:])
    return totals


class _Areas:
    """Each curve's AP at each threshold. A *lane* is a curve at a threshold; `tp` rows are by lane and rank."""

    def __init__(self, records: Records, curves: int, interpolation: Interpolation) -> None:
        self._shape, self._interpolation = (curves, records.steps), interpolation
        rank, counted, tp, lane = pl.col("rank"), pl.col("counted"), pl.col("tp"), pl.col("lane")
        # Nothing after a curve's last true positive changes its area.
        last = records.claims.filter(tp).group_by("curve").agg(last=rank.max())
        ranked = (
            records.detections.join(last, on="curve")
            .filter(rank <= pl.col("last"))
            .sort("curve", "rank")
            .with_columns(seen=counted.cum_sum())
            .with_columns(seen_from=((pl.col("seen") - counted) * run_starts(pl.col("curve"))).cum_max())
        )
        # All thresholds share one running count of detections. A lane corrects it by the few claims that it
        # gets wrong: less one for a counted detection that is absorbed, plus one for an uncounted hit.
        claims = (
            records.claims.filter(tp | counted)
            .join(ranked.select("curve", "rank", "seen", "seen_from"), on=["curve", "rank"])
            .with_columns(
                lane=pl.col("curve").cast(pl.Int64) * records.steps + pl.col("step"), odd=tp != counted
            )
            .sort("lane", "rank")
            .with_columns(odds=pl.col("odd").cum_sum())
            .with_columns(odds_from=((pl.col("odds") - pl.col("odd")) * run_starts(lane)).cum_max())
        )
        hits, odd = claims.filter(tp), claims.filter("odd")
        firsts = hits.with_row_index("start").filter(run_starts(lane))
        self._counted, self._odd = _indices(ranked.filter(counted)["image"]), _indices(odd["image"])
        self._sign = np.where(odd["tp"].to_numpy(), 1, -1).astype(np.int32)
        self._image, self._seen, self._odds = (_indices(hits[name]) for name in ("image", "seen", "odds"))
        self._lane, self._start, self._seen_from, self._odds_from = (
            _indices(firsts[name]) for name in ("lane", "start", "seen_from", "odds_from")
        )
        self._length = np.diff(self._start, append=hits.height)
        # In fixed point under a falling lane number, one backward running maximum restarts at each lane.
        self._bits = 61 - firsts.height.bit_length()
        self._lifts = self._spread(-np.arange(firsts.height) << (self._bits + 1))
        self.entries = max(hits.height, len(self._counted) // 4, curves * records.steps)

    def _spread(self, by_lane: NDArray[np.generic]) -> NDArray[np.int64]:
        return np.repeat(by_lane, self._length, axis=-1)  # type: ignore[return-value]

    def _envelope(self, tp: Weights, seen: Weights) -> NDArray[np.int64]:
        fixed = (tp / np.maximum(seen, 1) * 2.0**self._bits).astype(np.int64) + self._lifts
        return np.maximum.accumulate(fixed[:, ::-1], axis=1)[:, ::-1] - self._lifts

    def __call__(self, weights: Weights, objects: Values) -> Values:
        """Resamples × curves × thresholds, given each curve's weighted `objects`."""
        copies = weights.take(self._image, axis=1)
        hits, counted = _running(copies), _running(weights.take(self._counted, axis=1))
        odd = _running(weights.take(self._odd, axis=1) * self._sign)
        tp = hits[:, 1:] - self._spread(hits[:, self._start])
        seen = counted.take(self._seen, axis=1) + odd.take(self._odds, axis=1)
        seen -= self._spread(counted[:, self._seen_from] + odd[:, self._odds_from])
        total, grid = (
            np.maximum(objects[:, self._lane // self._shape[1]], 1),
            recall_grid(self._interpolation),
        )
        if self._interpolation == "raw":
            # The precisions at a hit's copies add up to a difference of harmonic numbers.
            harmonic = np.append(0, np.cumsum(1 / np.arange(1, seen.max(initial=0) + 1)))
            areas = copies - (seen - tp) * (harmonic[seen] - harmonic[seen - copies])
        elif grid is None:
            areas, total = self._envelope(tp, seen) * copies.astype(float), total * 2.0**self._bits
        else:
            recall = tp / self._spread(total)
            upto = np.rint(recall * (len(grid) - 1))
            upto += upto * grid[1] <= recall  # as `curves.samples_upto`
            samples = np.diff(upto, axis=1, prepend=0.0)
            samples[:, self._start] = upto[:, self._start]
            areas, total = self._envelope(tp, seen) * samples, np.array(len(grid) * 2.0**self._bits)
        values = np.zeros((len(weights), self._shape[0] * self._shape[1]))
        values[:, self._lane] = np.add.reduceat(areas, self._start, axis=1) / total
        return np.where(objects[:, :, None] > 0, values.reshape(len(weights), *self._shape), np.nan)


def curve_metrics(
    records: Records, curves: int, metrics: list[Metric], protocol: Protocol
) -> Callable[[Weights], Values]:
    """Resamples × curves × metrics, for metrics of one size range. The records have `curve` and `image`."""
    count = weighted_sums(records.objects, pl.len().cast(pl.Int64), curves)
    areas, recalls = _Areas(records, curves, protocol.interpolation), {}
    for metric in metrics:
        if metric.kind == "recall":
            found = pl.col("tp") & (metric.top is None or pl.col("place") <= metric.top)
            recalls[metric] = weighted_sums(records.claims, found.sum().cast(pl.Int64), curves)

    def weigh(weights: Weights) -> Values:
        objects = count(weights)
        by_threshold = areas(weights, objects)

        def value(metric: Metric) -> Values:
            if metric in recalls:
                return ratio(recalls[metric](weights), objects * records.steps)
            if metric.iou_threshold is None:
                return np.asarray(by_threshold.mean(axis=2))
            return by_threshold[:, :, protocol.iou_thresholds.index(metric.iou_threshold)]

        return np.stack([value(metric) for metric in metrics], axis=2)

    return in_batches(weigh, areas.entries)


def class_means(values: Values, starts: NDArray[np.intp]) -> Values:
    """The mean of the defined values in each stretch of curves."""
    defined = ~np.isnan(values)
    totals = np.add.reduceat(np.where(defined, values, 0.0), starts, axis=1)
    return ratio(totals, np.add.reduceat(defined.astype(float), starts, axis=1))
