"""`deteval compare`."""

import re
from dataclasses import asdict
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.cli.options import default_ci_option
from polars_deteval.cli.output import print_json
from polars_deteval.cli.results import comparing, gates, slicing
from polars_deteval.cli.results.blocks import Block, show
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
    with slicing.gathered_notes() as notes:
        whole, slices = _tables(comparison, by, require, details or as_json, flags)
        objects = comparison.objects(min_score) if details or as_json else None
        if note := comparison.dependence_note():
            log_notes([note], None)
    changes = comparing.sure_changes(comparison, slices)
    conclusions = comparing.conclusions(comparison, whole, changes)
    judged = {None: whole, **{key: slices[key] for key in by}}
    requirements = gates.required(
        require, {key: comparing.side_by_side(rows) for key, rows in judged.items()}
    )
    regression = [_regression_gate(comparison, judged)] if no_regression else []
    checked, leads = regression + requirements, comparison.leads()
    if as_json:
        print_json(
            {
                "protocol": asdict(first.protocol),
                "a": runs[0],
                "b": runs[1:] if comparison.is_many else runs[1],
                "conclusions": conclusions,
                "runs": comparison.ranking(min_images),
                "changes": changes,
                "metrics": comparison.ranked(whole, min_images),
                "by": {key: comparison.ranked(rows, min_images) for key, rows in slices.items()},
                "thresholds": comparison.thresholds,
                "winner_changes": any(changed for changed, _ in leads),
                "verdict": ". ".join(sentence for _, sentence in leads) or None,
                "objects": objects,
                "requirements": checked,
                "notes": notes,
            }
        )
        slicing.print_notes(notes)
        return gates.exit_status(checked)
    caption = slicing.caption(
        min_score, min_images, bootstrap and bootstrap.ci, bootstrap and bootstrap.cluster
    )
    blocks: list[Block] = [*conclusions, f"{first.protocol}: {slicing.counts_of(whole, first)}{caption}"]
    headline = comparison.metric_names[0]
    if comparison.is_many:
        ranking = comparison.ranked(whole.filter(metric=headline), min_images).drop(*COUNTS, "metric", "a")
        blocks.append(comparing.readable(f"Ranked by {headline}", ranking.rename({"b": headline})))
    blocks += comparing.change_blocks(comparison, changes)
    if details or min_score is not None:
        blocks.append(comparing.readable(f"Overall, {first.protocol}", whole.drop(COUNTS)))
    if details:
        if comparison.thresholds is not None:
            blocks.append(comparing.readable(f"AP by threshold, {first.protocol}", comparison.thresholds))
        blocks += [comparing.readable(f"By {key}, {first.protocol}", rows) for key, rows in slices.items()]
        for name in comparison.names[1:] if objects is not None else ():
            own, names = comparison.of_run(objects, name), (comparison.names[0], name)
            blocks += comparing.object_blocks(own, names, first.protocol, min_score)
    blocks += [f"T{sentence[1:]}." for changed, sentence in leads if changed]
    if markdown:
        blocks += [*gates.gate_blocks(checked), *(f"Note: {note}" for note in notes)]
    elif not details:
        blocks.append(
            "--details shows every metric, threshold, class and slice, and the objects that differ."
        )
    show(blocks, markdown=markdown)
    slicing.print_notes(notes)
    return gates.exit_status(checked)


def _tables(
    comparison: Comparison,
    by: tuple[str, ...],
    conditions: tuple[str, ...],
    in_full: bool,
    flags: dict[str, Any],
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The metrics of the whole, and of each `--by` and the classes. Notes are logged.

    Slices have the first metric, those of a cut-off and those that a condition names. So has the whole,
    unless it is wanted `in_full`.
    """
    headline, *others = comparison.metric_names
    named = [name for name in others if re.search(rf"\b{re.escape(name)}_", " ".join(conditions), re.I)]
    metrics = [headline, *named, *(() if flags["min_score"] is None else RATES)]

    def table(key: str | None, **options: Any) -> pl.DataFrame:
        found = comparison.metrics(key, **flags | options)
        log_notes(found.notes, key)
        return found.table

    slices = {key: table(key, metrics=metrics, tables=len(set(by))) for key in by}
    if "label" not in slices:
        slices["label"] = table("label", metrics=metrics, common_classes=False)
    return table(None, metrics=None if in_full else metrics, common_classes=False), slices


def _regression_gate(comparison: Comparison, tables: dict[str | None, pl.DataFrame]) -> gates.Gate:
    failures = []
    for by, table in tables.items():
        keys, headline = table.columns[: table.columns.index(COUNTS[0])], comparison.metric_names[0]
        for row in table.filter(metric=headline, verdict="worse").sort("difference").iter_rows(named=True):
            values = {f"{headline}_difference": row["difference"]}
            failures.append({"by": by, "slice": {key: row[key] for key in keys}, "values": values})
    return gates.gate("--no-regression", failures)
