"""Reads any plain table: a file, or a frame of Polars, Arrow, pandas or DuckDB."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from polars_deteval.columns.json_values import to_series
from polars_deteval.formats.parsing.database import in_database, read_database
from polars_deteval.formats.parsing.delimited import read_delimited
from polars_deteval.formats.parsing.files import decode, files_under, parse_json, read_bytes, record
from polars_deteval.formats.parsing.parquet import scan_parquet
from polars_deteval.formats.parsing.records import large_records, parse_records, records_frame
from polars_deteval.formats.reading import Reading, as_path

PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
JSON_LINES = (".jsonl", ".ndjson")
DELIMITED = (".csv", ".tsv", ".tab")
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\]])')
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_table(source: object, reading: Reading) -> pl.DataFrame:
    """The table as it is, under its own column names."""
    path = as_path(source)
    if path is None:
        return _in_memory(source, reading)
    if in_database(path):
        return read_database(path, reading)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in PARQUET:
        if not (files := files_under(path, PARQUET) if path.is_dir() else [path]):
            raise reading.error("is a folder with no Parquet files", "give the table's file")
        with table_errors(reading):
            return scan_parquet(files, path, reading).collect()
    if suffix in ARROW:
        return _read_arrow(path, reading)
    if suffix in (".xlsx", ".xls", ".ods", ".sqlite", ".zip", ".gz"):
        remedy = "unpack it" if suffix in (".zip", ".gz") else "save it as CSV"
        raise reading.error(f"{suffix} files are not read", f"{remedy} first")
    if (records := large_records(path, reading)) is not None:
        return records
    data = read_bytes(path, reading)
    if suffix in (".json", *JSON_LINES) or JSON_START.match(data[:100].decode(errors="replace")):
        return json_table(data, path, reading)
    return read_delimited(decode(data, reading, path), reading)


def json_table(data: bytes, path: Path, reading: Reading) -> pl.DataFrame:
    """A JSON array of records, or else one record a line."""
    is_array = path.suffix.lower() == ".json" or data[:100].lstrip().startswith(b"[")
    return parse_records(data if is_array else as_array(data), reading, "the file")


def as_array(json_lines: bytes) -> bytes:
    """Lines keep their breaks, so that an error names the right one. One cut short leaves it open."""
    lines = b"\n".join([line + b"," if line.strip() else line for line in json_lines.rstrip().splitlines()])
    closing = b"]" if not lines or lines.endswith(b"},") else b""
    return b"[%b%b" % (lines.removesuffix(b","), closing)


def read_document(source: object, reading: Reading) -> Any:
    """A JSON file's content, or the source itself where it is already parsed."""
    path = as_path(source)
    return source if path is None else parse_json(read_bytes(path, reading), reading, path)


def _read_arrow(path: Path, reading: Reading) -> pl.DataFrame:
    record(path, reading)
    # Polars reads the descriptor, whose position a buffer would leave ahead.
    with table_errors(reading), path.open("rb", buffering=0) as handle:
        is_stream = handle.read(6) != b"ARROW1"
        # A stream that is cut between two batches would read without complaint.
        handle.seek(-len(_END_OF_STREAM), io.SEEK_END)
        if is_stream and handle.read() != _END_OF_STREAM:
            raise OSError("it has no end-of-stream marker")
        handle.seek(0)
        return pl.read_ipc_stream(handle) if is_stream else pl.read_ipc(handle)


@contextmanager
def table_errors(reading: Reading) -> Iterator[None]:
    """Turn Polars' failure to read a file into one line."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise reading.error(f"is no readable table ({cause})", "if it is truncated, write it again") from None


def _in_memory(source: Any, reading: Reading) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, list | tuple):
        return records_frame(source, reading, "the list")
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return _from_pandas(source, reading)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    if isinstance(source, Mapping):
        try:
            return pl.DataFrame([to_series(list(values)).alias(str(key)) for key, values in source.items()])
        except (TypeError, pl.exceptions.ShapeError):
            raise reading.error("is neither a COCO document nor columns of one length", "check it") from None
    raise reading.error("is not a table", "give a path, or a Polars, Arrow, pandas or DuckDB table")


def _from_pandas(frame: Any, reading: Reading) -> pl.DataFrame:
    """Columns of Python objects may mix types, which Arrow refuses, so they go the way of JSON values."""
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=named_levels) if named_levels else frame
    if not frame.columns.is_unique:
        raise reading.error("has two columns of one name", "rename one")
    columns = []
    for name, values in frame.items():
        if values.dtype == object:
            columns.append(to_series(values.where(values.notna(), None).tolist()).alias(str(name)))
        else:
            column = pl.Series(pl.from_pandas(values))
            if isinstance(column.dtype, pl.BaseExtension):  # Intervals and periods go by their text.
                column = pl.Series(pl.from_pandas(values.astype("string")))
            columns.append(column.alias(str(name)))
    return pl.DataFrame(columns)
