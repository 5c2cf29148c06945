"""A text file for each image: `label score` and four numbers, or the same without the score as truth.

Several formats look like this, so telling them apart is done here too.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import polars as pl

from polars_deteval.readers.base import SOURCE, Reading, Side
from polars_deteval.readers.formats.voc_results import FILE_NAME
from polars_deteval.readers.parsing.columns import meaning
from polars_deteval.readers.parsing.lines import (
    COUNT,
    FIELDS,
    field,
    images_of,
    label_files,
    leading_name,
    number,
    read_lines,
    refuse_lines,
    require_label_files,
)

_SAMPLED_FILES = 200
_SLACK = 0.01


def read_path(path: Path, reading: Reading) -> Side:
    files, image_ids = require_label_files(path, reading)
    lines = read_lines(files, image_ids, reading)
    more: dict[str, pl.Expr] = {}
    if reading.role == "detections":
        expected, numbers, first = "a label, a score and four numbers", 5, -4
        if _has_score_last(lines, reading.box_format):
            first = -5
        more["score"] = field(-5 if first == -4 else -1)
    else:
        expected, numbers, first = "a label and four numbers", 4, -4
        lines = lines.with_columns(difficult=field(-1) == "difficult")
        lines = lines.with_columns(FIELDS.list.head(COUNT - pl.col("difficult").cast(pl.UInt32)))
        more = {"difficult": pl.col("difficult")} if lines["difficult"].any() else {}
    refuse_lines(lines, numbers >= COUNT, f"{expected}, with spaces between", reading)
    refuse_lines(
        lines,
        (numbers + 1 < COUNT)
        & FIELDS.list.get(-numbers - 1).str.contains(r"^[-+]?[0-9.,]+([eE][-+]?[0-9]+)?$"),
        f"{expected}; check {reading.flag('format')}, or put a label that ends in a number in quotes",
        reading,
    )
    box = {name: field(first + item) for item, name in enumerate(("xmin", "ymin", "xmax", "ymax"))}
    objects = lines.select("image_id", SOURCE, label=leading_name(numbers), **box, **more)
    return Side(objects, images_of(image_ids), named=True)


def _has_score_last(lines: pl.DataFrame, box_format: str | None) -> bool:
    """Only on proof: pixels stand where the score should, or many boxes fit their image in no other way."""
    if not lines.select(number(-1).is_between(0, 1).all()).item():
        return False
    if box_format is None or not box_format.startswith("rel-"):
        return bool(lines.select((number(-5) > 1).any() & (number(-2) > 1).any()).item())
    return lines.height >= 20 and (
        _share_inside(lines, -5, box_format) >= 0.95 and _share_inside(lines, -4, box_format) <= 0.75
    )


def recognise(path: Path, reading: Reading) -> str:
    """Which format a text file, or a folder of them, has. A sample of the files decides."""
    files = label_files(path)
    is_detections = reading.role == "detections"
    if is_detections and files and all(FILE_NAME.fullmatch(file.stem) for file in files):
        return "voc-results"
    filled = [file for file in files if file.stat().st_size]
    sample = filled[:: max(1, len(filled) // _SAMPLED_FILES)]
    lines = read_lines(sample, [""] * len(sample), replace(reading, files=[]))
    if not lines.height:
        return "text" if is_detections and files else "yolo"
    header = " ".join(lines["fields"][0]).replace(",", " ").replace(";", " ").split()
    if not path.is_dir() and sum(meaning(name.strip('"'), reading) is not None for name in header) > 1:
        return "table"

    def mostly(condition: pl.Expr) -> bool:
        return bool(lines.select(condition.fill_null(False).mean() > 0.5).item())

    if mostly(COUNT.is_in([15, 16]) & number(0).is_null()):
        return "kitti"
    fractions = pl.all_horizontal(number(position).abs() <= 1 + _SLACK for position in range(1, 5))
    if not mostly(number(0).is_not_null() & fractions):
        return "text"
    if is_detections and mostly(COUNT == 6):
        return _score_first_or_last(lines.filter(COUNT == 6), reading)
    return "yolo" if reading.box_format in (None, "rel-cxcywh") else "text"


def _share_inside(lines: pl.DataFrame, first: int, box_format: str) -> float:
    """The share of boxes that lie within the image when read from field `first` in this format."""
    inside = []
    for axis in (first, first + 1):
        a, b = number(axis), number(axis + 2)
        low, high = {"rel-cxcywh": (a - b / 2, a + b / 2), "rel-xyxy": (a, b)}.get(box_format, (a, a + b))
        inside.append((low >= -_SLACK) & (low <= high) & (high <= 1 + _SLACK))
    return float(lines.select(pl.all_horizontal(inside).fill_null(False).mean()).item())


def _score_first_or_last(lines: pl.DataFrame, reading: Reading) -> str:
    """A class and five fractions: YOLO's score is last, plain text's first. Boxes lie within the image."""
    declared = reading.box_format
    if declared not in (None, "rel-cxcywh"):
        return "text"
    as_yolo, as_text = (_share_inside(lines, first, "rel-cxcywh") for first in (1, 2))
    if declared is None:
        as_text = max(as_text, _share_inside(lines, 2, "rel-xywh"), _share_inside(lines, 2, "rel-xyxy"))
    if as_yolo > as_text or (as_yolo == as_text and declared is None):
        return "yolo"
    if declared is not None and as_text > as_yolo:
        return "text"
    raise reading.error(
        "has a class and five fractions a line, and the score may be the first or the last; for the first "
        "give --detections-format text and a --box-format such as rel-cxcywh, and for the last "
        "--detections-format yolo"
    )
