"""Recognises a source's format from its path and content, and hands it to that format's reader."""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from polars_deteval.errors import require_choice
from polars_deteval.readers.base import Reading, Side, as_path
from polars_deteval.readers.formats.coco import document_side
from polars_deteval.readers.formats.converted import MANIFEST, read_converted, tables_side
from polars_deteval.readers.formats.table import table_side
from polars_deteval.readers.parsing.files import files_under, open_bytes, parse_json, peek, record
from polars_deteval.readers.parsing.records import parse_records
from polars_deteval.readers.parsing.tabular import DELIMITED, PARQUET, read_table
from polars_deteval.tables import Tables

TRUTH_FORMATS = (
    "coco",
    "table",
    "voc",
    "yolo",
    "cvat",
    "label-studio",
    "kitti",
    "bdd",
    "open-images",
    "text",
)
DETECTION_FORMATS = ("coco", "table", "yolo", "voc-results", "kitti", "bdd", "open-images", "text")

_HEAD_BYTES = 1 << 16
_LABEL_STUDIO = re.compile(rb'"(annotations|completions)"\s*:\s*\[\s*(\]|\{)')
_SCALABEL = re.compile(rb'"box2d"\s*:|"labels"\s*:\s*(null|\[\s*[\]{])|"videoName"\s*:')


def read_side(source: object, reading: Reading, name: str | None) -> Side:
    """What a source holds, read as the format `name`, or as the one that it appears to have."""
    if name is not None:
        is_truth = reading.role != "detections"
        require_choice(reading.flag("format"), name, TRUTH_FORMATS if is_truth else DETECTION_FORMATS)
    path = as_path(source)
    if path is not None and not path.exists():
        record(path, reading)
    if reading.split is not None and (
        path is None or not (path.is_dir() or path.suffix in (".yaml", ".yml"))
    ):
        raise reading.error("has no splits; --split is for a YOLO data.yaml")
    if isinstance(source, Tables):
        return tables_side(source, reading)
    if path is None:
        return _parsed(source, reading, name)
    if (path / MANIFEST).is_file():
        return read_converted(path, reading)
    name = name or _recognise(path, reading)
    if reading.split is not None and name != "yolo":
        raise reading.error("has no splits; --split is for a YOLO data.yaml")
    if name in ("table", "open-images"):
        return table_side(read_table(path, reading), reading, name)
    if name in ("json", "coco", "label-studio", "bdd") and not path.is_dir():
        with open_bytes(path, reading) as file:
            return _json(file, reading, None if name == "json" else name)
    if name in ("coco", "label-studio"):
        raise reading.error("is a folder; give the JSON file inside it")
    side: Side = _reader(name).read_path(path, reading)
    return side


def _reader(name: str) -> Any:
    """A format's module, which is imported only when a source needs it."""
    return import_module(f"{__package__}.{name.replace('-', '_')}")


def _parsed(source: Any, reading: Reading, name: str | None) -> Side:
    first = (
        source[0] if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping) else {}
    )
    if name is None and "data" in first and ("annotations" in first or "completions" in first):
        name = "label-studio"
    elif name is None and (("name" in first and "labels" in first) or "box2d" in first):
        name = "bdd"
    elif name is None and isinstance(source, Mapping):
        name = "bdd" if "frames" in source else "coco" if {"annotations", "images"} & set(source) else None
    if name in ("label-studio", "bdd"):
        side: Side = _reader(name).read_document(source, reading)
        return side
    if name == "coco" and isinstance(source, Mapping):
        return document_side(source, reading)
    if name not in (None, "coco", "table", "open-images"):
        raise reading.error(f"the {name} format is read from files; give a path")
    return table_side(read_table(source, reading), reading, name)


def _json(file: BinaryIO, reading: Reading, name: str | None) -> Side:
    head = peek(file, _HEAD_BYTES)
    if name in (None, "coco") and head.lstrip().startswith(b"{"):
        data = file.read()
        parts = parse_json(data, reading, shape=dict[str, msgspec.Raw])
        if name == "coco" or not ("frames" in parts or {"data", "annotations"} <= set(parts)):
            return document_side(parts, reading)
        return _parsed(parse_json(data, reading), reading, "bdd" if "frames" in parts else "label-studio")
    if name is None and b'"bbox"' not in head:
        is_task = _LABEL_STUDIO.search(head) and re.search(rb'"(result|data)"\s*:', head)
        name = "label-studio" if is_task else "bdd" if _SCALABEL.search(head) and b'"name"' in head else None
    if name in (None, "coco"):
        return table_side(parse_records(file, reading, "the file"), reading, None)
    return _parsed(parse_json(file.read(), reading), reading, name)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _recognise(path: Path, reading: Reading) -> str:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _recognise_folder(path, reading)
    if suffix in (".yaml", ".yml"):
        return "yolo"
    if suffix == ".xml":
        return "cvat" if re.search(rb"<annotations[\s>]", _head(path)) else "voc"
    if suffix == ".txt":
        return str(_reader("text").recognise(path, reading))
    # A pipe has no suffix and can be read only once; JSON is what tools send down one.
    is_json = suffix == ".json" or (not suffix and (not path.is_file() or _head(path).lstrip()[:1] in b"[{"))
    return "json" if is_json else "table"


def _recognise_folder(folder: Path, reading: Reading) -> str:
    if reading.role != "detections" and any(
        (folder / name).is_file() for name in ("data.yaml", "dataset.yaml")
    ):
        return "yolo"
    files = files_under(folder, (".xml", ".txt", ".json", *PARQUET, *DELIMITED))
    first = {path.suffix.lower(): path for path in reversed(files)}
    if ".xml" in first and (reading.role != "detections" or ".txt" not in first):
        return _recognise(first[".xml"], reading)
    if any(suffix in first for suffix in PARQUET):
        return "table"
    if ".json" in first and _SCALABEL.search(_head(first[".json"])):
        return "bdd"
    if ".txt" in first:
        return str(_reader("text").recognise(folder, reading))
    if files:
        raise reading.error(f"is a folder; give the file to read, such as {files[0]}")
    raise reading.error("is a folder with no .xml, .txt or .parquet files; check the path")
