"""`deteval validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_deteval import report as pages
from polars_deteval import store
from polars_deteval.analysis.audit.rules import audit_rules
from polars_deteval.cli.checking import check_options
from polars_deteval.cli.help import SectionedCommand
from polars_deteval.cli.options import json_option, memory_option, protocol_options, take_protocol
from polars_deteval.cli.output import print_findings, print_json
from polars_deteval.cli.reading import read_options, take_read_options
from polars_deteval.engines.shards.budget import Budget
from polars_deteval.engines.shards.run import budget_for, run_in_shards
from polars_deteval.errors import InputError
from polars_deteval.protocols import Protocol
from polars_deteval.readers import ReadOptions
from polars_deteval.support.table_files import WRITERS, check_table_file, write_table
from polars_deteval.tasks.audit.api import audit
from polars_deteval.validation.detection import TABLES
from polars_deteval.validation.running.suites import SEVERITIES

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(
    "validate", cls=SectionedCommand, short_help="Check annotations, pictures and splits, without a model."
)
@click.argument("truth")
@click.argument("detections", required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--image-dir",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="The pictures.  [default: those beside the labels]",
)
@click.option(
    "--against", metavar="SPLIT", help="Look for leakage from this export, or split of the data.yaml."
)
@click.option(
    "--cluster", metavar="COL", help="An image column, such as patient, whose values no splits may share."
)
@click.option("--out", type=_FILE, metavar="FILE", help="Save the tables and findings as a DuckDB file.")
@click.option("--force", is_flag=True, help="Let --out replace a file that is not a saved run.")
@click.option("--report", type=_FILE, metavar="FILE", help="Write an HTML report.")
@click.option(
    "--failures", type=_FILE, metavar="FILE", help=f"Write every failing row ({', '.join(WRITERS)})."
)
@click.option("--gx", is_flag=True, help="Run the suites through Great Expectations itself.")
@click.option(
    "--data-docs",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Build Great Expectations' pages there. Implies --gx.",
)
@json_option
@check_options
@read_options
@protocol_options
@memory_option
def command(
    truth: str,
    detections: str | None,
    strict: bool,
    out: Path | None,
    force: bool,
    report: Path | None,
    failures: Path | None,
    as_json: bool,
    memory_limit: str | None,
    **flags: Any,
) -> int:
    """Check TRUTH and its pictures, and DETECTIONS against it, without scoring anything."""
    protocol, reading = take_protocol(flags), take_read_options(flags)
    outputs = _checked_outputs(out, force, report, failures)
    budget = None if memory_limit is None else budget_for(truth, detections, "polars", memory_limit)
    if budget is not None:
        if outputs or flags["gx"] or flags["data_docs"]:
            raise InputError(
                "--out, --report, --failures, --gx and --data-docs need all the detections in memory; "
                "raise the limit"
            )
        return _conclude(
            *_in_shards(truth, detections, protocol, reading, budget, flags), protocol, strict, as_json
        )

    validation = audit(truth, detections, protocol, reading, **flags)
    for path in outputs:
        validation._refuse_an_input(path, *flags["suites"])
    if failures:
        write_table(validation.failures, failures)
    if out:
        validation.save(out, force=force)
    if report:
        validation.report(report)
    rows = {name: validation._tables[name].height for name in TABLES if name in validation._tables}
    return _conclude(validation.findings, rows, validation.protocol, strict, as_json)


def _checked_outputs(out: Path | None, force: bool, report: Path | None, failures: Path | None) -> list[Path]:
    """The files to write. One that can't be is refused before the pictures are read, not after."""
    if out:
        store.check_target(out, force)
    if report:
        pages.check_target(report)
    if failures:
        check_table_file(failures, "--failures")
    outputs = [path for path in (out, report, failures) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("two of --out, --report and --failures name one file; give each its own")
    return outputs


def _in_shards(
    truth: str,
    detections: str | None,
    protocol: Protocol,
    reading: ReadOptions,
    budget: Budget,
    flags: dict[str, Any],
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The findings, and how many rows of each table were checked. The audit needs only the truth."""
    ours = audit_rules()
    allow = [rule for rule in flags["allow"] if rule not in ours]
    findings, rows, _ = run_in_shards(
        truth, detections, protocol, reading, budget, match=False, allow=allow, suites=flags["suites"]
    )
    asked = {name: flags[name] for name in ("image_dir", "against", "cluster")}
    audited = audit(truth, None, protocol, reading, **asked).findings.filter(pl.col("rule").is_in(ours))
    findings = pl.concat([findings, audited]).unique(["rule", "table_name", "message"], maintain_order=True)
    return findings.sort(pl.col("severity").cast(pl.Enum(SEVERITIES)), maintain_order=True), rows


def _conclude(
    findings: pl.DataFrame, rows: dict[str, int], protocol: Protocol, strict: bool, as_json: bool
) -> int:
    print_findings(findings)
    found = {severity: (findings["severity"] == severity).sum() for severity in SEVERITIES}
    passed = not found["critical"] and not (strict and found["warning"])
    if as_json:
        print_json({"protocol": asdict(protocol), "passed": passed, "rows": rows, "findings": findings})
    else:
        checked = ", ".join(f"{count:,} {name}" for name, count in rows.items())
        counts = ", ".join(f"{count} {severity}" for severity, count in found.items())
        click.echo(f"{'Passed' if passed else 'Failed'}: {counts} ({checked})")
    return 0 if passed else 1
