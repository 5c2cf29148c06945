"""Loads the macros of `sql/` into DuckDB."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from polars_deteval.support.resources import shipped
from polars_deteval.validation.guard import GUARD_MACROS, guard_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CALLED_BY_OTHERS = ("boxes", "protocols", "inputs", "greedy", "matching", "interpolation")
"""A macro must exist before one that calls it, so these files load first, in this order."""


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text as an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


@cache
def macros_sql() -> str:
    """The script that creates every macro. It can be run again on the same database."""
    first = [shipped("sql") / f"{name}.sql" for name in _CALLED_BY_OTHERS]
    files = first + sorted(set(shipped("sql").glob("*.sql")) - set(first))
    comments = (f"comment on macro table {name} is {literal(text)};" for name, text in GUARD_MACROS.items())
    return "\n".join([guard_sql(), *comments, "", *(file.read_text(encoding="utf-8") for file in files)])


def install_macros(connection: DuckDBPyConnection) -> None:
    """Create the SQL macros in a DuckDB connection's current database.

    >>> import duckdb
    >>> connection = duckdb.connect()
    >>> install_macros(connection)
    >>> connection.sql("select box_iou([0, 0, 10, 10], [5, 0, 10, 10])").fetchall()
    [(0.3333333333333333,)]
    """
    connection.execute(macros_sql())
