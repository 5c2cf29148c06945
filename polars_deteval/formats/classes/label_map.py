"""Names for class ids, from a file or from Python."""

import csv
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from polars_deteval.columns import ALIASES, simplify
from polars_deteval.columns.cells import as_whole
from polars_deteval.formats.parsing.database import in_database
from polars_deteval.formats.parsing.delimited import HEADER_WITHIN, SEPARATORS, read_delimited
from polars_deteval.formats.parsing.files import read_text, read_yaml
from polars_deteval.formats.parsing.tabular import DELIMITED, PARQUET, read_document, read_table
from polars_deteval.formats.reading import LabelMap, Reading, as_path
from polars_deteval.messages import some

_Pairs = list[tuple[object, object]]
"""Each class's id and name."""

_NAME_COLUMNS = (*ALIASES["label"], "names", "classes", "classnames", "categories", "displayname")
_ID_COLUMNS = ("id", *ALIASES["category_id"], "index", "idx", "classindex", "classidx", "value")
_COLOURS = ("r", "g", "b", "red", "green", "blue")
_KNOWN_COLUMNS = (*_NAME_COLUMNS, *_ID_COLUMNS, *_COLOURS)
_NUMBERED = (
    r"(?P<id>[0-9]+)(?P<mark>\s*[:=]\s*|[.)]?\s+)(?P<name>.+)",
    r"(?P<name>.+?)(?P<mark>\s*[:=]\s*|\s+)(?P<id>[0-9]+)",
)
_REMEDY = 'give {"cat": 1, "dog": 2}, a table of `name` and `id`, or one name a line'


def read_label_map(source: LabelMap, reading: Reading | None = None) -> dict[int, str]:
    """Names by id, from a mapping either way round, or from names in the order of ids from 0.

    A file holds either as JSON, or is a YOLO `data.yaml`, or has one name a line, or is a table of both.

    >>> read_label_map({"cat": 1, "dog": 2}), read_label_map(["cat", "dog"])
    ({1: 'cat', 2: 'dog'}, {0: 'cat', 1: 'dog'})
    """
    reading = reading or Reading.of("label_map", source)
    path = as_path(source)
    if path is None or path.suffix.lower() == ".json":
        return names_by_id(read_document(source, reading), reading)
    if path.suffix.lower() in (".yaml", ".yml"):
        content = read_yaml(path, reading)
        return names_by_id(content.get("names", content) if isinstance(content, dict) else content, reading)
    if path.suffix.lower() in PARQUET or in_database(path):
        return _checked(_of_table(read_table(path, reading), reading), reading)
    return _checked(_of_text(path, reading), reading)


def _whole(value: Any) -> int | None:
    text = "" if isinstance(value, list | dict) else str(value)
    found = re.fullmatch(r"\s*(-?[0-9]{1,18})(\.0*)?\s*", text)
    return int(found[1]) if found else None


def names_by_id(content: Any, reading: Reading) -> dict[int, str]:
    pairs: _Pairs = []
    if isinstance(content, list | tuple):
        pairs = list(enumerate(content))
    elif isinstance(content, Mapping):
        pairs = list(content.items())
        keys_are_ids = all(_whole(key) is not None and isinstance(name, str) for key, name in pairs)
        if not keys_are_ids:
            pairs = [(number, name) for name, number in pairs]
    return _checked(pairs, reading)


def _checked(pairs: _Pairs, reading: Reading) -> dict[int, str]:
    names: dict[int, str] = {}
    for given, name in pairs:
        number = _whole(given)
        if number is None or not isinstance(name, str | int):
            raise reading.error(f"its class {len(names) + 1} lacks a name, or a whole number as id", _REMEDY)
        if number in names:
            raise reading.error(f"gives id {number} to both {names[number]!r} and {name!r}", "change one")
        names[number] = unicodedata.normalize("NFC", str(name))
    if not names:
        raise reading.error("holds no usable class names", _REMEDY)
    return names


def _of_text(path: Path, reading: Reading) -> _Pairs:
    """A table with a header, pairs of a name and an id, or one name a line.

    Names may hold commas and digits, so a file that is not called a table must plainly be one.
    """
    text = read_text(path, reading)
    lines = [line.strip() for line in text.rstrip().splitlines()]
    is_table = path.suffix.lower() in DELIMITED
    ways = {separator: [_cells(line, separator) for line in lines] for separator in SEPARATORS}
    if any(_has_header(rows, is_table) for rows in ways.values()):
        # The table reader finds a header by the columns that it knows, and keeps file names as text.
        renames = dict.fromkeys(_KNOWN_COLUMNS, "file_name")
        return _of_table(read_delimited(text, replace(reading, renames=renames)), reading)
    for separator, rows in ways.items():
        if pairs := _of_rows([row for row in rows if row], separator, is_table, reading):
            return pairs
    if reading.role == "label_map":  # A data set's own list is always one name a line.
        lines = [line for line in lines if not line.startswith("# ")]
        if pairs := _of_numbered([line for line in lines if line], reading):
            return pairs
    if is_table:
        lines = [_only_cell(line) for line in lines]
        while lines and not lines[-1]:
            lines.pop()
    # pandas heads a column that has no name with 0.
    is_unnamed = lines[:1] == ["0"] and len(lines) > 1 and not any(map(_is_number, lines[1:]))
    header = int(is_table and bool(lines) and (simplify(lines[0]) in _NAME_COLUMNS or is_unnamed))
    if "" in lines:
        cause = f"line {lines.index('') + 1} is blank, so the ids after it are unclear"
        raise reading.error(cause, "remove or name it", file=path)
    return list(enumerate(lines[header:]))


