"""`deteval validate`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_deteval.cli.checking import check_options
from polars_deteval.cli.options import json_option, protocol_options, take_protocol
from polars_deteval.cli.output import print_findings, print_json
from polars_deteval.cli.reading import read_options, take_read_options
from polars_deteval.errors import InputError, require_choice
from polars_deteval.readers import read
from polars_deteval.store.atomic import atomic_write
from polars_deteval.tables import Tables
from polars_deteval.validation.admission import TABLES, check
from polars_deteval.validation.compiled import unnamed
from polars_deteval.validation.runner import as_text
from polars_deteval.validation.suites import SEVERITIES


def _write_csv(failures: pl.DataFrame, file: Any) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""

    def inert(text: pl.Series) -> pl.Series:
        return unnamed(text).str.replace(r"^[=+\-@\t\r]", "'$0")

    names = inert(pl.Series(failures.columns))
    columns = (as_text(column) if column.dtype.is_nested() else column for column in failures)
    cells = (inert(as_text(c)) if c.dtype in (pl.String, pl.Categorical, pl.Enum) else c for c in columns)
    pl.DataFrame(dict(zip(names, cells, strict=True))).write_csv(file)


_WRITERS: dict[str, Any] = {
    ".csv": _write_csv,
    ".parquet": pl.DataFrame.write_parquet,
    ".json": pl.DataFrame.write_json,
    ".jsonl": pl.DataFrame.write_ndjson,
}


@click.command("validate")
@click.argument("truth")
@click.argument("detections", required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--failures",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help=f"Write every failing row ({', '.join(_WRITERS)}).",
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
def command(
    truth: str, detections: str | None, strict: bool, failures: Path | None, as_json: bool, **flags: Any
) -> int:
    """Check TRUTH, and DETECTIONS against it, without scoring anything."""
    protocol, reading = take_protocol(flags), take_read_options(flags)
    if failures:
        require_choice("--failures suffix", failures.suffix.lower(), _WRITERS)
    tables = read(truth, detections, protocol=protocol, **reading)
    if failures:
        _refuse_an_input(failures, tables, flags["suites"])
    validation = check(tables, protocol, **flags)
    findings = validation.findings
    print_findings(findings)
    if failures:
        with atomic_write(failures) as file:
            _WRITERS[failures.suffix.lower()](validation.failures, file)

    found = {severity: (findings["severity"] == severity).sum() for severity in SEVERITIES}
    passed = validation.passed and not (strict and found["warning"])
    rows = {name: getattr(tables, name).height for name in TABLES}
    if not tables._provenance.has_detections:
        del rows["detections"]
    if as_json:
        print_json({"protocol": asdict(protocol), "passed": passed, "rows": rows, "findings": findings})
    else:
        checked = ", ".join(f"{count:,} {name}" for name, count in rows.items())
        counts = ", ".join(f"{count} {severity}" for severity, count in found.items())
        click.echo(f"{'Passed' if passed else 'Failed'}: {counts} ({checked})")
    return 0 if passed else 1


def _refuse_an_input(target: Path, tables: Tables, suites: tuple[Path, ...]) -> None:
    read_files = [path for source in tables._provenance.inputs for path, _, _ in source.files]
    if target.exists() and any(map(target.samefile, [*read_files, *suites])):
        raise InputError(f"{target}: is one of the inputs; give --failures another file")
