"""Evaluates a user's SQL condition, with no access to files and under a time limit."""

import re
from collections.abc import Collection

import duckdb
import polars as pl

from polars_deteval.analysis.slices.dimensions import mask_of
from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.run import Run
from polars_deteval.store.dtypes import convert, stored_schema
from polars_deteval.store.layout import write_run
from polars_deteval.support.database.connection import (
    confine,
    connect,
    interruptible,
    plain_errors,
    registered,
    to_frame,
)
from polars_deteval.tables import KEYS
from polars_deteval.validation.diagnosis.sample import spread
from polars_deteval.views.explorer.parts import is_about_object
from polars_deteval.views.view import View

SECONDS = 10
_MEMORY = 10**9
_KINDS = 6


class UnknownColumnError(InputError):
    """The condition makes no sense for these rows, though it may for others."""


def mentions(condition: str, name: str) -> bool:
    """Whether a condition may use a name. Only such columns are handed to DuckDB."""
    spelled = re.escape(name.replace('"', '""'))
    return re.search(rf"(?<!\w){spelled}(?!\w)", condition, re.IGNORECASE) is not None


def tables_of(rows: pl.DataFrame, view: View) -> list[str]:
    """The run's tables that these rows have a key of."""
    return [table for table, key in KEYS.items() if table in view.run.given and key in rows.columns]


def _looked_up(rows: pl.DataFrame, view: View, table: str, condition: str) -> pl.DataFrame:
    """For each row, its row of a table, with the key and the columns that the condition mentions."""
    key, other = KEYS[table], view.frame(table)
    if table == "detections" and view.has_scores and "area" not in other.columns:
        other = other.with_columns(area=geometry_of(view.run.protocol).detection_area(view.run.protocol))
    wanted = other[[name for name in other.columns if name == key or mentions(condition, name)]]
    return rows.select(key).join(wanted.unique(key), on=key, how="left", maintain_order="left")


def _columns(condition: str, rows: pl.DataFrame, view: View, hidden: Collection[str]) -> pl.DataFrame:
    """What a condition can name: the rows' own columns, then those of their shape, image and class.

    A column that objects and detections both have is that of the row's own shape. Each table is a struct
    too, which gives `detections.w` its meaning.
    """
    tables = {table: _looked_up(rows, view, table, condition) for table in tables_of(rows, view)}
    sides = {"own": rows, "shape": pl.DataFrame(), **tables}
    if "annotations" in tables and "detections" in tables:
        objects, detections = tables["annotations"], tables["detections"]
        sides["shape"] = pl.select(
            pl.when(is_about_object(rows)).then(objects[name]).otherwise(detections[name])
            for name in objects.columns
            if name in detections.columns and objects[name].dtype == detections[name].dtype
        )
    columns: dict[str, pl.Series] = {}
    for side in sides.values():
        for column in side:
            if mentions(condition, column.name) and column.name not in hidden:
                columns.setdefault(column.name.casefold(), column)
    for table, side in tables.items():
        if mentions(condition, table):
            columns.setdefault(table, side.to_struct(table))
    named = pl.DataFrame([pl.int_range(rows.height, eager=True).alias("_row"), *columns.values()])
    return convert(named, stored_schema(named.schema))


def _database(run: Run) -> duckdb.DuckDBPyConnection:
    """The run as in its file, with its views and macros."""
    connection = connect(memory_limit=_MEMORY)
    write_run(connection, run, _MEMORY)
    return confine(connection)


def holds(condition: str, rows: pl.DataFrame, view: View, hidden: Collection[str] = ()) -> pl.Series:
    """Whether the condition is true of each row. It can't name the `hidden` columns."""
    columns = _columns(condition, rows, view, hidden)
    if mentions(condition, "from"):  # only a subquery is worth laying the run out for
        connection = view.run.cache.get("confined database", lambda: _database(view.run)).cursor()
    else:
        connection = confine(connect(memory_limit=_MEMORY))

    def evaluate() -> pl.DataFrame:
        expression = duckdb.SQLExpression(condition)  # one expression, so never a statement
        with registered(connection, columns):
            return to_frame(connection.table("frame").filter(expression).select("_row"))

    try:
        with connection, plain_errors("the condition failed"):
            found = interruptible(connection, evaluate, SECONDS)
    except TimeoutError:
        cause = f"the condition was stopped after {SECONDS} seconds"
        raise InputError(cause, "write a simpler one") from None
    except InputError as error:
        if isinstance(error.__cause__, duckdb.BinderException):
            raise UnknownColumnError(str(error)) from error
        raise
    return mask_of(found.to_series(), rows.height)


def may_hold(
    condition: str,
    rows: pl.DataFrame,
    view: View,
    hidden: Collection[str] = (),
    chosen: pl.Series | None = None,
) -> pl.Series:
    """`holds`, where a detection on no object counts if the condition would be true of it on some object.

    So `rain and occluded` has each such detection in the rain. A few objects stand for all: some of each
    kind, and some of those that the condition has `chosen`.
    """
    held = holds(condition, rows, view, hidden)
    if not view.has_scores or not {"annotation_id", "detection_id"} <= set(rows.columns):
        return held
    objects, own = view.frame("annotations"), {*view.frame("detections").columns, "area", "annotation_id"}
    lacking = [name for name in objects.columns if name not in own and mentions(condition, name)]
    is_alone = rows["annotation_id"].is_null() & rows["detection_id"].is_not_null()
    if not lacking or not is_alone.any():
        return held
    if chosen is None:
        chosen = objects["annotation_id"].is_in(rows["annotation_id"].filter(held).implode())
    kinds = (
        spread(some.unique(lacking, maintain_order=True), _KINDS)
        for some in (objects.filter(chosen), objects)
    )
    for example in pl.concat(kinds).unique(lacking, maintain_order=True)["annotation_id"]:
        held |= is_alone & holds(
            condition, rows.with_columns(annotation_id=pl.lit(example, pl.Int64)), view, hidden
        )
    return held
