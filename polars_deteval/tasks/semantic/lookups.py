"""The small tables that say what stored values mean: a palette of colours, and a remapping of the truth."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import polars as pl

from polars_deteval.columns import simplify
from polars_deteval.columns.cells import as_number, as_whole
from polars_deteval.formats.parsing.tabular import read_document, read_table
from polars_deteval.formats.reading import Reading, as_path
from polars_deteval.messages import some

K = TypeVar("K")
Palette = dict[tuple[int, ...], int]
"""The value of each (red, green, blue)."""
PaletteSource = str | os.PathLike[str] | Mapping[int, Sequence[int]] | Sequence[Sequence[int]]
RemapSource = str | os.PathLike[str] | Mapping[int, int]

_ALIASES = {"red": "r", "green": "g", "blue": "b", "id": "value"}


def voc_palette() -> Palette:
    """PASCAL VOC's colours. A value's bits go to red, green and blue in turn, from their top bit down."""
    return {
        tuple(
            sum((value >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3))
            for channel in range(3)
        ): value
        for value in range(256)
    }


def _is_table(source: object) -> bool:
    path = as_path(source)
    return path is not None and path.suffix.lower() != ".json"


def _columns(source: object, reading: Reading, *required: str) -> dict[str, pl.Series]:
    # The table reader finds the header by the column names that it knows, so declare these as numeric ones.
    reading.renames = dict.fromkeys([*required, *_ALIASES], "score")
    table = read_table(source, reading)
    names = [_ALIASES.get(name, name) for name in map(simplify, table.columns)]
    if any(names.count(name) != 1 for name in required) or names.count("value") > 1:
        raise reading.error(
            f"has the columns {some(table.columns)}", f"its header must name {', '.join(required)} once each"
        )
    return dict(zip(names, table, strict=True))


def _has_numbers(column: pl.Series) -> bool:
    return as_number(column).count() * 2 > len(column)


def _whole(values: Iterable[Any], what: str, reading: Reading) -> list[int]:
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    numbers = as_whole(text)
    if numbers.has_nulls():
        wrong = text.filter(numbers.is_null())[0]
        raise reading.error(f"{what} has {repr(wrong) if wrong else 'a gap'}", "give a whole number there")
    return numbers.to_list()


def _lookup(keys: Iterable[K], values: Iterable[int], reading: Reading) -> dict[K, int]:
    lookup: dict[K, int] = {}
    for key, value in zip(keys, values, strict=True):
        if lookup.setdefault(key, value) != value:
            raise reading.error(f"maps {key} to both {lookup[key]} and {value}", "keep one")
    return lookup


def read_palette(source: PaletteSource, reading: Reading) -> Palette:
    """`voc`; colours in order from 0, or by value, in Python or JSON; or a table of r, g, b and value.

    >>> read_palette([(0, 0, 0), (255, 0, 0)], Reading("palette", "list"))
    {(0, 0, 0): 0, (255, 0, 0): 1}
    """
    if isinstance(source, str) and source.lower() == "voc":
        return voc_palette()
    if (path := as_path(source)) and not path.exists():
        raise reading.error("is neither voc nor a file", "give the colours as JSON or CSV")
    values: Iterable[Any] | None = None
    if _is_table(source):
        columns = _columns(source, reading, *"rgb")
        content: Any = zip(*(columns[channel] for channel in "rgb"), strict=True)
        values = columns.get("value")
        others = [name for name in columns if name not in ("r", "g", "b") and _has_numbers(columns[name])]
        if values is None and others:
            raise reading.error(f"its column {others[0]!r} may hold the values", "name it value, or drop it")
    elif isinstance(content := read_document(source, reading), Mapping):
        values, content = content.keys(), content.values()
    try:
        colours = [
            () if isinstance(colour, str) else tuple(_whole(colour, f"colour {number}", reading))
            for number, colour in enumerate(content, 1)
        ]
    except TypeError:
        colours = []
    if not colours or not all(
        len(colour) == 3 and 0 <= min(colour) <= max(colour) <= 255 for colour in colours
    ):
        raise reading.error("is not a palette", "give each colour as red, green and blue from 0 to 255")
    labels = range(len(colours)) if values is None else _whole(values, "the list of values", reading)
    return _lookup(colours, labels, reading)


def read_remap(source: RemapSource, reading: Reading) -> dict[int, int]:
    """The value to read for each stored one: from a mapping, a JSON object, or a table of `from` and `to`."""
    if _is_table(source):
        columns = _columns(source, reading, "from", "to")
        old, new = columns["from"].to_list(), columns["to"].to_list()
        if not old:
            raise reading.error("has no rows", "add one for each value that changes")
    elif isinstance(content := read_document(source, reading), Mapping):
        old, new = list(content), list(content.values())
    else:
        raise reading.error("is not a remapping", 'give each stored value its new one, as in {"255": 1}')
    return _lookup(_whole(old, "'from'", reading), _whole(new, "'to'", reading), reading)
