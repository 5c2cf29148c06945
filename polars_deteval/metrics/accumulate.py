"""From matches to metrics, for many curves at once, without building `matches`.

AP needs only the true positives, and how many counted detections are ranked before each. Every frame here has
`curve`, a number for the rows that are scored together: a class, say, or a class within a slice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import polars as pl

from polars_deteval.matching.lanes import Lanes, has_bit, word
from polars_deteval.matching.marks import is_counted
from polars_deteval.metrics.curves import curve_areas
from polars_deteval.protocols import Interpolation, MetricSpec, Protocol, metrics_of, size_ranges
from polars_deteval.support.expressions import divide
from polars_deteval.support.windows import count_in_run, place_in_run, run_starts

_ROWS_AT_ONCE = 2_000_000
"""Matches are repeated for as many thresholds at a time as keep them under this."""


@dataclass(frozen=True)
class Curves:
    """Which curves are wanted: one for each class or one for all, in each slice of the images or overall."""

    classes: int | None
    """How many classes there are; None to pool them."""
    slices: pl.DataFrame | None
    """A row per `image` number and `slice`, with the slices numbered from 1 in `nth`."""

    @classmethod
    def of(cls, classes: int | None, image_ids: pl.Series, image_slices: pl.DataFrame | None) -> Curves:
        """`image_ids` are in the order of their numbers."""
        if image_slices is None:
            return cls(classes, None)
        slices = image_slices.join(image_ids.to_frame().with_row_index("image"), on="image_id")
        return cls(classes, slices.select("image", "slice", nth=pl.col("slice").rank("dense").cast(pl.Int64)))

    def _assign(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Numbered rows in their order, once for each `curve` that they are on."""
        curve = pl.lit(0, pl.Int64) if self.classes is None else pl.col("class").cast(pl.Int64)
        if self.slices is None:
            return rows.with_columns(curve=curve)
        rows = rows.join(self.slices.lazy(), on="image", maintain_order="left")
        return rows.with_columns(curve=curve + pl.col("nth") * (self.classes or 1))

    def counted(self, objects: pl.DataFrame, protocol: Protocol) -> pl.DataFrame:
        """A row per `curve` with something to find: its `slice` and `label`, and its objects in each size."""
        keys = [key for key, own in (("slice", self.slices), ("label", self.classes)) if own is not None]
        counts = {size: is_counted(protocol, size).sum() for size in size_ranges(protocol)}
        curves = self._assign(objects.lazy()).group_by("curve").agg(*map(pl.first, keys), **counts)
        return curves.filter(pl.col("all") > 0).sort("curve").collect(engine="in-memory")

    def cumulative_counts(self, detections: pl.DataFrame, protocol: Protocol) -> CumulativeCounts:
        """The `kept` ranked detections, which have `place` and a flag `in_<size>`, along each curve."""
        row = pl.col("by_rank").filter(pl.col("kept").gather(pl.col("by_rank")))
        by_rank = detections.lazy().select(pl.col("image", "class").gather(row), row=row)
        # Grouping keeps each curve's rows in order, and is quicker than sorting by curve.
        curves = self._assign(by_rank).group_by("curve").agg("row").sort("curve").collect(engine="in-memory")
        rows, length = curves["row"].explode(), pl.col("row").list.len()
        flags = detections.select(**{size: f"in_{size}" for size in size_ranges(protocol)})[rows]
        counts = pl.concat([flags.clear(1).fill_null(False), flags], rechunk=True)
        spans = curves.select("curve", start=length.cum_sum() - length, end=length.cum_sum())
        return CumulativeCounts(detections, rows, spans, counts.select(pl.all().cum_sum()))


@dataclass(frozen=True)
class CumulativeCounts:
    """The detections of every curve in one list, by curve and then by rank, with running counts of them."""

    detections: pl.DataFrame
    rows: pl.Series
    """The row of `detections` at each position."""
    spans: pl.DataFrame
    """Each `curve` with its `start` and `end`."""
    counts: pl.DataFrame
    """How many positions before each are in each size range. One running count serves all curves."""

    def totals(self) -> pl.DataFrame:
        """Each `curve` with its number of detections in each size range."""
        return self.spans.select("curve").hstack(
            self.counts[self.spans["end"]] - self.counts[self.spans["start"]]
        )

    def at_matches(self, matched: pl.DataFrame) -> pl.DataFrame:
        """Matches by curve and rank, with their detection's `place` and `in_<size>`.

        `seen_<size>` counts the curve's detections in that range, up to the match's own.
        """
        at = self.detections["rank"].is_in(matched["rank"].implode()).gather(self.rows).arg_true()
        spans = self.spans[self.spans["start"].search_sorted(at, "right") - 1]
        seen = (self.counts[at + 1] - self.counts[spans["start"]]).select(pl.all().name.prefix("seen_"))
        return (
            self.detections.select("rank", "place", "^in_.*$")[self.rows.gather(at)]
            .hstack([spans["curve"], *seen])
            .join(matched.select("rank", "hit", "absorbed"), on="rank", maintain_order="left")
            .drop("rank")
        )


