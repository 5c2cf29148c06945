"""`deteval sql`."""

import json
import sys
from typing import cast

import click
import polars as pl

from polars_deteval.cli.options import json_option
from polars_deteval.cli.output import print_json, print_table
from polars_deteval.store import query_file

_TABLE_ROWS = 1000


def _csv_column(values: pl.Series) -> pl.Series:
    """Nested values become JSON, and text that a spreadsheet would run gets a leading apostrophe."""
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        texts = (v if v is None else json.dumps(v, default=str, ensure_ascii=False) for v in values.to_list())
        return pl.Series(texts, dtype=pl.String)
    if not isinstance(values.dtype, pl.String | pl.Enum | pl.Categorical):
        return values
    text = values.cast(pl.String)
    is_formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(is_formula, text)


def _print_csv(rows: pl.DataFrame) -> None:
    header = pl.DataFrame([rows.columns], orient="row")
    for part in (header, *rows.iter_slices()):
        cells = {str(i): _csv_column(values) for i, values in enumerate(part.iter_columns())}
        sys.stdout.write(pl.DataFrame(cells).write_csv(include_header=False))


def _print_table(rows: pl.DataFrame) -> None:
    print_table(rows.head(_TABLE_ROWS))
    if rows.height > _TABLE_ROWS:
        click.echo(
            f"The first {_TABLE_ROWS:,} of {rows.height:,} rows; --csv and --json print all.", err=True
        )


def _answer(run: str, query: str) -> pl.DataFrame:
    """A file of format 1 has no `pairs`, so a query that names them loads the run to compute them."""
    if "pairs" in query.lower() and query_file(run, "select format_version from run").item() == 1:
        from polars_deteval import load

        return cast(pl.DataFrame, load(run).sql(query))
    return query_file(run, query)


@click.command("sql", short_help="Query a saved run.")
@click.argument("run", metavar="RUN.duckdb")
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with an apostrophe before any formula.")
@json_option
def command(run: str, query: str, as_csv: bool, as_json: bool) -> None:
    """Query a saved run, which is opened read-only.

    \b
    deteval sql run.duckdb "select label, AP from summary"
    deteval sql run.duckdb "select table_name, comment from duckdb_tables()"
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    rows = _answer(run, query)
    if as_json:
        # A literal such as 0.5 is a DECIMAL, which JSON should show as a number.
        print_json({"rows": rows.cast({pl.Decimal: pl.Float64})})
    elif rows.width:
        (_print_csv if as_csv else _print_table)(rows)
