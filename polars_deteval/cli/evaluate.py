"""`deteval evaluate`."""

from __future__ import annotations

from typing import Any

import click

from polars_deteval.cli.checking import check_options
from polars_deteval.cli.options import protocol_options, take_protocol
from polars_deteval.cli.reading import read_options, take_read_options
from polars_deteval.cli.results import present, result_options, take_request
from polars_deteval.engines import ENGINES
from polars_deteval.evaluation.api import evaluate


@click.command("evaluate")
@click.argument("truth")
@click.argument("detections")
@protocol_options
@result_options
@read_options
@check_options
@click.option("--engine", type=click.Choice(ENGINES), default="polars", show_default=True)
def command(truth: str, detections: str, **flags: Any) -> int:
    """Validate DETECTIONS and TRUTH, then score the one against the other."""
    protocol, request, reading = take_protocol(flags), take_request(flags), take_read_options(flags)
    return present(
        lambda: evaluate(truth, detections, protocol=protocol, **reading, **flags), protocol, request
    )
