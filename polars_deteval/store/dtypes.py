"""Polars types that DuckDB 1.4 can't hold are stored as the nearest that it can, and restored on loading."""

from collections.abc import Iterable
from typing import Any

import polars as pl

_STAND_INS: dict[Any, pl.DataType] = {
    pl.Null: pl.String(),
    pl.Categorical: pl.String(),
    pl.Enum: pl.String(),
    pl.Float16: pl.Float32(),
    pl.Int128: pl.String(),
    pl.UInt128: pl.String(),
    pl.Duration: pl.Int64(),
}


def distinct_names(names: Iterable[str]) -> list[str]:
    """SQL names are not empty, hold no NUL, and differ by more than letter case."""
    taken: dict[str, str] = {}
    for given in names:
        name = given.replace("\0", "") or "_"
        while name.encode().lower().decode() in taken:
            name += "_"
        taken[name.encode().lower().decode()] = name
    return list(taken.values())


def _stored_type(dtype: Any) -> Any:
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_stored_type(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct(stored_schema(pl.Schema(dtype.to_schema()))) if dtype.fields else pl.Boolean()
    if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns":
        return pl.Datetime("ns")
    return _STAND_INS.get(dtype.base_type(), dtype)


def stored_schema(schema: pl.Schema) -> pl.Schema:
    """The names and types under which a table is stored."""
    return pl.Schema(zip(distinct_names(schema), map(_stored_type, schema.values()), strict=True))


def _convert(values: pl.Series, dtype: Any) -> pl.Series:
    if values.dtype == dtype:
        return values
    if values.null_count() == len(values):
        return pl.Series(dtype=dtype).clear(len(values))
    if isinstance(dtype, pl.List | pl.Array):
        lists = values.arr.to_list() if isinstance(values.dtype, pl.Array) else values
        items = pl.element().map_batches(
            lambda inner: _convert(inner, dtype.inner), dtype.inner, is_elementwise=True
        )
        return lists.list.eval(items).cast(dtype)
    if isinstance(dtype, pl.Struct):
        fields = convert(values.struct.unnest(), dtype.to_schema()) if dtype.fields else None
        structs = pl.Series([{}] * len(values), dtype=dtype) if fields is None else fields.to_struct()
        return pl.select(pl.when(values.is_not_null()).then(structs)).to_series()
    if isinstance(values.dtype, pl.Struct):
        return values.is_not_null().replace(False, None)
    return values.cast(dtype)


def convert(frame: pl.DataFrame, schema: Any) -> pl.DataFrame:
    """The frame under another schema. Columns and struct fields correspond by position."""
    columns = zip(frame.iter_columns(), schema.items(), strict=True)
    return pl.DataFrame({name: _convert(values.alias("values"), dtype) for values, (name, dtype) in columns})
