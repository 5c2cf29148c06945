"""Takes the rows that DuckDB parsed from a large JSON file, if they are exactly what the file holds.

DuckDB drops a key that was not declared, takes `"1"` and `true` for 1, and accepts a comma before a bracket,
and a file that is cut short after a comma. Each of those leaves a *mark* in the file that no row accounts
for. So the rows are used only if the two counts of each mark agree, and other files go to the strict parser.
"""

import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from polars_deteval.columns.json_values import of_texts
from polars_deteval.support.database.json_parse import IDS, MEASURES, Parse

_MARKS = ',"us'
"""No number and no RLE has one. `true` and `false` do, and so does the escape that could spell a mark."""
_CHUNK_BYTES = 1 << 20


def exact_columns(parse: Parse, skipped: Collection[str]) -> dict[str, Any] | None:
    """A column for each key, or else None. A `skipped` key's only says which records have a shape."""
    in_file = _marks_in_file(parse.path)
    if parse.rows.exception():
        return None
    columns = dict(zip(parse.first, parse.rows.result(), strict=True))
    try:
        in_rows = sum((_marks_of(key, values) for key, values in columns.items()), Counter[str]())
        in_rows[","] -= 1 if parse.is_array else parse.rows.result().height
        if in_rows != in_file:
            return None
        return {key: _column(key, values, skipped) for key, values in columns.items()}
    except (ValueError, RecursionError):
        return None


def _column(key: str, values: pl.Series, skipped: Collection[str]) -> pl.Series | list[Any]:
    if values.dtype == pl.String:
        return values.str.len_bytes() > len("[[]]") if key in skipped else of_texts(values)
    if key in skipped:
        return values.list.len() > 0 if values.dtype == pl.List else values.is_not_null()
    if key in MEASURES or values.dtype == pl.Struct:
        return values
    if ((values.explode() if values.dtype == pl.List else values).abs() >= 2**53).any():
        raise ValueError("an integer that a double may have rounded")
    is_id = key in IDS and values.dtype == pl.Float64 and (values == values.floor()).all()
    return values.cast(pl.Int64) if is_id else values


def _marks_in_file(path: Path) -> Counter[str]:
    marks: Counter[str] = Counter()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            marks += _marks_in(pl.Series([chunk]))
    return marks


def _marks_in(texts: pl.Series) -> Counter[str]:
    """Polars counts bytes several times faster than Python does."""
    codes = texts.cast(pl.Binary).cast(pl.List(pl.UInt8)).explode()
    return Counter({mark: int((codes == ord(mark)).sum()) for mark in _MARKS})


def _repeated(text: str, times: int) -> Counter[str]:
    return Counter({mark: text.count(mark) * times for mark in _MARKS})


def _marks_of(key: str, values: pl.Series) -> Counter[str]:
    """Each value has its key, a comma after it, and any marks inside it. A null leaves the count short."""
    marks = _repeated(f'"{key}",', values.count())
    if values.dtype == pl.String:
        return marks + _marks_in(values)
    if values.dtype == pl.Struct:
        size, counts = values.struct.unnest()
        return marks + _marks_of("size", size) + _repeated('"counts": ""', counts.count())
    if values.dtype == pl.List:
        marks[","] += int((values.list.len().clip(lower_bound=1) - 1).sum())
        values = values.explode()
    if not math.isfinite(values.sum()):
        raise ValueError("`nan` or `inf`, which JSON does not have")
    return marks
