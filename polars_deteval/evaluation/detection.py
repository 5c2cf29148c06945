"""The result of a detection run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_deteval.analysis.detection_scorer import DetectionScorer
from polars_deteval.analysis.scorer import Scorer
from polars_deteval.core.records import expand
from polars_deteval.engines import matcher_for
from polars_deteval.engines.base import Matcher
from polars_deteval.evaluation.base import Result
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables

_INPUT_TABLES = ("images", "categories", "annotations", "detections")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result[Protocol]):
    """An immutable detection run, from `evaluate`, `Collector.evaluate` or `load`. Its tables are LazyFrames."""

    _engine: str = "polars"

    _task = "detection"
    _table_names = (*_INPUT_TABLES, "ranking", "assignments", "summary", "findings")

    @cached_property
    def _matcher(self) -> Matcher:
        tables = Tables(*pl.collect_all(map(self._table, _INPUT_TABLES)))
        return matcher_for(self._engine, tables, self.protocol)

    @cached_property
    def _scorer(self) -> Scorer:
        return DetectionScorer(self._matcher)

    def _derive(self, name: str) -> pl.DataFrame:
        if name == "ranking":
            return self._matcher.ranking()
        if name == "assignments":
            return self._matcher.assignments()
        return super()._derive(name)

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
        """A row per detection, and per missed object, at each IoU threshold. The rows come in no set order."""
        sparse = self._table("ranking"), self._table("assignments")
        return expand(self.annotations, self.detections, *sparse, self.protocol)
