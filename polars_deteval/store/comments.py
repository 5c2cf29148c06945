"""Writes what each table and column means into DuckDB's catalog. A task adds to the comments here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from polars_deteval.support.database.sql_text import literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TABLES = {
    "run": "One row: what wrote this file, under which protocol, from which inputs.",
    "runs": "A row per run, in the order in which they were added.",
    "images": "A row per evaluated image, with or without objects.",
    "categories": "A row per class.",
    "annotations": "A row per true object or ignore region, in input order.",
    "detections": "A row per predicted object, in input order.",
    "summary": "The metrics, null where undefined: a row for the whole run, and a row per class.",
    "findings": "A row per expectation that the data failed.",
    "polars_schemas": "A row per table: the Polars types that loading restores.",
}

_COLUMNS = {
    "run": "The run's name. Group by it or filter on it, and join on it too: ids start anew in each run.",
    "time": "When the run was evaluated, in UTC.",
    "tags": "The run's tags, as text: tags['epoch'], say.",
    "inputs": "Each input's role and name, and the size and SHA-256 of each of its files.",
    "checksum": "A hash of the protocol and the tables as they were saved, which shows a later edit.",
    "image_id": "The image's id, as the input gave it.",
    "label": "The class's name.",
    "current_role": "A check value, by which AP can tell that rows are missing. Keep it in what you select.",
    "annotation_id": "The true object's unique id, if any.",
    "detection_id": "The detection's unique id, if any.",
    "score": "The detection's confidence.",
    "rank": "The detection's place, from 1, by score descending, then image_id, then input order.",
    "iou": "The overlap of the detection and the object; null without both.",
    "iou_threshold": "The overlap that a match needs; null where the protocol matches by distance.",
    "outcome": "tp (a hit), fp (a false positive), fn (a missed object) or ignored (counts nowhere).",
    "source_label": "The class in the input, which this class-agnostic run set aside.",
}

_SHARED_COLUMNS = {
    "images": ("image_id",),
    "categories": ("label",),
    "annotations": ("annotation_id", "image_id", "label", "source_label"),
    "detections": ("run", "detection_id", "score", "image_id", "label", "source_label"),
}
"""In these tables, any other name of `_COLUMNS` is a user's metadata."""

_TABLE_COLUMNS = {
    "run": {
        "format_version": "The version of this file's layout.",
        "package_version": "The release that wrote it.",
        "task": "What was evaluated, such as detection.",
        "protocol": "Every setting that decides what the metrics mean.",
        "name": "What the run is called, or null.",
        **dict.fromkeys(("smallest_area", "largest_area"), "Objects outside this range are not counted."),
        "has_curves": "Whether the protocol's AP follows from the view matches.",
    },
    "images": {
        "file_name": "The picture's file name.",
        **dict.fromkeys(("width", "height"), "The image's size, in pixels."),
    },
    "categories": {
        "category_id": "The class's number in the input.",
        "excluded": "Whether the class is left out of the means.",
    },
    "annotations": {
        "area": "The area that decides the object's size range, in square pixels.",
        "iscrowd": "Whether this is a crowd or an ignore region, which absorbs any number of detections.",
        "ignore": "Whether the object is left out of recall, and a detection that takes it is ignored.",
        "source_ignore": "The ignore flag in the input, which this run set aside.",
    },
    "summary": {
        "label": "The class's name; null for the whole run.",
        "images": "The number of images.",
        "annotations": "The number of objects that count towards recall.",
        "classes": "The number of classes in the mean.",
    },
    "findings": {
        "rule": "The expectation's name.",
        "severity": "critical, warning or info.",
        "table_name": "The table that failed.",
        "count": "The number of rows that failed.",
        "message": "The cause and the remedy.",
        "cause": "What is wrong.",
        "remedy": "What to do about it.",
        "examples": "A few of the rows that failed.",
    },
    "polars_schemas": {
        "table_name": "The table.",
        "arrow_schema": "Its schema, as an empty Arrow IPC stream.",
    },
}


def _column_comment(table: str, column: str) -> str:
    if own := _TABLE_COLUMNS.get(table, {}).get(column):
        return own
    if column in _COLUMNS and column in _SHARED_COLUMNS.get(table, _COLUMNS):
        return _COLUMNS[column]
    return f"Metadata that came with the {table}." if table in _SHARED_COLUMNS else "A value of this row."


def write_comments(connection: DuckDBPyConnection, own: Mapping[str, str]) -> None:
    """Comment on all of the current database. `own` has the task's, by `table` and by `table.column`."""
    tables = connection.execute(
        "select table_name, table_type from information_schema.tables "
        "where table_catalog = current_database()"
    ).fetchall()
    statements = []
    for table, table_type in tables:
        kind = "view" if table_type == "VIEW" else "table"
        comment = literal(own.get(table) or _TABLES.get(table, "A table of the run."))
        statements.append(f"comment on {kind} {quoted(table)} is {comment};")
        for column in connection.table(quoted(table)).columns:
            comment = literal(own.get(f"{table}.{column}") or _column_comment(table, column))
            statements.append(f"comment on column {quoted(table)}.{quoted(column)} is {comment};")
    connection.execute("begin;" + "".join(statements) + "commit;")
