"""Conditions that decide the exit status, and how their outcome is told."""

from collections.abc import Iterable, Mapping
from typing import Any

import click
import polars as pl

from polars_deteval.cli.output import plain
from polars_deteval.cli.results.blocks import MAX_ROWS, Block

Gate = dict[str, Any]
"""A `condition`, whether it `passed`, and its `failures`, each with `by`, `slice` and `values`."""


def require_option(example: str) -> Any:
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


def _failure_lines(failures: list[dict[str, Any]]) -> list[str]:
    """Values have all their digits, since 0.5996 fails a test for 0.6."""

    def pairs(values: dict[str, Any]) -> str:
        spelled = {None: "null", True: "true", False: "false"}
        return ", ".join(
            f"{k}={spelled[v] if v is None or isinstance(v, bool) else v}" for k, v in values.items()
        )

    lines = [f"{pairs(row['slice']) or 'overall'}: {pairs(row['values'])}" for row in failures[:MAX_ROWS]]
    if len(failures) > MAX_ROWS:
        lines.append(f"and {len(failures) - MAX_ROWS:,} more rows; --json lists them all")
    return lines


def gate_blocks(gates: list[Gate]) -> list[Block]:
    """A line for each gate, for Markdown."""
    return [
        f"Passed: {own['condition']}"
        if own["passed"]
        else f"Failed: {own['condition']} ({'; '.join(_failure_lines(own['failures']))})"
        for own in gates
    ]


def exit_status(gates: list[Gate]) -> int:
    """Tell stderr how each gate went."""
    for own in gates:
        word, colour = ("passed", "green") if own["passed"] else ("failed", "red")
        click.echo(f"{click.style(word, fg=colour, bold=True)} {plain(own['condition'])}", err=True)
        for line in _failure_lines(own["failures"]):
            click.echo(f"  {plain(line)}", err=True)
    return int(not all(own["passed"] for own in gates))
