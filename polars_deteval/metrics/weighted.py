"""AP and recall as functions of how often each image counts, computed on the matches that exist.

Matching is per image, so repeating an image changes no match: it only multiplies that image's true and false
positives. Arrays here have a row per resample. Frames have `image`, a column number in the weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import blake2b
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.metrics.curves import TRAPEZOIDS, recall_grid
from polars_deteval.metrics.froc import mean_sensitivity, scored_rows
from polars_deteval.metrics.ultralytics import extensions, rates_at_best_f1
from polars_deteval.protocols import Interpolation, Metric, Protocol
from polars_deteval.support.windows import run_starts

Weights = NDArray[np.int32]
Values = NDArray[np.float64]
Counts = NDArray[np.int64]
T = TypeVar("T", bound=np.generic)
_CACHED = 1 << 16  # entries of an array that stays in the processor's cache
_REMEMBERED = 1 << 21  # APs, of one set of curves


@dataclass(frozen=True)
class OnCurves:
    """The frames of `MatchRecords`, with a row for each `curve` that a row is on, and its `image`."""

    images: pl.DataFrame
    objects: pl.DataFrame
    detections: pl.DataFrame
    """Only those that are counted."""
    matched: pl.DataFrame
    places: Callable[[], pl.DataFrame]
    """Gives each hit's `rank` with its `place` in its image and class, which few metrics need."""
    steps: int
    """How many thresholds there are."""
    slices: pl.DataFrame
    """The `slice` of each `curve`."""
    interpolation: Interpolation
    is_shared: bool = False
    """Whether several summaries rest on these curves, and so are likely to draw the same resamples."""

    @cached_property
    def areas(self) -> Callable[[Weights, Values], Values]:
        areas = _Areas(self, self.slices.height, self.interpolation)
        return _remembered(areas) if self.is_shared else areas

    @cached_property
    def placed_hits(self) -> pl.DataFrame:
        return self.matched.filter("tp").join(self.places(), on="rank")


def _remembered(areas: Callable[[Weights, Values], Values]) -> Callable[[Weights, Values], Values]:
    """Keeps the answers for the first weights that it is given. The weights determine the objects."""
    known: dict[bytes, Values] = {}

    def remembering(weights: Weights, objects: Values) -> Values:
        key = blake2b(weights.tobytes()).digest()
        if key in known:
            return known[key]
        values = areas(weights, objects)
        if values.size + sum(kept.size for kept in list(known.values())) <= _REMEMBERED:
            known[key] = values
        return values

    return remembering


def _indices(column: pl.Series) -> NDArray[np.intp]:
    return column.to_numpy().astype(np.intp)


def _ordered_by(first: str, second: str) -> pl.Expr:
    """Two columns of 32-bit numbers as one key, which sorts and joins faster."""
    return pl.col(first).cast(pl.Int64) * (1 << 32) + pl.col(second)


def ratio(numerator: Values, denominator: Values) -> Values:
    """NaN where the denominator is 0."""
    out = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    np.divide(numerator, denominator, out=out, where=denominator != 0)
    return out


