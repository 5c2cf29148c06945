"""LUNA16's matching: a detection is a point, and it hits every object whose sphere holds it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.matching.settings import is_counted, is_region
from polars_deteval.protocols import Protocol
from polars_deteval.tables import ASSIGNMENTS, POINT, RANKING, Tables

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FP_RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The false positives a scan at which CPM reads the sensitivity."""


class Curve(NamedTuple):
    """One FROC curve, as the row numbers in `images` of the scans that its parts come from."""

    scans: NDArray[np.uint32]
    objects: NDArray[np.uint32]
    detections: NDArray[np.uint32]
    """The true and false positives, by falling score."""
    hit: NDArray[np.bool_]
    last_of_score: NDArray[np.bool_]

    def cpm(self, counts: NDArray[np.int32]) -> float:
        """The mean sensitivity at `FP_RATES` when each scan counts so many times; NaN without an object."""
        import numpy as np

        objects = counts[self.objects].sum()
        if not objects:
            return float("nan")
        weights = counts[self.detections]
        # The curve starts at the origin, and has a point for each distinct score.
        tp, fp = (
            np.append(0, (weights * flag).cumsum()[self.last_of_score]) for flag in (self.hit, ~self.hit)
        )
        return float(np.interp(np.array(FP_RATES) * counts[self.scans].sum(), fp, tp).mean() / objects)


class PointMatcher(Matcher):
    """No hit rules out another, so nothing is contested: an object's best-ranked hit is its true positive."""

    def __init__(self, tables: Tables, protocol: Protocol, inside: pl.Series | None = None) -> None:
        super().__init__(tables, protocol)
        cap, score = protocol.max_detections, pl.col("score")
        # Detections that tie with the first one over a scan's cap go with it.
        kept = (
            True
            if cap is None
            else score.rank("max", descending=True).over("image_id") <= min(cap, 2**32 - 1)
        )
        order = pl.arg_sort_by("score", "image_id", descending=[True, False], maintain_order=True)
        self.detections = (
            tables.detections.select("detection_id", "image_id", "label", *POINT, "score")
            .with_columns(rank=order.arg_sort() + 1, kept=kept)
            .with_columns(counted=pl.col("kept") & (True if inside is None else inside))
        )

    def ranking(self) -> pl.DataFrame:
        return self.detections.select(RANKING.names()).cast(RANKING)

    @cached_property
    def _assignments(self) -> pl.DataFrame:
        objects = self.tables.annotations.lazy().select(
            "annotation_id",
            "image_id",
            *POINT,
            "diameter",
            "label",
            region=is_region(self.protocol),
            counts=is_counted(self.protocol),
        )
        dx, dy, dz = ((pl.col(axis) - pl.col(f"{axis}_object")).pow(2) for axis in POINT)
        rank = pl.col("rank")
        hits = (
            self.detections.lazy()
            .filter("kept")
            .join(objects, on="image_id", suffix="_object")
            .filter(dx + dy + dz < (pl.col("diameter") / 2).pow(2))
            .filter(pl.col("region") | (pl.col("label") == pl.col("label_object")))
            .select("detection_id", "annotation_id", "rank", "counts")
            .with_columns(tp=pl.col("counts") & (rank == rank.min().over("annotation_id")))
        )
        # A detection that is no object's true positive is ignored once, whatever else it hits.
        return (
            hits.sort("detection_id", "tp", "counts", "annotation_id", descending=[False, True, True, False])
            .filter(pl.col("tp") | pl.col("detection_id").is_first_distinct())
            .with_columns(
                iou_threshold=None,
                iou=None,
                outcome=pl.when("tp").then(pl.lit("tp")).otherwise(pl.lit("ignored")),
            )
            .select(ASSIGNMENTS.names())
            .cast(ASSIGNMENTS)
            .collect()
        )

    def assignments(self) -> pl.DataFrame:
        return self._assignments

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> PointMatcher:
        annotations = self.tables.annotations.with_columns(ignore=pl.col("ignore") | ~objects)
        return PointMatcher(replace(self.tables, annotations=annotations), self.protocol, detections)

    def curves(
        self, *, per_class: bool, image_slices: pl.DataFrame | None
    ) -> tuple[pl.DataFrame, list[Curve]]:
        """The rows of `metrics` without `CPM`, each with a `slice` (0 for all scans), and their curves."""
        scans = self.tables.images.select("image_id").with_row_index("scan")
        scans = (
            scans.with_columns(slice=0) if image_slices is None else scans.join(image_slices, on="image_id")
        )
        keys = ["slice", "label"] if per_class else ["slice"]
        counted = self.tables.annotations.filter(is_counted(self.protocol)).select("image_id", "label")
        scored = (
            self.detections.join(self._assignments, on="detection_id", how="left")
            .filter((pl.col("outcome") == "tp").fill_null(pl.col("counted")))
            .join(scans, on="image_id")
            .sort("rank")
            .group_by(keys)
            .agg(
                detections="scan",
                hit=pl.col("outcome").is_not_null(),
                last_of_score=pl.col("score").is_last_distinct(),
            )
        )
        rows = (
            counted.join(scans, on="image_id")
            .group_by(keys)
            .agg(annotations=pl.len().cast(pl.Int64), objects="scan")
            .join(scans.group_by("slice").agg(scans="scan"), on="slice")
            .join(scored, on=keys, how="left")
            .with_columns(pl.col(Curve._fields).fill_null([]))
            .sort(keys)
        )
        parts = zip(*(rows[name] for name in Curve._fields), strict=True)
        return rows.drop(Curve._fields), [Curve(*(part.to_numpy() for part in curve)) for curve in parts]

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        import numpy as np

        rows, curves = self.curves(per_class=per_class, image_slices=image_slices)
        once = np.ones(self.tables.images.height, np.int32)
        rows = rows.with_columns(CPM=pl.Series([curve.cpm(once) for curve in curves], dtype=pl.Float64))
        return rows.drop("slice") if image_slices is None else rows
