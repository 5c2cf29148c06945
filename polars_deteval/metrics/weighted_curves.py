"""AP, recall and FROC as functions of how often each image counts, computed on the matches that exist."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_deteval.metrics.areas import Areas
from polars_deteval.metrics.benchmarks.ultralytics import extensions, rates_at_best_f1
from polars_deteval.metrics.froc import mean_sensitivity, scored_rows
from polars_deteval.metrics.weighted import Values, Weights, in_batches, ratio, weighted_sums
from polars_deteval.protocols import Interpolation, MetricSpec, Protocol


@dataclass(frozen=True)
class OnCurves:
    """The frames of `MatchRecords`, with a row for each `curve` that a row is on, and its `unit`."""

    images: Callable[[], pl.DataFrame]
    objects: pl.DataFrame
    detections: pl.DataFrame
    """Only those that are counted."""
    matched: pl.DataFrame
    places: Callable[[], pl.DataFrame]
    """Gives each hit's `rank` with its `place` in its image and class, which few metrics need."""
    steps: int
    """How many thresholds there are."""
    slices: pl.DataFrame
    """Each `curve` with its `slice`: a number for the curves that are averaged together."""
    interpolation: Interpolation

    @cached_property
    def areas(self) -> Areas:
        return Areas(self.detections, self.matched, (self.slices.height, self.steps), self.interpolation)

    @cached_property
    def placed_hits(self) -> pl.DataFrame:
        return self.matched.filter("tp").join(self.places(), on="rank")


def weighted_curves(
    records: OnCurves, metrics: list[MetricSpec], protocol: Protocol
) -> Callable[[Weights], Values]:
    """Resamples × curves × metrics, for metrics of one size range."""
    rows, curves = pl.len().cast(pl.Int64), records.slices.height
    count, steps = weighted_sums(records.objects, rows, curves), records.steps
    has_areas = any(metric.kind == "precision" for metric in metrics)
    areas = records.areas if has_areas else None
    extension = None
    if has_areas and protocol.interpolation == "trapezoid-extended":
        extension = extensions(records.detections, records.matched, curves, steps)

    def formula(metric: MetricSpec) -> Callable[[Weights, Values, Values], Values]:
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
            rates = rates_at_best_f1(scored, records.objects, records.slices)
            return lambda weights, objects, _: rates(weights, objects)[metric.kind]
        if metric.kind == "froc":
            matched = records.matched.filter(step=step or 0)
            sensitivity = mean_sensitivity(records.detections, matched, curves, metric.fp_rates)
            images = weighted_sums(records.images(), rows, curves)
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
