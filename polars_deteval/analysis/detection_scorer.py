"""The `Scorer` of a detection run."""

from __future__ import annotations

from copy import copy

import polars as pl

from polars_deteval.analysis.scorer import Scorer, Weigher
from polars_deteval.core.settings import is_counted
from polars_deteval.engines.base import Matcher
from polars_deteval.protocols import box_metrics
from polars_deteval.tables import Tables


class DetectionScorer(Scorer):
    """Averages or pools a matcher's curves, as the protocol says."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.images = matcher.tables.images
        self.categories = matcher.tables.categories
        self.metric_names = [metric.name for metric in box_metrics(matcher.protocol)]
        self._whole: pl.DataFrame | None = None

    def _by_class(self, image_slices: pl.DataFrame | None) -> pl.DataFrame:
        if image_slices is not None:
            return self.matcher.metrics(per_class=True, image_slices=image_slices).sort("slice", "label")
        if self._whole is None:
            self._whole = self.matcher.metrics(per_class=True).sort("label")
        return self._whole

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> pl.DataFrame:
        by_class = self._by_class(image_slices).with_columns(classes=pl.lit(1, pl.Int64))
        if classes is not None:
            by_class = by_class.filter(pl.col("label").is_in(classes))
        if per_class:
            return by_class
        totals = pl.col("annotations", "classes").sum(), pl.col(self.metric_names).mean()
        means = by_class.select(totals) if image_slices is None else by_class.group_by("slice").agg(totals)
        if self.matcher.protocol.average == "macro":
            return means
        pooled = self.matcher.metrics(per_class=False, image_slices=image_slices).drop("annotations")
        counts = means.drop(self.metric_names)
        return counts.join(pooled, how="cross") if image_slices is None else counts.join(pooled, on="slice")

    def support(self) -> pl.DataFrame:
        counted = self.matcher.tables.annotations.filter(is_counted(self.matcher.protocol))
        return counted.group_by("image_id", "label").agg(annotations=pl.len().cast(pl.Int64))

    def weigher(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> Weigher:
        raise NotImplementedError

    def object_tables(self) -> Tables:
        return self.matcher.tables

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> DetectionScorer:
        sliced = copy(self)
        sliced.matcher, sliced._whole = self.matcher.within(objects, detections), None
        return sliced
