"""What a format is, and the views of a source by which it is recognised."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import polars as pl

from polars_deteval.readers.base import Reading, Side, as_path
from polars_deteval.readers.parsing.files import first_files, open_bytes, parse_json, read_bytes
from polars_deteval.readers.parsing.lines import label_files, read_lines
from polars_deteval.readers.parsing.records import parse_records
from polars_deteval.readers.parsing.tabular import PARQUET, read_table

_HEAD_BYTES = 1 << 16
_HEAD_RECORDS = 50
_SAMPLED_FILES = 200
_BETWEEN_RECORDS = re.compile(r"\s*[\[,]?\s*")


@dataclass(frozen=True)
class Format:
    recognise: Callable[[Probe], bool]
    read: Callable[[Probe], Side]
    roles: tuple[str, ...] = ("truth", "detections")
    has_splits: bool = False
    """Whether it reads `--split`."""
    is_general: bool = False
    """Whether it fits so many sources that it is tried after all the others."""


class Probe:
    """A source, with views of it. Each is made when first needed, and then kept."""

    def __init__(self, source: Any, reading: Reading) -> None:
        self.source, self.reading, self._path = source, reading, as_path(source)
        self.in_memory = self._path is None
        self.is_folder = self._path is not None and self._path.is_dir()
        self.suffix = "" if self._path is None or self.is_folder else self._path.suffix.lower()

    @property
    def path(self) -> Path:
        if self._path is None:
            raise self.reading.error("that format is read from files; give a path")
        return self._path

    @cached_property
    def _first_files(self) -> dict[str, Path]:
        return first_files(self.path) if self.is_folder else {}

    def first(self, suffix: str) -> Probe | None:
        """The source itself if it has this suffix, or else the first such file below it."""
        if self.suffix == suffix:
            return self
        return Probe(self._first_files[suffix], self.reading) if suffix in self._first_files else None

    @cached_property
    def _piped(self) -> bytes:
        return read_bytes(self.path, self.reading)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file. A pipe can be read only once, so its bytes are kept."""
        if self.is_folder:
            raise self.reading.error("is a folder; give the file inside it")
        with open_bytes(self.path, self.reading) if self.path.is_file() else io.BytesIO(self._piped) as file:
            yield file

    @cached_property
    def head(self) -> str:
        """How a file's text starts."""
        if self.in_memory or self.is_folder:
            return ""
        if not self.path.is_file():
            data = self._piped[:_HEAD_BYTES] if self.suffix in ("", ".json") else b""
        else:
            with self.path.open("rb") as file:
                data = file.read(_HEAD_BYTES)
        return data.decode("utf-8-sig", "replace").lstrip()

    @property
    def is_json(self) -> bool:
        if self.suffix or self.in_memory or self.is_folder:
            return self.suffix == ".json"
        return not self.path.is_file() or self.head[:1] in "[{"

    def parse(self, shape: Any = Any) -> Any:
        """A JSON file's content, or the source itself where it is already parsed."""
        if self.in_memory:
            return self.source
        with self.open() as file:
            return parse_json(file.read(), self.reading, self.path, shape)

    @cached_property
    def document(self) -> Mapping[str, Any]:
        """The members of a JSON object, which may still be unparsed. Empty for anything else."""
        is_object = self.is_json and self.head.startswith("{")
        return self.parse(dict[str, msgspec.Raw]) if is_object or isinstance(self.source, Mapping) else {}

    @cached_property
    def keys(self) -> set[str]:
        """The keys of a JSON object, or of the first records of a list."""
        records = list(self.source[:_HEAD_RECORDS]) if isinstance(self.source, list | tuple) else []
        if self.is_json and self.head.startswith("["):
            records = _first_records(self.head) or self.parse()[:_HEAD_RECORDS]
        return {key for record in (self.document, *records) if isinstance(record, Mapping) for key in record}

    @cached_property
    def table(self) -> pl.DataFrame:
        """The source as a plain table, under its own column names."""
        if not self.is_json:
            return read_table(self.source, self.reading)
        with self.open() as file:
            return parse_records(file, self.reading, "the file")

    @cached_property
    def text_files(self) -> list[Path]:
        """The .txt files that may hold labels. Those beside Parquet, or a truth's XML, don't."""
        is_truth = self.reading.role != "detections"
        if not self.first(".txt") or any(map(self.first, PARQUET)) or (is_truth and self.first(".xml")):
            return []
        return label_files(self.path)

    @cached_property
    def lines(self) -> pl.DataFrame:
        """The lines of a sample of `text_files`."""
        filled = [file for file in self.text_files if file.stat().st_size]
        sample = filled[:: max(1, len(filled) // _SAMPLED_FILES)]
        return read_lines(sample, [""] * len(sample), replace(self.reading, files=[]))

    def most_lines(self, condition: pl.Expr) -> bool:
        if not self.text_files:
            return False
        return bool(self.lines.select(condition.fill_null(False).mean() > 0.5).item())


def _first_records(text: str) -> list[Any]:
    """The records that are whole in the start of a JSON array."""
    records: list[Any] = []
    end = 0
    with suppress(ValueError, RecursionError):
        while len(records) < _HEAD_RECORDS and (gap := _BETWEEN_RECORDS.match(text, end)):
            record, end = json.JSONDecoder().raw_decode(text, gap.end())
            records.append(record)
    return records
