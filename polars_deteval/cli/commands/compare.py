"""`deteval compare`."""

import re
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.scoring.summary import key_names
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.cli.options import default_ci_option
from polars_deteval.cli.output import print_json
from polars_deteval.cli.results import comparing, gates, slicing
from polars_deteval.cli.results.blocks import show
from polars_deteval.cli.results.cutoffs import min_score_option
from polars_deteval.errors import InputError
from polars_deteval.metrics.counts import RATES
from polars_deteval.tasks.base import log_notes
from polars_deteval.tasks.compare import comparison_of


@click.command("compare", short_help="Compare saved runs, and catch a regression.")
@click.argument("runs", nargs=-1, required=True, metavar="BASELINE RUN...")
@click.option(
    "--no-regression",
    is_flag=True,
    help="Exit 1 if a run's first metric is surely worse than the baseline's, overall or in a --by row.",
)
@gates.require_option("AP_difference_low > -0.01")
@slicing.slice_options
@min_score_option
@default_ci_option
@slicing.resampling_options
@click.option("--details", is_flag=True, help="Also print every metric, threshold, class and slice.")
@slicing.format_options
def command(
    runs: tuple[str, ...],
    no_regression: bool,
    require: tuple[str, ...],
    by: tuple[str, ...],
    details: bool,
    as_json: bool,
    markdown: bool,
    **flags: Any,
) -> int:
    """Compare each saved RUN with BASELINE. All must have the same truth and protocol.

    It prints the verdict, then the classes and slices that surely fell or rose. In its tables, a is the
    baseline, b is the run, and a difference is b less a.
    """
    if len(runs) < 2:
        raise click.UsageError("Give a baseline and at least one run to compare with it.")
    slicing.require_one_format(as_json, markdown)
    bootstrap = Bootstrap.asked(*(flags.pop(name) for name in ("ci", "cluster", "resamples", "seed")))
    if no_regression and bootstrap is None:
        raise InputError("--no-regression tells a loss from chance by its interval; leave out --ci none")
    first, comparison = comparison_of(runs, bootstrap)
    min_score, min_images = flags["min_score"], flags["min_images"]
    metrics, in_full = _needed_metrics(comparison, require, min_score is not None), details or as_json
    with slicing.gathered_notes() as notes:
        whole, slices = _tables(comparison, by, metrics, in_full, flags)
        objects = comparison.objects(min_score) if in_full else None
        if note := comparison.dependence_note():
            log_notes([note], None)
    judged = {key: whole if key is None else slices[key] for key in (None, *by)}
    checked = gates.required(
        require, {key: comparing.side_by_side(rows, metrics) for key, rows in judged.items()}
    )
    if no_regression:
        checked.insert(0, _regression_gate(judged, metrics[0]))
    found = comparing.Compared(comparison, first, whole, slices, objects, min_score, min_images)
    if as_json:
        paths = {"a": runs[0], "b": runs[1:] if comparison.is_many else runs[1]}
        print_json({**paths, **comparing.document(found), "requirements": checked, "notes": notes})
    else:
        blocks = comparing.blocks_of(found, details)
        if markdown:
            blocks += [*gates.gate_blocks(checked), *(f"Note: {note}" for note in notes)]
        elif not details:
            blocks.append(
                "--details shows every metric, threshold, class and slice, and the objects that differ."
            )
        show(blocks, markdown=markdown)
    slicing.print_notes(notes)
    return gates.exit_status(checked)


def _needed_metrics(comparison: Comparison, conditions: tuple[str, ...], has_cutoff: bool) -> list[str]:
    """The first metric, those that a condition names, and those of a cut-off."""
    headline, *others = comparison.metric_names
    named = [name for name in others if re.search(rf"\b{re.escape(name)}_", " ".join(conditions), re.I)]
    return [headline, *named, *(RATES if has_cutoff else ())]


def _tables(
    comparison: Comparison, by: tuple[str, ...], metrics: list[str], in_full: bool, flags: dict[str, Any]
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The table of the whole, with all metrics if `in_full`, and those of each `--by` and the classes."""

    def table(key: str | None, **options: Any) -> pl.DataFrame:
        found = comparison.metrics(key, **flags | options)
        log_notes(found.notes, key)
        return found.table

    slices = {key: table(key, metrics=metrics, tables=len(set(by))) for key in by}
    if "label" not in slices:
        slices["label"] = table("label", metrics=metrics, common_classes=False)
    return table(None, metrics=None if in_full else metrics, common_classes=False), slices


def _regression_gate(tables: dict[str | None, pl.DataFrame], metric: str) -> gates.Gate:
    failures = []
    for by, table in tables.items():
        for row in table.filter(metric=metric, verdict="worse").sort("difference").iter_rows(named=True):
            keys = {key: row[key] for key in key_names(table)}
            failures.append({"by": by, "slice": keys, "values": {f"{metric}_difference": row["difference"]}})
    return gates.gate("--no-regression", failures)
