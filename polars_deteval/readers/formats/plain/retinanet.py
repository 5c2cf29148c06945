"""RetinaNet's CSV: `path,x1,y1,x2,y2,class` with no header, and `path,,,,,` for an image without objects."""

import re

import polars as pl

from polars_deteval.readers.base import Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.joining.locate import SUFFIX
from polars_deteval.readers.parsing.columns import meaning
from polars_deteval.readers.parsing.delimited import read_headless
from polars_deteval.readers.parsing.rows import CORNERS

_NUMBER = r' *"?[-+]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?"? *'
_LINE = re.compile(
    rf'(?P<path>"[^"\r\n]+"|[^,;\t\r\n]+)(?P<by>[,;\t])(?:(?:{_NUMBER}(?P=by)){{4}}[^\r\n]+|(?P=by){{4,}})\r?$',
    re.M,
)
_COLUMNS = ("file_name", *CORNERS, "label")


def recognise(probe: Probe) -> bool:
    """By a first line that is data, not a header or a title."""
    found = _LINE.match(probe.head[:2000]) if probe.suffix in (".csv", ".tsv", ".txt") else None
    if found is None or not re.search(SUFFIX, found["path"].strip('" ')):
        return False
    rows = [line.split(found["by"]) for line in probe.head.splitlines()[:30]]
    return not any(sum(meaning(cell.strip('" ')) is not None for cell in row) > 2 for row in rows)


def read(probe: Probe) -> Side:
    reading = probe.reading
    separator = found["by"] if (found := _LINE.match(probe.head[:2000])) else ","
    names = [*_COLUMNS, "score"] if reading.role == "detections" else list(_COLUMNS)
    rows = read_headless(probe.path, names, separator, reading)
    images = rows.select(image_id="file_name", file_name="file_name").unique(maintain_order=True).drop_nulls()
    objects = rows.filter(pl.any_horizontal(pl.exclude("file_name").is_not_null()))
    if reading.role == "detections" and objects.height and not objects["score"].count():
        raise reading.error(
            "has no score after the class, like a truth file; add it, or give the truth first"
        )
    return Side(objects.rename({"file_name": "image_id"}), images, named=True, box_format="xyxy")
