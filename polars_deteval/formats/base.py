"""What a format is, and the views of a source by which it is recognised."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from polars_deteval.formats.parsing import files, tabular
from polars_deteval.formats.parsing.lines import label_files, split_lines
from polars_deteval.formats.parsing.records import large_records
from polars_deteval.formats.parsing.tabular import JSON_LINES, JSON_START, PARQUET
from polars_deteval.formats.reading import Reading, Side, as_path
from polars_deteval.support.database.json_parse import first_records
from polars_deteval.support.progress import track

_HEAD_BYTES = 1 << 16
_HEAD_RECORDS = 50
_SAMPLED_FILES = 200
_SAMPLED_TEXT = 1 << 14
_TWO_LINES = re.compile(r"\{.*\}[ \t]*\n\s*\{")


@dataclass(frozen=True)
class Format:
    recognise: Callable[[Probe], bool]
    read: Callable[[Probe], Side]
    roles: tuple[str, ...] = ("truth", "detections")
    has_splits: bool = False
    """Whether it reads `split=`."""
    needs_truth: bool = False
    """Whether its detections are read with the truth's `Reading.hints`."""
    is_general: bool = False
    """Whether it fits so many sources that it is tried after all the others."""
    region_labels: tuple[str, ...] = ()
    """The labels that mark regions to ignore, and are never classes."""
    flags: tuple[str, ...] = ()
    """Those of an object that it always states, so that a file with none set means it."""
    writer: str | None = None
    """The module of `formats.writing` that has its `WRITER`, if it can be written too."""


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
            raise self.reading.error("that format is read from files", "give a path")
        return self._path

    @cached_property
    def _first_files(self) -> dict[str, Path]:
        """The first file of each suffix below a folder."""
        found: dict[str, Path] = {}
        for place, names in files.walk(self.path) if self.is_folder else ():
            for name in names:
                if (suffix := name[name.rfind(".") :].lower()) not in found:
                    found[suffix] = place / name
        return found

    def first(self, suffix: str) -> Probe | None:
        """The source itself if it has this suffix, or else the first such file below it."""
        if self.suffix == suffix:
            return self
        return Probe(self._first_files[suffix], self.reading) if suffix in self._first_files else None

    @cached_property
    def data(self) -> bytes:
        """The file's content. It is kept, since a pipe can be read only once."""
        if self.is_folder:
            raise self.reading.error("is a folder", "give the file inside it")
        return files.read_bytes(self.path, self.reading)

    @cached_property
    def head(self) -> str:
        """How a file's text starts."""
        if self.in_memory or self.is_folder:
            return ""
        if not self.path.is_file():
            data = self.data[:_HEAD_BYTES] if self.suffix in ("", ".json") else b""
        else:
            with self.path.open("rb") as file:
                data = file.read(_HEAD_BYTES)
        return data.decode("utf-8-sig", "replace").lstrip().replace("\r\n", "\n").replace("\r", "\n")

    @property
    def is_json(self) -> bool:
        """Whether it is a JSON file of any kind, whatever its name."""
        if self.in_memory or self.is_folder or self.suffix in (".yaml", ".yml"):
            return False
        is_piped = not self.suffix and not self.path.is_file()
        return self.suffix in (".json", *JSON_LINES) or is_piped or bool(JSON_START.match(self.head))

    @property
    def is_json_lines(self) -> bool:
        is_named_so = self.suffix in JSON_LINES and not self.head.startswith("[")
        return is_named_so or bool(self.is_json and _TWO_LINES.match(self.head))

    def parse(self, shape: Any = Any) -> Any:
        """A JSON file's content, or the source itself where it is already parsed."""
        if self.in_memory:
            return self.source
        data = tabular.as_array(self.data) if self.is_json_lines else self.data
        return files.parse_json(data, self.reading, self.path, shape)

    def files_with(self, suffix: str) -> list[Path]:
        """The source itself, or else the files with this suffix below it."""
        if found := files.files_under(self.path, (suffix,)) if self.is_folder else [self.path]:
            return found
        raise self.reading.error(f"holds no {suffix} files", "check the path")

    def documents(self) -> Iterator[tuple[str | None, str, Any]]:
        """The source, or each JSON file of a folder: its stem below the folder, its name and its content."""
        if self.in_memory or not (self.is_folder or self.suffix):
            yield None, self.reading.name, self.parse()
            return
        root = files.common_folder(found := self.files_with(".json"))
        for file in track(found, f"Reading {self.reading.name}"):
            probe = Probe(file, self.reading) if self.is_folder else self
            yield files.relative_stem(file, root), str(file), probe.parse()

    @cached_property
    def document(self) -> Mapping[str, Any]:
        """The members of a JSON object, which may still be unparsed. Empty for anything else."""
        is_object = self.is_json and self.head.startswith("{") and not self.is_json_lines
        return self.parse(dict[str, msgspec.Raw]) if is_object or isinstance(self.source, Mapping) else {}

    @cached_property
    def records(self) -> list[Mapping[str, Any]]:
        """The first records of a list, or of JSON Lines."""
        records = self.source if isinstance(self.source, list | tuple) else []
        if self.is_json and (self.head.startswith("[") or self.is_json_lines):
            records = first_records(self.head, _HEAD_RECORDS) or self.parse()
        return [record for record in records[:_HEAD_RECORDS] if isinstance(record, Mapping)]

    @cached_property
    def keys(self) -> set[str]:
        """Those of `document` or of `records`."""
        return {key for record in (self.document, *self.records) for key in record}

    @cached_property
    def table(self) -> pl.DataFrame:
        """The source as a plain table, under its own column names."""
        if not self.is_json:
            return tabular.read_table(self.source, self.reading)
        large = large_records(self.path, self.reading)
        return tabular.json_table(self.data, self.path, self.reading) if large is None else large

    @cached_property
    def text_files(self) -> list[Path]:
        """The .txt files that may hold labels. Those beside Parquet, or a truth's XML, don't."""
        others = PARQUET if self.reading.role == "detections" else (*PARQUET, ".xml")
        if self.is_json or not self.first(".txt") or any(map(self.first, others)):
            return []
        return label_files(self.path)

    @cached_property
    def lines(self) -> pl.DataFrame:
        """The first lines of a sample of `text_files`."""
        filled = [file for file in self.text_files if file.stat().st_size]
        sample = filled[:: max(1, len(filled) // _SAMPLED_FILES)]
        texts = (files.read_text(file, replace(self.reading, files=[])) for file in sample)
        starts = [text[: end if (end := text.find("\n", _SAMPLED_TEXT)) > 0 else None] for text in texts]
        return split_lines(starts, sample, [""] * len(sample))

    def most_lines(self, condition: pl.Expr) -> bool:
        if not self.text_files:
            return False
        return bool(self.lines.select(condition.fill_null(False).mean() > 0.5).item())