def precision_areas(
    matched: pl.LazyFrame, objects: pl.LazyFrame, steps: pl.DataFrame, size: str, interpolation: Interpolation
) -> pl.LazyFrame:
    """`AP` in one size range, for each `curve` and `iou_threshold` that has a true positive.

    `matched` is from `CumulativeCounts.at_matches`, `objects` from `Curves.counted`, and `steps` are rows of
    `Lanes.table`. For `trapezoid-extended`, `objects` also has each curve's detections, as `total_<size>`.
    """
    in_range = pl.col(f"in_{size}")
    is_extended = interpolation == "trapezoid-extended"
    total = pl.col(f"total_{size}") if is_extended else pl.lit(0)
    # A match matters where it is a hit, or where it keeps a detection in range from being a false positive.
    relevant = (
        matched.with_columns(
            matters=(pl.col("hit") | pl.col("absorbed") * in_range) & word(sum(steps["bit"]))
        )
        .filter(pl.col("matters") != 0)
        .join(objects.select("curve", size, total=total), on="curve", maintain_order="left")
    )
    key = pl.col("key")
    # Precision rises along hits with no false positive between, so the envelope needs only the last of them.
    is_peak = key.ne_missing(key.shift(-1)) | pl.col("fp").ne_missing(pl.col("fp").shift(-1))
    in_order = (
        steps.lazy()
        .join(relevant, how="cross", maintain_order="left_right")
        .filter(has_bit("matters"))
        .with_columns(key=pl.col("step").cast(pl.Int64) * 2**56 + pl.col("curve"))
        .with_columns(fp=pl.col(f"seen_{size}") - count_in_run(in_range, run_starts(key)))
    )
    if is_extended:
        in_order = in_order.with_columns(all_fp=pl.col("total") - in_range.sum().over("key"))
    hits = (
        in_order.filter(has_bit("hit"))
        .with_columns(tp=place_in_run(run_starts(key)))
        .filter(pl.lit(interpolation == "raw") | is_peak)
        .with_columns(objects=size, curve=key, of_curve="curve")
    )
    areas = curve_areas(hits, interpolation, "of_curve", "iou_threshold")
    return areas.select("iou_threshold", "AP", curve="of_curve")


def _in_order_sum(terms: pl.Expr) -> pl.Expr:
    """An aggregate with the same last digit every time. `sum` adds in any order, even after a sort."""
    return terms.sort().cum_sum().last()


def _totals(
    matched: pl.DataFrame, objects: pl.DataFrame, lanes: Lanes, protocol: Protocol
) -> Iterator[pl.DataFrame]:
    """Rows of `curve` and some of the metrics, summed over some of these lanes' thresholds."""
    metrics, interpolation = metrics_of(protocol), cast(Interpolation, protocol.interpolation)

    def area(metric: MetricSpec) -> pl.Expr:
        every = metric.iou_threshold is None
        terms = pl.col("AP") * (every or pl.col("iou_threshold") == metric.iou_threshold)
        return _in_order_sum(terms).alias(metric.name)

    def found(metric: MetricSpec) -> pl.Expr:
        wanted = lanes.table(metric.size)
        if metric.iou_threshold is not None:
            wanted = wanted.filter(iou_threshold=metric.iou_threshold)
        hits = (pl.col("hit") & word(sum(wanted["bit"]))).bitwise_count_ones().cast(pl.Float64)
        return (hits * (metric.top is None or pl.col("place") <= metric.top)).sum().alias(metric.name)

    yield matched.group_by("curve").agg(found(m) for m in metrics if m.kind == "recall")
    at_once = max(_ROWS_AT_ONCE // max(matched.height, 1), 1)
    for first in range(0, len(lanes.thresholds), at_once):
        steps = {size: lanes.table(size).slice(first, at_once) for size in lanes.sizes}
        plans = [
            precision_areas(matched.lazy(), objects.lazy(), steps[size], size, interpolation)
            .group_by("curve")
            .agg(area(m) for m in metrics if m.kind == "precision" and m.size == size)
            for size in lanes.sizes
        ]
        yield from pl.collect_all(plans, engine="in-memory")


def curve_metrics(
    by_lanes: Iterable[tuple[Lanes, pl.DataFrame]], objects: pl.DataFrame, protocol: Protocol
) -> pl.DataFrame:
    """A row per curve of `objects`: its keys, `annotations` and metrics, given each set of lanes' matches."""

    def mean(metric: MetricSpec) -> pl.Expr:
        count = pl.col(metric.size).cast(pl.Float64)
        thresholds = len(protocol.iou_thresholds) if metric.iou_threshold is None else 1
        terms = count * thresholds if metric.kind == "recall" else pl.lit(thresholds)
        return pl.when(count > 0).then(divide(pl.col(metric.name).fill_null(0.0), terms)).alias(metric.name)

    parts = (part for lanes, matched in by_lanes for part in _totals(matched, objects, lanes, protocol))
    sums = pl.concat(parts, how="diagonal").group_by("curve").agg(_in_order_sum(pl.all().fill_null(0)))
    keys = [key for key in ("slice", "label") if key in objects.columns]
    return objects.join(sums, on="curve", how="left", maintain_order="left").select(
        *keys, pl.col("all").cast(pl.Int64).alias("annotations"), *map(mean, metrics_of(protocol))
    )
