"""Precision, recall, F1 and false positives per image, of the detections at or above a confidence cut-off."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics, is_chosen
from polars_deteval.engines.base import Matcher
from polars_deteval.matching.records import MatchRecords
from polars_deteval.metrics.accumulate import curve_keys
from polars_deteval.metrics.counts import RATES, fractions, rates
from polars_deteval.protocols import default_threshold
from polars_deteval.support.cutoffs import Cutoffs
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Values, Weights

_COUNTS = ("tp", "fp", "objects")


class CutScorer(Scorer):
    """Another scorer's metrics, unchanged, and `RATES`, whose counts are pooled over the classes."""

    def __init__(
        self, scorer: Scorer, matcher: Matcher, min_score: Cutoffs, records: MatchRecords | None = None
    ) -> None:
        """`matcher` has the default threshold. `records` are its own, where they are at hand."""
        self.images, self.categories, self.pooled = scorer.images, scorer.categories, scorer.pooled
        self.protocol, self.metric_names = scorer.protocol, [*scorer.metric_names, *RATES]
        self._scorer, self._matcher, self._min_score, self._records = scorer, matcher, min_score, records

    @cached_property
    def _kept(self) -> MatchRecords:
        records = self._records or self._matcher.records()
        return records.at(default_threshold(self._matcher.protocol)).above(self._min_score)

    @cached_property
    def _counts(self) -> pl.DataFrame:
        """`_COUNTS` by `image_id` and `label`."""
        kept = self._kept
        false = kept.detections.filter("counted").join(kept.matched, on="rank", how="anti")
        rows = pl.concat(
            frame.select("image_id", "label", **{other: int(other == name) for other in _COUNTS})
            for name, frame in zip(_COUNTS, (kept.matched.filter("tp"), false, kept.objects), strict=True)
        )
        return rows.group_by("image_id", "label").agg(pl.col(_COUNTS).cast(pl.Int64).sum())

    def _grouped(
        self, per_class: bool, image_slices: pl.DataFrame | None, classes: Classes
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Every row's keys with its number, `curve`; the counts with theirs; and each image's `slice`."""
        members = self.images.select("image_id", slice=0) if image_slices is None else image_slices
        rows, counts = (
            members.select("slice").unique(),
            self._counts.join(members, on="image_id").filter(is_chosen(classes)),
        )
        if per_class:
            rows = rows.join(self.categories.select("label"), how="cross")
        numbered = rows.sort(rows.columns).with_row_index("curve")
        return numbered, counts.join(numbered, on=rows.columns), members

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> pl.DataFrame:
        rows, counts, members = self._grouped(per_class, image_slices, classes)
        keys = curve_keys(sliced=image_slices is not None, per_class=per_class)
        tp, fp, objects = (pl.col(name).fill_null(0) for name in _COUNTS)
        table = (
            rows.join(counts.group_by("curve").agg(pl.col(_COUNTS).sum()), on="curve", how="left")
            .join(members.group_by("slice").len(), on="slice")
            .select(*keys, **rates(tp, fp, objects, pl.col("len")))
        )
        own = self._scorer.scores(per_class=per_class, image_slices=image_slices, classes=classes)
        return (
            table.join(own, on=keys, how="left") if keys else pl.concat([table, own], how="horizontal_extend")
        )

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> WeightedMetrics:
        import numpy as np

        from polars_deteval.metrics.weighted import ratio, weighted_sums

        rows, counts, members = self._grouped(per_class, image_slices, classes)
        keys = curve_keys(sliced=image_slices is not None, per_class=per_class)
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
            ratios = fractions(tp, fp, objects, sizes(weights)[:, slice_of]).values()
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

    def only(self, metrics: Sequence[str]) -> Scorer:
        own = self._scorer.only([name for name in metrics if name not in RATES] or self.metric_names[:1])
        if set(metrics).isdisjoint(RATES):
            return own
        return CutScorer(own, self._matcher, self._min_score, self._records)

    def object_tables(self) -> Tables | None:
        return self._scorer.object_tables()

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> CutScorer:
        scorer, matcher = self._scorer.within(objects, detections), self._matcher.within(objects, detections)
        return CutScorer(scorer, matcher, self._min_score)

    def object_recall(self) -> pl.Series:
        return self._kept.object_recall()
