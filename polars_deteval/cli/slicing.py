"""The flags that shape a summary, and how its notes and intervals are shown."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.cli.options import together
from polars_deteval.cli.output import cell, plain, print_table
from polars_deteval.tasks.base import logger
from polars_deteval.tasks.semantic.protocol import SegmentationProtocol

slice_options = together(
    click.option(
        "--by",
        multiple=True,
        metavar="COL[,COL]",
        help="Add a table of slices; commas cross columns. Bin with COL:q5 or COL:0.3:0.6. Repeatable.",
    ),
    click.option("--common-classes", is_flag=True, help="Average only the classes that every slice has."),
    click.option(
        "--min-score",
        type=float,
        metavar="S",
        help="Add precision, recall, F1 and fp_per_image at this confidence cut-off.",
    ),
)

resampling_options = together(
    click.option("--cluster", metavar="COL", help="Resample this image column's groups, such as patients."),
    click.option(
        "--resamples", type=int, default=1000, show_default=True, metavar="N", help="Bootstrap draws."
    ),
    click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="Seed of the draws."),
)


@contextmanager
def shown_notes() -> Iterator[list[str]]:
    """Gather what is logged meanwhile, and then print it to stderr."""
    notes: list[str] = []

    def gather(record: logging.LogRecord) -> bool:
        if record.getMessage() not in notes:
            notes.append(record.getMessage())
        return False

    logger.addFilter(gather)
    try:
        yield notes
    finally:
        logger.removeFilter(gather)
    for note in notes:
        click.echo(f"{click.style('note', bold=True)} {plain(note)}", err=True)


def level(ci: float, cluster: str | None) -> str:
    """How the intervals were made, for a title."""
    return f"{100 * ci:g} % intervals" + ("" if cluster is None else f", clustered by {cluster}")


def exact_keys(table: pl.DataFrame) -> pl.DataFrame:
    """The table with each number that names a slice as text, since rounding could make two look alike."""
    keys = table.columns[: table.columns.index(COUNTS[0])] if COUNTS[0] in table.columns else []
    return table.with_columns(table[name].cast(pl.String) for name in keys if table[name].dtype.is_float())


def counts_of(whole: pl.DataFrame, protocol: Any) -> str:
    """A summary's counts, for a title."""
    nouns = {"annotations": "pixels"} if isinstance(protocol, SegmentationProtocol) else {}
    return ", ".join(f"{whole[name][0]:,} {nouns.get(name, name)}" for name in COUNTS)


def print_summary(table: pl.DataFrame, title: str) -> None:
    """Print a summary. Bounds go on two lines under their row, which keeps the table as narrow as without."""
    table = exact_keys(table)
    if table.columns[-1] != "thin":
        print_table(table, title)
        return
    first = table.columns.index(COUNTS[-1]) + 1 if COUNTS[-1] in table.columns else 0
    leading, metrics = table.columns[:first], table.columns[first:-1:3]
    lines = []
    for row in table.iter_rows(named=True):
        texts = [
            cell(row[name]).rjust(len(name) if table[name].dtype.is_numeric() else 0) for name in leading
        ]
        lines.append([*texts, "thin" if row["thin"] else "", *(row[name] for name in metrics)])
        for end in () if row["thin"] else ("low", "high"):
            lines.append([*[""] * first, end, *(row[f"{name}_{end}"] for name in metrics)])
    blank = " " * (1 + max(map(len, (name for name in leading if name.isspace())), default=0))
    schema = dict.fromkeys([*leading, blank], pl.String) | dict.fromkeys(metrics, pl.Float64)
    print_table(pl.DataFrame(lines, schema, orient="row"), title)
