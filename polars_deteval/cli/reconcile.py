"""`--reconcile`: the walk from a run's AP to another protocol's."""

import click
import polars as pl

from polars_deteval.analysis.reconcile import ORDER_MATTERS
from polars_deteval.cli.output import print_table
from polars_deteval.cli.results import Section
from polars_deteval.protocols import PROTOCOLS

reconcile_option = click.option(
    "--reconcile",
    type=click.Choice(list(PROTOCOLS)),
    metavar="PROTOCOL",
    help="Walk from this run's AP to another protocol's, one rule at a time.",
)


def walk_to(protocol: str | None) -> list[Section]:
    if protocol is None:
        return []
    return [Section("reconcile", lambda evaluation: evaluation.reconcile(protocol), _print_walk)]


def _print_walk(walk: pl.DataFrame) -> None:
    click.echo()
    if walk.height == 1:
        click.echo("Nothing to reconcile: the two protocols compute AP by the same rules.")
        return
    print_table(walk.drop("protocol"), f"From {walk['protocol'][0]} to {walk['protocol'][-1]}")
    click.echo(ORDER_MATTERS)
