"""Writes the truth or the detections as a folder of Parquet tables that reads back the same."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_deteval.columns.cells import as_whole, spells_integers
from polars_deteval.errors import InputError
from polars_deteval.formats.assemble import Assembly
from polars_deteval.formats.classes.labels import categories_of
from polars_deteval.formats.converted import MANIFEST, TABLES, with_sources, write_converted
from polars_deteval.formats.joining.pixels import measured
from polars_deteval.formats.reading import Reading, ReadOptions, Side, Source, gather_notes
from polars_deteval.geometry import GEOMETRIES
from polars_deteval.messages import Message, some
from polars_deteval.protocols import Protocol
from polars_deteval.support.files.targets import Kind, check_target
from polars_deteval.tables import FINDINGS, paths_of

_OF_TRUTH = (
    *("truth_format", "truth_box_format", "split", "metadata"),
    *("excluded_findings", "image_labels", "hierarchy"),
)
_OF_DETECTIONS = ("detections_format", "box_format", "label_offset")


def _is_converted(folder: Path) -> bool:
    manifest = (folder / MANIFEST).read_bytes()
    if not manifest:  # after a kill while the files were being renamed
        return True
    described = json.loads(manifest)
    return isinstance(described, dict) and {"format_version", "table"} <= described.keys()


CONVERTED = Kind(
    "a converted folder",
    "tables",
    _is_converted,
    members=(MANIFEST, *(f"{name}.parquet" for name in TABLES)),
)


class Converted(NamedTuple):
    rows: dict[Path, int]
    """How many each file has."""
    findings: pl.DataFrame


def _losses(reading: Reading, objects: int) -> pl.DataFrame:
    """The findings on the source's further shapes and splits."""
    lost = []
    for shape in (GEOMETRIES[name] for name in reading.finer_shapes if name != reading.geometry.name):
        cause = f"the tables hold {reading.geometry.plural}, and can't hold {shape.plural} too"
        lost.append((reading.table, objects, Message(cause, f"pass {shape.option} to write those")))
    if reading.split is None and len(reading.splits) > 1:
        cause = f"the tables hold the validation split, and can't hold all of {some(reading.splits)}"
        lost.append(("images", len(reading.splits) - 1, Message(cause, "write each with `split=`")))
    rows: list[tuple[object, ...]] = [
        ("not_written", "warning", table, count, str(words), [], words.cause, words.remedy)
        for table, count, words in lost
    ]
    return pl.DataFrame(rows, schema=FINDINGS, orient="row")


def convert(
    source: Source,
    folder: Path,
    role: str | None,
    protocol: str | Protocol | None,
    options: ReadOptions,
    *,
    check: Callable[[Iterable[Path]], object] | None = None,
) -> Converted:
    """Write the tables. `check` first gets the files read."""
    role, check = role_of(source, role, protocol, options), check or partial(check_target, folder, CONVERTED)
    assembly = Assembly(protocol, options)
    side, reading = assembly.side(role, source)

    def write(side: Side, notes: pl.DataFrame, declared: bool) -> Converted:
        check(paths_of(one.input for one in assembly.readings))
        rows = write_converted(folder.expanduser(), side, reading, notes, declared=declared)
        return Converted(rows, _losses(reading, side.objects.height))

    if role == "detections":
        if "images" in options:
            raise InputError("`images=` is for the truth, or for writing another format", "leave it out here")
        side = _with_class_options(side, assembly)
        if options.get("label_offset") is not None:  # The ids are settled, so no format may renumber them.
            reading.format = None
        if not side.relative:  # Fractions wait for the images' sizes.
            side = replace(side, objects=measured(side.objects, reading))
        assembly.refuse_unused_renames()
        return write(side, gather_notes(reading), declared=True)
    tables = assembly.join(replace(side, detections=None), reading, None)
    provenance = tables._provenance
    annotations = tables.annotations
    # Under a protocol that takes fractions, images without sizes leave them as they are.
    stays_relative = side.relative and not tables.images.get_column("width", default=pl.Series()).count()
    if stays_relative and "area" not in side.objects.columns:
        annotations = annotations.drop("area", strict=False)
    written = replace(
        side,
        objects=with_sources(annotations, provenance.source_files.get("annotations"), "annotations"),
        images=tables.images,
        categories=tables.categories if tables.categories.height else None,
        listed=side.listed or "images" in options,
        relative=stays_relative,
    )
    declared = side.categories is not None or "label_map" in options
    return write(written, provenance.notes, declared)


def role_of(source: Source, role: str | None, protocol: str | Protocol | None, options: ReadOptions) -> str:
    """Whether a source is the truth or the detections. Options for the other are refused."""
    role = role or _guess_role(source, protocol, options)
    for name in _OF_DETECTIONS if role == "truth" else _OF_TRUTH:
        if name in options:
            other = "detections" if role == "truth" else "truth"
            raise InputError(
                f"`{name}=` is for the {other}, and {source} is read as the {role}",
                "leave it out here, or change `role=`",
            )
    return role


def _guess_role(source: Source, protocol: str | Protocol | None, options: ReadOptions) -> str:
    """By the scores. A truth may have some too: mostly absent, or 1 unless a row is ignored."""
    if options.keys() & {"truth_format", "truth_box_format", "split"}:
        return "truth"
    if options.keys() & set(_OF_DETECTIONS):
        return "detections"
    sides, errors = {}, {}
    for role in ("truth", "detections"):
        assembly = Assembly(protocol, options)
        try:
            sides[role], reading = assembly.side(role, source)
        except InputError as error:
            if role == "truth" and any(len(reading.splits) > 1 for reading in assembly.readings):
                return role
            errors[role] = error.message
    if not sides:
        if errors["truth"] == errors["detections"]:
            raise InputError(errors["truth"])
        raise InputError(". ".join(f"As {role}, {error}" for role, error in errors.items()))
    if len(sides) == 1:
        return next(iter(sides))
    if sides["truth"].detections is not None:
        raise reading.error("holds both truth and predictions", "say which to write with `role=`")
    scores = sides["detections"].objects["score"]
    is_flag = (scores != 1).sum() <= sides["truth"].objects["ignore"].sum() and scores.is_in([0.0, 1.0]).all()
    return "truth" if is_flag or 2 * scores.count() < len(scores) else "detections"


def _with_class_options(side: Side, assembly: Assembly) -> Side:
    """Apply `label_offset` and `label_map` now, so that they need not be given again."""
    objects, categories = side.objects, side.categories
    offset, names = assembly.options.get("label_offset"), assembly.label_map()
    if offset is not None or names is not None:
        if "category_id" not in objects.columns and spells_integers(objects["label"]):
            objects = objects.with_columns(category_id=as_whole(objects["label"]))
        if "category_id" not in objects.columns:
            raise InputError(
                "the detections' classes are names, not ids", "leave out `label_offset=` and `label_map=`"
            )
        objects = objects.drop("label", strict=False).with_columns(pl.col("category_id") + (offset or 0))
        categories = None if names is None else categories_of(names)
    return replace(side, objects=objects, categories=categories)
