"""The formats, by name, and the loop that finds a source's own."""

from importlib import import_module
from typing import Any

from polars_deteval.errors import InputError, require_choice
from polars_deteval.readers.base import Reading, Side, some
from polars_deteval.readers.formats.base import Format, Probe
from polars_deteval.readers.formats.converted import MANIFEST, read_converted, tables_side
from polars_deteval.readers.parsing.files import record
from polars_deteval.tables import Tables


def _in_file(module: str, **traits: Any) -> Format:
    """The format whose `recognise` and `read` are in this module, which is imported when first needed."""
    name = f"{__package__}.{module}"
    return Format(
        lambda probe: import_module(name).recognise(probe),
        lambda probe: import_module(name).read(probe),
        **traits,
    )


FORMATS: dict[str, Format] = {
    "coco": _in_file("coco"),
    "label-studio": _in_file("label_studio", roles=("truth",)),
    "bdd": _in_file("bdd"),
    "voc-results": _in_file("voc_results", roles=("detections",)),
    "yolo": _in_file("yolo", has_splits=True),
    "cvat": _in_file("cvat", roles=("truth",)),
    "voc": _in_file("voc", roles=("truth",)),
    "kitti": _in_file("kitti"),
    "open-images": _in_file("open_images"),
    "table": _in_file("table", is_general=True),
    "text": _in_file("text", is_general=True),
}
"""In the order in which they are tried."""


def format_names(role: str) -> list[str]:
    return [name for name, known in FORMATS.items() if role in known.roles]


TRUTH_FORMATS, DETECTION_FORMATS = format_names("truth"), format_names("detections")


def read_side(source: object, reading: Reading, name: str | None) -> Side:
    """What a source holds, read as the format `name`, or as the one that it appears to have."""
    role = "detections" if reading.role == "detections" else "truth"
    if name is not None:
        require_choice(reading.flag("format"), name, format_names(role))
    probe = Probe(source, reading)
    if not probe.in_memory and not probe.path.exists():
        record(probe.path, reading)  # Raises the system's own reason.
    was_read_before = isinstance(source, Tables) or (probe.is_folder and (probe.path / MANIFEST).is_file())
    found = None if was_read_before else FORMATS[name or _recognise(probe, role)]
    if reading.split is not None and not (found and found.has_splits):
        raise reading.error("has no splits; leave out --split")
    if found is not None:
        return found.read(probe)
    return tables_side(source, reading) if isinstance(source, Tables) else read_converted(probe.path, reading)


def _recognise(probe: Probe, role: str) -> str:
    for name in sorted(FORMATS, key=lambda name: FORMATS[name].is_general):
        if FORMATS[name].recognise(probe):
            return name
    raise _unknown(probe, role)


def _unknown(probe: Probe, role: str) -> InputError:
    inside = probe.first(".json") or probe.first(".jsonl") or probe.first(".csv") or probe.first(".tsv")
    if probe.is_folder and inside:
        return probe.reading.error(f"is a folder; give the file to read, such as {inside.path}")
    keys = f" (it has no 'annotations'; its keys: {some(sorted(probe.keys))})" if probe.document else ""
    return probe.reading.error(
        f"is in none of the formats that are read as {role}{keys}; "
        f"check the path, or export it as one of: {', '.join(format_names(role))}"
    )
