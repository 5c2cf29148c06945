"""Ultralytics' NDJSON data set: a record for the data set, then one for each image with its YOLO lines."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import polars as pl

from polars_deteval.formats.base import Probe
from polars_deteval.formats.classes.label_map import names_by_id
from polars_deteval.formats.joining.locate import SECOND_NAME
from polars_deteval.formats.parsing.rows import Rows
from polars_deteval.formats.plain.splits import choose_split
from polars_deteval.formats.reading import SOURCE, Side
from polars_deteval.formats.yolo.objects import classes_of, declare_keypoints, side_of
from polars_deteval.messages import some

_LINES: Any = {"image_id": pl.String, SOURCE: pl.String, "line": pl.Int64, "fields": pl.List(pl.String)}
_KINDS = {"detect": "boxes", "segment": "segments", "pose": "pose", "obb": "obb"}
"""Where each task has its lines."""


def recognise(probe: Probe) -> bool:
    return bool(probe.records) and probe.records[0].get("type") == "dataset"


def _renamed(record: dict[str, Any], number: int) -> str:
    """The stem that Ultralytics gives a picture: its record's number, after any hash that named it."""
    for name in (str(record.get("url") or "").partition("?")[0], str(record["file"])):
        if re.fullmatch("[0-9a-f]{32}", stem := PurePosixPath(name).stem.lower()):
            return f"{stem}_{number}"
    return str(number)


def read(probe: Probe) -> Side:
    reading = probe.reading
    images, lines = Rows(reading, "images"), []
    with reading.malformed("is not an Ultralytics NDJSON data set"):
        config, *records = probe.parse()
        if (task := config.get("task", "detect")) not in _KINDS:
            raise reading.error(f"is for the task {task!r}", f"export one of: {some(list(_KINDS))}")
        declare_keypoints(config, reading)
        splits = [str(record.get("split", "val")) for record in records]
        split = choose_split(dict.fromkeys(splits), reading)
        chosen = {number: one for number, one in enumerate(records, 1) if splits[number - 1] == split}
        uses = Counter(record["file"] for record in chosen.values())
        for number, record in chosen.items():
            name, kinds = str(record["file"]), record.get("annotations") or {}
            image_id = name if uses[record["file"]] == 1 else f"{name} ({number})"
            size = {side: record.get(side) for side in ("width", "height")}
            fields = {"image_id": image_id, "file_name": name, **size, SECOND_NAME: _renamed(record, number)}
            images.add(fields)
            # The same objects may be there twice, as boxes and as the task's own shape.
            own: Any = kinds.get(_KINDS[task]) or max(kinds.values(), key=len, default=[])
            lines += [(image_id, reading.name, number + 1, list(map(str, numbers))) for numbers in own]
    names = names_by_id(config["class_names"], reading) if config.get("class_names") else None
    rows = pl.DataFrame(lines, schema=_LINES, orient="row")
    side = side_of(rows, images.frame(), classes_of(names, config, reading), reading)
    return replace(side, objects=side.objects.drop(SOURCE))
