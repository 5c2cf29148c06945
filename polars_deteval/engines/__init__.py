"""Engines take tables in and give assignments and metrics out."""

from __future__ import annotations

from polars_deteval.engines.base import Matcher
from polars_deteval.errors import InputError
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables

ENGINES = ("polars", "duckdb", "spark")


def matcher_for(engine: str, tables: Tables, protocol: Protocol) -> Matcher:
    """The named engine's matcher. Only that engine is imported."""
    if protocol.name == "luna16":
        if engine != "polars":
            raise InputError(
                f"the {engine} engine matches boxes, and luna16 matches points; use the polars engine"
            )
        from polars_deteval.engines.points import PointMatcher

        return PointMatcher(tables, protocol)
    if engine == "duckdb":
        from polars_deteval.engines.duckdb import DuckDBMatcher

        return DuckDBMatcher(tables, protocol)
    from polars_deteval.engines.polars import PolarsMatcher

    return PolarsMatcher(tables, protocol)
