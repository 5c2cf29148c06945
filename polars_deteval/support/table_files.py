"""Writes a table as CSV, Parquet or JSON. In a CSV, users' text stays text."""

import io
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from polars_deteval.errors import require_choice
from polars_deteval.support.outputs import atomic_write, writable


def _csv_column(values: pl.Series) -> pl.Series:
    """Nested values become JSON, and text that a spreadsheet would run gets a leading apostrophe."""
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        texts = (v if v is None else json.dumps(v, default=str, ensure_ascii=False) for v in values.to_list())
        return pl.Series(texts, dtype=pl.String)
    if not isinstance(values.dtype, pl.String | pl.Enum | pl.Categorical):
        return values
    text = values.alias("text").cast(pl.String)
    is_formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(is_formula, text)


def csv_parts(rows: pl.DataFrame) -> Iterator[str]:
    """The CSV's header, then its rows, some thousands at a time."""
    header = pl.DataFrame([rows.columns], orient="row")
    for part in (header, *rows.iter_slices()):
        cells = {str(number): _csv_column(values) for number, values in enumerate(part.iter_columns())}
        yield pl.DataFrame(cells).write_csv(include_header=False)


WRITERS: dict[str, Callable[[pl.DataFrame, io.BytesIO], object]] = {
    ".csv": lambda rows, file: file.writelines(part.encode() for part in csv_parts(rows)),
    ".parquet": pl.DataFrame.write_parquet,
    ".json": pl.DataFrame.write_json,
    ".jsonl": pl.DataFrame.write_ndjson,
}


def check_table_file(path: str | os.PathLike[str], flag: str) -> None:
    """Refuse a path that can't be written, or whose suffix names no format."""
    require_choice(f"{flag} suffix", Path(path).suffix.lower(), WRITERS)
    writable(path, "rows.csv")


def write_table(rows: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the rows in the format that the suffix names, whole or not at all."""
    # Polars would turn a full disk into an error of its own.
    content = io.BytesIO()
    WRITERS[Path(path).suffix.lower()](rows, content)
    with atomic_write(Path(path).expanduser()) as file:
        file.write(content.getbuffer())
