"""The fast path for a JSON array of flat records that all have the first one's shape.

Such an array is CSV in disguise: drop the brackets and quotes, and end a line at each `}`. That is right
because a regular expression first proves that every byte is JSON of exactly that shape, with the same keys
in the same order. Anything else gives None, and is left to the general path.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec
import polars as pl

from polars_deteval.progress import progress

CHUNK_BYTES = 3 << 20
_MAX_RECORD_BYTES = 2000
_MEASURES = ("bbox", "score", "area")
"""Keys that are Float64 even where the first record happens to hold integers."""

_SPACE = r"[ \t\r\n]*"
_PATTERNS = {
    pl.Int64(): r"-?(?:0|[1-9][0-9]{0,17})",
    pl.Float64(): r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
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


def _spans(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        stop = data.find(b"}", min(start + CHUNK_BYTES, end - 1)) + 1
        yield start, stop
        start = stop


def read_uniform(data: bytes, skipped: Collection[str] = ()) -> pl.DataFrame | None:
    """The records' frame, with `bbox` as a struct of four; None unless all records share one flat shape."""
    opening = re.match(rb"[ \t\r\n]*\[", data)
    end = data.rfind(b"}") + 1
    if opening is None or data[end:].strip(b" \t\r\n") != b"]":
        return None
    start = opening.end()
    try:
        first = data[start : data.find(b"}", start, start + _MAX_RECORD_BYTES) + 1]
        shape = _shape_of(msgspec.json.decode(first, type=dict[str, Any]), skipped)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if shape is None:
        return None
    wanted = [int(position) for positions in shape.fields.values() for position in positions]

    def parse(span: tuple[int, int]) -> pl.DataFrame | None:
        chunk = b"," * (span[0] == start) + data[span[0] : span[1]]
        if not pl.Series([chunk]).cast(pl.String, strict=False).str.contains(shape.pattern).item():
            return None
        lines = chunk.translate(_TO_CSV, shape.dropped)
        return pl.read_csv(lines, has_header=False, schema=shape.schema, columns=wanted, quote_char=None)

    spans = list(_spans(data, start, end))
    parts = []
    with (
        ThreadPoolExecutor(min(pl.thread_pool_size(), 4)) as pool,
        progress("Reading", len(spans)) as advance,
    ):
        try:
            for part in pool.map(parse, spans):
                if part is None:
                    return None
                parts.append(part)
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    frame = pl.concat(parts, rechunk=True)
    return pl.DataFrame(
        frame[positions].to_struct(key) if key == "bbox" else frame[positions[0]].alias(key)
        for key, positions in shape.fields.items()
    )
