"""What `evaluate` and `segment` do with a result: print it, slice it and save it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.summary import COUNTS
from polars_deteval.cli.options import json_option, together
from polars_deteval.cli.output import cell, plain, print_findings, print_json, print_table
from polars_deteval.errors import ValidationError
from polars_deteval.evaluation.base import Result, logger

_NAMED_CLASSES = 5

result_options = together(
    click.option("--by", multiple=True, metavar="COL[,COL]", help="Add a table of slices. Repeatable."),
    click.option(
        "--out", type=click.Path(path_type=Path), metavar="FILE", help="Save the run as a DuckDB file."
    ),
    click.option("--force", is_flag=True, help="Let --out replace a file that is not a saved run."),
    click.option("--report", type=click.Path(path_type=Path), metavar="FILE", help="Write an HTML report."),
    click.option(
        "--image-dir",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        help="The pictures, to draw the report's worst errors on.",
    ),
    json_option,
)


@dataclass(frozen=True)
class Request:
    """The flags of `result_options`."""

    by: tuple[str, ...]
    out: Path | None
    force: bool
    report: Path | None
    image_dir: str | None
    as_json: bool


def take_request(flags: dict[str, Any]) -> Request:
    """Remove the flags of `result_options` from `flags`."""
    return Request(**{field.name: flags.pop(field.name) for field in fields(Request)})


def present(evaluate: Callable[[], Result[Any]], protocol: Any, request: Request) -> int:
    """Run an evaluation, do what the flags ask, and give the exit status."""
    if request.out:
        from polars_deteval.store import check_target

        check_target(request.out, request.force)
    logger.handlers = logger.handlers or [logging.NullHandler()]  # findings are printed below, in full
    try:
        result = evaluate()
    except ValidationError as error:
        print_findings(error.findings)
        if request.as_json:
            print_json({"protocol": asdict(protocol), "findings": error.findings})
        return 1
    findings = result.findings.collect()
    print_findings(findings)
    slices = {by: result.summary(by) for by in request.by}
    if request.out:
        result.save(request.out, force=request.force)
    if request.report:
        result.report(request.report, by=request.by, image_dir=request.image_dir)
    if request.as_json:
        print_json(
            {
                "protocol": asdict(result.protocol),
                "metrics": result.metrics,
                "by": slices,
                "findings": findings,
            }
        )
        return 0
    _print_overview(result)
    for by, table in slices.items():
        click.echo()
        print_table(table, f"By {by}, {result.protocol}")
    return 0


def _print_overview(result: Result[Any]) -> None:
    whole, classes = result.summary(), result.summary("label")
    counts = ", ".join(f"{whole[name].item():,} {name}" for name in COUNTS)
    print_table(whole.drop(COUNTS), f"{result.protocol}: {counts}")
    headline = next(iter(result.metrics))
    scored = classes.drop_nulls(headline).sort(headline, maintain_order=True)
    if scored.height > 1:
        weakest = scored.head(min(_NAMED_CLASSES, scored.height - 1)).select("label", headline).rows()
        click.echo(f"Weakest by {headline}: " + ", ".join(f"{plain(name)} {cell(v)}" for name, v in weakest))
    if absent := classes.filter(pl.col("annotations") == 0)["label"].to_list():
        more = f" and {len(absent) - 2 * _NAMED_CLASSES} more" if len(absent) > 2 * _NAMED_CLASSES else ""
        click.echo(f"No truth: {plain(', '.join(absent[: 2 * _NAMED_CLASSES]))}{more}")
