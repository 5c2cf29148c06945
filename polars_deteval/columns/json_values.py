"""Turns the values of one JSON key into a column, without changing any."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from polars_deteval.columns.reader import MAX_COLUMNS

_MAX_DEPTH = 4
"""Values that nest deeper than this are kept as JSON text."""
_PLAIN = {bool, int, float, str, list, dict}
_ROWS_AT_ONCE = 2000
"""Decoding takes ten times the text's memory. In parts that is reused, which halves the time."""
_POLYGONS = r"\A\[(?:[\s,]*\[[-+.0-9eE,\s]*\])*\s*\]\z"


def unparsed_segmentations(texts: Sequence[msgspec.Raw | None]) -> pl.Series:
    """The `segmentations` of valid JSON texts.

    If every list is a list of lists of numbers, Polars reads those. That makes no Python object of each
    number, which saves a seventh of the validation of a truth's masks.
    """
    parts, rest = [], [b"null"]
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        own = [bytes(text or b"null") for text in texts[start : start + _ROWS_AT_ONCE]]
        if (part := _polygons([text if text.startswith(b"[") else None for text in own])) is None:
            return segmentations([msgspec.json.decode(text or b"null") for text in texts])
        parts.append(part)
        rest += [text for text in own if not text.startswith(b"[")]
    polygons, others = pl.concat(parts, rechunk=True), segmentations(list(map(msgspec.json.decode, rest)))
    is_other = polygons.is_null()
    places = is_other.cum_sum() * is_other  # The rows of lists take the null that is first.
    return others.gather(places).struct.unnest().with_columns(polygons=polygons).to_struct("")


def _polygons(texts: list[bytes | None]) -> pl.Series | None:
    """None unless each is a list of lists of numbers."""
    with suppress(pl.exceptions.ComputeError):  # such as for a number too large for a float
        lists = pl.Series(texts, dtype=pl.Binary).cast(pl.String)
        if lists.str.contains(_POLYGONS).all():
            return lists.str.json_decode(pl.List(pl.List(pl.Float64)))
    return None


def of_texts(texts: pl.Series) -> pl.Series | list[Any]:
    """The values of valid JSON texts. Ids are usually integers, which need no Python objects."""
    with suppress(pl.exceptions.InvalidOperationError):
        return texts.cast(pl.Int64)
    return msgspec.json.decode(f"[{texts.fill_null('null').str.join(',').item()}]", type=list)


def segmentations(values: Sequence[Any]) -> pl.Series:
    """COCO's mix of RLE and polygons, as a struct of `size`, `counts` and `polygons`."""
    values = [_plain(value) for value in values]
    runs = [value if type(value) is dict else {} for value in values]
    polygons = [value if type(value) is list else None for value in values]
    nested = [[value] if value and isinstance(value[0], int | float) else value for value in polygons]
    fields = {key: to_series([rle.get(key) for rle in runs]) for key in ("size", "counts")}
    return pl.DataFrame({**fields, "polygons": to_series(nested)}).to_struct("")


def to_series(values: Sequence[Any], depth: int = 0) -> pl.Series:
    """The narrowest Series that loses nothing. Mixed types become text, which `cells` converts one by one."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= _PLAIN:
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(values, dtype=pl.Null)
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds <= {int, float}:
        dtype, limit = (pl.Int64, 2**63) if kinds == {int} else (pl.Float64, 2**53)
        if int not in kinds or _integers_are_under(limit, values):
            return pl.Series(values, dtype=dtype)
    if kinds == {list} and depth < _MAX_DEPTH:
        return _lists(values, depth)
    if kinds == {dict} and depth < _MAX_DEPTH:
        keys = dict.fromkeys(chain.from_iterable(filter(None, values)))
        if not keys:
            return to_series([None] * len(values))
        if len(keys) <= MAX_COLUMNS:
            fields = [
                to_series([value.get(key) if value else None for value in values], depth + 1).alias(str(key))
                for key in keys
            ]
            return pl.DataFrame(fields).to_struct("")
    texts = values if kinds == {str} else [_text(value) for value in values]
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:  # JSON can spell half of a surrogate pair, which UTF-8 can't.
        return pl.Series([text and text.encode(errors="backslashreplace").decode() for text in texts])


def _integers_are_under(limit: int, numbers: Sequence[Any]) -> bool:
    if max(map(abs, filter(None, numbers)), default=0) < limit:  # which needs no loop in Python
        return True
    return all(abs(number) < limit for number in numbers if type(number) is int)


def _plain(value: Any) -> Any:
    """NumPy's and torch's values, tuples and the like as JSON's own types."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):  # as pycocotools gives an RLE's counts
        return value.decode(errors="backslashreplace")
    return list(value) if isinstance(value, list | tuple) else str(value)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _lists(values: Sequence[list[Any] | None], depth: int) -> pl.Series:
    """Lists built from one flat Series: Polars would make a Series for each."""
    items = to_series(list(chain.from_iterable(filter(None, values))), depth + 1)
    items = items.cast(pl.String) if items.dtype == pl.Null else items
    lengths = pl.Series([None if value is None else len(value) for value in values], dtype=pl.Int64)
    starts = lengths.fill_null(0).cum_sum() - lengths
    return pl.select(pl.lit(items).implode().list.slice(pl.lit(starts), pl.lit(lengths))).to_series()
