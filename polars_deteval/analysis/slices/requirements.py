"""Checks a team's conditions, written in SQL, against the rows of summaries or of other tables."""

import re
from collections.abc import Mapping
from typing import Any

import duckdb
import polars as pl

from polars_deteval.analysis.summary import key_names
from polars_deteval.errors import InputError
from polars_deteval.support.database.connection import confine, connect, plain_errors, registered, to_frame

_EXAMPLE = "AP50 >= 0.6"
_ROW = "__row__"


def _form(example: str) -> str:
    return f'a condition on one row, such as "{example}"'


def parsed(condition: str, example: str = _EXAMPLE) -> duckdb.Expression:
    """One SQL expression. A statement, or a list of expressions, is refused."""
    with plain_errors(f"`require=` takes {_form(example)}, and can't read {condition!r}"):
        return duckdb.SQLExpression(condition)


def holds(
    condition: str, rows: pl.DataFrame, name: str, others: Mapping[str, pl.DataFrame], example: str
) -> pl.Series:
    """Whether the condition is true of each row of the table `name`. Its subqueries can read the `others`.

    It is one expression, run on copies with no access to files or settings, so it can change nothing.
    """
    not_by_row = InputError(
        f"the requirement {condition!r} is not true or false for each row", f"give {_form(example)}"
    )
    with confine(connect()) as connection:
        for table, frame in {**others, name: rows.with_row_index(_ROW)}.items():
            with registered(connection, frame):
                connection.execute(f"create table {table} as from frame")
        with plain_errors(f"the requirement {condition!r} can't be checked"):
            try:
                answers = to_frame(
                    connection.table(name).select(parsed(condition, example), _ROW).order(_ROW)
                )
            except duckdb.BinderException as error:
                if _ROW in str(error) and "GROUP BY" in str(error):  # It is an aggregate.
                    raise not_by_row from None
                if not (missing := re.search(r'Referenced column "(.*?)" ', str(error))):
                    raise
                known = ", ".join(rows.columns)
                raise InputError(
                    f"the requirement {condition!r}: no column {missing[1]!r}",
                    f"the summary has: {known}. `ci=` and `min_score=` add more"
                    if name == "summary"
                    else f"the {name} have: {known}",
                ) from None
    if answers.dtypes[:-1] != [pl.Boolean] or answers.height != rows.height:
        raise not_by_row
    return answers.to_series().fill_null(False)


def failures(condition: str, tables: Mapping[str | None, pl.DataFrame]) -> list[dict[str, Any]]:
    """Each row where the condition is false or null: its table's `by`, its `slice` and the `values` named.

    A key of one table is null in the others, so a condition can single out a slice.
    """
    keys = {name.casefold(): table[name] for table in tables.values() for name in key_names(table)}
    words, failed = set(re.findall(r"\w+", condition.casefold())), []
    for by, table in tables.items():
        own, present = key_names(table), set(map(str.casefold, table.columns))
        absent = (
            pl.lit(None, key.dtype).alias(key.name) for name, key in keys.items() if name not in present
        )
        named = [name for name in table.columns[len(own) :] if name.casefold() in words]
        met = holds(condition, table.with_columns(absent), "summary", {}, _EXAMPLE)
        failed += [
            {"by": by, "slice": {n: row[n] for n in own}, "values": {n: row[n] for n in named}}
            for row in table.filter(~met).iter_rows(named=True)
        ]
    return failed
