"""The SQL engine: runs the step macros of `sql/` one by one, and keeps each result as a table."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.engines.connection import connect, plain_errors, registered, to_frame
from polars_deteval.engines.macros import install_macros, quoted
from polars_deteval.matching.settings import is_region
from polars_deteval.protocols import Protocol, iou_cutoffs, is_voc, metrics_of, size_ranges
from polars_deteval.tables import ASSIGNMENTS, BOX, RANKING, Tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Tables are shared by a matcher and its object slices. Temporary ones belong to one matcher's cursor.
_PAIR = """
    create table run_ranked as from _deteval_ranked('given_detections', 'given_settings');
    create table run_pairs as from _deteval_pairs('given_objects', 'run_ranked', 'given_settings');
    create table run_settings as from given_settings;
"""
_ASSIGN = """
    create temp view slice_ranked as
        select *, position not in (from given_outside) as in_slice from run_ranked;
    create temp table slice_assignments as
        from _deteval_assignments('given_objects', 'run_pairs', 'run_settings');
"""
_RANKING = """
    select detection_id, rank, _deteval_is_charged(under_cap, in_slice, w * h, sizes[1].low, sizes[1].high)
    from slice_ranked, run_settings
    order by position
"""
_ASSIGNMENTS = """
    select iou_threshold, detection_id, annotation_id, iou, if(counted, 'tp', 'ignored')
    from slice_assignments join run_ranked using (rank) join given_objects using (object)
    where size = 'all'
    order by detection_id, iou_threshold
"""
_METRICS = """
    from _deteval_metrics(
        'given_objects', 'slice_ranked', 'slice_assignments', 'given_slices', 'given_metrics', 'run_settings'
    )
    order by slice, label
"""


def _run(connection: DuckDBPyConnection, sql: str, **given: pl.DataFrame) -> pl.DataFrame:
    """Run statements that read each frame as the table `given_<name>`."""
    with plain_errors("the DuckDB engine failed"):
        for name, frame in given.items():
            with registered(connection, frame):
                connection.execute(f"create or replace temp table {quoted(f'given_{name}')} as from frame")
        rows = connection.sql(sql)
        return pl.DataFrame() if rows is None else to_frame(rows)


def _settings(protocol: Protocol) -> pl.DataFrame:
    """The row that `_deteval_settings` gives in SQL."""
    steps = zip(protocol.iou_thresholds, iou_cutoffs(protocol), strict=True)
    ranges = size_ranges(protocol).items()
    cap = protocol.max_detections
    return pl.DataFrame(
        {
            "voc": is_voc(protocol),
            "max_detections": pl.Series([cap and min(cap, 2**62)], dtype=pl.Int64),
            "interpolation": protocol.interpolation,
            "thresholds": [[{"iou_threshold": typed, "cutoff": cutoff} for typed, cutoff in steps]],
            "sizes": [[{"size": size, "low": low, "high": high} for size, (low, high) in ranges]],
        }
    )


class DuckDBMatcher(Matcher):
    """Pairs are found once, and shared with the matchers of object slices."""

    def __init__(self, tables: Tables, protocol: Protocol) -> None:
        super().__init__(tables, protocol)
        self._whole: DuckDBMatcher | None = None
        self._in_slice: pl.Series | None = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or a pickle, has no database: it matches again when asked."""
        return {
            key: value for key, value in vars(self).items() if key not in ("_paired", "_assigned", "_lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def _objects(self) -> pl.DataFrame:
        columns = ("annotation_id", "image_id", "label", *BOX, "area", "iscrowd", "ignore")
        objects = self.tables.annotations.select(*columns, region=is_region(self.protocol))
        return objects.with_row_index("object", offset=1).cast({"object": pl.Int64})

    @cached_property
    def _paired(self) -> DuckDBPyConnection:
        detections = self.tables.detections.select("detection_id", "image_id", "label", *BOX, "score")
        connection = connect()
        install_macros(connection)
        with connection.cursor() as cursor:
            _run(
                cursor,
                _PAIR,
                objects=self._objects(),
                detections=detections.with_row_index("position"),
                settings=_settings(self.protocol),
            )
        return connection

    @cached_property
    def _assigned(self) -> DuckDBPyConnection:
        inside = pl.Series(dtype=pl.Boolean) if self._in_slice is None else self._in_slice
        cursor = (self._whole or self)._paired.cursor()
        _run(cursor, _ASSIGN, objects=self._objects(), outside=(~inside).arg_true().to_frame("position"))
        return cursor

    def _query(self, sql: str, **given: pl.DataFrame) -> pl.DataFrame:
        with self._lock:
            return _run(self._assigned, sql, **given)

    def ranking(self) -> pl.DataFrame:
        return pl.DataFrame(self._query(_RANKING).get_columns(), schema=RANKING)

    def assignments(self) -> pl.DataFrame:
        return pl.DataFrame(self._query(_ASSIGNMENTS).get_columns(), schema=ASSIGNMENTS)

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        metrics = pl.DataFrame(
            metrics_of(self.protocol), schema_overrides={"iou_threshold": pl.Float64, "top": pl.Int64}
        )
        slices = self.tables.images.select("image_id", slice=0) if image_slices is None else image_slices
        values = self._query(
            _METRICS, slices=slices.select("image_id", "slice", per_class=per_class), metrics=metrics
        )
        curves = values.group_by("slice", "label", "annotations", maintain_order=True).agg(
            pl.col("value").filter(pl.col("metric") == name).first().alias(name) for name in metrics["name"]
        )
        return curves.drop(["slice"] * (image_slices is None) + ["label"] * (not per_class))

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> DuckDBMatcher:
        sliced = copy(self)
        sliced._whole = self._whole or self
        annotations = self.tables.annotations
        sliced.tables = replace(
            self.tables, annotations=annotations.with_columns(ignore=pl.col("ignore") | ~objects)
        )
        if detections is not None:
            sliced._in_slice = detections if self._in_slice is None else detections & self._in_slice
        return sliced
