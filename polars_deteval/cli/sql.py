"""`deteval sql`."""

from __future__ import annotations

import csv
import json
import sys

import click
import polars as pl

from polars_deteval.cli.options import json_option
from polars_deteval.cli.output import print_json, print_table
from polars_deteval.store import query_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _csv_cell(value: object) -> object:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _print_csv(rows: pl.DataFrame) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, rows.columns))
    writer.writerows(map(_csv_cell, row) for row in rows.iter_rows())


@click.command("sql")
@click.argument("run", metavar="RUN.duckdb")
@click.argument("query")
@click.option(
    "--csv",
    "as_csv",
    is_flag=True,
    help="Print CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.",
)
@json_option
def command(run: str, query: str, as_csv: bool, as_json: bool) -> None:
    """Query a saved run, which is opened read-only.

    \b
    deteval sql run.duckdb "select label, AP from summary"
    deteval sql run.duckdb "select table_name, comment from duckdb_tables()"
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    rows = query_file(run, query)
    if as_json:
        # A literal such as 0.5 is a DECIMAL, which JSON should show as a number.
        print_json({"rows": rows.cast({pl.Decimal: pl.Float64})})
    elif rows.width:
        (_print_csv if as_csv else print_table)(rows)
