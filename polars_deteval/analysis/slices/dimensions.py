"""Puts the rows of a table into groups, by the values of a column or by their bins."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.analysis.slices import bins
from polars_deteval.errors import InputError

_MAX_BINS = 1000


class Column(NamedTuple):
    """A value for each row of a table and, if they have the column too, for each detection."""

    name: str
    table: str
    values: pl.Series
    detections: pl.Series | None = None
    continuous: bool = False
    """Whether to bin it although it holds integers."""


@dataclass(frozen=True)
class Dimension:
    """The groups into which a column puts the rows of its table. A row may be in several."""

    name: str
    table: str
    values: pl.Series
    """Each group's value, in order. A `code` is a place in it."""
    members: pl.DataFrame
    """A row per `row` and `code`."""
    detections: pl.DataFrame | None
    """The same for detections; None if they belong to every group."""


def _entries(values: pl.Series) -> pl.DataFrame:
    """A row per `row` and `value`, with lists spread out. An empty list, like NaN, is null."""
    entries, value = values.to_frame("value").with_row_index("row"), pl.col("value")
    if isinstance(values.dtype, pl.List | pl.Array):
        entries = entries.explode("value", empty_as_null=True, keep_nulls=True)
    dtype = entries["value"].dtype
    if dtype.is_float() or dtype.is_decimal():
        # Through text, a Float32 0.1 stays 0.1.
        exact = value if dtype == pl.Float64 else value.cast(pl.String).cast(pl.Float64)
        return entries.with_columns(exact.fill_nan(None))
    return entries.cast({"value": pl.String}) if dtype in (pl.Categorical, pl.Null) else entries


def can_slice(values: pl.Series) -> bool:
    """Whether a column holds plain values, or lists of them."""
    dtype = values.dtype.inner if isinstance(values.dtype, pl.List | pl.Array) else values.dtype
    return not dtype.is_nested() and dtype not in (pl.Object, pl.Binary)


def _edges(column: Column, values: pl.Series, binning: str | None) -> list[Any] | None:
    if binning is None:
        wanted = bins.is_continuous(values) or (column.continuous and bins.has_many_values(values))
        return bins.quantile_edges(values, bins.QUARTILES) if wanted else None
    if binning == "each" or binning in bins.PERIODS:
        return None
    if not bins.is_ordered(values):
        cause = f"{column.name!r} holds {values.dtype}, which can't be binned"
        raise InputError(cause, f"leave out :{binning}")
    if re.fullmatch(r"q[0-9]{1,9}", binning) and 2 <= int(binning[1:]) <= _MAX_BINS:
        return bins.quantile_edges(values, int(binning[1:]))
    with suppress(ValueError):
        edges = sorted({float(edge) for edge in binning.split(":")})
        if values.dtype.is_numeric() and all(map(math.isfinite, edges)):
            return edges
    raise InputError(
        f"can't bin {column.name!r} by {binning!r}",
        f"give 2 to {_MAX_BINS:,} quantiles as in {column.name}:q5, or a number column's edges as in "
        f"{column.name}:0.3:0.6, or for dates one of: {', '.join(bins.PERIODS)}",
    )


def _dates(name: str, values: pl.Series, period: str) -> pl.Series:
    if (dates := bins.periods(values, period)) is None:
        raise InputError(
            f"can't bin {name!r} by {period}: not all of its values are dates", "write them as in 2026-03-31"
        )
    return dates


def dimension_of(column: Column, binning: str | None = None) -> Dimension:
    """Group a column's rows. `binning` is `qN`, edges joined by colons, a period, or `each` for none."""
    if not can_slice(column.values):
        raise InputError(
            f"{column.name!r} holds {column.values.dtype}", "slice by an expression that picks one value"
        )
    sides = [_entries(side) for side in (column.values, column.detections) if side is not None]
    if binning in bins.PERIODS:
        sides = [side.with_columns(value=_dates(column.name, side["value"], binning)) for side in sides]
    own, other = sides[0]["value"], sides[-1]["value"]
    if own.dtype.is_numeric() and other.dtype.is_numeric() and own.dtype != other.dtype:
        sides = [side.cast({"value": pl.Float64}) for side in sides]
    elif own.dtype != other.dtype and other.count():
        raise InputError(
            f"{column.name!r} is {own.dtype} in annotations and {other.dtype} in detections", "use one type"
        )
    sides = [side.cast({"value": sides[0]["value"].dtype}) for side in sides]
    if (edges := _edges(column, own, binning)) is not None:
        sides = [side.with_columns(bins.binned(side["value"], edges)) for side in sides]
    elif bins.is_continuous(other) and not bins.has_many_values(own):
        sides = sides[:1]  # A measurement equals none of the truth's few values, so it places nothing.
    codes = sides[0].select(pl.col("value").unique().sort(nulls_last=True)).with_row_index("code")
    members = [
        side.join(codes, on="value", nulls_equal=True).select("row", "code").unique() for side in sides
    ]
    values = codes["value"].cast(pl.String) if codes["value"].dtype == pl.Enum else codes["value"]
    return Dimension(column.name, column.table, values, members[0], members[1] if sides[1:] else None)


def mask_of(rows: pl.Series, height: int) -> pl.Series:
    """For each row of a table, whether it is one of these."""
    return pl.repeat(False, height, eager=True).scatter(rows, True)
