"""Precision, recall, F1 and false positives per image, of the detections at or above a confidence cut-off."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.errors.outcomes import default_threshold
from polars_deteval.analysis.scoring.records import Records, records_of
from polars_deteval.analysis.scoring.scorer import Scorer, WeightedMetrics
from polars_deteval.engines.base import Matcher
from polars_deteval.errors import InputError
from polars_deteval.support.expressions import divide
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    from polars_deteval.analysis.scoring.detection import DetectionScorer
    from polars_deteval.metrics.weighted import Values, Weights

CUTOFF_METRICS = ("precision", "recall", "F1", "fp_per_image")
_COUNTS = ("tp", "fp", "objects")


def require_score(min_score: object) -> None:
    if isinstance(min_score, bool) or not isinstance(min_score, Real) or math.isnan(min_score):
        raise InputError(f"min_score is {min_score!r}; give a number, such as 0.4")


class CutScorer(Scorer):
    """Another scorer's metrics, unchanged, and `CUTOFF_METRICS`, whose counts are pooled over the classes."""

    def __init__(self, scorer: DetectionScorer, min_score: float, matcher: Matcher | None = None) -> None:
        require_score(min_score)
        self.images, self.categories, self.pooled = scorer.images, scorer.categories, scorer.pooled
        self.metric_names = [*scorer.metric_names, *CUTOFF_METRICS]
        self._scorer, self._min_score, self._matcher = scorer, float(min_score), matcher or scorer.matcher
        protocol = self._matcher.protocol
        threshold = default_threshold(protocol)
        if threshold is not None and threshold not in protocol.iou_thresholds:
            alone = replace(protocol, iou_thresholds=(threshold,))
            self._matcher = type(self._matcher)(self._matcher.tables, alone)
        self._step = 0 if threshold is None else self._matcher.protocol.iou_thresholds.index(threshold)

    @cached_property
    def _kept(self) -> Records:
        """Weaker detections chose last, so dropping them changes no other match."""
        records = (
            self._scorer.records() if self._matcher is self._scorer.matcher else records_of(self._matcher)
        )
        strong = pl.col("score") >= self._min_score
        claims = records.claims.filter(strong, step=self._step)
        return Records(records.objects, records.detections.filter(strong), claims, 1)

    @cached_property
    def _counts(self) -> pl.DataFrame:
        """`_COUNTS` by `image_id` and `label`."""
        kept = self._kept
        false = kept.detections.filter("counted").join(kept.claims, on="rank", how="anti")
        rows = pl.concat(
            frame.select("image_id", "label", **{other: int(other == name) for other in _COUNTS})
            for name, frame in zip(_COUNTS, (kept.claims.filter("tp"), false, kept.objects), strict=True)
        )
        return rows.group_by("image_id", "label").agg(pl.col(_COUNTS).cast(pl.Int64).sum())

    def _grouped(
        self, per_class: bool, image_slices: pl.DataFrame | None, classes: list[str] | None
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Every row's keys with its number, `curve`; the counts with theirs; and each image's `slice`."""
        members = self.images.select("image_id", slice=0) if image_slices is None else image_slices
        rows, counts = members.select("slice").unique(), self._counts.join(members, on="image_id")
        if classes is not None:
            counts = counts.filter(pl.col("label").is_in(classes))
        if per_class:
            rows = rows.join(self.categories.select("label"), how="cross")
        numbered = rows.sort(rows.columns).with_row_index("curve")
        return numbered, counts.join(numbered, on=rows.columns), members

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> pl.DataFrame:
        rows, counts, members = self._grouped(per_class, image_slices, classes)
        keys = ["slice"] * (image_slices is not None) + ["label"] * per_class
        tp, fp, objects = (pl.col(name).fill_null(0) for name in _COUNTS)
        ratios = (tp, tp + fp), (tp, objects), (2 * tp, tp + fp + objects), (fp, pl.col("len"))
        rates = (
            rows.join(counts.group_by("curve").agg(pl.col(_COUNTS).sum()), on="curve", how="left")
            .join(members.group_by("slice").len(), on="slice")
            .select(
                *keys, **{n: divide(*r).fill_nan(None) for n, r in zip(CUTOFF_METRICS, ratios, strict=True)}
            )
        )
        own = self._scorer.scores(per_class=per_class, image_slices=image_slices, classes=classes)
        return (
            rates.join(own, on=keys, how="left") if keys else pl.concat([rates, own], how="horizontal_extend")
        )

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> WeightedMetrics:
        import numpy as np

        from polars_deteval.metrics.weighted import ratio, weighted_sums

        rows, counts, members = self._grouped(per_class, image_slices, classes)
        keys = ["slice"] * (image_slices is not None) + ["label"] * per_class
        places = self.images.select("image_id").with_row_index("image")
        counts, members = counts.join(places, on="image_id"), members.join(places, on="image_id")
        sums = [weighted_sums(counts, pl.col(name).sum(), rows.height) for name in _COUNTS]
        slices = members.with_columns(curve=pl.col("slice").rank("dense") - 1)
        sizes = weighted_sums(slices, pl.len().cast(pl.Int64), slices["curve"].n_unique())
        slice_of = (rows["slice"].rank("dense") - 1).to_numpy()
        inner = self._scorer.weighted(per_class=per_class, image_slices=image_slices, classes=classes)
        target = (
            inner.rows.join(rows, on=keys, maintain_order="left")["curve"].to_numpy() if keys else slice(1)
        )

        def weigh(drawn: Weights) -> Values:
            weights, first = np.ascontiguousarray(drawn.T), len(self._scorer.metric_names)
            tp, fp, objects = (total(weights) for total in sums)
            ratios = (
                (tp, tp + fp),
                (tp, objects),
                (2 * tp, tp + fp + objects),
                (fp, sizes(weights)[:, slice_of]),
            )
            values = np.full((rows.height, len(self.metric_names), len(weights)), np.nan)
            values[:, first:] = np.stack([ratio(*pair).T for pair in ratios], axis=1)
            if len(own := inner.weigh(drawn)):
                values[target, :first] = own
            return values

        return WeightedMetrics(rows.select(keys), weigh)

    def support(self) -> pl.DataFrame:
        return self._scorer.support()

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        return self._scorer.supports()

    def headline(self) -> Scorer:
        return self._scorer.headline()

    def object_tables(self) -> Tables:
        return self._scorer.object_tables()

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> CutScorer:
        shared = self._matcher is self._scorer.matcher
        matcher = None if shared else self._matcher.within(objects, detections)
        return CutScorer(self._scorer.within(objects, detections), self._min_score, matcher)

    def object_recall(self) -> pl.Series:
        return self._kept.recall(self._matcher.tables.annotations)
