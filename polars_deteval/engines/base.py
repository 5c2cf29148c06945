"""What every engine offers: tables in; pairs, assignments and metrics out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import polars as pl

from polars_deteval.geometry import geometry_of
from polars_deteval.matching.pairs import all_pairs, lowest_iou
from polars_deteval.matching.records import MatchRecords
from polars_deteval.protocols import Protocol, match_thresholds
from polars_deteval.tables import Tables


class Matcher(ABC):
    """The matching of one set of tables under one protocol. Work is done on first use.

    The tables have passed validation and `marks.apply_protocol`. `known` may have `pairs`, `ranking` and
    `assignments`, as a saved run does, and those are then not worked out again.
    """

    def __init__(
        self, tables: Tables, protocol: Protocol, known: Mapping[str, pl.LazyFrame] | None = None
    ) -> None:
        self.tables = tables
        self.protocol = protocol
        self._known = dict(known or {})

    @abstractmethod
    def _ranking(self) -> pl.DataFrame: ...

    @abstractmethod
    def _assignments(self) -> pl.DataFrame: ...

    @abstractmethod
    def _sliced(self, objects: pl.Series, detections: pl.Series | None) -> Self:
        """A copy for `within`, which shares the pairs."""

    @abstractmethod
    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        """A row per curve that has a counted object, in any order, for metrics of precision and recall.

        The columns are `slice` (if slices are given), `label` (if `per_class`, else the classes are
        pooled into one curve), `annotations` (counted objects) and each metric, null where undefined.
        `image_slices` has a row per `image_id` and integer `slice`; an image may be in several or none.
        """

    def _table(self, name: str, make: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        return self._known[name].collect() if name in self._known else make()

    def ranking(self) -> pl.DataFrame:
        """`tables.RANKING`, in the order of `detections`."""
        return self._table("ranking", self._ranking)

    def assignments(self) -> pl.DataFrame:
        """`tables.ASSIGNMENTS`: for all sizes, at the full cap. It is kept."""
        assignments = self._table("assignments", self._assignments)
        self._known["assignments"] = assignments.lazy()
        return assignments

    def assignments_at(self, threshold: float) -> pl.DataFrame:
        """Those at one of the protocol's thresholds."""
        return self.assignments().filter(iou_threshold=threshold)

    def pairs(self) -> pl.DataFrame:
        """`tables.PAIRS`. It is kept, and serves any later matching."""
        pairs = self._table("pairs", lambda: all_pairs(self.tables, self.protocol))
        self._known["pairs"] = pairs.lazy()
        return pairs

    def known_pairs(self) -> pl.DataFrame | None:
        """`pairs` if they are at hand. Otherwise it is quicker to find only those that matching needs."""
        return self.pairs() if "pairs" in self._known else None

    def records(self) -> MatchRecords:
        """The matches at all the protocol's thresholds."""
        thresholds = match_thresholds(self.protocol)
        return MatchRecords(
            self.tables, self.protocol, thresholds, self.ranking(), self.assignments(), self.pairs
        )

    def at(self, thresholds: Sequence[float | None]) -> Matcher:
        """A matcher that has these thresholds: this one, or else one that matches the same tables again."""
        if all(threshold in match_thresholds(self.protocol) for threshold in thresholds):
            return self
        protocol = replace(self.protocol, iou_thresholds=tuple(t for t in thresholds if t is not None))
        known = {name: rows for name, rows in self._known.items() if name in ("ranking", "pairs")}
        has_shapes = len(geometry_of(protocol).columns) > 0
        if has_shapes and lowest_iou(protocol) < lowest_iou(self.protocol):
            known.pop("pairs", None)
        return type(self)(self.tables, protocol, known)

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> Self:
        """The matching of an object slice, given a Boolean for each row of the two tables.

        Objects outside it are ignored, and so are unmatched detections outside it.
        """
        sliced = self._sliced(objects, detections)
        annotations = self.tables.annotations.with_columns(ignore=pl.col("ignore") | ~objects)
        sliced.tables = replace(self.tables, annotations=annotations)
        sliced._known = {name: rows for name, rows in self._known.items() if name == "pairs"}
        return sliced
