"""Expectations as Polars expressions that fail the rows that Great Expectations fails.

Its conventions hold here: NaN is null, and a check of values skips nulls. An expectation whose type,
keywords or column types leave any doubt of agreeing is not compiled, and goes to Great Expectations.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.validation.suites import Expectation

Verdict = pl.Series | str | None
"""The numbers of the failing rows; or what was observed, where the table fails as a whole; None for a pass."""

_Keywords = Mapping[str, Any]
_NUMBER_TYPES = {f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)}
_BOUNDS = {"min_value", "max_value", "strict_min", "strict_max"}


class _Column(NamedTuple):
    values: pl.Expr
    dtype: pl.DataType

    @property
    def missing(self) -> pl.Expr:
        return self.values.is_nan().fill_null(True) if self.dtype.is_float() else self.values.is_null()


def _column(frame: pl.DataFrame, name: str) -> _Column:
    # By position, since Polars reads a name such as `*` as a pattern.
    index = frame.get_column_index(name)
    return _Column(pl.nth(index), frame.to_series(index).dtype)


def _is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype in (pl.Float64, pl.String, pl.Boolean)


def _outside(value: Any, kwargs: _Keywords) -> Any:
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    below = low is not None and (value <= low if kwargs.get("strict_min") else value < low)
    above = high is not None and (value >= high if kwargs.get("strict_max") else value > high)
    return below | above


def _has_number_bounds(kwargs: _Keywords) -> bool:
    bounds = [kwargs[key] for key in ("min_value", "max_value") if kwargs.get(key) is not None]
    return bool(bounds) and all(map(_is_number, bounds)) and bounds == sorted(bounds)


def _between(column: _Column, kwargs: _Keywords) -> pl.Expr | None:
    if not (column.dtype.is_numeric() and _has_number_bounds(kwargs)):
        return None
    outside: pl.Expr = _outside(column.values, kwargs)
    return outside & ~column.missing


def _member(column: _Column, kwargs: _Keywords, *, expected: bool) -> pl.Expr | None:
    members = kwargs.get("value_set")
    if not isinstance(members, list | tuple):
        return None
    kinds = set(map(type, members))
    native = {pl.String(): str, pl.Boolean(): bool, pl.Int64(): int, pl.Float64(): float}.get(column.dtype)
    if native is None or kinds - {native} or (native is int and not all(map(_is_number, members))):
        return None
    if not members:
        return ~column.missing if expected else pl.repeat(False, pl.len())
    found = column.values.is_in(pl.Series(members, dtype=column.dtype).implode())
    return (~found if expected else found) & ~column.missing


def _repeated(frame: pl.DataFrame, names: Sequence[str]) -> pl.Expr:
    """Whether a row shares its values with another. A row with no value at all shares nothing."""
    columns = [_column(frame, name) for name in names]
    keys = frame.select(column.values.alias(str(i)) for i, column in enumerate(columns))
    # Hash first: equal rows have equal hashes, so only rows with a repeated hash need comparing.
    hashes = keys.hash_rows()
    if hashes.n_unique() == len(hashes):
        return pl.repeat(False, pl.len())
    rows = hashes.is_duplicated().arg_true()
    repeated = pl.repeat(False, len(hashes), eager=True).scatter(rows, keys[rows].is_duplicated())
    return pl.lit(repeated) & ~pl.all_horizontal(column.missing for column in columns)


_COLUMN_CHECKS: dict[str, tuple[set[str], Callable[[_Column, _Keywords], pl.Expr | None]]] = {
    "expect_column_values_to_not_be_null": (set(), lambda column, _: column.missing),
    "expect_column_values_to_be_null": (set(), lambda column, _: ~column.missing),
    "expect_column_values_to_be_between": (_BOUNDS, _between),
    "expect_column_values_to_be_in_set": ({"value_set"}, lambda c, k: _member(c, k, expected=True)),
    "expect_column_values_to_not_be_in_set": ({"value_set"}, lambda c, k: _member(c, k, expected=False)),
}
_UNIQUE = {
    "expect_column_values_to_be_unique": "column",
    "expect_compound_columns_to_be_unique": "column_list",
}


def _failing(frame: pl.DataFrame, expectation: Expectation) -> pl.Expr | None:
    """Whether each row fails; None where that is not compiled."""
    kind, kwargs, names = expectation.type, expectation.kwargs, expectation.columns
    if not names or not all(_is_plain(_column(frame, name).dtype) for name in names):
        return None
    if kind in _UNIQUE and set(kwargs) == {_UNIQUE[kind]}:
        return _repeated(frame, names)
    if kind in _COLUMN_CHECKS:
        keywords, check = _COLUMN_CHECKS[kind]
        if set(kwargs) - keywords == {"column"}:
            return check(_column(frame, names[0]), kwargs)
    return None


def _whole_table(frame: pl.DataFrame, expectation: Expectation) -> tuple[bool, str] | None:
    """Whether the table passes, and what was observed; None where that is not compiled."""
    kind, kwargs = expectation.type, expectation.kwargs
    if kind == "expect_column_to_exist" and set(kwargs) == {"column"}:
        return kwargs["column"] in frame.columns, "no such column"
    if (
        kind == "expect_table_row_count_to_be_between"
        and set(kwargs) <= _BOUNDS
        and _has_number_bounds(kwargs)
    ):
        return not _outside(frame.height, kwargs), str(frame.height)
    if kind == "expect_column_values_to_be_in_type_list" and set(kwargs) == {"column", "type_list"}:
        column, allowed = frame.get_column(kwargs["column"]), kwargs["type_list"]
        if isinstance(allowed, list) and allowed and set(map(str, allowed)) <= _NUMBER_TYPES:
            # pandas holds integers with gaps as floats.
            name = (
                "float64" if column.dtype.is_integer() and column.has_nulls() else str(column.dtype).lower()
            )
            return name in allowed, name
    return None


def judge(frame: pl.DataFrame, expectations: Sequence[Expectation]) -> dict[int, Verdict]:
    """The verdicts of the expectations that compile, by their place in the list, from one pass over the rows."""
    verdicts: dict[int, Verdict] = {}
    masks: list[pl.Expr] = []
    for place, expectation in enumerate(expectations):
        if (failing := _failing(frame, expectation)) is not None:
            masks.append(failing.alias(str(place)))
        elif (outcome := _whole_table(frame, expectation)) is not None:
            verdicts[place] = None if outcome[0] else outcome[1]
    for mask in frame.select(masks):
        verdicts[int(mask.name)] = mask.arg_true() if mask.any() else None
    return verdicts