def in_batches(function: Callable[[Weights], Values], entries: int) -> Callable[[Weights], Values]:
    """The function applied to a few resamples at a time, given how many entries it holds for each."""
    step = max(_CACHED // max(entries, 1), 1)
    return lambda weights: np.concatenate(
        [function(weights[i : i + step]) for i in range(0, len(weights), step)]
    )


def weighted_sums(rows: pl.DataFrame, amount: pl.Expr, curves: int) -> Callable[[Weights], Values]:
    """The total of an aggregate `amount` for each `curve`."""
    rows = rows.group_by("curve", "image").agg(amount=amount).sort(_ordered_by("curve", "image"))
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


def _running(packed: Counts, images: NDArray[np.intp], signs: Counts | None = None) -> Counts:
    """The summed weight of the first 0, 1, 2, ... of these images."""
    totals = np.empty((len(packed), len(images) + 1), np.int64)
    totals[:, 0] = 0
    for weights, row in zip(packed, totals[:, 1:], strict=True):
        weights.take(images, out=row, mode="wrap")  # the default mode goes through a buffer
    if signs is not None:
        totals[:, 1:] *= signs
    return np.cumsum(totals, axis=1, out=totals)


class _Areas:
    """Each curve's AP at each threshold. A *lane* is a curve at a threshold.

    Precision only rises between false positives, so a streak of hits makes one *point*, at its last hit.
    """

    def __init__(self, records: OnCurves, curves: int, interpolation: Interpolation) -> None:
        self._shape, self._interpolation = (curves, records.steps), interpolation
        rank, counted, tp, lane, odd = map(pl.col, ("rank", "counted", "tp", "lane", "odd"))
        # Nothing after a curve's last true positive changes its area.
        lasts = records.matched.filter(tp).group_by("curve").agg(rank.max())
        last = pl.zeros(curves, pl.Int64, eager=True).scatter(lasts["curve"], lasts["rank"])
        matters, key = rank <= pl.lit(last).gather(pl.col("curve")), _ordered_by("curve", "rank")
        ranked = (
            records.detections.select("curve", "rank", "image")
            .filter(matters)
            .select("image", key=key)
            .sort("key")
        )
        keys = ranked["key"].to_numpy()
        # All thresholds share one running count of detections. A lane corrects it by the few matches that it
        # gets wrong: less one for a counted detection that is absorbed, plus one for an uncounted hit.
        matched = (
            records.matched.select("curve", "rank", "counted", "image", "step", "tp")
            .filter(matters & (tp | counted))
            .with_columns(lane=pl.col("curve").cast(pl.Int64) * records.steps + pl.col("step"))
            .sort(_ordered_by("lane", "rank"))
        )
        seen = np.searchsorted(keys, matched.select(key).to_series().to_numpy(), side="right")
        matched = (
            matched.with_columns(seen=seen)
            .with_columns(odd=tp != counted, sign=tp.cast(pl.Int64) - counted)
            .with_columns(odds=odd.cum_sum(), fp=pl.col("seen") + (pl.col("sign") - tp).cum_sum())
            .with_columns(odds_from=((pl.col("odds") - odd) * run_starts(lane)).cum_max())
        )
        hits, odds = matched.filter(tp), matched.filter(odd)
        ends = lane.ne_missing(lane.shift(-1)) | pl.col("fp").ne_missing(pl.col("fp").shift(-1))
        points = hits.with_row_index("hits", offset=1).filter(ends)
        firsts = points.with_row_index("start").filter(run_starts(lane))
        self._hit, self._counted, self._odd = (_indices(rows["image"]) for rows in (hits, ranked, odds))
        self._sign = odds["sign"].to_numpy()
        self._hits, self._seen, self._odds = (_indices(points[name]) for name in ("hits", "seen", "odds"))
        self._lane, self._start, self._odds_from = (
            _indices(firsts[name]) for name in ("lane", "start", "odds_from")
        )
        curve_starts = np.searchsorted(keys, np.arange(curves + 1) << 32)
        self._seen_from = curve_starts[self._lane // records.steps]
        self._hits_from = np.append(0, self._hits)[self._start]
        self._length = np.diff(self._start, append=points.height)
        self._longest = int(
            np.diff(curve_starts).max(initial=0) + np.bincount(_indices(hits["lane"])).max(initial=1)
        )
        # In fixed point under a falling lane number, one backward running maximum restarts at each lane.
        self._bits = 61 - firsts.height.bit_length()
        self._lifts = self._spread(-np.arange(firsts.height) << (self._bits + 1))

    def _spread(self, by_lane: NDArray[T]) -> NDArray[T]:
        return np.repeat(by_lane, self._length, axis=-1)

    def _counts(self, packed: Counts) -> tuple[Counts, Counts]:
        """The weight of a lane's hits, and of all its counted detections, up to each point."""
        hits, counted = _running(packed, self._hit), _running(packed, self._counted)
        odd = _running(packed, self._odd, self._sign)
        tp, seen = hits.take(self._hits, axis=1), counted.take(self._seen, axis=1)
        tp -= self._spread(hits[:, self._hits_from])
        seen += odd.take(self._odds, axis=1)
        seen -= self._spread(counted[:, self._seen_from] + odd[:, self._odds_from])
        return tp, seen

    def _rises(self, totals: NDArray[T]) -> NDArray[T]:
        """What each point adds to a total that starts afresh in each lane."""
        rises = np.empty_like(totals)
        np.subtract(totals[:, 1:], totals[:, :-1], out=rises[:, 1:])
        rises[:, self._start] = totals[:, self._start]
        return rises

    def _envelope(self, tp: Values, seen: Counts) -> Values:
        """In units of 2 ** -`_bits`."""
        precision = tp / np.maximum(seen, 1)
        precision *= 2.0**self._bits
        fixed = precision.astype(np.int64)
        fixed += self._lifts
        np.maximum.accumulate(fixed[:, ::-1], axis=1, out=fixed[:, ::-1])
        fixed -= self._lifts
        return fixed.astype(float)

    def _lane_areas(self, tp: Counts, seen: Counts, objects: Values) -> Values:
        total, grid = (
            np.maximum(objects[:, self._lane // self._shape[1]], 1),
            recall_grid(self._interpolation),
        )
        if self._interpolation == "raw":
            # The precisions along a streak add up to a difference of harmonic numbers.
            harmonic, streak = np.append(0, np.cumsum(1 / np.arange(1, seen.max() + 1))), self._rises(tp)
            areas = streak - (seen - tp) * (harmonic[seen] - harmonic[seen - streak])
            return np.asarray(np.add.reduceat(areas, self._start, axis=1) / total)
        samples = tp.astype(float)
        areas = self._envelope(samples, seen)
        if grid is not None:  # as `curves.samples_upto`
            recall, total = samples / self._spread(total), np.array(len(grid))
            np.rint(np.multiply(recall, len(grid) - 1, out=samples), out=samples)
            if self._interpolation in TRAPEZOIDS:
                samples, total = np.maximum(samples + (samples * grid[1] < recall) - 0.5, 0), total - 1
            else:
                samples += samples * grid[1] <= recall
        areas *= self._rises(samples)
        return np.asarray(np.add.reduceat(areas, self._start, axis=1) / (total * 2.0**self._bits))

    def __call__(self, weights: Weights, objects: Values) -> Values:
        """Resamples × curves × thresholds, given each curve's weighted `objects`.

        Counting only adds and subtracts, so several resamples go through it as fields of one 64-bit word.
        Carries cancel, since each final count fits its field.
        """
        width = (int(weights.max(initial=1)) * self._longest).bit_length()
        fields, values = 63 // width, np.zeros((len(weights), self._shape[0] * self._shape[1]))
        step = fields * max(_CACHED // max(len(self._hit), len(self._counted), weights.shape[1]), 1)
        for start in range(0, len(weights) if len(self._lane) else 0, step):
            own = [
                slice(start + field, start + step, fields)
                for field in range(min(fields, len(weights) - start))
            ]
            packed = np.zeros(weights[own[0]].shape, np.int64)
            for field, rows in enumerate(own):
                packed[: len(weights[rows])] += weights[rows].astype(np.int64) << field * width
            counts = self._counts(packed)
            for field, rows in enumerate(own):
                tp, seen = (
                    words[: len(weights[rows])] >> field * width & (1 << width) - 1 for words in counts
                )
                values[rows, self._lane] = self._lane_areas(tp, seen, objects[rows])
        return np.where(objects[:, :, None] > 0, values.reshape(len(weights), *self._shape), np.nan)


def curve_metrics(
    records: OnCurves, curves: int, metrics: list[Metric], protocol: Protocol
) -> Callable[[Weights], Values]:
    """Resamples × curves × metrics, for metrics of one size range."""
    rows = pl.len().cast(pl.Int64)
    count, steps = weighted_sums(records.objects, rows, curves), records.steps
    has_areas = any(metric.kind == "precision" for metric in metrics)
    areas = records.areas if has_areas else None

    sums, extension = partial(weighted_sums, curves=curves), None
    if has_areas and protocol.interpolation == "trapezoid-extended":
        extension = extensions(records.detections, records.matched, steps, sums)

    def formula(metric: Metric) -> Callable[[Weights, Values, Values], Values]:
        """The metric as a function of the weights, the weighted objects and the APs by threshold."""
        step = protocol.iou_thresholds.index(metric.iou_threshold) if metric.iou_threshold else None
        if metric.kind == "recall":
            matched = records.matched if metric.top is None else records.placed_hits
            found = pl.col("tp") & (metric.top is None or pl.col("place") <= metric.top)
            found &= step is None or pl.col("step") == step
            hits = weighted_sums(matched, found.sum().cast(pl.Int64), curves)
            return lambda weights, objects, _: ratio(hits(weights), objects * (steps if step is None else 1))
        if metric.kind.endswith("at best F1"):
            scored = scored_rows(records.detections, records.matched.filter(step=step or 0))
            rates = rates_at_best_f1(scored, records.objects, records.slices, sums)
            return lambda weights, objects, _: rates(weights, objects)[metric.kind]
        if metric.kind == "froc":
            matched = records.matched.filter(step=step or 0)
            sensitivity = mean_sensitivity(records.detections, matched, curves, metric.fp_rates)
            images = weighted_sums(records.images, rows, curves)
            return lambda weights, objects, _: sensitivity(weights, objects, images(weights))
        if step is None:
            return lambda _, __, by_threshold: np.asarray(by_threshold.mean(axis=2))
        return lambda _, __, by_threshold: by_threshold[:, :, step]

    formulas = [formula(metric) for metric in metrics]

    def weigh(weights: Weights) -> Values:
        objects = count(weights)
        by_threshold = np.empty(0) if areas is None else areas(weights, objects)
        if extension is not None:
            by_threshold = by_threshold + extension(weights, objects)
        return np.stack([value(weights, objects, by_threshold) for value in formulas], axis=2)

    return in_batches(weigh, curves * records.steps // 32)


def class_means(values: Values, starts: NDArray[np.intp]) -> Values:
    """The mean of the defined values in each stretch of curves."""
    defined = ~np.isnan(values)
    totals = np.add.reduceat(np.where(defined, values, 0.0), starts, axis=1)
    return ratio(totals, np.add.reduceat(defined.astype(float), starts, axis=1))
