"""The SQL engine: runs the step macros of `sql/` one by one, and keeps each result as a table."""

from __future__ import annotations

import json
from dataclasses import asdict
from threading import Lock
from typing import TYPE_CHECKING, cast

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.engines.macros import macros_sql, run_script
from polars_deteval.geometry import geometry_of, similarity_of
from polars_deteval.geometry.piles import most_pairs, require_few_pairs
from polars_deteval.matching.marks import detection_marks, is_region, object_marks
from polars_deteval.matching.ranking import number_classes
from polars_deteval.protocols import metrics_of, size_ranges
from polars_deteval.support.database.connection import connect, plain_errors, registered, to_frame
from polars_deteval.support.database.sql_text import literal, quoted
from polars_deteval.tables import ASSIGNMENTS, BOX, RANKING, has_bounds

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Tables are shared by a matcher and its object slices. Temporary ones belong to one matcher's cursor.
_PAIR = """
    create table run_settings as from _deteval_settings({protocol}, null, null);
    create table run_ranked as from _deteval_ranked('given_detections', 'run_settings');
    create table run_pairs as from {pairs} limit {most} + 1;
    select count(*) from run_pairs;
"""
_GIVEN_PAIRS = "_deteval_given_pairs('given_objects', 'run_ranked', 'given_pairs')"
_ASSIGN = """
    create temp view slice_ranked as
        select * replace (forgiven or position in (from given_outside) as forgiven) from run_ranked;
    create temp table slice_assignments as
        from _deteval_assignments('given_objects', 'run_pairs', 'run_settings');
"""
_RANKING = """
    select detection_id, rank, _deteval_is_false_positive(takes_part, forgiven, area, subset, sizes[{number}])
    from slice_ranked, run_settings
    order by position
"""
_ASSIGNMENTS = """
    select iou_threshold, detection_id, annotation_id, if(iou_threshold is null, null, iou),
        if(counted, 'tp', 'ignored')
    from slice_assignments join run_ranked using (rank) join given_objects using (object)
    where size = {size}
    order by detection_id, iou_threshold, object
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


def _with_subset(rows: pl.DataFrame) -> pl.DataFrame:
    subset = pl.col("subset") if "subset" in rows.columns else pl.lit(None)
    return rows.with_columns(subset=subset.cast(pl.String))


class DuckDBMatcher(Matcher):
    """Pairs are found once, and shared with the matchers of object slices."""

    def _classes(self) -> tuple[pl.Series, list[pl.Series]]:
        """The labels, and each table's as numbers, which DuckDB sorts and joins more quickly."""
        tables = self.tables.categories, self.tables.annotations, self.tables.detections
        return self.cache.get("classes", lambda: number_classes(*(rows["label"] for rows in tables)))

    def _objects(self) -> pl.DataFrame:
        annotations = self.tables.annotations
        objects = annotations.select(
            *("annotation_id", "image_id", "iscrowd", "ignore"),
            *(BOX if has_bounds(annotations) else ()),
            *object_marks(self.protocol),
            area=pl.col("area") if "area" in annotations.columns else pl.lit(None),
            label=self._classes()[1][0],
            region=is_region(self.protocol),
            run=0,
        )
        objects = _with_subset(objects).with_columns(pl.col("area").cast(pl.Float64, strict=False))
        return objects.with_row_index("object", offset=1).cast({"object": pl.Int64})

    def _detections(self) -> pl.DataFrame:
        detections, protocol = self.tables.detections, self.protocol
        return (
            detections.select(
                *("detection_id", "image_id", "score"),
                *(BOX if has_bounds(detections) else ()),
                *detection_marks(protocol),
                label=self._classes()[1][1],
                area=geometry_of(protocol).detection_area(protocol),
                run=0,
            )
            .pipe(_with_subset)
            .with_row_index("position")
        )

    def _paired(self) -> DuckDBPyConnection:
        given = {"objects": self._objects(), "detections": self._detections()}
        macro = similarity_of(self.protocol).sql_macro
        pairs = f"{macro}('given_objects', 'run_ranked', 'run_settings')"
        if macro is None or self.known_pairs() is not None:
            pairs, given["pairs"] = _GIVEN_PAIRS, self.pairs()
        connection = connect()
        run_script(connection, macros_sql())
        shapes = self.tables.annotations.height + self.tables.detections.height
        settings = literal(json.dumps(asdict(self.protocol)))
        with connection.cursor() as cursor:
            found = _run(
                cursor, _PAIR.format(protocol=settings, pairs=pairs, most=most_pairs(shapes)), **given
            )
        require_few_pairs(found.item(), shapes)
        return connection

    def pair(self) -> DuckDBPyConnection:
        if self._slice_of is not None:
            return cast("DuckDBPyConnection", self._slice_of.whole.pair())
        return self.cache.get("paired", self._paired)

    def _assigned(self) -> DuckDBPyConnection:
        outside, part = [pl.Series(dtype=pl.UInt32)], self._slice_of
        while part is not None:
            if part.detections is not None:
                outside.append((~part.detections).arg_true())
            part = part.whole._slice_of
        cursor = self.pair().cursor()
        _run(cursor, _ASSIGN, objects=self._objects(), outside=pl.concat(outside).to_frame("position"))
        return cursor

    def match(self) -> DuckDBPyConnection:
        return self.cache.get("assigned", self._assigned)

    def _query(self, sql: str, **given: pl.DataFrame) -> pl.DataFrame:
        with self.cache.get("cursor's lock", Lock):
            return _run(self.match(), sql, **given)

    def _ranking(self, size: str) -> pl.DataFrame:
        query = _RANKING.format(number=list(size_ranges(self.protocol)).index(size) + 1)
        return pl.DataFrame(self._query(query).get_columns(), schema=RANKING)

    def _assignments(self, size: str) -> pl.DataFrame:
        query = _ASSIGNMENTS.format(size=literal(size))
        return pl.DataFrame(self._query(query).get_columns(), schema=ASSIGNMENTS)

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
        if image_slices is None:
            curves = curves.drop("slice")
        if not per_class:
            return curves.drop("label")
        return curves.with_columns(label=self._classes()[0].gather(curves["label"]))
