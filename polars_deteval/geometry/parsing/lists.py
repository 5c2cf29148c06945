"""Reads columns whose values are lists of numbers."""

from collections.abc import Sequence

import polars as pl
from polars.datatypes import DataTypeClass

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_number, as_text

NUMBERS = pl.List(pl.Float64())
_SAMPLED = 100


def depth_of(dtype: pl.DataType | DataTypeClass) -> int:
    """How deeply lists nest."""
    return 1 + depth_of(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else 0


def innermost(dtype: pl.DataType | DataTypeClass) -> pl.DataType | DataTypeClass:
    return innermost(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype


def as_nested_numbers(values: pl.Series) -> pl.Series:
    """Lists or arrays, at any depth, as lists of Float64. An item that is no number becomes null."""
    dtype: pl.DataType = pl.Float64()
    for _ in range(depth_of(values.dtype)):
        dtype = pl.List(dtype)
    return values.cast(dtype, strict=False)


def flattened(lists: pl.Series) -> pl.Series:
    return lists.list.eval(pl.element().explode(empty_as_null=False))


def nulls(dtype: pl.DataType, length: int) -> pl.Series:
    return pl.Series("value", dtype=dtype).clear(length)


def only_where(condition: pl.Series, values: pl.Series) -> pl.Series:
    """The values, with null in the other rows."""
    if condition.all(ignore_nulls=False):
        return values
    return pl.select(pl.when(condition).then(values)).to_series()


def put_where(condition: pl.Series, new: pl.Series, values: pl.Series) -> pl.Series:
    """The values, with the `new` ones in the rows where the condition holds. Polars can't scatter lists."""
    if new.is_empty():
        return values
    place = (condition.cum_sum().cast(pl.Int64) - 1).clip(0)
    return new.gather(place).zip_with(condition, values).alias(values.name)


def holds_lists(columns: Columns, column: str) -> bool:
    """Whether a column has lists or structs, or their text, rather than metadata of the same name."""
    if (values := columns.get(column)) is None:
        return False
    if values.is_empty():
        return True
    if values.dtype == pl.String:
        return bool(values.str.contains(r"^\s*[\[{(]\s*[^\s\])]|^(?:[-+.\de]+[\s,;]+){4}").any())
    if values.dtype == pl.List:
        items = values.gather((values.list.len() > 0).arg_true().head(_SAMPLED))
        while depth_of(items.dtype):
            items = items.explode()
        return as_number(items).count() > 0 or (items.dtype == pl.Boolean and depth_of(values.dtype) > 1)
    return values.dtype.is_nested() and values.count() > 0


def as_items(values: pl.Series) -> pl.Series:
    """A list in each row, from a list, an array or the text of a list."""
    if values.dtype == pl.Array:
        return values.arr.to_list()
    if values.dtype == pl.List:
        return values
    # A colon marks the text of a mapping, whose keys must not pass for numbers.
    texts = as_text(values).str.replace(r"(?s).*:.*", "").str.replace_all(r"np\.\w+", "")  # np.float64(1.5)
    return texts.str.extract_all(r'[^\s,;\[\](){}"]+')


def take_numbers(columns: Columns, name: str) -> pl.Series:
    """A flat list in each row, from numbers, points or the text of either. An empty one is null."""
    given = columns.require(name)
    if innermost(given.dtype) == pl.Struct:
        raise columns.reading.error(f"its {name!r} has named fields", "give a plain list of numbers")
    lists = as_nested_numbers(given if depth_of(given.dtype) else as_items(given))
    while depth_of(lists.dtype) > 1:
        lists = flattened(lists)
    return only_where(lists.list.len() > 0, lists)


def moved_points(lists: pl.Series, move: Sequence[pl.Series], stride: int, swaps_axes: bool) -> pl.Series:
    """Lists of points of `stride` numbers, whose x and y get the two scales and two shifts of a `Move`."""
    place = pl.int_range(pl.len())
    axis = place % stride
    if swaps_axes:
        other = (place + (axis == 0) - (axis == 1)).clip(0, pl.len() - 1)
        lists = lists.list.eval(pl.element().gather(other))
    is_x, is_y = (lists.list.eval((axis == number).cast(pl.Float64)) for number in (0, 1))
    return scaled_points(lists, move[0], move[1], stride) + is_x * move[2] + is_y * move[3]


def scaled_points(lists: pl.Series, across: pl.Series, down: pl.Series, stride: int) -> pl.Series:
    """Lists in which each point has `stride` numbers, of which the first two, x and y, are scaled."""
    position = pl.int_range(pl.len()) % stride
    is_x, is_y, is_other = (
        lists.list.eval(test.cast(pl.Float64)) for test in (position == 0, position == 1, position > 1)
    )
    return lists * (is_x * across.cast(pl.Float64) + is_y * down.cast(pl.Float64) + is_other)
