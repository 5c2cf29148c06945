"""The VOC development kit's results: a file for each class, with `image score x1 y1 x2 y2` a line."""

import re

import polars as pl

from polars_deteval.readers.base import SOURCE, Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.parsing.lines import COUNT, field, leading_name, read_folder, refuse_lines

FILE_NAME = re.compile(
    r"(?:comp[0-9].*?_)?det_(?:train|val|trainval|test)[0-9]*_(.+)|comp[0-9].*?_det_[^_]+_(.+)"
)


def recognise(probe: Probe) -> bool:
    is_detections = probe.reading.role == "detections"
    return (
        is_detections
        and bool(probe.text_files)
        and all(FILE_NAME.fullmatch(f.stem) for f in probe.text_files)
    )


def read(probe: Probe) -> Side:
    reading = probe.reading
    lines, files = read_folder(probe.path, reading)
    labels = {}
    for name in files["image_id"]:
        stem = name.rpartition("/")[2]
        labels[name] = (found[1] or found[2]) if (found := FILE_NAME.fullmatch(stem)) else stem
    if len(set(labels.values())) < files.height:
        raise reading.error("has two files for one class; give a folder with one run's results")
    refuse_lines(lines, COUNT < 6, "an image, a score and four corners", reading)
    numbers = {name: field(item - 5) for item, name in enumerate(("score", "xmin", "ymin", "xmax", "ymax"))}
    objects = lines.select(
        SOURCE, label=pl.col("image_id").replace(labels), image_id=leading_name(5), **numbers
    )
    return Side(objects, named=True)
