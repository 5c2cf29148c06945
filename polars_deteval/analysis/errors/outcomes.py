"""The match records at one threshold, which every explanation of a run starts from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import polars as pl

from polars_deteval.engines import matcher_for
from polars_deteval.errors import InputError
from polars_deteval.geometry.tiles import overlapping
from polars_deteval.matching.records import expand
from polars_deteval.metrics.curves import average_precision
from polars_deteval.protocols import Protocol, iou_cutoffs, is_voc
from polars_deteval.tables import BOX, Tables


def default_threshold(protocol: Protocol) -> float | None:
    """The protocol's only threshold, or else 0.5. None where it matches by distance."""
    return 0.5 if len(protocol.iou_thresholds) > 1 else min(protocol.iou_thresholds, default=None)


def require_boxes(protocol: Protocol, analysis: str) -> None:
    """Refuse an analysis that is defined by overlaps or by places in a frame."""
    if not protocol.iou_thresholds:
        raise InputError(
            f"{analysis} needs boxes, and {protocol.name} matches points; use froc() or operating_point()"
        )


def mean_ap(matches: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """One row: the `AP` of one threshold's records, interpolated and averaged as the protocol says."""
    area = average_precision(protocol.interpolation)
    if protocol.average == "pooled":
        return matches.select(area)
    return matches.group_by("label").agg(area).select(pl.col("AP").sort().mean())


@dataclass(frozen=True)
class Outcomes:
    """A run's tables beside its `matches` at one threshold."""

    tables: Tables
    protocol: Protocol
    iou_threshold: float | None
    matches: pl.DataFrame

    @classmethod
    def at(
        cls,
        iou_threshold: float | None,
        tables: Tables,
        protocol: Protocol,
        ranking: pl.LazyFrame,
        assignments: pl.LazyFrame,
    ) -> Outcomes:
        """From a protocol's sparse records. If it lacks this threshold, the pairs are settled again."""
        alone = protocol if iou_threshold is None else replace(protocol, iou_thresholds=(iou_threshold,))
        if iou_threshold is not None and iou_threshold not in protocol.iou_thresholds:
            classes = tables.annotations.select("label")  # a shard comes without its categories
            matcher = matcher_for("polars", replace(tables, categories=classes), alone)
            protocol, assignments = alone, matcher.assignments().lazy()
        own = assignments.filter(pl.col("iou_threshold").eq_missing(iou_threshold))
        matches = expand(tables.annotations.lazy(), tables.detections.lazy(), ranking, own, alone)
        return cls(tables, protocol, iou_threshold, matches.collect())

    @property
    def cutoff(self) -> float:
        """The float that overlaps were compared with."""
        return iou_cutoffs(self.protocol)[self.protocol.iou_thresholds.index(self.iou_threshold)]

    def above(self, min_score: float | None) -> Outcomes:
        """As if the detections under a confidence cut-off had not been made: their hits become misses.

        They chose last, so no other match changes.
        """
        if min_score is None:
            return self
        if not isinstance(min_score, Real) or math.isnan(min_score):
            raise InputError(f"min_score is {min_score!r}; give a number, such as 0.4")
        under = pl.col("score") < float(min_score)
        lost = self.matches.filter(under, outcome="tp").select(
            "image_id", "label", "iou_threshold", "annotation_id", outcome=pl.lit("fn")
        )
        return replace(self, matches=pl.concat([self.matches.remove(under), lost], how="diagonal"))

    def rows_with(self, table: str, *outcomes: str) -> pl.LazyFrame:
        """The `annotations` or `detections` that have one of the outcomes, in input order."""
        key = "annotation_id" if table == "annotations" else "detection_id"
        chosen = self.matches.lazy().filter(pl.col("outcome").is_in(outcomes)).select(key)
        rows: pl.DataFrame = getattr(self.tables, table)
        return rows.lazy().join(chosen, on=key, how="semi", maintain_order="left")

    def overlaps(self, object_outcomes: Sequence[str], min_iou: float) -> pl.DataFrame:
        """A row per false positive and object of any class that overlap enough, the best `iou` first.

        It has `detection_id`, `label`, `annotation_id`, `true_label` and `iou`. An earlier object wins a tie.
        """
        cells = self.tables.images.lazy().select("image_id", cell=pl.int_range(pl.len()))
        objects = (
            self.rows_with("annotations", *object_outcomes)
            .select("image_id", "annotation_id", *BOX, "iscrowd", true_label="label")
            .with_row_index("object")
        )
        detections = self.rows_with("detections", "fp").select("image_id", "detection_id", "label", *BOX)
        probes, targets = pl.collect_all(
            frame.join(cells, on="image_id").drop("image_id") for frame in (detections, objects)
        )
        pairs = overlapping(probes, targets, min_iou, inclusive=is_voc(self.protocol))
        return pairs.sort("iou", "object", descending=[True, False]).drop("object", "iscrowd").collect()
