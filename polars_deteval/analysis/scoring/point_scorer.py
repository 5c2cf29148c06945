"""The `Scorer` of a run under `luna16`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.scoring.detection import DetectionScorer
from polars_deteval.analysis.scoring.scorer import WeightedMetrics
from polars_deteval.engines.points import PointMatcher

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class PointScorer(DetectionScorer):
    """Scores by CPM. A scan drawn twice counts twice among the objects, the detections and the scans."""

    matcher: PointMatcher

    def __init__(self, matcher: PointMatcher) -> None:
        super().__init__(matcher)
        self.metric_names = ["CPM"]

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> WeightedMetrics:
        import numpy as np

        by_class = per_class or self.matcher.protocol.average == "macro"
        rows, curves = self.matcher.curves(per_class=by_class, image_slices=image_slices)
        rows = rows.with_row_index("curve")
        if by_class and classes is not None:
            rows = rows.filter(pl.col("label").is_in(classes))
        groups = rows.group_by("slice", *["label"] * per_class, maintain_order=True).agg("curve")
        members = groups["curve"].to_list()

        def weigh(counts: NDArray[np.int32]) -> NDArray[np.float64]:
            draws = np.ascontiguousarray(counts.T)
            means = np.empty((len(members), 1, len(draws)))
            for row, numbers in enumerate(members):
                values = np.array([[curves[number].cpm(draw) for draw in draws] for number in numbers])
                means[row, 0] = np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)
            return means

        return WeightedMetrics(groups.drop("curve", *["slice"] * (image_slices is None)), weigh)
