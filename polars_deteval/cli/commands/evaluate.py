"""`deteval evaluate`."""

from typing import TYPE_CHECKING, Any

import click

from polars_deteval.cli.cutoffs import cutoff_options, write_cutoffs
from polars_deteval.cli.help import SectionedCommand
from polars_deteval.cli.options import (
    check_options,
    memory_option,
    protocol_options,
    read_options,
    take_protocol,
    take_read_options,
)
from polars_deteval.cli.scoring import asks_for_many, present, result_options, run_by_option, take_request
from polars_deteval.cli.targets import OutputPath
from polars_deteval.engines import ENGINES
from polars_deteval.errors import InputError
from polars_deteval.protocols import PROTOCOLS
from polars_deteval.tasks.detection.api import budget_of, evaluate
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.task import MATCHES_FILE
from polars_deteval.tasks.detection.view import DetectionView
from polars_deteval.tasks.detection.view.suspects_file import SUSPECTS, write_suspects
from polars_deteval.views.blocks import Section

if TYPE_CHECKING:
    from polars_deteval.tasks.many.runs import Runs


@click.command("evaluate", cls=SectionedCommand, short_help="Validate detections and truth, then score them.")
@click.argument("truth")
@click.argument("detections", nargs=-1, required=True)
@run_by_option
@protocol_options
@result_options
@cutoff_options
@click.option(
    "--save-matches",
    type=OutputPath(MATCHES_FILE),
    metavar="PATH",
    help="Write the matches table as Parquet.",
)
@click.option(
    "--suspects",
    type=OutputPath(SUSPECTS),
    metavar="FILE",
    help="Write the truth's likely mistakes (.csv, .parquet, .json).",
)
@click.option(
    "--reconcile",
    type=click.Choice(PROTOCOLS),
    metavar="PROTOCOL",
    help="Walk from this run's AP to another protocol's, one rule at a time.",
)
@read_options
@check_options
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="polars",
    show_default=True,
    help="What matches and scores.",
)
@memory_option
def command(
    truth: str,
    detections: tuple[str, ...],
    run_by: str | None,
    save_matches: str | None,
    suspects: str | None,
    reconcile: str | None,
    operating_point: dict[str, float] | None,
    save_cutoffs: str | None,
    **flags: Any,
) -> int:
    """Validate DETECTIONS and TRUTH, then score the one against the other.

    Each is a file, a folder, or FILE.duckdb::TABLE. Several DETECTIONS, or --run-by, give a leaderboard.
    """
    protocol, request, reading = take_protocol(flags), take_request(flags), take_read_options(flags)
    in_memory = {
        "--min-score": request.question["min_score"],
        "--ci": request.question["ci"],
        "--operating-point": operating_point,
        "--save-cutoffs": save_cutoffs,
        "--report": request.report,
        "--worst-slices": request.worst_slices or None,
    }
    single = {"--save-matches": save_matches, "--suspects": suspects, "--save-cutoffs": save_cutoffs}
    is_many = asks_for_many(
        detections, run_by, {**single, "--name": flags["name"], "--image-dir": request.image_dir}
    )
    asked = [flag for flag, value in in_memory.items() if value is not None]
    # Say so now, not after a long run.
    if asked and budget_of(truth, detections, flags["engine"], flags["memory_limit"]):
        raise InputError(
            f"{asked[0]} needs all the detections in memory, and this run would hold them in shards",
            "leave it out, or evaluate in memory",
        )

    def run() -> "Evaluation | Runs":
        if not is_many:
            return evaluate(truth, detections[0], protocol=protocol, **reading, **flags)
        from polars_deteval.tasks.detection.many import evaluate_runs

        del flags["name"]
        return evaluate_runs(truth, detections, run_by=run_by, protocol=protocol, **reading, **flags)

    def more_sections(view: DetectionView) -> list[Section]:
        sections = [view.reconciliation(reconcile)] if reconcile else []
        if operating_point is not None or save_cutoffs:
            sections.insert(0, view.operating_points(operating_point or {}))
        return sections

    def write_more(view: DetectionView, sections: list[Section]) -> None:
        if suspects:
            write_suspects(view.ev, suspects)
        if save_matches:
            view.ev.save_matches(save_matches, force=request.force)
        for section in sections:
            if save_cutoffs and section.title == "operating_points" and section.data is not None:
                write_cutoffs(section.data, save_cutoffs)

    return present(run, protocol, request, more_sections, write_more)
