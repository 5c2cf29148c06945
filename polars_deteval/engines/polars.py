"""The default engine: the steps of `matching` and `metrics`, with each result kept."""

from functools import cached_property
from typing import Self

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.matching.pipeline import Candidates, Matched, find_candidates
from polars_deteval.metrics.accumulate import Curves, curve_metrics
from polars_deteval.support.threads import both


class PolarsMatcher(Matcher):
    """Candidates are found once, and shared with the matchers of object slices."""

    @cached_property
    def _candidates(self) -> Candidates:
        return find_candidates(self.tables, self.protocol, self.known_pairs())

    @cached_property
    def _matched(self) -> Matched:
        return self._candidates.match()

    def _ranking(self) -> pl.DataFrame:
        return self._candidates.ranking()

    def _assignments(self) -> pl.DataFrame:
        return self._candidates.assignments(self._matched)

    def assignments_at(self, threshold: float) -> pl.DataFrame:
        if "assignments" in self._known:
            return super().assignments_at(threshold)
        return self._candidates.assignments(self._matched, pl.col("iou_threshold") == threshold)

    def _sliced(self, objects: pl.Series, detections: pl.Series | None) -> Self:
        sliced = type(self)(self.tables, self.protocol)
        sliced._candidates = self._candidates.within(objects, detections)
        return sliced

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        protocol, candidates = self.protocol, self._candidates
        curves = Curves.of(len(candidates.labels) if per_class else None, candidates.image_ids, image_slices)
        matched, counts = both(
            lambda: self._matched, lambda: curves.cumulative_counts(candidates.detections, protocol)
        )
        on_curves, objects = both(
            lambda: [(lanes, counts.at_matches(rows)) for lanes, rows in matched],
            lambda: curves.counted(candidates.objects, protocol),
        )
        if protocol.interpolation == "trapezoid-extended":
            totals = counts.totals().select("curve", pl.exclude("curve").name.prefix("total_"))
            objects = objects.join(totals, on="curve", how="left", maintain_order="left")
        return curve_metrics(on_curves, objects, protocol)

    def verdicts(self) -> pl.DataFrame:
        """All that scoring needs of each detection, in their order, whichever others it is ranked among.

        That is `place`, the flags `in_<size>` and, for the n-th set of lanes, `hit_<n>` and `absorbed_<n>`.
        """
        rows = self._candidates.detections.drop("image", "class", "by_rank")
        for n, (_, matched) in enumerate(self._matched):
            # No lane is won twice by one detection, so a sum of lanes is their union.
            won = matched.group_by("rank").agg(pl.col("hit", "absorbed").sum().name.suffix(f"_{n}"))
            rows = rows.join(won, on="rank", how="left", maintain_order="left")
        return rows.drop("rank").fill_null(0)