def _of_numbered(lines: list[str], reading: Reading) -> _Pairs:
    """Lines such as `0 cat`, `1: dog` or `cow=2`. Empty if the numbers belong to names, as in `grade 1`."""
    if any(line.endswith("{") for line in lines):
        raise reading.error("has blocks in braces, as a .pbtxt does, and is no list of names", _REMEDY)
    for pattern in _NUMBERED:
        found = [match for line in lines if (match := re.fullmatch(pattern, line[:1000]))]
        ids, names = [int(match["id"]) for match in found], [match["name"] for match in found]
        if not 1 < len(lines) == len(set(names)) == len(set(ids)) or any(map(_is_number, names)):
            continue
        if (ids == sorted(ids) and ids[0] == 0) or (ids[0] == 1 and found[0]["mark"].strip() in (":", "=")):
            return list(zip(ids, names, strict=True))
        if ids == list(range(1, len(ids) + 1)):
            raise reading.error(f"the number in {lines[0]!r:.80} may be an id, or part of the name", _REMEDY)
    return []


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty cells that a spreadsheet adds at the end."""
    line = line[:100_000].rstrip(f"{separator} ")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _only_cell(line: str) -> str:
    """A line of a table of one column. A comma in it is part of the name, with or without quotes."""
    line = line.rstrip(f"{SEPARATORS} ")
    cells = _cells(line, ",")
    return cells[0].strip() if len(cells) == 1 else line


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*-?\d+(\.\d*)?([eE][-+]?\d+)?\s*", cell))


def _has_header(rows: list[list[str]], is_table: bool) -> bool:
    """By a line of several columns that names two known ones. A table's first line needs only one."""
    for number, row in enumerate(rows[:HEADER_WITHIN]):
        below = rows[number + 1 : number + 4]
        is_as_wide_below = not below or any(len(later) >= len(row) for later in below)
        if len(row) < 2 or not is_as_wide_below or any(map(_is_number, row)):
            continue
        words = [simplify(cell) for cell in row]
        if sum(word in _KNOWN_COLUMNS for word in words) > 1:
            return True
        if is_table and number == 0 and any(word in _NAME_COLUMNS for word in words):
            return True
    return False


def _of_table(table: pl.DataFrame, reading: Reading) -> _Pairs:
    """Without a column of ids, the rows are in the order of ids from 0."""
    columns = {simplify(column.name): column for column in table}
    whole = {name: as_whole(column).to_list() for name, column in columns.items()}
    numeric = [name for name in whole if None not in whole[name]]
    ids = [name for name in _ID_COLUMNS if name in columns]
    names = [name for name in _NAME_COLUMNS if name in columns]
    if not ids and len(names) > 1:  # as in `label,name`
        ids = [name for name in names if name in numeric][:1]
    names = [name for name in names if name not in ids]
    # A column without a name, such as pandas' index, may only repeat the rows' order.
    positions = list(range(table.height))
    others = [name for name in numeric if name not in (*names, *_COLOURS) and whole[name] != positions]
    is_unclear = len({tuple(whole[name]) for name in ids}) > 1 or (others and not ids)
    if not names or is_unclear:
        remedy = "its header must call the names `name`, and one column of ids `id`"
        raise reading.error(f"has the columns {some(table.columns)}", remedy)
    return list(zip(columns[ids[0]] if ids else positions, columns[names[0]], strict=True))


def _of_rows(rows: list[list[str]], separator: str, is_table: bool, reading: Reading) -> _Pairs:
    """The rows as `name,id` or `id,name`, below any heading. Empty if they are only names."""
    joint = ", " if separator == "," else separator
    for place, rest in ((-1, slice(-1)), (0, slice(1, None))):
        has_id = [len(row) > 1 and _is_number(row[place]) for row in rows]
        if not any(has_id) or sum(has_id) < min(len(rows) / 2, len(rows) - 1):
            continue
        body = rows[has_id.index(True) :]
        ids = [row[place].strip() for row in body]
        names = [joint.join(row[rest]).strip() for row in body]
        counts_up = any(set(ids) == set(map(str, range(first, first + len(ids)))) for first in (0, 1))
        if not is_table and not (counts_up and len(set(names)) == len(rows)):
            continue
        above = rows[: has_id.index(True)]
        # Above id 0, words are a title or a header. Otherwise they may be a class whose id is unreadable.
        is_heading = "0" in (text.partition(".")[0] for text in ids)
        if not is_heading or any(len(row) > 1 and re.search("[0-9]", row[place]) for row in above):
            body = rows
        for row in body:
            has_more_numbers = len(row) > 2 and any(map(_is_number, row[rest]))
            if not any(row[rest]) or has_more_numbers or not _is_number(row[place]):
                remedy = "correct it, or add a header that calls those columns `name` and `id`"
                raise reading.error(f"the row {separator.join(row)!r:.80} is not a name and an id", remedy)
        reading.note("label_join", [f"{separator.join(row)!r:.80} is taken for a heading" for row in above])
        return list(zip(ids, names, strict=True))
    return []
