"""The fast path for a JSON array of flat records that all have the first one's shape.

Such an array is CSV in disguise: drop the brackets and quotes, and end a line at each `}`. That is right
because a regular expression first proves that every byte is JSON of exactly that shape, with the same keys
in the same order. Anything else gives None, and is left to the general path, which
`records.parse_records` alone chooses between. On 500,000 detections this takes a third of the general path's
processor time (0.5 s for 1.5 s) and half its memory.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

import msgspec
import polars as pl

from polars_deteval.support.progress import progress

CHUNK_BYTES = 3 << 20
_MAX_RECORD_BYTES = 2000
_MEASURES = ("bbox", "score", "area")
"""Keys that are Float64 even where the first record happens to hold integers."""

_SPACE = r"[ \t\r\n]*"
_PATTERNS = {
    pl.Int64(): r"-?(?:0|[1-9][0-9]{0,17})",
    pl.Float64(): r"-?(?:0|[1-9][0-9]{0,14}|(?:0|[1-9][0-9]*)\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    pl.Boolean(): r"(?:true|false)",
    pl.String(): r'"[0-9A-Za-z_./()+=@-]+"',
}
_DTYPES = {int: pl.Int64(), float: pl.Float64(), bool: pl.Boolean(), str: pl.String()}
_TO_CSV = bytes.maketrans(b":}", b",\n")
_PUNCTUATION = b'"[]{ \t\r\n'


class _Shape(NamedTuple):
    pattern: str
    """Matches a run of records, each after its comma."""
    schema: dict[str, pl.DataType]
    """Every field of a CSV line, keys too, under its position."""
    fields: dict[str, list[str]]
    """The positions of each key's values."""
    dropped: bytes
    """Bytes that occur in no value."""


def _shape_of(record: dict[str, Any], skipped: Collection[str]) -> _Shape | None:
    members, fields = [], {}
    dtypes: list[pl.DataType] = [pl.String()]
    for key, value in record.items():
        dtype = _DTYPES.get(type(value))
        if not re.fullmatch(r"\w+", key, re.ASCII):
            return None
        if key in skipped and value == []:
            members.append(rf'"{key}"{_SPACE}:{_SPACE}\[{_SPACE}\]')
            dtypes += [pl.String(), pl.String()]
            continue
        if key == "bbox":
            dtype, count = pl.Float64(), 4
            pattern = rf"\[{_SPACE}{f'{_SPACE},{_SPACE}'.join([_PATTERNS[dtype]] * 4)}{_SPACE}\]"
        elif dtype is None or key in skipped:
            return None
        else:
            dtype, count = pl.Float64() if key in _MEASURES else dtype, 1
            pattern = _PATTERNS[dtype]
        members.append(f'"{key}"{_SPACE}:{_SPACE}{pattern}')
        fields[key] = [str(len(dtypes) + 1 + item) for item in range(count)]
        dtypes += [pl.String(), *[dtype] * count]
    if not fields:
        return None
    has_text = any(isinstance(value, str) for value in record.values())
    body = f"{_SPACE},{_SPACE}".join(members)
    return _Shape(
        rf"\A(?:{_SPACE},{_SPACE}\{{{_SPACE}{body}{_SPACE}\}})+\z",
        {str(position): dtype for position, dtype in enumerate(dtypes)},
        fields,
        _PUNCTUATION if has_text else _PUNCTUATION + b"_bcdghijkmnopqvwxyz",
    )


def _chunks(file: BinaryIO, block: bytes) -> Iterator[bytes]:
    """Runs of whole records, from `block` on. Whatever follows them, unless it is `]`, comes last."""
    while True:
        end = block.rfind(b"}") + 1
        if end:
            yield block[:end]
        more = file.read(CHUNK_BYTES) if len(block) - end <= _MAX_RECORD_BYTES else None
        if not more:
            if more is None or block[end:].strip(b" \t\r\n") != b"]":
                yield block[end:]
            return
        block = block[end:] + more


def _parse(chunk: bytes, shape: _Shape) -> pl.DataFrame | None:
    if not chunk.isascii() or not pl.Series([chunk]).cast(pl.String).str.contains(shape.pattern).item():
        return None
    wanted = [int(position) for positions in shape.fields.values() for position in positions]
    lines = chunk.translate(_TO_CSV, shape.dropped)
    return pl.read_csv(lines, has_header=False, schema=shape.schema, columns=wanted, quote_char=None)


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


def _first_record(head: bytes) -> tuple[int, dict[str, Any]] | None:
    """Where an array's records start, and the first one if it is flat."""
    opening = re.match(rb"[ \t\r\n]*\[", head)
    if opening is None:
        return None
    try:
        first = head[opening.end() : head.find(b"}") + 1]
        return opening.end(), msgspec.json.decode(first, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def read_uniform(file: BinaryIO, size: int, skipped: Collection[str] = ()) -> pl.DataFrame | None:
    """The records' frame, with `bbox` as a struct of four; None unless all records share one flat shape."""
    head = file.read(_MAX_RECORD_BYTES)
    first = _first_record(head)
    shape = first and _shape_of(first[1], skipped)
    if not first or not shape:
        return None
    pieces: defaultdict[str, list[pl.Series]] = defaultdict(list)
    for part in _parsed(_chunks(file, b"," + head[first[0] :]), shape, size):
        if part is None:
            return None
        for piece in part:
            pieces[piece.name].append(piece)
    # Each column's pieces are freed as it is joined.
    frame = pl.DataFrame([pl.concat(pieces.pop(name), rechunk=True) for name in list(pieces)])
    return pl.DataFrame(
        frame[positions].to_struct(key) if key == "bbox" else frame[positions[0]].alias(key)
        for key, positions in shape.fields.items()
    )
