"""`deteval compare`."""

import re
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.comparison.verdicts import regressions
from polars_deteval.analysis.question import asked
from polars_deteval.analysis.summary import Summary, key_names
from polars_deteval.cli import gates, options
from polars_deteval.cli.cutoffs import min_score_option
from polars_deteval.cli.output import print_json, print_notes, show
from polars_deteval.errors import InputError
from polars_deteval.metrics.counts import RATES
from polars_deteval.tasks.compare import comparable, comparison_of, named_runs
from polars_deteval.tasks.result import notes_about
from polars_deteval.views import comparisons, view_of
from polars_deteval.views.summaries import gate_block


@click.command("compare", short_help="Compare saved runs, and catch a regression.")
@click.argument("runs", nargs=-1, required=True, metavar="BASELINE RUN...")
@click.option(
    "--no-regression",
    is_flag=True,
    help="Exit 1 if a run's first metric is surely worse than the baseline's, overall or in a --by row, or "
    "if there is too little data for an overall verdict.",
)
@click.option(
    "--allow",
    multiple=True,
    type=click.Choice(["no_verdict"]),
    help="Let --no-regression pass where there is too little data for an overall verdict.",
)
@gates.require_option("AP_difference_low > -0.01")
@click.option(
    "--shared-images", is_flag=True, help="Compare on the images where the runs' truth is the same."
)
@click.option("--truth", metavar="FILE", help="Score all the runs again on this truth.")
@options.truth_options
@options.slice_options
@min_score_option
@options.default_ci_option
@options.resampling_options
@click.option("--details", is_flag=True, help="Also print every metric, threshold, class and slice.")
@options.json_option
@options.markdown_option
def command(
    runs: tuple[str, ...],
    no_regression: bool,
    allow: tuple[str, ...],
    require: tuple[str, ...],
    by: tuple[str, ...],
    shared_images: bool,
    truth: str | None,
    details: bool,
    as_json: bool,
    markdown: bool,
    **flags: Any,
) -> int:
    """Compare each saved RUN with BASELINE. All must have the same truth and protocol.

    A file of many runs stands for all of them, in order, and FILE::NAME for one.

    It prints the verdict, then the classes and slices that surely fell or rose. In its tables, a is the
    baseline, b is the run, and a difference is b less a.
    """
    options.require_one_format(as_json, markdown)
    question = asked(options.take_question(flags))
    if no_regression and question["ci"] is None:
        raise InputError("--no-regression tells a loss from chance by its interval", "leave out --ci none")
    reading = options.take_read_options(flags)
    named, left_out = comparable(named_runs(runs), shared_images, truth, reading)
    comparison, baseline = comparison_of(named, question), next(iter(named.values()))
    metrics, in_full = _needed_metrics(comparison, require), details or as_json
    tables = _tables(comparison, by, metrics, in_full)
    of_tables = [note for key, own in tables.items() for note in notes_about(key, own.notes)]
    notes = print_notes([*left_out, *of_tables, *comparison.notes()])
    whole, slices = tables[None].table, {key: own.table for key, own in tables.items() if key is not None}
    judged = {key: whole if key is None else slices[key] for key in (None, *by)}
    checked = gates.required(
        require, {key: comparisons.side_by_side(rows, metrics) for key, rows in judged.items()}
    )
    if no_regression:
        checked.insert(0, _regression_gate(judged, metrics[0], "no_verdict" in allow))
    found = comparisons.Compared(
        comparison,
        view_of(baseline),
        whole,
        slices,
        comparison.objects() if in_full else None,
    )
    if as_json:
        paths = {"a": runs[0], "b": runs[1:] if len(runs) > 2 else runs[-1]}
        print_json({**paths, **comparisons.document(found), "requirements": checked, "notes": notes})
    else:
        blocks = comparisons.blocks_of(found, details)
        if markdown:
            blocks += [*map(gate_block, checked), *(f"Note: {note}" for note in notes)]
        elif not details:
            blocks.append(
                "--details shows every metric, threshold, class and slice, and the objects that differ."
            )
        show(blocks, as_markdown=markdown)
    return gates.exit_status(checked)


def _needed_metrics(comparison: Comparison, conditions: tuple[str, ...]) -> list[str]:
    """The first metric, those that a condition names, and those of a cut-off."""
    headline, *others = comparison.metric_names
    named = [name for name in others if re.search(rf"\b{re.escape(name)}_", " ".join(conditions), re.I)]
    return [headline, *named, *(() if comparison.question["min_score"] is None else RATES)]


def _tables(
    comparison: Comparison, by: tuple[str, ...], metrics: list[str], in_full: bool
) -> dict[str | None, Summary]:
    """The tables of each `--by`, the classes and the whole (None), which has all metrics if `in_full`."""
    tables: dict[str | None, Summary] = {
        key: comparison.metrics(key, metrics, tables=len(set(by))) for key in by
    }
    if "label" not in tables:
        tables["label"] = comparison.metrics("label", metrics, every_class=True)
    return tables | {None: comparison.metrics(None, None if in_full else metrics, every_class=True)}


def _regression_gate(
    tables: dict[str | None, pl.DataFrame], metric: str, allows_no_verdict: bool
) -> gates.Gate:
    failures = []
    for by, table in tables.items():
        rows = regressions(table, metric, needs_verdict=by is None and not allows_no_verdict)
        for row in rows.iter_rows(named=True):
            values = {f"{metric}_difference": row["difference"]}
            if row["verdict"] is None:
                values["no_verdict"] = "too little data to judge; --allow no_verdict passes without one"
            failures.append(
                {"by": by, "slice": {key: row[key] for key in key_names(table)}, "values": values}
            )
    return gates.gate("--no-regression", failures)
