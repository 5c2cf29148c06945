"""The `Scorer` of a detection run."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Self

import polars as pl

from polars_deteval.analysis.scoring.cutoff import CutScorer
from polars_deteval.analysis.scoring.influence import ap_influence
from polars_deteval.analysis.scoring.records import Records, records_of
from polars_deteval.analysis.scoring.scorer import Scorer, WeightedMetrics
from polars_deteval.engines.base import Matcher
from polars_deteval.matching.ranking import in_size
from polars_deteval.matching.settings import is_counted
from polars_deteval.protocols import Metric, metrics_of
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Values, Weights


class DetectionScorer(Scorer):
    """Averages or pools a matcher's curves, as the protocol says."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.images = matcher.tables.images
        self.categories = matcher.tables.categories
        self.metric_names = [metric.name for metric in metrics_of(matcher.protocol)]
        self.pooled = matcher.protocol.average == "pooled"
        self._latest: tuple[pl.DataFrame | None, pl.DataFrame] | None = None
        self._kept: list[Records] | None = []
        """Shared with `headline`'s copies. None in an object slice, since there may be hundreds of those."""

    def records(self) -> Records:
        """The matching of all sizes."""
        if self._kept is None:
            return records_of(self.matcher)
        if not self._kept:
            self._kept.append(records_of(self.matcher))
        return self._kept[0]

    def _by_class(self, image_slices: pl.DataFrame | None) -> pl.DataFrame:
        """The latest answer is kept, since each group of classes asks for the same one."""
        latest = self._latest
        if latest is None or latest[0] is not image_slices:
            scored = self.matcher.metrics(per_class=True, image_slices=image_slices)
            latest = self._latest = (
                image_slices,
                scored.sort(*["slice"] * (image_slices is not None), "label"),
            )
        return latest[1]

    def _pool(self, classes: list[str] | None) -> Matcher:
        """The matcher whose pooled curve holds only these classes."""
        if classes is None:
            return self.matcher
        tables = self.matcher.tables
        return self.matcher.within(
            tables.annotations["label"].is_in(classes), tables.detections["label"].is_in(classes)
        )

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
        if not self.pooled:
            return means
        pooled = self._pool(classes).metrics(per_class=False, image_slices=image_slices).drop("annotations")
        counts = means.drop(self.metric_names)
        return counts.join(pooled, how="cross") if image_slices is None else counts.join(pooled, on="slice")

    def _support(self, size: str) -> pl.DataFrame:
        counted = self.matcher.tables.annotations.filter(is_counted(self.matcher.protocol, size))
        return counted.group_by("image_id", "label").agg(annotations=pl.len().cast(pl.Int64))

    def support(self) -> pl.DataFrame:
        return self._support("all")

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        sizes: dict[str, list[str]] = {}
        for metric in metrics_of(self.matcher.protocol):
            if metric.size != "all" and metric.name in self.metric_names:
                sizes.setdefault(metric.size, []).append(metric.name)
        return [(names, self._support(size)) for size, names in sizes.items()]

    def _records(self, size: str) -> Records:
        """A size range is an object slice, in which detections are sized too."""
        if size == "all":
            return self.records()
        protocol, tables = self.matcher.protocol, self.matcher.tables
        objects = tables.annotations.select(is_counted(protocol, size)).to_series()
        detections = tables.detections.select(in_size(protocol, size)).to_series()
        return records_of(self.matcher.within(objects, detections))

    def _weighted(
        self,
        metrics: list[Metric],
        per_class: bool,
        image_slices: pl.DataFrame | None,
        classes: list[str] | None,
    ) -> WeightedMetrics:
        import numpy as np

        from polars_deteval.metrics.weighted import class_means, curve_metrics

        protocol = self.matcher.protocol
        members = self.images.select("image_id").with_row_index("image")
        members = (
            members.with_columns(slice=0)
            if image_slices is None
            else members.join(image_slices, on="image_id")
        )
        chosen = pl.lit(True) if classes is None else pl.col("label").is_in(classes)
        keys = ["slice", "label"] if per_class or not self.pooled else ["slice"]
        held = self.support().filter(chosen).join(members, on="image_id")
        curves = held.select(keys).unique().sort(keys).with_row_index("curve")

        def on_curves(rows: pl.DataFrame) -> pl.DataFrame:
            placed = (
                rows.lazy().filter(chosen).join(members.lazy(), on="image_id").join(curves.lazy(), on=keys)
            )
            return placed.drop("image_id", "label", "slice", "score", "annotation_id", strict=False).collect()

        parts, places = [], None
        for size in dict.fromkeys(metric.size for metric in metrics):
            records, own = self._records(size), [metric for metric in metrics if metric.size == size]
            claims = records.claims
            if any(metric.top for metric in own):
                if places is None:  # the same in every size range
                    place = pl.int_range(1, pl.len() + 1).over("image_id", "label")
                    places = records.detections.select("rank", place=place)
                claims = claims.join(places, on="rank")
            placed = Records(
                on_curves(records.objects), on_curves(records.detections), on_curves(claims), records.steps
            )
            parts.append((list(map(metrics.index, own)), curve_metrics(placed, curves.height, own, protocol)))
        starts = (curves if per_class else curves.unique("slice", keep="first", maintain_order=True))["curve"]

        def weigh(counts: Weights) -> Values:
            weights = np.ascontiguousarray(counts.T)
            values = np.empty((len(weights), len(starts), len(metrics)))
            for columns, part in parts:
                values[:, :, columns] = class_means(part(weights), starts.to_numpy().astype(np.intp))
            return values.transpose(1, 2, 0)

        return WeightedMetrics(
            curves[starts].select(["slice"] * (image_slices is not None) + ["label"] * per_class), weigh
        )

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> WeightedMetrics:
        metrics = [metric for metric in metrics_of(self.matcher.protocol) if metric.name in self.metric_names]
        return self._weighted(metrics, per_class, image_slices, classes)

    def sweep(self) -> WeightedMetrics | None:
        thresholds = self.matcher.protocol.iou_thresholds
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
        return sliced

    def cut_at(self, min_score: float) -> Scorer:
        return CutScorer(self, min_score)

    def headline(self) -> Self:
        narrow = copy(self)
        narrow.metric_names = self.metric_names[:1]
        return narrow

    def image_influence(self) -> tuple[str, pl.DataFrame]:
        return "AP", ap_influence(self.records())

    def object_recall(self) -> pl.Series:
        return self.records().recall(self.matcher.tables.annotations)
