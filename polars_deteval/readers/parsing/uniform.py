"""The fast path for a JSON array whose records differ only in their values.

Such an array is CSV in disguise: a line ends at each `}`, and each value has a column, which it shares with
the same key and brackets in every record. That is right because a regular expression first proves that every
byte is JSON of exactly the first record's shape. Anything else gives None, and `records.parse_records`, the
only caller, then takes its general path. All the work on the text is done by Polars, so other threads run
meanwhile.

The numbers inside a list of keypoints are most of its file, so they are left to the CSV reader to check. It
also takes `.5`, `1.`, `+1` and `01`, for the numbers that they plainly are.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from polars_deteval.readers.parsing.record_text import Field, RecordText, record_text
from polars_deteval.support.progress import progress
from polars_deteval.support.threads import in_threads

CHUNK_BYTES = 3 << 20
_MAX_RECORD_BYTES = 1 << 18
_MANY_COLUMNS = 100

_BETWEEN_RECORDS = re.compile(rb"\}[ \t\r\n]*,[ \t\r\n]*\{")
_SEPARATOR = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")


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
    return pl.DataFrame([_joined(pieces.pop(key)) for key in list(pieces)])


def _joined(pieces: list[pl.Series]) -> pl.Series:
    """One column. Keypoints come as structs, since NumPy makes rows of those in half the time of Polars."""
    if pieces[0].name != "keypoints" or pieces[0].dtype != pl.Struct:
        return pl.concat(pieces, rechunk=True)
    import numpy as np

    starts = [0, *accumulate(map(len, pieces))]
    rows = np.empty((starts[-1], len(pieces[0].struct.fields)))

    def place(number: int) -> None:
        rows[starts[number] : starts[number + 1]] = pieces[number].struct.unnest().to_numpy()

    in_threads(place, range(len(pieces)))
    return pl.Series("keypoints", rows).arr.to_list()


class _Parser:
    """Turns a run of records, each after its separator, into a column for each key that is read."""

    def __init__(self, layout: RecordText, record: dict[str, Any], skipped: Collection[str]) -> None:
        self._lines = layout.lines
        self._pattern = r"\A(?:" + "".join(",".join(line) + r"\}" for line in layout.lines) + r")+\z"
        bare = [field for field in layout.fields if field.is_bare and self._is_alone(field.column)]
        points = [field for field in bare if field.name == "keypoints"] if len(layout.lines) == 1 else []
        self._has_points = bool(points)
        # The CSV reader parses bare numbers itself. Beside keypoints, the others' text is needed for checking.
        self._schema = {str(column): pl.String() for column in range(max(map(len, layout.lines)))} | {
            str(field.column): field.kind.dtype for field in points or bare
        }
        values: defaultdict[str, list[pl.Expr]] = defaultdict(list)
        for field in layout.fields:
            values[field.name].append(self._value(field))
        self._columns = {key: _member(key, record[key], values) for key in record if key not in skipped}

    def _is_alone(self, column: int) -> bool:
        """Whether only one line of a record reaches this column."""
        return sum(len(line) > column for line in self._lines) == 1

    def _value(self, field: Field) -> pl.Expr:
        value = pl.col(str(field.column))
        if len(self._lines) > 1:  # A filter is quicker than `gather_every`.
            value = value.filter(pl.col("line") == field.line)
        if self._schema[str(field.column)] != pl.String:
            return value
        if field.before:
            value = value.str.strip_prefix(field.before)
        if field.after:
            value = value.str.strip_suffix(field.after)
        return value == "true" if field.kind.dtype == pl.Boolean else value.cast(field.kind.dtype)

    def _table(self, chunk: bytes) -> pl.DataFrame:
        table = pl.read_csv(
            chunk,
            has_header=False,
            schema=self._schema,
            eol_char="}",
            quote_char=None,
            missing_columns="insert" if len(self._lines) > 1 else "raise",
        )
        if len(self._lines) == 1:
            return table
        return table.with_columns(line=pl.int_range(pl.len(), dtype=pl.UInt32) % len(self._lines))

    def _matches_whole(self, chunk: bytes) -> bool:
        return bool(pl.Series([chunk]).cast(pl.String).str.contains(self._pattern).item())

    def _matches_around_points(self, table: pl.DataFrame) -> bool:
        """Whether each line has all its points, and every other cell matches its pattern."""
        matches = []
        for column, pattern in zip(table, self._lines[0], strict=True):
            if column.dtype == pl.String:
                matches.append(pl.col(column.name).fill_null("").str.contains(rf"\A{pattern}\z").all())
            elif column.has_nulls():
                return False
        return all(table.select(matches).row(0))

    def parse(self, chunk: bytes) -> pl.DataFrame | None:
        if not chunk.endswith(b"}") or not chunk.isascii():
            return None
        if len(self._schema) > _MANY_COLUMNS and chunk.count(b"}") * len(self._schema) > 2 * len(chunk):
            return None  # The lines are too short, and would be filled up with nulls.
        try:
            if not self._has_points and not self._matches_whole(chunk):
                return None
            table = self._table(chunk)
            if self._has_points and not self._matches_around_points(table):
                return None
            return table.select(**self._columns)
        except pl.exceptions.PolarsError:  # such as where another number of keypoints has moved the columns
            return None


def _member(key: str, example: Any, values: dict[str, list[pl.Expr]]) -> pl.Expr:
    if isinstance(example, dict):
        counts = values[f"{key}.counts"][0].str.replace_all("\\\\", "\\", literal=True)
        return pl.struct(size=pl.concat_arr(values[f"{key}.size"]).arr.to_list(), counts=counts)
    if key in ("bbox", "keypoints") and isinstance(example, list):
        return pl.struct(number.alias(str(place)) for place, number in enumerate(values[key]))
    return pl.concat_arr(values[key]).arr.to_list() if isinstance(example, list) else values[key][0]


def _chunks(file: BinaryIO, separator: bytes) -> Iterator[bytes]:
    """Runs of whole records, each after its `separator`. What follows them, unless it is `]`, comes last."""
    while True:
        start = file.tell()
        file.seek(start + CHUNK_BYTES)
        ahead = file.read(_MAX_RECORD_BYTES)
        file.seek(start)
        if (between := _BETWEEN_RECORDS.search(ahead)) is None:
            break
        yield separator + file.read(CHUNK_BYTES + between.start() + 1)
        separator = b""
    records, brace, rest = file.read(CHUNK_BYTES + len(ahead)).rpartition(b"}")
    yield separator + records + brace
    if rest.strip(b" \t\r\n") != b"]" or file.read(1):
        yield b""  # which is no run of records


def _parsed(
    chunks: Iterator[bytes], parse: Callable[[bytes], pl.DataFrame | None], size: int
) -> Iterator[pl.DataFrame | None]:
    """The chunks' frames in order, from a few threads. Only the chunks in hand are in memory."""
    threads = min(pl.thread_pool_size() + 1, 4)  # One is often waiting for Python's lock.
    waiting: deque[Future[pl.DataFrame | None]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress("Reading JSON", size) as advance:
        for chunk in chunks:
            waiting.append(pool.submit(parse, chunk))
            advance(len(chunk))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
