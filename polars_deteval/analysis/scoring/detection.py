"""The `Scorer` of a detection run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self, TypeVar

import polars as pl

from polars_deteval.analysis.scoring.cutoff import CutScorer
from polars_deteval.analysis.scoring.influence import ap_influence
from polars_deteval.analysis.scoring.kept import Kept
from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics, is_chosen
from polars_deteval.engines.base import Matcher
from polars_deteval.matching.marks import in_size, is_counted
from polars_deteval.matching.records import MatchRecords
from polars_deteval.metrics.accumulate import curve_keys
from polars_deteval.protocols import Metric, Protocol, default_threshold, metrics_of
from polars_deteval.support.cutoffs import MinScore, cutoffs_of
from polars_deteval.support.threads import in_threads
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Counts, OnCurves, Values, Weights

T = TypeVar("T")


def _are_same(first: pl.DataFrame | None, second: pl.DataFrame | None) -> bool:
    return first is second or (first is not None and second is not None and first.equals(second))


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
        self._kept: Kept | None = Kept()
        """Shared with the copies that `only` makes. None in most object slices, since they may be many."""
        self._sizes = list(dict.fromkeys(m.size for m in metrics_of(self.protocol) if m.size != "all"))
        """The size ranges, the object slices whose results are kept too. A slice has none of its own."""

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        return make() if self._kept is None else self._kept.get(key, make)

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
        if latest is None or not _are_same(latest[0], image_slices):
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
        return self._keep("support", lambda: self._support("all"))

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        sizes: dict[str, list[str]] = {}
        for metric in metrics_of(self.protocol):
            if metric.size != "all" and metric.name in self.metric_names:
                sizes.setdefault(metric.size, []).append(metric.name)
        return [(names, self._support(size)) for size, names in sizes.items()]

    def _members(self, size: str) -> tuple[pl.Series, pl.Series]:
        """A size range is an object slice, in which detections are sized too."""
        protocol, tables = self.protocol, self.matcher.tables
        objects = tables.annotations.select(is_counted(protocol, size)).to_series()
        return objects, tables.detections.with_columns(inside=in_size(protocol, size))["inside"]

    def _sliced(self, matcher: Matcher, kept: Kept | None) -> Self:
        sliced = copy(self)
        sliced.matcher, sliced._kept = matcher, kept
        sliced._latest, sliced._summary, sliced._sizes = None, None, []
        return sliced

    def _of_size(self, size: str) -> Self:
        if size == "all":
            return self
        if size not in self._sizes:
            return self._sliced(self.matcher.within(*self._members(size)), None)
        return self._sliced(
            *self._keep(("size", size), lambda: (self.matcher.within(*self._members(size)), Kept()))
        )

    def _on_curves(self, keys: list[str], image_slices: pl.DataFrame | None, classes: Classes) -> OnCurves:
        """The records on a curve for each value of `keys` that has truth."""
        from polars_deteval.metrics.weighted import OnCurves

        members, curves = self._numbered(keys, image_slices, classes)
        records = self.records()

        def placed(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
            on_images = rows.lazy().join(members.lazy(), on="image_id").filter(is_chosen(classes))
            return on_images.join(curves.lazy(), on=keys).select("curve", "image", *columns).collect()

        def places() -> pl.DataFrame:
            place = pl.int_range(1, pl.len() + 1).over("image_id", "label")
            rivals = records.unsorted_detections.join(self.support(), on=["image_id", "label"], how="semi")
            return rivals.sort("rank").select("rank", place=place)

        columns = "rank", "counted", "score"
        has_froc = any(metric.kind == "froc" for metric in metrics_of(self.protocol))
        return OnCurves(
            members.join(curves, on="slice") if has_froc else pl.DataFrame(),
            placed(records.objects),
            placed(records.unsorted_detections.filter("counted"), *columns),
            placed(records.takers, *columns, "detection_id").join(
                records.taken.drop("annotation_id"), on="detection_id"
            ),
            places,
            len(records.thresholds),
            curves,
            self.protocol.interpolation,
        )

    def _numbered(
        self, keys: list[str], image_slices: pl.DataFrame | None, classes: Classes
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Each `image_id` with its number, `image`, and its `slice`; and the `keys` of each `curve`."""
        members = self.images.select("image_id").with_row_index("image")
        members = (
            members.with_columns(slice=0)
            if image_slices is None
            else members.join(image_slices, on="image_id")
        )
        held = self.support().join(members, on="image_id").filter(is_chosen(classes))
        return members, held.select(keys).unique().sort(keys).with_row_index("curve")

    def _weighted(
        self,
        metrics: list[Metric],
        per_class: bool,
        image_slices: pl.DataFrame | None,
        classes: Classes,
    ) -> WeightedMetrics:
        import numpy as np

        from polars_deteval.metrics.weighted import class_means, curve_metrics

        keys = curve_keys(sliced=True, per_class=per_class or not self.pooled)
        _, curves = self._numbered(keys, image_slices, classes)

        def part_of(size: str) -> tuple[list[int], Counts, Callable[[Weights], Values]]:
            """The places of a size range's metrics and of its curves, and what gives their values."""
            scorer, own = self._of_size(size), [metric for metric in metrics if metric.size == size]
            if image_slices is None and classes is None and scorer._kept is not None:
                # The whole, its classes, its thresholds and its sizes all rest on the same curves.
                records = scorer._keep(
                    tuple(keys), lambda: replace(scorer._on_curves(keys, None, None), is_shared=True)
                )
            else:
                records = scorer._on_curves(keys, image_slices, classes)
            places = records.slices.select(keys).join(curves, on=keys, maintain_order="left")["curve"]
            function = curve_metrics(records, records.slices.height, own, self.protocol)
            return list(map(metrics.index, own)), places.to_numpy(), function

        parts = in_threads(part_of, dict.fromkeys(metric.size for metric in metrics))
        starts = (curves if per_class else curves.unique("slice", keep="first", maintain_order=True))["curve"]

        def weigh(counts: Weights) -> Values:
            weights = np.ascontiguousarray(counts.T)
            values = np.empty((len(weights), len(starts), len(metrics)))
            for columns, places, part in parts:
                by_curve = np.full((len(weights), curves.height, len(columns)), np.nan)
                by_curve[:, places] = part(weights)
                values[:, :, columns] = class_means(by_curve, starts.to_numpy().astype(np.intp))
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
        """A slice that is one of the size ranges, as those of `size` usually are, shares its results."""
        if detections is not None:
            counted = objects & self.matcher.tables.annotations.select(is_counted(self.protocol)).to_series()
            for size in self._sizes:
                in_range = self._members(size)
                if counted.equals(in_range[0]) and detections.equals(in_range[1]):
                    return self._of_size(size)
        return self._sliced(self.matcher.within(objects, detections), None)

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
