"""The fast path for a JSON array of records that all have the first one's shape.

Records of numbers, plain text and lists of numbers are CSV in disguise, once the text of any RLE is cut out:
drop the brackets and quotes, and end a line at each `}`. That is right because a regular expression first
proves that every byte is JSON of exactly that shape, with the same keys in the same order. Anything else
gives None, and `records.parse_records`, the only caller, then takes its general path. On 500,000 boxes this
needs a third of that path's processor time (0.5 s for 1.5 s) and half its memory.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO

import polars as pl

from polars_deteval.support.progress import progress

CHUNK_BYTES = 3 << 20
_MAX_RECORD_BYTES = 1 << 18
_MAX_NUMBERS = 16
_MAX_KEYPOINT_NUMBERS = 1500
_MEASURES = ("bbox", "score", "area", "keypoints")
"""Keys that are Float64 even where the first record happens to hold integers."""

_SPACE = r"[ \t\r\n]*"
_COMMA = f"{_SPACE},{_SPACE}"
_END_OF_RLE = "\x01"
"""Stands for the brace that closes an RLE, which must not end a line."""
_AFTER_RECORD = re.compile(rb"[ \t\r\n]*(?:,[ \t\r\n]*\{|\])")
_PATTERNS = {
    pl.Int64(): r"-?(?:0|[1-9][0-9]{0,17})",
    pl.Float64(): r"-?(?:0|[1-9][0-9]{0,14}|(?:0|[1-9][0-9]*)\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    pl.Boolean(): r"(?:true|false)",
    pl.String(): r'"[0-9A-Za-z_./()+=@-]+"',
}
_DTYPES = {int: pl.Int64(), float: pl.Float64(), bool: pl.Boolean(), str: pl.String()}
_TO_CSV = bytes.maketrans(b":}", b",\n")
_PUNCTUATION = b'"[]{ \t\r\n' + _END_OF_RLE.encode()
_ALL_BUT_COMMAS = bytes(set(range(256)) - set(b",\n"))
_ONLY_IN_KEYS = b"_bcdghijkmnopqvwxyz"


class _Shape:
    """The keys of a record, in order, with the type of each value."""

    def __init__(self) -> None:
        self.dtypes: list[pl.DataType] = [pl.String()]
        """Of every field of a CSV line, keys too."""
        self.fields: dict[str, list[str]] = {}
        """The positions of the values of each key that is read."""
        self.lists: set[str] = set()
        self.has_rle = False
        self.has_text = False
        self.pattern = ""
        """Matches a run of records, each after its comma."""

    def member(self, key: str, value: Any, *, is_read: bool) -> str | None:
        """Add a key, and give the pattern of it and its value; None if this path can't read such values."""
        if not re.fullmatch(r"\w+", key, re.ASCII):
            return None
        self.dtypes.append(pl.String())
        if isinstance(value, dict):
            pattern = self._rle(key, value, is_read)
        elif isinstance(value, list):
            pattern = self._numbers(key, value, is_read)
        elif is_read and key != "bbox" and type(value) in _DTYPES:
            dtype = pl.Float64() if key in _MEASURES else _DTYPES[type(value)]
            pattern = self._values(key, dtype, 1, is_read)
            self.has_text |= isinstance(value, str)
        else:
            return None
        return pattern and f'"{key}"{_SPACE}:{_SPACE}{pattern}'

    def _values(self, key: str, dtype: pl.DataType, count: int, is_read: bool) -> str:
        if is_read:
            self.fields[key] = [str(len(self.dtypes) + item) for item in range(count)]
        self.dtypes += [dtype] * count
        return _COMMA.join([_PATTERNS[dtype]] * count)

    def _numbers(self, key: str, value: list[Any], is_read: bool) -> str | None:
        if not value and not is_read:
            self.dtypes.append(pl.String())
            return rf"\[{_SPACE}\]"
        kinds = set(map(type, value))
        if not kinds or not kinds <= {int, float}:
            return None
        if len(value) > (_MAX_KEYPOINT_NUMBERS if key == "keypoints" else _MAX_NUMBERS) or (
            key == "bbox" and len(value) != 4
        ):
            return None
        dtype = pl.Float64() if float in kinds or key in _MEASURES else pl.Int64()
        self.lists.add(key)
        numbers = self._values(key, dtype, len(value), is_read)
        if key == "keypoints":  # A pattern that counts so many takes twice as long, so `_parse` counts them.
            numbers = f"{_PATTERNS[dtype]}(?:{_COMMA}{_PATTERNS[dtype]})*"
        return rf"\[{_SPACE}{numbers}{_SPACE}\]"

    def _rle(self, key: str, value: dict[str, Any], is_read: bool) -> str | None:
        if (
            key != "segmentation"
            or value.keys() != {"size", "counts"}
            or not isinstance(value["counts"], str)
        ):
            return None
        members = []
        for name in value:
            self.dtypes.append(pl.String())
            if name == "size":
                pattern = rf"\[{_SPACE}{self._values(key, pl.Int64(), 2, is_read)}{_SPACE}\]"
            else:
                pattern = ""
                self.dtypes.append(pl.String())
            members.append(f'"{name}"{_SPACE}:{_SPACE}{pattern}')
        self.has_rle = True
        return rf"\{{{_SPACE}{_COMMA.join(members)}{_SPACE}{_END_OF_RLE}"


