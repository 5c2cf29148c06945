"""The default engine: the steps of `matching` and `metrics`."""

from typing import cast

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.matching.pipeline import Candidates, Matched, find_candidates
from polars_deteval.metrics.accumulate import Curves, curve_metrics


class PolarsMatcher(Matcher):
    """Candidates are found once, and shared with the matchers of object slices."""

    def _find_candidates(self) -> Candidates:
        if self._slice_of is None:
            return find_candidates(self.tables, self.protocol, self.known_pairs())
        whole, objects, detections = self._slice_of
        return cast(Candidates, whole.pair()).within(objects, detections)

    def pair(self) -> Candidates:
        return self.cache.get("candidates", self._find_candidates)

    def match(self) -> Matched:
        return self.cache.get("matched", lambda: self.pair().match())

    def _ranking(self, size: str) -> pl.DataFrame:
        return self.pair().ranking(size)

    def _assignments(self, size: str) -> pl.DataFrame:
        return self.pair().assignments(self.match(), size)

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        protocol, candidates = self.protocol, self.pair()
        curves = Curves.of(len(candidates.labels) if per_class else None, candidates.image_ids, image_slices)
        counts = curves.cumulative_counts(candidates.detections, protocol)
        on_curves = [(lanes, counts.at_matches(rows)) for lanes, rows in self.match()]
        objects = curves.counted(candidates.objects, protocol)
        if protocol.interpolation == "trapezoid-extended":
            totals = counts.totals().select("curve", pl.exclude("curve").name.prefix("total_"))
            objects = objects.join(totals, on="curve", how="left", maintain_order="left")
        return curve_metrics(on_curves, objects, protocol)

    def verdicts(self) -> pl.DataFrame:
        """All that scoring needs of each detection, in their order, whichever others it is ranked among.

        That is `place`, the flags `kept` and `in_<size>` and, for the n-th set of lanes, `hit_<n>` and
        `absorbed_<n>`.
        """
        rows = self.pair().detections.drop("image", "class", "by_rank")
        for n, (_, matched) in enumerate(self.match()):
            # No lane is won twice by one detection, so a sum of lanes is their union.
            won = matched.group_by("rank").agg(pl.col("hit", "absorbed").sum().name.suffix(f"_{n}"))
            rows = rows.join(won, on="rank", how="left", maintain_order="left")
        return rows.drop("rank").fill_null(0)
