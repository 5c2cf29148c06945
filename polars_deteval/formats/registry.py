"""The formats, by name, and the loop that finds a source's own."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import polars as pl

from polars_deteval.errors import require_choice
from polars_deteval.formats.base import Format, Probe
from polars_deteval.formats.converted import MANIFEST, read_converted, tables_side
from polars_deteval.formats.parsing.database import in_database, read_database
from polars_deteval.formats.parsing.files import files_in, files_under, record
from polars_deteval.formats.parsing.lines import is_notice
from polars_deteval.formats.parsing.tabular import read_table
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.formats.shared import Shared
from polars_deteval.messages import Message, some
from polars_deteval.tables import Tables

_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_LABEL_SUFFIXES = (".txt", ".xml", ".json")


def _in_file(module: str, **traits: Any) -> Format:
    """The format whose `recognise` and `read` are in this module, which is imported when first needed."""
    load = partial(import_module, f"{__package__}.{module}")
    return Format(lambda probe: load().recognise(probe), lambda probe: load().read(probe), **traits)


FORMATS: dict[str, Format] = {
    "pycocotools": _in_file("pycocotools", roles=()),
    "coco": _in_file("coco", flags=("iscrowd",), writer="coco"),
    "nuscenes": _in_file("benchmarks.nuscenes"),
    "label-studio": _in_file("tools.label_studio", needs_truth=True),
    "bdd": _in_file("benchmarks.bdd"),
    "ultralytics-ndjson": _in_file("yolo.ndjson", roles=("truth",), has_splits=True),
    "createml": _in_file("tools.createml"),
    "voc-results": _in_file("benchmarks.voc_results", roles=("detections",)),
    "dota-results": _in_file("benchmarks.dota_results", roles=("detections",)),
    "yolo": _in_file("yolo.labels", needs_truth=True, has_splits=True, writer="yolo"),
    "cvat": _in_file("tools.cvat", roles=("truth",)),
    "voc": _in_file("benchmarks.voc", roles=("truth",), has_splits=True, flags=("difficult",), writer="voc"),
    "labelme": _in_file("tools.labelme", needs_truth=True),
    "kitti": _in_file("benchmarks.kitti", region_labels=("DontCare",)),
    "dota": _in_file("benchmarks.dota", roles=("truth",)),
    "mot": _in_file("benchmarks.mot", needs_truth=True),
    "retinanet": _in_file("plain.retinanet"),
    "hugging-face": _in_file("plain.hugging_face", has_splits=True),
    "open-images": _in_file("benchmarks.open_images"),
    "table": _in_file("plain.table", has_splits=True, is_general=True),
    "text": _in_file("plain.text", is_general=True),
}
"""In the order in which they are tried."""


def format_names(role: str) -> list[str]:
    """The formats of detections, or else of a truth."""
    role = role if role == "detections" else "truth"
    return [name for name, known in FORMATS.items() if role in known.roles]


TRUTH_FORMATS, DETECTION_FORMATS = format_names("truth"), format_names("detections")


def read_side(source: object, reading: Reading, name: str | None) -> Side:
    """What a source holds, read as the format `name`, or as the one that it appears to have."""
    if name is not None:
        require_choice(reading.option("format"), name, format_names(reading.role))
    if isinstance(source, Shared):
        return source.once(reading, partial(_read_runs, source, name))[source.place]
    probe = Probe(read_database(source, reading) if in_database(source) else source, reading)
    if not probe.in_memory and not probe.path.exists():
        record(probe.path, reading)  # Raises the system's own reason.
    was_read_before = isinstance(source, Tables) or (probe.is_folder and (probe.path / MANIFEST).is_file())
    if not was_read_before:
        probe, reading.format = (probe, name) if name else _recognise(probe)
    found = FORMATS.get(reading.format or "")
    if reading.split is not None and not (found and found.has_splits):
        raise reading.error("has no splits", "leave out `split=`")
    if found is not None:
        if found.needs_truth:
            reading.hints = reading.truth_hints()
        side = found.read(probe)
        if probe.is_folder:
            _note_skipped_files(reading)
        if reading.split is None and len(reading.splits) > 1:
            cause = f"of the splits {some(reading.splits)}, only the one for validation is read"
            reading.note("unread_split", Message(cause, "choose another with `split=`"), "images")
        return side
    return tables_side(source, reading) if isinstance(source, Tables) else read_converted(probe.path, reading)


def _read_runs(shared: Shared, name: str | None, source: object, reading: Reading) -> list[Side]:
    """A side for each run of the source."""
    side = read_side(source, reading, name)
    if not shared.run_by:
        return [side]
    if reading.format == "table" and side.images is not None:  # It has a row for each image and run.
        rows = read_table(source, reading)
        return [read_side(part, reading, name) for part in shared.parts(rows, reading)]
    return [replace(side, objects=part) for part in shared.parts(side.objects, reading)]


def _note_skipped_files(reading: Reading) -> None:
    """Count the files that may hold the labels of further images, among those that were read."""
    read = {(file.parent, file.stem) for file, _, _ in reading.files}
    folders = {file.parent for file, _, _ in reading.files if not is_notice(file)}
    skipped = [
        file
        for folder in sorted(folders)
        for file in files_in(folder, _LABEL_SUFFIXES)
        if (folder, file.stem) not in read and not is_notice(file)
    ]
    details = [f"{file.name} is not read, as its folder is read as {reading.format}" for file in skipped]
    reading.note("skipped_file", details, file=pl.Series(list(map(str, skipped))))


def _recognise(probe: Probe) -> tuple[Probe, str]:
    """What to read, and its format. A folder of no format stands for the one file of labels in it."""
    for name in sorted(FORMATS, key=lambda name: FORMATS[name].is_general):
        if FORMATS[name].recognise(probe):
            return probe, name
    reading, files = probe.reading, files_under(probe.path, _TABLE_SUFFIXES) if probe.is_folder else []
    if len(files) == 1:
        return _recognise(Probe(files[0], reading))
    if files:
        raise reading.error("is a folder", f"give the file to read, such as {files[0]}")
    keys = f" (it has no 'annotations'; its keys: {some(sorted(probe.keys))})" if probe.document else ""
    raise reading.error(
        f"is in none of the formats that are read as {reading.role}{keys}",
        f"check the path, or export it as one of: {', '.join(format_names(reading.role))}",
    )
