"""Turns JSON records into a frame, whatever mix of keys and types they hold, without changing a value."""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from pathlib import Path
from types import GenericAlias
from typing import Any

import msgspec
import polars as pl

from polars_deteval.columns import meaning, set_aside
from polars_deteval.columns.json_values import segmentations, to_series, unparsed_segmentations
from polars_deteval.columns.reader import MAX_COLUMNS
from polars_deteval.formats.parsing import files
from polars_deteval.formats.parsing.large_json import exact_columns
from polars_deteval.formats.reading import Reading
from polars_deteval.protocols.protocol import geometry_is_default
from polars_deteval.support.database.json_parse import Parse, first_record
from polars_deteval.support.progress import track

_BULKY = {"segmentation": "mask", "keypoints": "keypoints"}
"""The keys that are parsed only when needed, each with the geometry that it holds."""
_BOX_KEYS = {"bbox", "x", "xmin", "cx"}
_ARRAY = re.compile(rb"\s*\[")


def parse_records(array: bytes, reading: Reading, what: str) -> pl.DataFrame:
    """The frame of a JSON array of objects."""
    if _ARRAY.match(array) and (first := first_record(array)):
        skipped = _skipped(first, reading)
        if columns := _as_structs(array, first, skipped):
            return _without_skipped(columns, skipped, reading)
    return records_frame(files.parse_json(array, reading), reading, what)


def large_records(path: Path, reading: Reading) -> pl.DataFrame | None:
    """The frame of a large file whose records are all alike; None for any other file."""
    if (parse := Parse.of(path)) is None:
        return None
    try:
        files.record(path, reading)
        skipped = _skipped(parse.first, reading)
        # The truth can be read meanwhile, once it is known which of its shapes will be scored.
        if parse.first.get("bbox") or not geometry_is_default(reading.protocol):
            reading.truth_hints()
        columns = exact_columns(parse, skipped)
    finally:
        parse.stop()
    return None if columns is None else _without_skipped(columns, skipped, reading)


def _without_skipped(columns: dict[str, Any], skipped: list[str], reading: Reading) -> pl.DataFrame:
    height = len(next(iter(columns.values())))
    for key in skipped:
        if key in columns and columns.pop(key).any():
            reading.record_unused_geometry(_BULKY[key])
    return _frame(columns, height, reading)


def _skipped(first: Mapping[Any, Any], reading: Reading) -> list[str]:
    """The bulky keys that aren't needed. Records that start without a box may need any of them."""
    geometry = reading.geometry
    meanings = {meaning(str(key), reading) for key, value in first.items() if not _is_empty(value)}
    is_object = meanings & {"image_id", "file_name", "image"} and meanings & {"label", "category_id"}
    if is_object and not meanings & _BOX_KEYS and geometry.has_bounds:
        return []
    spare = () if first.keys() & set(geometry.spellings) else geometry.spare_spellings
    return [key for key in _BULKY if not reading.wants(key) and key not in spare]


def _is_empty(value: Any) -> bool:
    is_list = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0  # A tensor may be one number.
    return value is None or (is_list and not len(value))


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


@_without_collection()
def _as_structs(array: bytes, first: Mapping[str, Any], skipped: list[str]) -> dict[str, Any] | None:
    """The values of each key of the `first` record; None if another has more, or the text is not valid.

    A `skipped` key is not parsed, and only says which have a shape. Against parsing to dicts, this saves an
    eighth of an evaluation of boxes on a truth with polygons.
    """
    fields = {key: f"field{number}" for number, key in enumerate(first)}
    has_polygons = isinstance(first.get("segmentation"), list) and any(first["segmentation"])
    unparsed = {*skipped, "segmentation"} if has_polygons else set(skipped)
    try:
        record = msgspec.defstruct(
            "Record",
            [(field, msgspec.Raw if key in unparsed else Any, None) for key, field in fields.items()],
            rename={field: key for key, field in fields.items()},
            forbid_unknown_fields=True,
            gc=False,
        )
        structs = msgspec.json.decode(array, type=GenericAlias(list, record))
        columns: dict[str, Any] = {key: list(map(attrgetter(own), structs)) for key, own in fields.items()}
        for key in unparsed.difference(skipped):
            columns[key] = unparsed_segmentations(columns[key])
    except (ValueError, RecursionError):
        return None
    for key in columns.keys() & skipped:
        columns[key] = pl.Series([len(text or "") > len("[[]]") for text in columns[key]])
    return columns


def records_frame(records: Any, reading: Reading, what: str) -> pl.DataFrame:
    """A column for each key. The keys of an `attributes` object become columns too."""
    if isinstance(records, msgspec.Raw):
        return parse_records(bytes(records), reading, what)
    is_list = isinstance(records, list | tuple)
    if not is_list or not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        raise reading.error(f"{what} is not a list of objects", "check the export's format")
    skipped = _skipped(records[0] if records else {}, reading)
    every = dict.fromkeys(chain.from_iterable(records))
    keys = [key for key in every if key not in skipped]
    for key in skipped:
        if key in every and not all(_is_empty(record.get(key)) for record in records):
            reading.record_unused_geometry(_BULKY[key])
    if len(keys) > MAX_COLUMNS:
        raise reading.error(f"{what} has {len(keys):,} keys, over the limit of {MAX_COLUMNS:,}", "drop some")
    return _frame({key: [record.get(key) for record in records] for key in keys}, len(records), reading)


def _frame(values: Mapping[Any, list[Any] | pl.Series], height: int, reading: Reading) -> pl.DataFrame:
    mixed = ("segmentation", "mask") if reading.wants("mask") else ("segmentation",)
    columns = {}
    for key, own in track(values.items(), f"Reading {reading.name}"):
        if isinstance(own, pl.Series):
            columns[str(key)] = own
        elif key in mixed and any(isinstance(value, Mapping | list | tuple) for value in own):
            columns[str(key)] = segmentations(own)
        else:
            columns[str(key)] = to_series(own)
    if "attributes" in columns and columns["attributes"].dtype in (pl.Struct, pl.Null):
        attributes = columns.pop("attributes")
        for values_of_one in attributes.struct.unnest() if attributes.dtype == pl.Struct else ():
            columns[set_aside(values_of_one.name, columns, reading)] = values_of_one
    return pl.DataFrame([series.alias(name) for name, series in columns.items()] or None, height=height)
