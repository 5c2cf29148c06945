"""Conditions that decide the exit status, and how their outcome is told."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click
import polars as pl

from polars_deteval.cli.options import F
from polars_deteval.cli.output import plain
from polars_deteval.cli.results.blocks import MAX_ROWS, Block, Table

Gate = dict[str, Any]
"""A `condition`, whether it `passed`, and its `failures`, each with `by`, `slice` and `values`."""


def require_option(example: str) -> Callable[[F], F]:
    def parse(
        context: click.Context, option: click.Parameter, conditions: tuple[str, ...]
    ) -> tuple[str, ...]:
        if conditions:
            from polars_deteval.analysis.slices.requirements import parsed

            for condition in conditions:
                parsed(condition)
        return conditions

    return click.option(
        "--require",
        multiple=True,
        callback=parse,
        metavar="SQL",
        help=f'Exit 1 unless this holds overall and in every --by row, as in "{example}". Repeatable.',
    )


def gate(condition: str, failures: list[dict[str, Any]]) -> Gate:
    return {"condition": condition, "passed": not failures, "failures": failures}


def required(conditions: Iterable[str], tables: Mapping[str | None, pl.DataFrame]) -> list[Gate]:
    """Each condition, checked on the tables of the whole (None) and of each `--by`."""
    if not conditions:
        return []
    from polars_deteval.analysis.slices.requirements import failures

    return [gate(condition, failures(condition, tables)) for condition in conditions]


def _spelled(value: Any, digits: int | None) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.{digits}g}" if digits and isinstance(value, float) else str(value)


def _failed_rows(gate: Gate, digits: int | None = None) -> list[tuple[str, str]]:
    """Without `digits`, numbers have all of theirs, since 0.5996 fails a test for 0.6."""

    def listed(values: dict[str, Any], digits: int | None) -> str:
        return ", ".join(f"{name}={_spelled(value, digits)}" for name, value in values.items())

    return [
        (listed(row["slice"], None) or "overall", listed(row["values"], digits)) for row in gate["failures"]
    ]


def gate_blocks(gates: list[Gate]) -> list[Block]:
    """How each gate went, for Markdown."""
    return [
        f"Passed: {own['condition']}"
        if own["passed"]
        else Table(
            f"Failed: {own['condition']}",
            pl.DataFrame(_failed_rows(own, 5), ["where", "values"], orient="row"),
        )
        for own in gates
    ]


def exit_status(gates: list[Gate]) -> int:
    """Tell stderr how each gate went."""
    for own in gates:
        word, colour = ("passed", "green") if own["passed"] else ("failed", "red")
        click.echo(f"{click.style(word, fg=colour, bold=True)} {plain(own['condition'])}", err=True)
        rows = _failed_rows(own)
        for where, values in rows[:MAX_ROWS]:
            click.echo(plain(f"  {where}: {values}"), err=True)
        if len(rows) > MAX_ROWS:
            click.echo(f"  and {len(rows) - MAX_ROWS:,} more rows; --json lists them all", err=True)
    return int(not all(own["passed"] for own in gates))
