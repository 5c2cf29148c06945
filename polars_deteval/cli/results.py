"""What `evaluate` and `segment` do with a result: print it, slice it and save it."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import click
import polars as pl

from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.cli.options import json_option, together
from polars_deteval.cli.output import cell, plain, print_findings, print_json, print_table
from polars_deteval.cli.slicing import (
    counts_of,
    level,
    print_summary,
    resampling_options,
    shown_notes,
    slice_options,
)
from polars_deteval.errors import InputError, ValidationError
from polars_deteval.support.threads import both
from polars_deteval.tasks.base import Result, logger
from polars_deteval.tasks.detection.coverage import coverage_line
from polars_deteval.tasks.detection.evaluation import Evaluation

_NAMED_CLASSES = 5
_NAMED_ROWS = 20
_USUAL_CI = 0.95

result_options = together(
    slice_options,
    click.option("--ci", type=float, metavar="LEVEL", help="Add bootstrap intervals, such as 0.95."),
    resampling_options,
    click.option(
        "--worst-slices", is_flag=True, help="Scan the metadata for slices where the model is worse."
    ),
    click.option(
        "--require",
        multiple=True,
        metavar="SQL",
        help='Exit 1 unless this holds overall and in every --by row, as in "AP50 >= 0.6". Repeatable.',
    ),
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
    common_classes: bool
    min_score: float | None
    ci: float | None
    cluster: str | None
    resamples: int
    seed: int
    worst_slices: bool
    require: tuple[str, ...]
    out: Path | None
    force: bool
    report: Path | None
    image_dir: str | None
    as_json: bool

    def __post_init__(self) -> None:
        """Refuse what can be refused before any file is read."""
        if self.ci is not None or (self.cluster is not None and not (self.report or self.worst_slices)):
            from polars_deteval.analysis.uncertainty.resampling import Bootstrap

            Bootstrap.asked(self.ci, self.cluster, self.resamples, self.seed)
        if self.image_dir and not self.report:
            raise InputError("--image-dir is for the report's pictures; give --report FILE as well")
        if self.require:
            from polars_deteval.analysis.slices.requirements import parsed

            for condition in self.require:
                parsed(condition)

    def summary(self, result: Result[Any], by: str | None) -> pl.DataFrame:
        return result.summary(
            by,
            min_score=self.min_score,
            ci=self.ci,
            cluster=None if self.ci is None else self.cluster,
            resamples=self.resamples,
            seed=self.seed,
            common_classes=self.common_classes,
        )

    def caption(self) -> str:
        """What a title must add to the protocol."""
        parts = [] if self.min_score is None else [f"min_score {self.min_score}"]
        parts += [] if self.ci is None else [level(self.ci, self.cluster)]
        return "".join(f"; {part}" for part in parts)


def take_request(flags: dict[str, Any]) -> Request:
    """Remove the flags of `result_options` from `flags`."""
    return Request(**{field.name: flags.pop(field.name) for field in fields(Request)})


def present(evaluate: Callable[[], Result[Any]], protocol: Any, request: Request) -> int:
    """Run an evaluation, do what the flags ask, and give the exit status."""
    if request.out:
        from polars_deteval.store import check_target

        check_target(request.out, request.force)
    if request.report:
        from polars_deteval import report

        report.check_target(request.report)
    logger.handlers = logger.handlers or [logging.NullHandler()]  # findings are printed below, in full
    try:
        # The library for tables is slow to load, so it loads while Polars works.
        result, _ = both(
            evaluate, lambda: request.as_json or [import_module(f"rich.{m}") for m in ("console", "table")]
        )
    except ValidationError as error:
        print_findings(error.findings)
        if request.as_json:
            print_json({"protocol": asdict(protocol), "findings": error.findings})
        return 1
    findings = result.findings.collect()
    print_findings(findings)
    with shown_notes() as notes:
        slices = {by: request.summary(result, by) for by in request.by}
        whole = request.summary(result, None)
    ci = request.ci or _USUAL_CI
    worst = result.worst_slices(ci=ci, cluster=request.cluster) if request.worst_slices else None
    requirements = [_requirement(condition, whole, slices) for condition in request.require]
    if request.out:
        result.save(request.out, force=request.force)
    if request.report:
        result.report(
            request.report, by=request.by, ci=ci, cluster=request.cluster, image_dir=request.image_dir
        )
    of_points = getattr(result.protocol, "geometry", None) == "keypoints"
    points = cast(Any, result).keypoint_errors(min_score=request.min_score) if of_points else None
    if request.as_json:
        metrics = whole.drop(COUNTS).row(0, named=True)
        asked = {
            "thin": metrics.pop("thin", None),
            "worst_slices": worst,
            "keypoint_errors": points,
            "requirements": requirements or None,
            "notes": notes or None,
        }
        document = {
            "protocol": asdict(result.protocol),
            "metrics": metrics,
            "by": slices,
            "findings": findings,
        }
        print_json(document | {key: value for key, value in asked.items() if value is not None})
    else:
        _print_overview(result, whole, request.caption())
        if points is not None:
            click.echo()
            print_table(points, "Each keypoint's error on the matched objects; distances are in pixels")
        for by, table in slices.items():
            click.echo()
            common = "; common classes" * request.common_classes
            print_summary(table, f"By {by}, {result.protocol}{request.caption()}{common}")
        if worst is not None:
            _print_worst(worst, f"{result.protocol}; {level(ci, request.cluster)}")
    for requirement in requirements:
        _print_requirement(**requirement)
    return int(not all(requirement["passed"] for requirement in requirements))


def _requirement(condition: str, whole: pl.DataFrame, slices: dict[str, pl.DataFrame]) -> dict[str, Any]:
    from polars_deteval.analysis.slices.requirements import failures

    failed = failures(condition, dict([(None, whole), *slices.items()]))
    return {"condition": condition, "passed": not failed, "failures": failed}


def _print_requirement(condition: str, passed: bool, failures: list[dict[str, Any]]) -> None:
    """To stderr. Values have all their digits, since 0.5996 fails a test for 0.6."""

    def pairs(values: dict[str, Any]) -> str:
        spelled = {None: "null", True: "true", False: "false"}
        return ", ".join(
            f"{k}={spelled[v] if v is None or isinstance(v, bool) else v}" for k, v in values.items()
        )

    word = (
        click.style("passed", fg="green", bold=True) if passed else click.style("failed", fg="red", bold=True)
    )
    click.echo(f"{word} {plain(condition)}", err=True)
    for row in failures[:_NAMED_ROWS]:
        click.echo(plain(f"  {pairs(row['slice']) or 'overall'}: {pairs(row['values'])}"), err=True)
    if len(failures) > _NAMED_ROWS:
        click.echo(f"  and {len(failures) - _NAMED_ROWS:,} more rows; --json lists them all", err=True)


def _print_worst(worst: pl.DataFrame, caption: str) -> None:
    click.echo()
    if worst.is_empty():
        click.echo(
            plain(f"No slice is clearly worse than the rest, of those large enough to judge ({caption})")
        )
    else:
        print_table(worst, f"Worst slices, against the rest within classes, {caption}")


def _print_overview(result: Result[Any], whole: pl.DataFrame, caption: str) -> None:
    classes = result.summary("label")
    counts = counts_of(whole, result.protocol)
    print_summary(whole.drop(COUNTS), f"{result.protocol}: {counts}{caption}")
    if isinstance(result, Evaluation):
        click.echo(coverage_line(result))
    headline = next(iter(result.metrics))
    if weakest := result._weakest(classes, headline, _NAMED_CLASSES):
        click.echo(f"Weakest by {headline}: " + ", ".join(f"{plain(name)} {cell(v)}" for name, v in weakest))
    if absent := classes.filter(pl.col("annotations") == 0)["label"].to_list():
        more = f" and {len(absent) - 2 * _NAMED_CLASSES} more" if len(absent) > 2 * _NAMED_CLASSES else ""
        click.echo(f"No truth: {plain(', '.join(absent[: 2 * _NAMED_CLASSES]))}{more}")
