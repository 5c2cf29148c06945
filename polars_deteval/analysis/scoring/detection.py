"""The `Scorer` of a detection run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import polars as pl

from polars_deteval.analysis.scoring.cutoff import CutScorer
from polars_deteval.analysis.scoring.influence import ap_influence
from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics, is_chosen
from polars_deteval.engines.base import Matcher
from polars_deteval.matching.marks import in_size, is_counted
from polars_deteval.matching.records import MatchRecords
from polars_deteval.metrics.accumulate import curve_keys
from polars_deteval.protocols import Metric, Protocol, default_threshold, metrics_of
from polars_deteval.support.cutoffs import MinScore, cutoffs_of
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Values, Weights

T = TypeVar("T")


class DetectionScorer(Scorer):
    """Averages or pools a matcher's curves, as the protocol says."""

    protocol: Protocol

    def __init__(self, matcher: Matcher, summary: pl.LazyFrame | None = None) -> None:
        """`summary` is that of a saved run, which spares matching again to score the classes."""
        self._summary = summary
        self.matcher, self.protocol = matcher, matcher.protocol
        self.images = matcher.tables.images
        self.categories = matcher.tables.categories
        self.metric_names = [metric.name for metric in metrics_of(matcher.protocol)]
        self.pooled = matcher.protocol.average == "pooled"
        self._latest: tuple[pl.DataFrame | None, pl.DataFrame] | None = None
        self._kept: dict[Hashable, Any] | None = {}
        """Shared with the copies that `only` makes. None in an object slice, of which there may be many."""

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._kept is None:
            return make()
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def records(self) -> MatchRecords:
        """The matching of all sizes."""
        return self._keep("records", self.matcher.records)

    def records_at(self, threshold: float | None) -> MatchRecords:
        """The matching at any one threshold."""
        matcher = self.matcher.at([threshold])
        return (self.records() if matcher is self.matcher else matcher.records()).at(threshold)

    def _by_class(self, image_slices: pl.DataFrame | None) -> pl.DataFrame:
        """The latest answer is kept, since each group of classes asks for the same one."""
        if image_slices is None and self._summary is not None:
            classes = self._summary.filter(pl.col("label").is_not_null(), pl.col("annotations") > 0)
            return classes.drop("images", "classes").sort("label").collect()
        latest = self._latest
        if latest is None or latest[0] is not image_slices:
            keys = curve_keys(sliced=image_slices is not None, per_class=True)
            latest = self._latest = image_slices, self._curves(True, image_slices, None).sort(keys)
        return latest[1]

    def _curves(self, per_class: bool, image_slices: pl.DataFrame | None, classes: Classes) -> pl.DataFrame:
        """`Matcher.metrics`, of some classes. Other kinds of metric are weighted ones at weights of 1."""
        metrics, tables = metrics_of(self.protocol), self.matcher.tables
        is_plain = all(metric.kind in ("precision", "recall") for metric in metrics)
        if is_plain and not isinstance(classes, pl.DataFrame):
            matcher = self.matcher
            if classes is not None:
                chosen = (rows["label"].is_in(classes) for rows in (tables.annotations, tables.detections))
                matcher = matcher.within(*chosen)
            return matcher.metrics(per_class=per_class, image_slices=image_slices)

        import numpy as np

        weighted = self._weighted(metrics, per_class, image_slices, classes)
        values = weighted.weigh(np.ones((self.images.height, 1), np.int32))[:, :, 0]
        columns = (pl.Series(m.name, own, nan_to_null=True) for m, own in zip(metrics, values.T, strict=True))
        rows = pl.DataFrame([*weighted.rows, *columns])
        if not per_class:
            return rows
        held = self.support() if image_slices is None else self.support().join(image_slices, on="image_id")
        keys = weighted.rows.columns
        return held.group_by(keys).agg(pl.col("annotations").sum()).join(rows, on=keys)

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> pl.DataFrame:
        by_class = self._by_class(image_slices).with_columns(classes=pl.lit(1, pl.Int64))
        by_class = by_class.filter(is_chosen(classes))
        if per_class:
            return by_class
        totals = pl.col("annotations", "classes").sum(), pl.col(self.metric_names).mean()
        means = by_class.select(totals) if image_slices is None else by_class.group_by("slice").agg(totals)
        if not self.pooled:
            return means
        pooled = self._curves(False, image_slices, classes).drop("annotations", strict=False)
        counts = means.drop(self.metric_names)
        return counts.join(pooled, how="cross") if image_slices is None else counts.join(pooled, on="slice")

    def _support(self, size: str) -> pl.DataFrame:
        counted = self.matcher.tables.annotations.filter(is_counted(self.protocol, size))
        return counted.group_by("image_id", "label").agg(annotations=pl.len().cast(pl.Int64))

    def support(self) -> pl.DataFrame:
        return self._support("all")

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        sizes: dict[str, list[str]] = {}
        for metric in metrics_of(self.protocol):
            if metric.size != "all" and metric.name in self.metric_names:
                sizes.setdefault(metric.size, []).append(metric.name)
        return [(names, self._support(size)) for size, names in sizes.items()]

    def _records(self, size: str) -> MatchRecords:
        """A size range is an object slice, in which detections are sized too."""
        if size == "all":
            return self.records()
        protocol, tables = self.protocol, self.matcher.tables
        objects = tables.annotations.select(is_counted(protocol, size)).to_series()
        detections = tables.detections.with_columns(inside=in_size(protocol, size))["inside"]
        return self.matcher.within(objects, detections).records()

    def _weighted(
        self,
        metrics: list[Metric],
        per_class: bool,
        image_slices: pl.DataFrame | None,
        classes: Classes,
    ) -> WeightedMetrics:
        import numpy as np

        from polars_deteval.metrics.weighted import OnCurves, class_means, curve_metrics

        protocol = self.protocol
        members = self.images.select("image_id").with_row_index("image")
        members = (
            members.with_columns(slice=0)
            if image_slices is None
            else members.join(image_slices, on="image_id")
        )
        keys = curve_keys(sliced=True, per_class=per_class or not self.pooled)
        held = self.support().join(members, on="image_id").filter(is_chosen(classes))
        curves = held.select(keys).unique().sort(keys).with_row_index("curve")

        def placed(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
            on_images = rows.lazy().join(members.lazy(), on="image_id").filter(is_chosen(classes))
            return on_images.join(curves.lazy(), on=keys).select("curve", "image", *columns).collect()

        def on_curves(size: str) -> OnCurves:
            records, of_size = self._records(size), [m for m in metrics_of(protocol) if m.size == size]
            matched, columns = records.matched, ["rank", "counted", "score"]
            if any(metric.top for metric in of_size):
                place = pl.int_range(1, pl.len() + 1).over("image_id", "label")
                matched = matched.join(records.detections.select("rank", place=place), on="rank")
            has_froc = any(metric.kind == "froc" for metric in of_size)
            return OnCurves(
                members.join(curves, on="slice") if has_froc else pl.DataFrame(),
                placed(records.objects),
                placed(records.detections, *columns),
                placed(matched, *columns, "step", "tp", "^place$"),
                len(records.thresholds),
                curves,
                protocol.interpolation,
            )

        parts = []
        for size in dict.fromkeys(metric.size for metric in metrics):
            own = [metric for metric in metrics if metric.size == size]
            # The whole, its classes and its thresholds are often all asked for, and rest on the same curves.
            is_shared = size == "all" and image_slices is None and classes is None
            records = self._keep(tuple(keys), partial(on_curves, size)) if is_shared else on_curves(size)
            parts.append(
                (list(map(metrics.index, own)), curve_metrics(records, curves.height, own, protocol))
            )
        starts = (curves if per_class else curves.unique("slice", keep="first", maintain_order=True))["curve"]

        def weigh(counts: Weights) -> Values:
            weights = np.ascontiguousarray(counts.T)
            values = np.empty((len(weights), len(starts), len(metrics)))
            for columns, part in parts:
                values[:, :, columns] = class_means(part(weights), starts.to_numpy().astype(np.intp))
            return values.transpose(1, 2, 0)

        return WeightedMetrics(
            curves[starts].select(curve_keys(sliced=image_slices is not None, per_class=per_class)), weigh
        )

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> WeightedMetrics:
        metrics = [metric for metric in metrics_of(self.protocol) if metric.name in self.metric_names]
        return self._weighted(metrics, per_class, image_slices, classes)

    def sweep(self) -> WeightedMetrics | None:
        thresholds = self.protocol.iou_thresholds
        if not thresholds:
            return None
        whole = self._weighted(
            [Metric("AP", "precision", iou_threshold=t) for t in thresholds], False, None, None
        )

        def weigh(counts: Weights) -> Values:
            import numpy as np

            values = whole.weigh(counts).swapaxes(0, 1)  # without truth, there is no curve
            return values if values.size else np.full((len(thresholds), 1, counts.shape[1]), np.nan)

        return WeightedMetrics(pl.DataFrame({"iou_threshold": thresholds}), weigh)

    def object_tables(self) -> Tables:
        return self.matcher.tables

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> Self:
        sliced = copy(self)
        sliced.matcher, sliced._latest, sliced._kept = self.matcher.within(objects, detections), None, None
        sliced._summary = None
        return sliced

    def cut_at(self, min_score: MinScore) -> Scorer:
        cutoffs = cutoffs_of(min_score, self.categories["label"])
        matcher = self.matcher.at([default_threshold(self.protocol)])
        return CutScorer(self, matcher, cutoffs, self.records() if matcher is self.matcher else None)

    def only(self, metrics: Sequence[str]) -> Self:
        narrow = copy(self)
        narrow.metric_names = [name for name in self.metric_names if name in metrics]
        return narrow

    def image_influence(self) -> tuple[str, pl.DataFrame]:
        return "AP", self._keep("influence", lambda: ap_influence(self.records()))

    def object_recall(self) -> pl.Series:
        return self.records().object_recall()
