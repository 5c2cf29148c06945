"""Has DuckDB parse a large file of JSON records in the background, making no Python object of each value.

It parses on one core, for as long as Python takes to import this package. So the command starts it first,
which saves about a sixth of its time, and this module imports little. DuckDB is lenient:
`formats.parsing.large_json` decides whether the rows can be used.
"""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.support.database.connection import connect, to_frame
from polars_deteval.support.database.sql_text import literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LARGE_BYTES = 4 << 20
"""Below this, importing DuckDB takes longer than it saves."""
MAX_TEXT_BYTES = 4 << 30
HEAD_BYTES = 1 << 18
IDS = ("id", "image_id", "category_id")
_MOST_KEYS = 100
MEASURES = {"bbox": "double[]", "keypoints": "double[]"}
_RLE = "struct(size double[], counts varchar)"
_BETWEEN_RECORDS = re.compile(r"\s*[\[,]?\s*")

_STARTED_AHEAD: dict[Path, Parse] = {}


def first_records(text: str, most: int) -> list[Any]:
    """The records that are whole in the start of a JSON array, or of JSON Lines."""
    records: list[Any] = []
    end = 0
    with suppress(ValueError, RecursionError):
        while len(records) < most and (gap := _BETWEEN_RECORDS.match(text, end)):
            record, end = json.JSONDecoder().raw_decode(text, gap.end())
            records.append(record)
    return records


def first_record(start: bytes) -> dict[str, Any] | None:
    """The one by which all are parsed. None unless it is an object of ordinary size."""
    first = next(iter(first_records(start[:HEAD_BYTES].decode(errors="replace"), 1)), None)
    return first if isinstance(first, dict) and 0 < len(first) <= _MOST_KEYS else None


class Parse:
    """A file being parsed into `rows`, with a column for each key of the `first` record."""

    def __init__(self, path: Path, first: dict[str, Any], is_array: bool) -> None:
        self.path, self.first, self.is_array = path, first, is_array
        self._database: DuckDBPyConnection | None = None
        thread = ThreadPoolExecutor(1)
        self.rows = thread.submit(self._parse)
        thread.shutdown(wait=False)

    @classmethod
    def of(cls, path: Path, *keys: str) -> Parse | None:
        """The one started ahead, or a new one. None unless it is a large file of records with these keys."""
        if path in _STARTED_AHEAD:
            return _STARTED_AHEAD.pop(path)
        with suppress(OSError, ValueError):  # Reading it in the usual way names the cause.
            if path.is_file() and LARGE_BYTES <= path.stat().st_size <= MAX_TEXT_BYTES:
                with path.open("rb") as file:
                    start = file.read(HEAD_BYTES).lstrip()
                is_array, first = start.startswith(b"["), first_record(start)
                if (is_array or path.suffix.lower() != ".json") and first and first.keys() >= set(keys):
                    return cls(path, first, is_array)
        return None

    def _parse(self) -> pl.DataFrame:
        types = ", ".join(f"{literal(key)}: '{_type_of(key, value)}'" for key, value in self.first.items())
        query = f"""
            from read_json(
                {literal(glob.escape(str(self.path.absolute())))}, columns = {{{types}}}, records = true,
                format = '{"array" if self.is_array else "newline_delimited"}',
                compression = 'uncompressed', hive_partitioning = false
            ) as records({", ".join(f"c{place}" for place in range(len(self.first)))})
        """
        self._database = connect()
        try:
            return to_frame(self._database.sql(query)).rechunk()
        finally:
            self._database = None

    def stop(self) -> None:
        while not self.rows.done():
            if database := self._database:
                database.interrupt()
            wait([self.rows], timeout=0.01)


def _type_of(key: str, value: Any) -> str:
    """DuckDB rounds 1.7 in a column of integers, so ids are read as doubles. Other values stay JSON text."""
    if type(value) is float or (key in IDS and type(value) is int and abs(value) < 2**53):
        return "double"
    if isinstance(value, list) and float in map(type, value):
        return "double[]"
    is_rle = key == "segmentation" and isinstance(value, dict) and value.keys() == {"size", "counts"}
    return _RLE if is_rle and isinstance(value["counts"], str) else MEASURES.get(key, "json")


@contextmanager
def parsing_ahead(paths: Iterable[Path]) -> Iterator[None]:
    """Start on the first of these paths that is a large file of detections, for `Parse.of` to find."""
    for path in paths:
        if parse := Parse.of(path, "image_id", "score"):
            _STARTED_AHEAD[path] = parse
            del parse  # Its rows are freed once they have been read.
            break
    try:
        yield
    finally:
        while _STARTED_AHEAD:
            _STARTED_AHEAD.popitem()[1].stop()
