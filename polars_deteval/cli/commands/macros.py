"""`deteval macros`."""

import click

from polars_deteval.engines.macros import macros_sql


@click.command("macros", short_help="Print the SQL macros.")
def command() -> None:
    """Print the SQL macros, to evaluate your own tables in DuckDB alone.

    \b
    deteval macros | duckdb my.db
    duckdb my.db "from evaluate_boxes('annotations', 'detections', 'coco')"
    """
    click.echo(macros_sql(), nl=False)
