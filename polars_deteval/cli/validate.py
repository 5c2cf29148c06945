"""`deteval validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_deteval.cli.checking import check_options
from polars_deteval.cli.options import json_option, memory_option, protocol_options, take_protocol
from polars_deteval.cli.output import print_findings, print_json
from polars_deteval.cli.reading import read_options, take_read_options
from polars_deteval.engines.shards.run import budget_for, run_in_shards
from polars_deteval.errors import InputError, require_choice
from polars_deteval.geometry import settled
from polars_deteval.protocols import Protocol
from polars_deteval.readers import read
from polars_deteval.store.inputs import refuse_an_input
from polars_deteval.support.outputs import atomic_write
from polars_deteval.tables import Tables
from polars_deteval.validation.detection import TABLES, check
from polars_deteval.validation.running.compiled import unnamed
from polars_deteval.validation.running.runner import as_text
from polars_deteval.validation.running.suites import SEVERITIES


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


@click.command("validate", short_help="Check annotations without scoring them.")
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
@memory_option
def command(
    truth: str,
    detections: str | None,
    strict: bool,
    failures: Path | None,
    as_json: bool,
    memory_limit: str | None,
    **flags: Any,
) -> int:
    """Check TRUTH, and DETECTIONS against it, without scoring anything."""
    protocol, reading = take_protocol(flags), take_read_options(flags)
    if failures:
        require_choice("--failures suffix", failures.suffix.lower(), _WRITERS)
    budget = None if memory_limit is None else budget_for(truth, detections, "polars", memory_limit)
    if budget is None:
        tables = read(truth, detections, protocol=protocol, **reading)
        protocol = settled(protocol, tables)
        findings, rows = _in_memory(tables, protocol, failures, flags)
    elif failures or flags.pop("gx") or flags.pop("data_docs"):
        raise InputError(
            "--failures, --gx and --data-docs need all the detections in memory; raise the limit"
        )
    else:
        findings, rows, _ = run_in_shards(truth, detections, protocol, reading, budget, match=False, **flags)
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


def _in_memory(
    tables: Tables, protocol: Protocol, failures: Path | None, flags: dict[str, Any]
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The findings, and how many rows of each table were checked."""
    if failures:
        refuse_an_input(failures, tables._provenance.inputs, *flags["suites"])
    validation = check(tables, protocol, **flags)
    if failures:
        with atomic_write(failures) as file:
            _WRITERS[failures.suffix.lower()](validation.failures, file)
    given = [name for name in TABLES if name != "detections" or tables._provenance.has_detections]
    return validation.findings, {name: getattr(tables, name).height for name in given}
