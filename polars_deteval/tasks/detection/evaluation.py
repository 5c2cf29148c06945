"""The result of a detection run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.analysis.errors import operating
from polars_deteval.analysis.errors.confusion import confusion
from polars_deteval.analysis.errors.heatmap import heatmap
from polars_deteval.analysis.errors.outcomes import Outcomes, default_threshold, require_boxes
from polars_deteval.analysis.errors.types import error_summary, typed_errors
from polars_deteval.analysis.scoring.detection import DetectionScorer
from polars_deteval.analysis.scoring.point_scorer import PointScorer
from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.slices.dimensions import By, Catalogue
from polars_deteval.engines import matcher_for
from polars_deteval.engines.base import Matcher
from polars_deteval.engines.points import PointMatcher
from polars_deteval.matching.records import expand
from polars_deteval.protocols import Protocol
from polars_deteval.support.outputs import atomic_write, writable
from polars_deteval.tables import Tables
from polars_deteval.tasks.base import Result

if TYPE_CHECKING:
    from polars_deteval.report.page import Layout
    from polars_deteval.report.plots import Plots

_INPUT_TABLES = ("images", "categories", "annotations", "detections")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result[Protocol]):
    """An immutable detection run, from `evaluate`, `Collector.evaluate` or `load`. Its tables are LazyFrames.

    The analyses share two options. `iou_threshold` is the overlap that a match needs: any value in (0, 1], by
    default the protocol's only threshold, or else 0.5. `min_score` is a confidence cut-off: detections under
    it are dropped, and their hits become misses.
    """

    _engine: str = "polars"

    _task = "detection"

    @property
    def _table_names(self) -> tuple[str, ...]:  # type: ignore[override]
        errors = ("errors",) if self.protocol.iou_thresholds else ()
        return (*_INPUT_TABLES, "ranking", "assignments", "summary", "findings", *errors)

    @cached_property
    def _frames(self) -> Tables:
        images, categories, annotations, detections = pl.collect_all(map(self._table, _INPUT_TABLES))
        return Tables(images, categories, annotations, detections)

    @cached_property
    def _matcher(self) -> Matcher:
        return matcher_for(self._engine, self._frames, self.protocol)

    @cached_property
    def _scorer(self) -> Scorer:
        matcher = self._matcher
        return PointScorer(matcher) if isinstance(matcher, PointMatcher) else DetectionScorer(matcher)

    def _derive(self, name: str) -> pl.DataFrame | pl.LazyFrame:
        if name == "ranking":
            return self._matcher.ranking()
        if name == "assignments":
            return self._matcher.assignments()
        if name == "errors":
            return typed_errors(self._outcomes())
        return super()._derive(name)

    def _outcomes_at(self, thresholds: Sequence[float | None]) -> Iterator[Outcomes]:
        """The records at each threshold. Pairs are settled again only if the protocol lacks one of them."""
        protocol = self.protocol
        if all(threshold is None or threshold in protocol.iou_thresholds for threshold in thresholds):
            ranking, assignments = self._table("ranking"), self._table("assignments")
        else:
            protocol = replace(protocol, iou_thresholds=tuple(t for t in thresholds if t is not None))
            matcher = matcher_for(self._engine, self._frames, protocol)
            ranking, assignments = matcher.ranking().lazy(), matcher.assignments().lazy()
        for threshold in thresholds:
            step = None if threshold is None else float(threshold)
            yield Outcomes.at(step, self._frames, protocol, ranking, assignments)

    def _ap_at(self, thresholds: Sequence[float]) -> pl.DataFrame:
        """A row per `iou_threshold`, which must rise, with its `AP`."""
        import numpy as np

        scorer, images = self._scorer, self._frames.images.height
        if tuple(thresholds) != self.protocol.iou_thresholds:
            protocol = replace(self.protocol, iou_thresholds=tuple(thresholds))
            scorer = DetectionScorer(matcher_for(self._engine, self._frames, protocol))
        sweep = scorer.sweep()
        assert sweep is not None
        values = sweep.weigh(np.ones((images, 1), np.int32)).ravel()
        return sweep.rows.with_columns(AP=pl.Series(values, nan_to_null=True))

    @cached_property
    def _usual_outcomes(self) -> Outcomes:
        return next(self._outcomes_at([default_threshold(self.protocol)]))

    def _outcomes(self, iou_threshold: float | None = None) -> Outcomes:
        if iou_threshold in (None, default_threshold(self.protocol)):
            return self._usual_outcomes
        return next(self._outcomes_at([iou_threshold]))

    @property
    def annotations(self) -> pl.LazyFrame:
        """A row per true object or ignore region."""
        return self._table("annotations")

    @property
    def detections(self) -> pl.LazyFrame:
        """A row per predicted object."""
        return self._table("detections")

    @property
    def matches(self) -> pl.LazyFrame:
        """A row per detection, and per missed object, at each IoU threshold, in no set order."""
        sparse = self._table("ranking"), self._table("assignments")
        return expand(self.annotations, self.detections, *sparse, self.protocol)

    def save_matches(self, path: str | os.PathLike[str]) -> None:
        """Write `matches` as Parquet: one file or, from Spark's executors, a new folder of them."""
        from polars_deteval.store import refuse_an_input

        refuse_an_input(path, self._inputs)
        with atomic_write(writable(path, "matches.parquet")) as file:
            self.matches.sink_parquet(file)

    def errors(self, *, iou_threshold: float | None = None) -> pl.DataFrame:
        """A row per false positive, and per object that was missed outright, typed in `error`.

        The types are TIDE's: `localization`, `classification`, `both`, `duplicate`, `background`, `missed`.
        `annotation_id`, `true_label` and `iou` describe the object concerned. See also `error_summary`.
        """
        require_boxes(self.protocol, "errors")
        if iou_threshold in (None, default_threshold(self.protocol)):
            return self._table("errors").collect()
        return typed_errors(self._outcomes(iou_threshold))

    def error_summary(self, *, iou_threshold: float | None = None) -> pl.DataFrame:
        """A row per type of error: its `count`, the `AP` at this threshold, and the `AP_gain` if mended.

        Each type is mended alone, so the gains don't add up to 1 - AP.
        """
        errors = self.errors(iou_threshold=iou_threshold)
        return error_summary(self._outcomes(iou_threshold), errors)

    def confusion(
        self, *, min_score: float | None = None, iou_threshold: float | None = None
    ) -> pl.DataFrame:
        """A row per non-empty cell of class against class: `truth`, `predicted` (null for none), `count`."""
        require_boxes(self.protocol, "confusion")
        return confusion(self._outcomes(iou_threshold).above(min_score))

    def froc(self, *, iou_threshold: float | None = None, by: str | None = None) -> pl.DataFrame:
        """A row per distinct score, as `min_score`: `sensitivity` against `fp_per_image`, over all images.

        The classes are pooled, unless `by="label"`.
        """
        return operating.froc(self._outcomes(iou_threshold), by)

    def operating_point(
        self,
        *,
        max_fp_per_image: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        by: str | None = None,
        iou_threshold: float | None = None,
    ) -> pl.DataFrame:
        """The confidence cut-off, `min_score`, that serves one target best, or else gives the best F1.

        There is one row, or with `by="label"` one per class. The cut-off is a score in the data, and keeps
        all detections with that score. Where none meets the target, `reached` is false, `min_score` is null,
        and the other columns show how close one comes.
        """
        return operating.operating_point(
            self._outcomes(iou_threshold),
            by,
            max_fp_per_image=max_fp_per_image,
            min_recall=min_recall,
            min_precision=min_precision,
        )

    def calibration(
        self, *, bins: int = 10, min_score: float | None = None, iou_threshold: float | None = None
    ) -> pl.DataFrame:
        """A row per equal bin of scores: `mean_score` against `precision`, and their mean gap, `ECE`."""
        return operating.calibration(self._outcomes(iou_threshold).above(min_score), bins)

    def heatmap(
        self,
        *,
        iou_threshold: float | None = None,
        grid: Sequence[int] = (32, 32),
        outcome: str = "fp",
        min_score: float | None = None,
        by: By | None = None,
    ) -> pl.DataFrame:
        """A row per cell of a (rows, columns) `grid` over the frame: `row`, `col`, `count` (of box centres).

        Each centre is relative to its own image's size; one on or past the edge goes in the edge cell.
        `outcome="fn"` maps the misses. `by`, as in `summary`, gives a grid for each slice.
        """
        require_boxes(self.protocol, "heatmap")
        groups = [] if by is None else Catalogue(self._scorer).dimensions(by)
        return heatmap(self._outcomes(iou_threshold).above(min_score), grid, outcome, groups)

    def false_positive_heatmap(
        self, *, iou_threshold: float | None = None, grid: Sequence[int] = (32, 32)
    ) -> dict[str, Any]:
        """`{"grid": [[...], ...], "false_positives_by_class": {"car": 2}}`: `heatmap`, ready for JSON."""
        require_boxes(self.protocol, "false_positive_heatmap")
        outcomes = self._outcomes(iou_threshold)
        rows = heatmap(outcomes, grid, "fp").group_by("row", maintain_order=True).agg("count")
        classes = outcomes.matches.filter(outcome="fp").group_by("label").len().sort("label")
        return {"grid": rows["count"].to_list(), "false_positives_by_class": dict(classes.iter_rows())}

    @property
    def plot(self) -> Plots:
        """Altair charts of the analyses: `ev.plot.pr().save("pr.png")`."""
        from polars_deteval.report.plots import Plots

        return Plots(self, lambda at, by: operating.sampled_precision(self._outcomes(at), by), self._ap_at)

    def _layout(self) -> Layout:
        from polars_deteval.report.detection import layout

        return layout(self, self.plot)
