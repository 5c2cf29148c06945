"""The VOC development kit's results: a file for each class, with `image score x1 y1 x2 y2` a line."""

from __future__ import annotations

import re
from pathlib import Path

import polars as pl

from polars_deteval.readers.base import SOURCE, Reading, Side
from polars_deteval.readers.parsing.lines import (
    COUNT,
    field,
    leading_name,
    read_lines,
    refuse_lines,
    require_label_files,
)

FILE_NAME = re.compile(
    r"(?:comp[0-9].*?_)?det_(?:train|val|trainval|test)[0-9]*_(.+)|comp[0-9].*?_det_[^_]+_(.+)"
)


def read_path(path: Path, reading: Reading) -> Side:
    files, _ = require_label_files(path, reading)
    labels = [
        (found[1] or found[2]) if (found := FILE_NAME.fullmatch(file.stem)) else file.stem for file in files
    ]
    if len(set(labels)) < len(labels):
        raise reading.error("has two files for one class; give a folder with one run's results")
    lines = read_lines(files, labels, reading)
    refuse_lines(lines, COUNT < 6, "an image, a score and four corners", reading)
    numbers = {name: field(item - 5) for item, name in enumerate(("score", "xmin", "ymin", "xmax", "ymax"))}
    objects = lines.select(SOURCE, label=pl.col("image_id"), image_id=leading_name(5), **numbers)
    return Side(objects, named=True)