def _shape_of(record: dict[str, Any], skipped: Collection[str]) -> _Shape | None:
    shape, members = _Shape(), []
    for key, value in record.items():
        if (member := shape.member(key, value, is_read=key not in skipped)) is None:
            return None
        members.append(member)
    shape.pattern = rf"\A(?:{_COMMA}\{{{_SPACE}{_COMMA.join(members)}{_SPACE}\}})+\z"
    return shape if shape.fields else None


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


def _without_counts(chunk: bytes) -> tuple[bytes, pl.Series] | None:
    """The records less each RLE's text and closing brace, and that text; None if it has unusual escapes."""
    text = pl.lit(pl.Series([chunk]).cast(pl.String))
    # As a regular expression, the word is found in little more than half the time.
    pieces = pl.select(text.str.split('"counts"', literal=False)).to_series().explode()
    parts = pieces[1:].str.splitn('"', 3).struct.unnest()
    before, escaped, after = map(pl.col, parts.columns)
    rest = pl.concat_str(pl.lit('"counts"'), before, after.str.replace("}", _END_OF_RLE, literal=True))
    counts = parts.select(counts=escaped.str.replace_all("\\\\", "\\", literal=True)).to_series()
    unescaped = (parts.to_series(1).str.len_bytes() - counts.str.len_bytes()).sum()
    backslashes = parts.to_series(1).str.count_matches("\\", literal=True).sum()
    if parts.to_series(2).has_nulls() or backslashes != 2 * int(unescaped):
        return None
    return pieces[0].encode() + parts.select(rest.str.join("").cast(pl.Binary)).item(), counts


def _parse(chunk: bytes, shape: _Shape) -> pl.DataFrame | None:
    if not chunk.isascii():
        return None
    if shape.has_rle:
        if _END_OF_RLE.encode() in chunk or (cut := _without_counts(chunk)) is None:
            return None
        chunk, counts = cut
    if not pl.Series([chunk]).cast(pl.String).str.contains(shape.pattern).item():
        return None
    lines = chunk.translate(_TO_CSV, _PUNCTUATION if shape.has_text else _PUNCTUATION + _ONLY_IN_KEYS)
    if "keypoints" in shape.lists:
        commas = lines.translate(None, _ALL_BUT_COMMAS)
        if commas != (b"," * (len(shape.dtypes) - 1) + b"\n") * commas.count(b"\n"):
            return None
    schema = {str(position): dtype for position, dtype in enumerate(shape.dtypes)}
    wanted = [int(position) for positions in shape.fields.values() for position in positions]
    table = pl.read_csv(lines, has_header=False, schema=schema, columns=wanted, quote_char=None)
    columns: list[pl.Series] = []
    for key, positions in shape.fields.items():
        if key == "bbox":
            columns.extend(table[positions])
        elif len(positions) == 1 and key not in shape.lists:
            columns.append(table[positions[0]].alias(f"={key}"))
        else:
            columns.append(table.select(pl.concat_arr(positions)).to_series().arr.to_list().alias(f"={key}"))
    if shape.has_rle and "segmentation" in shape.fields:
        columns.append(counts)
    return pl.DataFrame(columns)


def _parsed(chunks: Iterator[bytes], shape: _Shape, size: int) -> Iterator[pl.DataFrame | None]:
    """The chunks' frames in order, from a few threads. Only the chunks in hand are in memory."""
    threads = min(pl.thread_pool_size(), 4)
    waiting: deque[Future[pl.DataFrame | None]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress("Reading JSON", size) as advance:
        for chunk in chunks:
            waiting.append(pool.submit(_parse, chunk, shape))
            advance(len(chunk))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def first_record(file: BinaryIO) -> dict[str, Any] | None:
    """The first record of an array, unless it is very long. The file is left at its start."""
    start = file.tell()
    head = file.read(_MAX_RECORD_BYTES)
    if (opening := re.match(rb"[ \t\r\n]*\[[ \t\r\n]*(?=\{)", head)) is None:
        return None
    file.seek(start + opening.end())
    try:
        record: dict[str, Any] = json.JSONDecoder().raw_decode(
            head[opening.end() :].decode(errors="replace")
        )[0]
    except (ValueError, RecursionError):
        return None
    return record


def read_uniform(
    file: BinaryIO, size: int, first: dict[str, Any], skipped: Collection[str]
) -> pl.DataFrame | None:
    """The records from the `first` on, with `bbox` as a struct of four; None unless all have its shape."""
    if (shape := _shape_of(first, skipped)) is None:
        return None
    pieces: defaultdict[str, list[pl.Series]] = defaultdict(list)
    for part in _parsed(_chunks(file, b","), shape, size):
        if part is None:
            return None
        for piece in part:
            pieces[piece.name].append(piece)

    def joined(name: str) -> pl.Series:
        """A column's pieces are freed as it is joined."""
        return pl.concat(pieces.pop(name), rechunk=True)

    def column(key: str) -> pl.Series:
        if key == "bbox":
            return pl.DataFrame([joined(position) for position in shape.fields[key]]).to_struct(key)
        if key == "segmentation" and shape.has_rle:
            return pl.DataFrame({"size": joined(f"={key}"), "counts": joined("counts")}).to_struct(key)
        return joined(f"={key}").alias(key)

    return pl.DataFrame([column(key) for key in shape.fields])
