"""Turns JSON records into a frame, whatever mix of keys and types they hold, without changing a value."""

import gc
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from types import GenericAlias
from typing import Any, BinaryIO

import msgspec
import polars as pl

from polars_deteval.readers.base import Reading
from polars_deteval.readers.parsing.columns import free_name
from polars_deteval.readers.parsing.files import MAX_COLUMNS, parse_json
from polars_deteval.readers.parsing.uniform import read_uniform
from polars_deteval.support.progress import track

_MAX_DEPTH = 4
"""Values that nest deeper than this are kept as JSON text."""
_SKIPPED = ("segmentation", "keypoints")
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_PLAIN = {bool, int, float, str, list, dict}


def parse_records(file: BinaryIO, reading: Reading, what: str) -> pl.DataFrame:
    """The frame of a JSON array of objects. The text of skipped keys is never parsed."""
    start = file.tell()
    size = file.seek(0, io.SEEK_END) - file.seek(start)
    if (frame := read_uniform(file, size, _SKIPPED)) is not None:
        return frame
    file.seek(start)
    data = file.read()
    with _without_collection():
        if (found := _as_structs(data)) is None:
            return records_frame(parse_json(data, reading), reading, what)
        keys, structs = found
        values = (list(map(attrgetter(field), structs)) for field in keys.values())
        return _frame(list(keys), values, len(structs), reading)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Parsed JSON has no cycles, yet looking for them in its many lists takes as long as parsing it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _as_structs(data: bytes) -> tuple[dict[str, str], list[Any]] | None:
    """Each key's field, and the records as structs, which are lighter than dicts; None if that fails.

    Only if a record has keys that the first one lacks are all of them searched for keys.
    """
    try:
        texts = msgspec.json.decode(data, type=list[msgspec.Raw])
        for sample in (texts[:1], texts):
            keys = dict.fromkeys(chain.from_iterable(map(_MEMBERS.decode, sample)))
            if len(keys) > MAX_COLUMNS:
                break
            fields = {key: f"field{number}" for number, key in enumerate(keys)}
            struct = msgspec.defstruct(
                "Record",
                [(field, msgspec.Raw if key in _SKIPPED else Any, None) for key, field in fields.items()],
                rename={field: key for key, field in fields.items()},
                forbid_unknown_fields=True,
                gc=False,
            )
            with suppress(msgspec.ValidationError):
                structs = msgspec.json.decode(data, type=GenericAlias(list, struct))
                return {key: field for key, field in fields.items() if key not in _SKIPPED}, structs
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    return None


def records_frame(records: Any, reading: Reading, what: str) -> pl.DataFrame:
    """A column for each key. The keys of an `attributes` object become columns too."""
    if isinstance(records, msgspec.Raw):
        return parse_records(io.BytesIO(records), reading, what)
    if not isinstance(records, list | tuple) or not all(
        issubclass(kind, Mapping) for kind in set(map(type, records))
    ):
        raise reading.error(f"{what} is not a list of objects; check the export's format")
    keys = [key for key in dict.fromkeys(chain.from_iterable(records)) if key not in _SKIPPED]
    if len(keys) > MAX_COLUMNS:
        raise reading.error(
            f"{what} has {len(keys):,} different keys, over the limit of {MAX_COLUMNS:,}; drop some"
        )
    return _frame(keys, ([record.get(key) for record in records] for key in keys), len(records), reading)


def _frame(keys: list[Any], values: Iterable[list[Any]], height: int, reading: Reading) -> pl.DataFrame:
    named = zip(track(keys, f"Reading {reading.name}"), values, strict=True)
    columns = {str(key): to_series(values_of_one) for key, values_of_one in named}
    if "attributes" in columns and columns["attributes"].dtype in (pl.Struct, pl.Null):
        attributes = columns.pop("attributes")
        for values_of_one in attributes.struct.unnest() if attributes.dtype == pl.Struct else ():
            name = attribute_name(values_of_one.name, columns, reading)
            columns[name] = values_of_one
    return pl.DataFrame([series.alias(name) for name, series in columns.items()] or None, height=height)


def attribute_name(name: str, taken: Iterable[str], reading: Reading, table: str | None = None) -> str:
    """The column for an attribute, which must not replace one of the format's own fields."""
    free = free_name(name, taken)
    if free != name:
        reading.note("renamed_column", f"{name!r} is now {free!r}", table)
    return free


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
        integers = [value for value in values if type(value) is int] if int in kinds else [0]
        if max(max(integers), -min(integers)) < (2**63 if kinds == {int} else 2**53):
            return pl.Series(values, dtype=pl.Int64 if kinds == {int} else pl.Float64)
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


def _plain(value: Any) -> Any:
    """NumPy's and torch's values, tuples and the like as JSON's own types."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, list | tuple) else str(value)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return json.dumps(value, ensure_ascii=False, default=str)


def _lists(values: Sequence[list[Any] | None], depth: int) -> pl.Series:
    """Lists built from one flat Series: Polars would make a Series for each."""
    items = to_series(list(chain.from_iterable(filter(None, values))), depth + 1)
    items = items.cast(pl.String) if items.dtype == pl.Null else items
    lengths = pl.Series([None if value is None else len(value) for value in values], dtype=pl.Int64)
    if len(items) and not items.dtype.is_nested() and lengths.n_unique() == 1:
        return items.reshape((len(values), lengths[0])).arr.to_list()
    ends = lengths.fill_null(0).cum_sum()
    rows = pl.select(row=pl.int_ranges(ends - lengths, ends)).to_series()
    grouped = pl.DataFrame({"row": rows}).with_row_index().explode("row").drop_nulls()
    filled = grouped.with_columns(item=items).group_by("index", maintain_order=True).agg("item")
    every = pl.DataFrame({"length": lengths}).with_row_index()
    return (
        every.join(filled, on="index", how="left", maintain_order="left")
        .select(pl.when(pl.col("length") == 0).then(pl.lit([], dtype=pl.List(items.dtype))).otherwise("item"))
        .to_series()
    )
