"""The options that steer the expectations."""

from pathlib import Path

import click

from polars_deteval.cli.options import together

check_options = together(
    click.option(
        "--allow",
        "allow",
        multiple=True,
        metavar="RULE",
        help="Make a critical rule a warning, and leave out the rows that can't be scored. Repeatable.",
    ),
    click.option(
        "--suite",
        "suites",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="FILE",
        help="A Great Expectations suite of your own, with its table named in its meta. Repeatable.",
    ),
)
