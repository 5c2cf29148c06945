"""What each table and column of a saved run means. DuckDB's catalog carries these as comments."""

from __future__ import annotations

import re

from polars_deteval.tables import BOX, POINT

TABLES = {
    "run": "One row: what wrote this file, under which protocol, from which inputs.",
    "images": "A row per evaluated image, with or without objects.",
    "categories": "A row per class.",
    "annotations": "A row per true object or ignore region, in input order.",
    "detections": "A row per predicted object, in input order.",
    "ranking": "A row per detection: its place in score order. Part of the matches view.",
    "assignments": "A row per detection that took an object, at each threshold. Part of the matches view.",
    "matches": (
        "A row per detection or missed object, at each threshold. Filtering by score loses the misses: use "
        "score_cutoff. Grouping by an object's attribute loses the false positives: use match_boxes."
    ),
    "summary": "The metrics: a row for the whole run, where label is null, and a row per class.",
    "findings": "A row per expectation that the data failed.",
    "errors": "A row per false positive or missed object, with its type.",
    "pixels": "A row per non-empty cell of one image's confusion matrix.",
    "polars_schemas": "A row per table of the run: the Polars types that loading restores.",
}

_COLUMNS = {
    "image_id": "The image's id, as the input gave it.",
    "label": "The class's name.",
    "annotation_id": "The true object's unique id; null where a row concerns no object.",
    "detection_id": "The detection's unique id; null where a row concerns no detection.",
    "x": "The box's left edge, in pixels.",
    "y": "The box's top edge, in pixels.",
    "w": "The box's width, in pixels.",
    "h": "The box's height, in pixels.",
    "cx": "The centre's first coordinate.",
    "cy": "The centre's second coordinate.",
    "cz": "The centre's third coordinate.",
    "score": "The detection's confidence.",
    "rank": "The detection's place, from 1, by score descending, then image_id, then input order.",
    "iou": "The overlap of the detection and the object; null without both.",
    "iou_threshold": "The overlap that a match needs; null where the protocol matches by distance.",
    "outcome": "tp (a hit), fp (a false positive), fn (a missed object) or ignored (counts nowhere).",
    "source_label": "The class in the input, which this class-agnostic run set aside.",
}

_OF_ANY_OBJECT = ("image_id", "label", "source_label", *BOX, *POINT)
_SHARED_COLUMNS = {
    "images": ("image_id",),
    "categories": ("label",),
    "annotations": ("annotation_id", *_OF_ANY_OBJECT),
    "detections": ("detection_id", "score", *_OF_ANY_OBJECT),
}
"""In these tables, any other name of `_COLUMNS` is a user's metadata."""

_TABLE_COLUMNS = {
    "run": {
        "format_version": "The version of this file's layout.",
        "package_version": "The version of polars_deteval that wrote the file.",
        "task": "detection or segmentation.",
        "protocol": "Every setting that decides what the metrics mean.",
        "inputs": "Each input's role and name, and the size and SHA-256 of each of its files.",
    },
    "images": {
        "file_name": "The picture's file name.",
        "width": "The image's width, in pixels.",
        "height": "The image's height, in pixels.",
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
        "diameter": "The object's diameter.",
    },
    "ranking": {"counted": "Whether the detection, left unmatched, is fp. Otherwise it is ignored."},
    "assignments": {"outcome": "tp, or ignored where the match counts nowhere."},
    "summary": {
        "label": "The class's name; null for the whole run.",
        "images": "The number of images.",
        "annotations": "The number of objects that count towards recall.",
        "classes": "The number of classes in the mean.",
    },
    "findings": {
        "rule": "The expectation's name.",
        "severity": "How serious a failure of the rule is.",
        "table_name": "The table that failed.",
        "count": "The number of rows that failed.",
        "message": "The cause and the remedy.",
        "examples": "A few of the rows that failed.",
    },
    "errors": {
        "error": "localization, classification, duplicate, background, both or missed.",
        "true_label": "The class of the object concerned.",
    },
    "pixels": {
        "truth": "The true class.",
        "predicted": "The predicted class.",
        "pixels": "The number of pixels.",
    },
    "polars_schemas": {
        "table_name": "The table.",
        "arrow_schema": "The table's schema, as an Arrow IPC stream with no rows.",
    },
}

_METRICS = {
    "AP": "Average precision, as a mean over the protocol's thresholds",
    r"AP(\d\d)": "Average precision at IoU 0.{}",
    "AR": "Recall, as a mean over the thresholds",
    r"AR(\d+)": "Recall with the best {} detections per image and class, as a mean over the thresholds",
    "(A[PR])s": "{} of small objects, up to 32 x 32 pixels",
    "(A[PR])m": "{} of medium objects, from 32 x 32 to 96 x 96 pixels",
    "(A[PR])l": "{} of large objects, from 96 x 96 pixels",
    "CPM": "Mean sensitivity at 1/8 to 8 false positives a scan",
    "m?IoU": "Intersection over union of a class's pixels, or its mean over the classes",
    "PA": "The share of pixels that are right",
    "MPA": "The share of a class's true pixels that are right, or its mean over the classes",
    "FWIoU": "The classes' IoU, weighted by their true pixels",
    "Dice": "The Dice coefficient of a class's pixels, or its mean over the classes",
}


def table_comment(table: str) -> str:
    return TABLES.get(table, "A table of the run.")


def column_comment(table: str, column: str) -> str:
    if own := _TABLE_COLUMNS.get(table, {}).get(column):
        return own
    if column in _COLUMNS and column in _SHARED_COLUMNS.get(table, _COLUMNS):
        return _COLUMNS[column]
    if table != "summary":
        return f"Metadata that came with the {table}."
    for pattern, meaning in _METRICS.items():
        if found := re.fullmatch(pattern, column):
            return meaning.format(*found.groups()) + "; null where undefined."
    return "A figure for this row; null where undefined."
