"""`write`: from any input to COCO, YOLO, VOC or Parquet tables, fixed if asked."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

import polars as pl

from polars_deteval.errors import InputError, require_choice
from polars_deteval.formats import ReadOptions, Source
from polars_deteval.formats.convert import CONVERTED, convert, role_of
from polars_deteval.formats.registry import FORMATS
from polars_deteval.formats.writing.base import LEFT_OUT, Export, Writer
from polars_deteval.formats.writing.gathering import gather
from polars_deteval.geometry.bounded import OUTLINES
from polars_deteval.protocols import Protocol, protocol_of, resolve
from polars_deteval.support.files.outputs import atomic_write, write_folder
from polars_deteval.support.files.targets import Target, check_targets
from polars_deteval.support.options import takes
from polars_deteval.tables import Tables, paths_of
from polars_deteval.tasks.result import log_findings
from polars_deteval.validation.fixing import NO_CHANGES, Fixing
from polars_deteval.validation.running.suites import SEVERITIES, SuitePath, suite_paths

WRITTEN_FORMATS = (*(name for name, known in FORMATS.items() if known.writer), "tables")
_SUFFIXES_OF_FILES = (".csv", ".tsv", ".txt", ".xml", ".jsonl", ".ndjson", ".yaml", ".yml", ".zip")


class Written(NamedTuple):
    rows: dict[Path, int]
    """How many rows went to each file or folder."""
    changes: pl.DataFrame
    findings: pl.DataFrame


@takes(ReadOptions)
def write(
    source: Source,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    fix: bool = False,
    role: str | None = None,
    truth: Source | None = None,
    protocol: str | Protocol | None = None,
    geometry: str | None = None,
    allow: Iterable[str] = (),
    suites: Iterable[SuitePath] = (),
    force: bool = False,
    **options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Write the truth or the detections in another format, and give a row for each change that was made.

    Whatever the format can't hold, and any fault that remains, is logged. The source is never touched.

    format: `coco`, `yolo`, `voc`, or `tables` in Parquet. Default: `coco` for a .json file, `yolo` for a
        data.yaml, and else `tables`.
    fix: Apply the remedies that are certain, such as clipping boxes and dropping exact copies.
    role: `truth` or `detections`. Default: detections, if it has scores.
    truth: For detections, the truth whose ids and image sizes they take, and by which they are diagnosed.
    protocol, geometry: Which shapes are written. Default: all that the source has.
    allow: Critical rules whose rows are left out.
    suites: Great Expectations suites of your own, as paths. Their rules may declare the fix `drop`.
    force: Whether to replace something that we didn't write.
    {options}

    >>> backwards = pl.DataFrame({"image_id": [1], "label": "cat", "x": 30, "y": 0, "w": -20, "h": 10})
    >>> write(backwards, "clean.json", fix=True).select("rule", "after").row(0)
    ('negative_size', '{"x":10.0,"w":20.0,"area":200.0}')
    """
    format, target = destination(path, format)
    asked = resolve(protocol, geometry=geometry)

    def check(inputs: Iterable[Path]) -> None:
        check_targets([target], inputs, force=force)

    check(())
    choices: dict[str, Any] = {"fix": fix, "role": role, "truth": truth, "allow": allow, "suites": suites}
    written = write_to(source, target, format, asked, options, check, **choices)
    log_findings(written.findings.with_columns(severity=pl.col("severity").replace("critical", "warning")))
    return written.changes


def _writer(format: str) -> Writer:
    return cast(Writer, import_module(f"polars_deteval.formats.writing.{FORMATS[format].writer}").WRITER)


def destination(path: str | os.PathLike[str], format: str | None) -> tuple[str, Target]:
    """The format, which a suffix may tell, and the file or folder to write."""
    given = Path(path)
    suffix = given.suffix.lower()
    if given.name == "data.yaml" and format in (None, "yolo"):
        format, path, suffix = "yolo", given.parent, ""
    format = format or ("coco" if suffix == ".json" else "tables")
    require_choice("format", format, WRITTEN_FORMATS)
    kind = CONVERTED if format == "tables" else _writer(format).kind
    if kind.members and suffix in (".json", *_SUFFIXES_OF_FILES) and not given.is_dir():
        raise InputError(
            f"{path} is named like a file, but {kind.name} would be written",
            "give a .json file for COCO, or a folder with `format='yolo'` or `format='voc'`",
        )
    return format, Target(path, kind)


def write_to(
    source: Source,
    target: Target,
    format: str,
    protocol: Protocol,
    options: ReadOptions,
    check: Callable[[Iterable[Path]], None],
    *,
    fix: bool,
    role: str | None,
    truth: Source | None,
    allow: Iterable[str],
    suites: Iterable[SuitePath],
) -> Written:
    """`write`, with its options sorted. `check` is given the files that were read, before any is written."""
    suites, folder = suite_paths(suites), Path(target.given).expanduser()
    options = cast(ReadOptions, {name: value for name, value in options.items() if value is not None})
    if role is not None:
        require_choice("role", role, ("truth", "detections"))
    if format == "tables" and not (fix or allow or suites or truth is not None):
        rows, losses = convert(source, folder, role, protocol, options, check=check)
        return Written(rows, NO_CHANGES, losses)
    if truth is not None and role == "truth":
        raise InputError("`truth=` is for writing detections", "leave it out, or change `role=`")
    role = "detections" if truth is not None else role_of(source, role, protocol, options)
    if role == "detections" and truth is None and isinstance(source, Tables):
        truth = source
    export = gather(source, role, truth, protocol, options, every_split=format != "tables")
    export, changes, findings = Fixing(export, allow, suites).run(fix=fix)
    check([*paths_of(export.tables._provenance.inputs), *map(Path, suites)])
    if format == "tables":
        rows = convert(_as_one_geometry(export), folder, role, None, {}, check=check).rows
    elif isinstance(content := _writer(format).write(export, folder), bytes):
        with atomic_write(folder) as file:
            file.write(content)
    else:
        write_folder(folder, content)
    findings = pl.concat([findings, *export.findings])
    findings = findings.sort(pl.col("severity").cast(pl.Enum(SEVERITIES)), maintain_order=True)
    if format != "tables":
        left_out = findings.filter(rule=LEFT_OUT, table_name=export.table)["count"].sum()
        rows = {folder: export.objects.height - int(left_out)}
    return Written(rows, changes, findings)


def _as_one_geometry(export: Export) -> Tables:
    """Parquet tables are of one geometry: the finest that every row has."""
    rows, protocol = export.objects.drop(OUTLINES), protocol_of(export.tables)
    whole = [shape.name for shape in export.shapes if not rows[shape.column].has_nulls()]
    if whole and protocol.geometry not in whole:
        protocol = resolve("coco", geometry=whole[0])
    provenance = replace(export.tables._provenance, protocol=protocol)
    return replace(export.tables, **{export.table: rows}, _provenance=provenance)
