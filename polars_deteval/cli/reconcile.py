"""`--reconcile`: the walk from a run's AP to another protocol's."""

import click
import polars as pl

from polars_deteval.cli.results import Section
from polars_deteval.cli.results.blocks import Block, Table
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
    return [Section("reconcile", lambda evaluation: evaluation.reconcile(protocol), _blocks)]


def _blocks(walk: pl.DataFrame) -> list[Block]:
    if walk.height == 1:
        return ["Nothing to reconcile: the two protocols compute AP by the same rules."]
    return [
        Table(f"From {walk['protocol'][0]} to {walk['protocol'][-1]}", walk.drop("protocol")),
        "Each step's share depends on the order of the steps; the first and last AP don't.",
    ]
