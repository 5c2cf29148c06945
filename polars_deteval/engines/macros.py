"""Loads the macros of `sql/` into DuckDB."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from polars_deteval.geometry import GEOMETRIES
from polars_deteval.protocols import PROTOCOLS, Protocol, rules_of, size_ranges
from polars_deteval.support.resources import shipped
from polars_deteval.validation.guard import GUARD_MACROS, guard_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CALLED_BY_OTHERS = (
    "boxes",
    "interpolation",
    "protocols",
    "inputs",
    "pairs",
    "greedy",
    "matching",
    "summary",
)
"""A macro must exist before one that calls it, so these files load first, in this order."""

_PYTHON_ONLY = (
    "description",
    "reference",
    "by_geometry",
    "companions",
    "object_columns",
    "needs",
    "if_left_out",
    "recognise",
    "caveat",
)
_PRESETS = """
-- One row is a protocol: its settings and rules for some geometries.
create or replace macro _deteval_presets() as table
select * replace (geometries::json::varchar[] as geometries, settings::json as settings, rules::json as rules)
from (values
{rows}
) as presets (name, own_geometry, geometries, settings, rules);
"""


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text as an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def _presets() -> Iterator[str]:
    """An SQL row for each protocol, and another for each geometry under which its rules differ."""
    for name, own in PROTOCOLS.items():
        usual = [geometry for geometry in own.geometries or GEOMETRIES if geometry not in own.by_geometry]
        for geometries in filter(None, [usual, *([geometry] for geometry in own.by_geometry)]):
            preset = Protocol.named(name, geometry=geometries[0])
            rules = rules_of(preset)
            data = {key: value for key, value in vars(rules).items() if key not in _PYTHON_ONLY} | {
                "mark": rules.mark is not None,
                "sizes": [
                    {"size": size, "low": low, "high": high, "is_subset": size in rules.subsets}
                    for size, (low, high) in size_ranges(preset).items()
                ],
                "metrics": [metric._asdict() for metric in rules.metrics],
            }
            documents = [json.dumps(value) for value in (geometries, asdict(preset), data)]
            yield "(" + ", ".join(map(literal, [name, own.geometry, *documents])) + ")"


def macros_sql() -> str:
    """The script that creates every macro, for the protocols now registered. It can be run again."""
    presets = _PRESETS.format(rows=",\n".join(_presets()))
    first = [shipped("sql") / f"{name}.sql" for name in _CALLED_BY_OTHERS]
    files = first + sorted(set(shipped("sql").glob("*.sql")) - set(first))
    comments = (f"comment on macro table {name} is {literal(text)};" for name, text in GUARD_MACROS.items())
    scripts = (file.read_text(encoding="utf-8") for file in files)
    return "\n".join([guard_sql(), *comments, presets, *scripts])


def install_macros(connection: DuckDBPyConnection) -> None:
    """Create the SQL macros in a DuckDB connection's current database.

    >>> import duckdb
    >>> connection = duckdb.connect()
    >>> install_macros(connection)
    >>> connection.sql("select box_iou([0, 0, 10, 10], [5, 0, 10, 10])").fetchall()
    [(0.3333333333333333,)]
    """
    connection.execute(macros_sql())
