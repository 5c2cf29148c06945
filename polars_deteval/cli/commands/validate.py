"""`deteval validate`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_deteval.cli.data_docs import DATA_DOCS, publish
from polars_deteval.cli.help import SectionedCommand
from polars_deteval.cli.options import (
    check_options,
    cluster_column,
    image_dir_option,
    json_option,
    markdown_option,
    memory_option,
    protocol_options,
    read_options,
    require_one_format,
    take_protocol,
    take_read_options,
)
from polars_deteval.cli.output import print_json, show
from polars_deteval.cli.targets import OutputPath, check_outputs, force_option
from polars_deteval.cli.words import findings_in_flags
from polars_deteval.engines.shards.run import budget_for
from polars_deteval.errors import InputError
from polars_deteval.geometry import scope
from polars_deteval.protocols import Protocol
from polars_deteval.store import RUN
from polars_deteval.support.files.paths import failures_to_store
from polars_deteval.support.files.scratch import scratch
from polars_deteval.support.files.table_files import WRITERS, table_kind, write_table
from polars_deteval.tasks.audit.api import audit
from polars_deteval.tasks.audit.sharded import audit_in_shards
from polars_deteval.validation.running.suites import SEVERITIES
from polars_deteval.views import view_of
from polars_deteval.views.blocks import Findings, Table
from polars_deteval.views.html import REPORT

_FAILURES = table_kind("failures", ("rule", "severity", "table_name", "source_file"), optional=None)


@click.command(
    "validate", cls=SectionedCommand, short_help="Check annotations, pictures and splits, without a model."
)
@click.argument("truth")
@click.argument("detections", required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too, except those of a rule given to --allow.")
@click.option(
    "--require",
    multiple=True,
    metavar='"TABLE: SQL"',
    help='Exit 1 unless this holds in every row, as in "annotations: h >= 40". Repeatable.',
)
@image_dir_option("The pictures, which the report then shows.  [default: check those beside the labels]")
@click.option(
    "--against", metavar="SPLIT", help="Look for leakage from this export, or split of the data.yaml."
)
@click.option(
    "--cluster",
    metavar="COL",
    callback=cluster_column,
    help="An image column whose values no splits may share, or 'none'.  [default: one such as patient]",
)
@click.option(
    "--out", type=OutputPath(RUN), metavar="FILE", help="Save the tables and findings as a DuckDB file."
)
@force_option
@click.option("--report", type=OutputPath(REPORT), metavar="FILE", help="Write an HTML report.")
@click.option(
    "--failures",
    type=OutputPath(_FAILURES),
    metavar="FILE",
    help=f"Write every failing row ({', '.join(WRITERS)}).",
)
@click.option("--gx", is_flag=True, help="Run the suites through Great Expectations itself.")
@click.option(
    "--data-docs",
    type=OutputPath(DATA_DOCS),
    metavar="DIR",
    help="Build Great Expectations' pages there. Implies --gx.",
)
@json_option
@markdown_option
@check_options
@read_options
@protocol_options
@memory_option
def command(
    truth: str,
    detections: str | None,
    strict: bool,
    out: str | None,
    force: bool,
    report: str | None,
    failures: str | None,
    data_docs: str | None,
    as_json: bool,
    markdown: bool,
    memory_limit: str | None,
    **flags: Any,
) -> int:
    """Check TRUTH and its pictures, and DETECTIONS against it, without scoring anything."""
    require_one_format(as_json, markdown)
    conclude = partial(_conclude, strict=strict, allow=flags["allow"], as_json=as_json, markdown=markdown)
    protocol, reading = take_protocol(flags), take_read_options(flags)
    budget = None if memory_limit is None else budget_for(truth, [detections], "polars", memory_limit)
    if budget is not None:
        if out or report or failures or data_docs or flags["gx"]:
            raise InputError(
                "--out, --report, --failures, --gx and --data-docs need all the detections in memory",
                "raise the limit",
            )
        return conclude(*audit_in_shards(truth, detections, protocol, reading, budget, **flags), protocol)

    with scratch() as site:
        validation = audit(
            truth, detections, protocol, reading, data_docs=site if data_docs else None, **flags
        )
        check_outputs(view_of(validation._run).files_read())
        if data_docs:
            publish(site, Path(data_docs).expanduser())
    if failures:
        write_table(
            failures_to_store(validation.failures, Path(failures).expanduser().resolve().parent), failures
        )
    if out:
        validation.save(out, force=force)
    if report:
        validation.report(report, force=force)
    return conclude(validation.findings, validation._task.checked, validation.protocol)


def _conclude(
    findings: pl.DataFrame,
    rows: Mapping[str, int],
    protocol: Protocol,
    *,
    strict: bool,
    allow: Sequence[str],
    as_json: bool,
    markdown: bool,
) -> int:
    show([Findings(findings)])
    found = {severity: (findings["severity"] == severity).sum() for severity in SEVERITIES}
    unaccepted = findings.filter(~pl.col("rule").is_in(list(allow)), severity="warning")
    passed = not found["critical"] and not (strict and unaccepted.height)
    checked = ", ".join(f"{count:,} {name}" for name, count in rows.items())
    counts = ", ".join(f"{count} {severity}" for severity, count in found.items())
    gap = "; leakage could not be checked in full" if "unchecked_leakage" in findings["rule"] else ""
    verdict = f"{'Passed' if passed else 'Failed'}: {counts} ({checked}; {scope(protocol)}){gap}"
    if as_json:
        print_json({"protocol": asdict(protocol), "passed": passed, "rows": rows, "findings": findings})
    elif markdown:
        table = findings_in_flags(findings.remove(severity="info")).select(
            "severity",
            "rule",
            "count",
            "message",
            table="table_name",
            examples=pl.col("examples").list.join("; "),
        )
        show([Table(table, verdict, limit=table.height) if table.height else verdict], as_markdown=True)
    else:
        click.echo(verdict)
    return 0 if passed else 1
