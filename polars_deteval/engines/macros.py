"""Loads the macros of `sql/` into DuckDB."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from polars_deteval.engines.base import sql_gap
from polars_deteval.geometry import GEOMETRIES, SIMILARITIES
from polars_deteval.geometry.parsing.depth import ANGLE, PAIRED, THIRD_AXIS
from polars_deteval.protocols import PROTOCOLS, Protocol, rules_of, size_ranges
from polars_deteval.support.database.connection import connect
from polars_deteval.support.database.sql_text import literal
from polars_deteval.support.resources import shipped
from polars_deteval.validation.guard import GUARD_MACROS, guard_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, Statement

_CALLED_BY_OTHERS = (
    "boxes",
    "interpolation",
    "run_by",
    "seal",
    "protocols",
    "inputs",
    "pairs",
    "greedy",
    "matching",
    "summary",
)
"""A macro must exist before one that calls it, so these files load first, in this order."""

_RULES_IN_SQL = (
    *("matching", "later_wins_ties", "reuse_ignored", "drops_ignored", "merges_identical", "marks_objects"),
    *("inclusive_pixels", "strictly_above", "preset_cutoffs", "highest_cutoff", "cap_per", "cap_drops_ties"),
)
"""The fields of `Rules` that `_deteval_settings` reads as they are."""

_PRESETS = """
-- One row is a protocol: its settings and rules for some geometries.
create or replace macro _deteval_presets() as table
select
    * replace (geometries::json::varchar[] as geometries, settings::json as settings, rules::json as rules),
    {distances}::varchar[] as distances
from (values
{rows}
) as presets (name, own_geometry, geometries, settings, rules);
"""

_DEPTH_COLUMNS = """
-- One row: the `names` of a table's columns of numbers that make its boxes 3-D, and its `angles` that vary.
create or replace macro _deteval_depth_columns(table_name) as table
with _de_numbers as (
    select count(distinct try_cast(columns('(?i)^({axis}|{angle}|{paired})$')::varchar as double)) as '\\0'
    -- `columns` must find at least one.
    from (select * from query_table(table_name) union all by name select null as z where false)
),

_de_held as (
    select
        lower(to_json(_de_numbers))::json::map(varchar, bigint) as counts,
        list_filter(map_keys(counts), lambda _name: counts[_name] > 0) as held
    from _de_numbers
)

select
    list_filter(held, lambda _name: regexp_full_match(_name, '{axis}'))
    || flatten(list_filter({pairs}, lambda _pair: list_has_all(held, _pair))) as names,
    list_filter(held, lambda _name: regexp_full_match(_name, '{angle}') and counts[_name] > 1) as angles
from _de_held;
"""


def _rules(preset: Protocol) -> dict[str, Any]:
    """What SQL needs of a protocol's rules. It is brief, since each macro of a saved file has a copy."""
    rules = rules_of(preset)
    if gap := sql_gap(preset):
        return {"gap": gap}
    return {name: getattr(rules, name) for name in _RULES_IN_SQL} | {
        "mark": rules.mark is not None,
        "sizes": [
            {"size": size, "low": low, "high": high, "is_subset": size in rules.subsets}
            for size, (low, high) in size_ranges(preset).items()
        ],
        "metrics": [
            {key: value for key, value in metric._asdict().items() if value} for metric in rules.metrics
        ],
    }


def _presets() -> Iterator[str]:
    """An SQL row for each protocol, and another for the geometries under which SQL sees other rules."""
    for name, own in PROTOCOLS.items():
        geometries: dict[tuple[str, str], list[str]] = defaultdict(list)
        for geometry in own.geometries or GEOMETRIES:
            preset = Protocol.named(name, geometry=geometry)
            settings = asdict(preset) | {"geometry": None, "sigmas": None, "similarity": None}
            geometries[_json(settings), _json(_rules(preset))].append(geometry)
        for documents, names in geometries.items():
            yield "(" + ", ".join(map(literal, [name, own.geometry, _json(names), *documents])) + ")"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def macros_sql() -> str:
    """The script that creates every macro, for the protocols now registered. It can be run again."""
    distances = [one.name for one in SIMILARITIES.values() if one.lower_is_better]
    presets = _PRESETS.format(distances=distances, rows=",\n".join(_presets()))
    paired = "|".join(name for pair in PAIRED for name in pair)
    depth = _DEPTH_COLUMNS.format(axis=THIRD_AXIS, angle=ANGLE, paired=paired, pairs=list(map(list, PAIRED)))
    first = [shipped("sql") / f"{name}.sql" for name in _CALLED_BY_OTHERS]
    files = first + sorted(set(shipped("sql").glob("*.sql")) - set(first))
    comments = (f"comment on macro table {name} is {literal(text)};" for name, text in GUARD_MACROS.items())
    scripts = (file.read_text(encoding="utf-8") for file in files)
    return "\n".join([guard_sql(), *comments, presets, depth, *scripts])


def install_macros(connection: DuckDBPyConnection) -> None:
    """Create the SQL macros in a DuckDB connection's current database.

    >>> import duckdb
    >>> connection = duckdb.connect()
    >>> install_macros(connection)
    >>> connection.sql("select box_iou([0, 0, 10, 10], [5, 0, 10, 10])").fetchall()
    [(0.3333333333333333,)]
    """
    connection.execute(macros_sql())


def run_script(connection: DuckDBPyConnection, script: str) -> None:
    """Execute a script that later runs need again. Parsing it is half of the time, so that is done once."""
    for statement in _parsed(script):
        connection.execute(statement)


@lru_cache(maxsize=2)
def _parsed(script: str) -> list[Statement]:
    with connect() as connection:
        return connection.extract_statements(script)
