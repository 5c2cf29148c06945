"""Reads a large file of JSON records with DuckDB, which makes no Python object of each value.

DuckDB is lenient. It drops a key that was not declared, takes `true` and `"1"` for 1, and accepts `nan`, a
comma before a bracket, and a file that is cut short after a comma. So the rows are used only if they account
for every comma and quotation mark of the file. Any other file is left to the strict parser.
"""

import glob
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from polars_deteval.columns.json_values import of_texts
from polars_deteval.formats.parsing.database import connect
from polars_deteval.geometry.parsing.corners import NAMES as ROTATED_NAMES
from polars_deteval.support.sql_text import literal
from polars_deteval.support.threads import run_concurrently

LARGE_BYTES = 4 << 20
"""Below this, importing DuckDB takes longer than it saves."""
_IDS = ("id", "image_id", "category_id")
_MEASURES = {"score": "double", "area": "double", "bbox": "double[]", "keypoints": "double[]"}
_RLE = "struct(size double[], counts varchar)"
_MISREAD = {b"true": b"u", b"false": b"f", rb"\u002": b"u"}
"""Flags, which could stand among the numbers, and the escapes of the marks, which would upset their count.

Each has a byte that most files lack altogether, which is far quicker to look for.
"""
_CHUNK_BYTES = 1 << 20


class _Marks(NamedTuple):
    commas: int
    quotes: int


def read_large(
    path: Path,
    first: Mapping[str, Any],
    skipped: Collection[str],
    meanwhile: Callable[[], object],
    *,
    is_array: bool,
) -> dict[str, Any] | None:
    """A column for each key of the `first` record; None unless those hold exactly what the file does.

    A `skipped` key's column only says which records have a shape. DuckDB parses on one core, so `meanwhile`
    and the count of the file's marks run on another.
    """
    import duckdb

    def on_the_side() -> _Marks | None:
        meanwhile()
        return _marks_in_file(path)

    types = {key: "json" if key in skipped else _type_of(key, value) for key, value in first.items()}
    try:
        with connect() as database:
            query = _query(path, types, is_array)
            rows, marks = run_concurrently(lambda: pl.DataFrame(database.sql(query)), on_the_side)
        if marks != _marks_of_rows(rows, is_array):
            return None
        return {key: _column(key, values, skipped) for key, values in zip(types, rows, strict=True)}
    except (duckdb.Error, pl.exceptions.PolarsError, msgspec.DecodeError, ValueError, RecursionError):
        return None


def _type_of(key: str, value: Any) -> str:
    """DuckDB rounds 1.7 in a column of integers, so ids are read as doubles. Unknown keys stay JSON text."""
    if key in _IDS and type(value) is int and abs(value) < 2**53:
        return "double"
    if key in ROTATED_NAMES and isinstance(value, list) and float in map(type, value):
        return "double[]"
    is_rle = key == "segmentation" and isinstance(value, dict) and value.keys() == {"size", "counts"}
    return _RLE if is_rle and isinstance(value["counts"], str) else _MEASURES.get(key, "json")


def _query(path: Path, types: Mapping[str, str], is_array: bool) -> str:
    columns = ", ".join(f"{literal(key)}: {literal(kind)}" for key, kind in types.items())
    return f"""
        from read_json(
            {literal(glob.escape(str(path.absolute())))}, columns = {{{columns}}}, records = true,
            format = '{"array" if is_array else "newline_delimited"}',
            compression = 'uncompressed', hive_partitioning = false
        ) as records({", ".join(f"c{place}" for place in range(len(types)))})
    """


def _column(key: str, values: pl.Series, skipped: Collection[str]) -> pl.Series | list[Any]:
    if key in skipped:
        return values.str.len_bytes() > len("[[]]")
    if values.dtype == pl.String:
        return of_texts(values)
    if key not in _IDS:
        return values
    if not ((values == values.floor()) & (values.abs() < 2**53)).all():
        raise ValueError("an id that a double does not hold as a whole number")
    return values.cast(pl.Int64)


def _marks_in_file(path: Path) -> _Marks | None:
    """None if it has something that DuckDB misreads. Polars scans faster than `bytes` does."""
    commas, quotes, end = 0, 0, b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            text, seam = pl.Series([chunk]), end + chunk[:4]
            for word, rare in _MISREAD.items():
                if word in seam or (rare in chunk and text.bin.contains(word).item()):
                    return None
            codes, end = text.cast(pl.List(pl.UInt8)).explode(), chunk[-4:]
            commas += int((codes == ord(",")).sum())
            quotes += int((codes == ord('"')).sum())
    return _Marks(commas, quotes)


def _marks_of_rows(rows: pl.DataFrame, is_array: bool) -> _Marks:
    """What a file of just these rows has. A null stands for no marks, so it leaves the count short."""
    commas, quotes = map(sum, zip(*map(_marks_of_key, rows), strict=True))
    return _Marks(commas - (1 if is_array else rows.height), quotes)


def _marks_of_key(values: pl.Series) -> _Marks:
    """Each value has its key in quotation marks, a comma after it, and the marks inside it."""
    commas, quotes = values.count(), 2 * values.count()
    if values.dtype == pl.Struct:
        size = _marks_of_key(values.struct.field("size"))
        return _Marks(commas + size.commas, quotes + size.quotes + 4 * values.struct.field("counts").count())
    if values.dtype == pl.String:
        inner = _Marks(*(int(values.str.count_matches(mark, literal=True).sum()) for mark in ',"'))
        return _Marks(commas + inner.commas, quotes + inner.quotes)
    if values.dtype == pl.List:
        commas += int((values.list.len().clip(lower_bound=1) - 1).sum())
        values = values.explode()
    if not values.is_finite().all():
        raise ValueError("a number that JSON does not have")
    return _Marks(commas, quotes)
