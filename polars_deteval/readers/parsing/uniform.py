"""The fast path for a JSON array whose records differ only in their values.

Such an array is CSV in disguise: a line ends at each `}`, and each value has a column, which it shares with
the same key and brackets in every record. That is right because a regular expression first proves that every
byte is JSON of exactly the first record's shape. Anything else gives None, and `records.parse_records`, the
only caller, then takes its general path. All the work on the text is done by Polars, so other threads run
meanwhile.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from polars_deteval.readers.parsing.record_text import Field, RecordText, record_text
from polars_deteval.support.progress import progress

CHUNK_BYTES = 3 << 20
_MAX_RECORD_BYTES = 1 << 18
_MANY_COLUMNS = 100

_AFTER_RECORD = re.compile(rb"[ \t\r\n]*(?:,[ \t\r\n]*\{|\])")
_SEPARATOR = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_FITS = "all there"
"""No key that is read has a space."""


class First(NamedTuple):
    """The first record of an array."""

    record: dict[str, Any]
    text: str
    separator: str
    """The comma and the spaces that come between it and the next."""


def first_record(file: BinaryIO) -> First | None:
    """None if there is none, or it is very long. Otherwise the file is left at its start."""
    start = file.tell()
    head = file.read(_MAX_RECORD_BYTES)
    if (opening := re.match(rb"[ \t\r\n]*\[[ \t\r\n]*(?=\{)", head)) is None:
        return None
    file.seek(start + opening.end())
    text = head[opening.end() :].decode(errors="replace")
    try:
        record, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    separator = _SEPARATOR.match(text, end)
    return First(record, text[:end], separator[0] if separator else ",")


def read_uniform(file: BinaryIO, size: int, first: First, skipped: Collection[str]) -> pl.DataFrame | None:
    """The records from the `first` on, with `bbox` as a struct of four; None unless all have its shape."""
    layout = record_text(first.separator + first.text, first.record, skipped)
    if layout is None or not layout.fields or first.record.keys() <= set(skipped):
        return None
    pieces: defaultdict[str, list[pl.Series]] = defaultdict(list)
    parser = _Parser(layout, first.record, skipped)
    for part in _parsed(_chunks(file, first.separator.encode()), parser.parse, size):
        if part is None:
            return None
        for piece in part:
            pieces[piece.name].append(piece)
    # A column's pieces are freed as it is joined.
    columns = [pl.concat(pieces.pop(key), rechunk=True) for key in list(pieces)]
    return pl.DataFrame(columns)


class _Parser:
    """Turns a run of records, each after its separator, into a column for each key that is read."""

    def __init__(self, layout: RecordText, record: dict[str, Any], skipped: Collection[str]) -> None:
        self._layout, self._pattern = layout, rf"\A(?:{layout.pattern})+\z"
        # The last column is a spare one, which only a record with too many keypoints reaches.
        self._schema = {str(column): pl.String() for column in range(max(layout.lines) + 1)} | _bare(layout)
        values: defaultdict[str, list[pl.Expr]] = defaultdict(list)
        for field in layout.fields:
            values[field.name].append(self._value(field))
        self._columns = {key: _member(key, record[key], values) for key in record if key not in skipped}
        # The pattern leaves the number of keypoints open, so the length of their line is checked.
        line = next((field.line for field in layout.fields if field.name == "keypoints"), 0)
        last, spare = (self._cell(line, layout.lines[line] + step) for step in (-1, 0))
        self._columns[_FITS] = last.is_not_null() & spare.is_null()

    def _cell(self, line: int, column: int) -> pl.Expr:
        lines = len(self._layout.lines)
        return pl.col(str(column)) if lines == 1 else pl.col(str(column)).gather_every(lines, line)

    def _value(self, field: Field) -> pl.Expr:
        value = self._cell(field.line, field.column)
        if self._schema[str(field.column)] != pl.String:
            return value
        if field.before:
            value = value.str.strip_prefix(field.before)
        if field.after:
            value = value.str.strip_suffix(field.after)
        return value == "true" if field.kind.dtype == pl.Boolean else value.cast(field.kind.dtype)

    def parse(self, chunk: bytes) -> pl.DataFrame | None:
        if not chunk.isascii() or not pl.Series([chunk]).cast(pl.String).str.contains(self._pattern).item():
            return None
        if len(self._schema) > _MANY_COLUMNS and chunk.count(b"}") * len(self._schema) > 2 * len(chunk):
            return None  # The lines are too short, and would be filled up with nulls.
        table = pl.scan_csv(
            chunk,
            has_header=False,
            schema=self._schema,
            eol_char="}",
            quote_char=None,
            missing_columns="insert",
        )
        try:
            rows = table.select(**self._columns).collect()
        except pl.exceptions.PolarsError:  # Another number of keypoints has moved the columns.
            return None
        return rows.drop(_FITS) if rows[_FITS].all() else None


def _bare(layout: RecordText) -> dict[str, pl.DataType]:
    """The columns that hold a number and nothing else, which the CSV reader can parse itself."""
    return {
        str(field.column): field.kind.dtype
        for field in layout.fields
        if field.kind.dtype.is_numeric()
        and field.before in ("", " ")
        and not field.after
        and sum(columns > field.column for columns in layout.lines) == 1
    }


def _member(key: str, example: Any, values: dict[str, list[pl.Expr]]) -> pl.Expr:
    if isinstance(example, dict):
        counts = values[f"{key}.counts"][0].str.replace_all("\\\\", "\\", literal=True)
        return pl.struct(size=pl.concat_arr(values[f"{key}.size"]).arr.to_list(), counts=counts)
    if key == "bbox":
        return pl.struct(side.alias(str(place)) for place, side in enumerate(values[key]))
    return pl.concat_arr(values[key]).arr.to_list() if isinstance(example, list) else values[key][0]


def _end_of_records(block: bytes) -> int:
    """Where the last whole record ends. A brace that is followed by a key or another brace closes an RLE."""
    end = len(block)
    while (end := block.rfind(b"}", 0, end)) >= 0 and not _AFTER_RECORD.match(block, end + 1):
        pass
    return end + 1


def _chunks(file: BinaryIO, rest: bytes) -> Iterator[bytes]:
    """Runs of whole records, from `rest` on. Whatever follows them, unless it is `]`, comes last."""
    while block := file.read(CHUNK_BYTES):
        if end := _end_of_records(block):
            yield rest + memoryview(block)[:end]
            rest = b""
        rest += block[end:]
        if len(rest) > _MAX_RECORD_BYTES:
            yield b""  # which is no run of records
            return
    if end := _end_of_records(rest):
        yield rest[:end]
    if rest[end:].strip(b" \t\r\n") != b"]":
        yield rest[end:]


def _parsed(
    chunks: Iterator[bytes], parse: Callable[[bytes], pl.DataFrame | None], size: int
) -> Iterator[pl.DataFrame | None]:
    """The chunks' frames in order, from a few threads. Only the chunks in hand are in memory."""
    threads = min(pl.thread_pool_size(), 4)
    waiting: deque[Future[pl.DataFrame | None]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress("Reading JSON", size) as advance:
        for chunk in chunks:
            waiting.append(pool.submit(parse, chunk))
            advance(len(chunk))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
