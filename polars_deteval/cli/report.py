"""`deteval report`."""

from __future__ import annotations

from pathlib import Path

import click

from polars_deteval.cli.options import default_ci_option
from polars_deteval.report import check_target
from polars_deteval.tasks.registry import load


@click.command("report", short_help="Write a saved run's HTML report.")
@click.argument("run", metavar="RUN.duckdb")
@click.option(
    "-o",
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The HTML file to write.",
)
@click.option(
    "--by",
    multiple=True,
    metavar="COL[,COL]",
    help="A table of slices, in place of those it picks. Repeatable.",
)
@default_ci_option
@click.option("--cluster", metavar="COL", help="Resample whole groups of images, such as video sequences.")
@click.option(
    "--image-dir",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="The pictures, to draw the worst errors on.",
)
def command(
    run: str, out: Path, by: tuple[str, ...], ci: float | None, cluster: str | None, image_dir: str | None
) -> None:
    """Write a saved run's report: one HTML file that works offline."""
    check_target(out)
    load(run).report(out, by=by, ci=ci, cluster=cluster, image_dir=image_dir)
