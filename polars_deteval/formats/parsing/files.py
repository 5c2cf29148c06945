"""Opens files within the limits, and turns their parsers' failures into one-line errors."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from polars_deteval.formats.reading import Reading
from polars_deteval.support.database.json_parse import MAX_TEXT_BYTES

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_XML_BYTES = 1 << 30
MAX_YAML_BYTES = 4 << 20
_TOO_DEEP = ("nests too deeply for annotations", "check that it is the right file")


def record(path: Path, reading: Reading) -> int:
    """Note that a file is read, and give its size."""
    try:
        status = path.stat()
    except OSError as error:
        raise reading.error(f"{error.strerror}", "check the path", file=path) from None
    reading.files.append((path, status.st_size, status.st_mtime_ns))
    return status.st_size


def read_bytes(path: Path, reading: Reading, limit: int = MAX_TEXT_BYTES) -> bytes:
    """A file's content, without a byte-order mark."""
    if record(path, reading) > limit:
        cause = f"is over the limit of {limit >> 20:,} MiB for its format"
        raise reading.error(cause, "split it, or save it as Parquet", file=path)
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise reading.error(f"{error.strerror}", "give a file that can be read", file=path) from None


def decode(data: bytes, reading: Reading, path: Path | None = None) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise reading.error(f"is not UTF-8 text (line {line})", "save it as UTF-8", file=path) from None
    if "\0" in text:
        raise reading.error("is not UTF-8 text (it holds NUL bytes)", "save it as UTF-8", file=path)
    return text


def read_text(path: Path, reading: Reading, limit: int = MAX_TEXT_BYTES) -> str:
    return decode(read_bytes(path, reading, limit), reading, path)


def parse_json(data: bytes, reading: Reading, path: Path | None = None, shape: Any = Any) -> Any:
    """Parse JSON. `shape` may leave parts as `msgspec.Raw`; data of another shape is parsed whole."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(data, type=shape)
    text = decode(data, reading, path)
    try:
        return json.loads(text)  # Python writes NaN and Infinity, which only its own parser reads back.
    except RecursionError:
        raise reading.error(*_TOO_DEEP, file=path) from None
    except json.JSONDecodeError as error:
        if not data.strip():
            raise reading.error("is empty", "a JSON file with no objects holds []", file=path) from None
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if error.msg == "Extra data":
            remedy = "if it has one record a line, name it .jsonl"
        elif not text[: error.pos].strip():
            remedy = "remove what stands before the first bracket, or check that it is the right file"
        elif not data.rstrip().endswith((b"]", b"}")) or error.pos >= len(text.rstrip()):
            remedy = "it looks truncated, so export or copy it again"
        else:
            remedy = "fix that place, or export it again"
        raise reading.error(f"is not valid JSON ({cause})", remedy, file=path) from None
    except ValueError:
        raise reading.error("holds a number of thousands of digits", "export it again", file=path) from None


def read_xml(path: Path, reading: Reading, root: str) -> Element:
    """A document whose outermost element is `root`."""
    from defusedxml import DefusedXmlException, ElementTree

    data = read_bytes(path, reading, MAX_XML_BYTES)
    try:
        document = ElementTree.fromstring(data.lstrip(b" \t\r\n"))
        if document.tag == root:
            return document
        problem = f"starts with <{document.tag}>, not <{root}>", "move it away, or check its format"
    except DefusedXmlException:
        problem = "declares XML entities, which are refused", "remove its DOCTYPE"
    except (LookupError, ValueError) as error:
        problem = f"its encoding can't be read ({error})", "save it as UTF-8"
    except ElementTree.ParseError as error:
        problem = f"is not valid XML ({error})", "if it is truncated, export it again"
    raise reading.error(*problem, file=path)


def read_yaml(path: Path, reading: Reading) -> Any:
    return parse_yaml(read_text(path, reading, MAX_YAML_BYTES), reading, path)


def parse_yaml(text: str, reading: Reading, path: Path) -> Any:
    """Parse YAML with every scalar as text, so that a class named `no` or `010` keeps its name."""
    import yaml

    try:
        return yaml.load(text, Loader=yaml.BaseLoader)
    except RecursionError:
        raise reading.error(*_TOO_DEEP, file=path) from None
    except yaml.YAMLError as error:
        raise reading.error(f"is not valid YAML ({error})", "fix it", file=path) from None


def walk(folder: Path, follow_links: bool = True) -> Iterator[tuple[Path, list[str]]]:
    """Each folder, at any depth, with the names of its files. Hidden ones are passed over."""
    followed: set[Path] = set()

    def is_new(path: Path) -> bool:
        """A link back up, or a second link to one folder, would give its files twice."""
        if not path.is_symlink():
            return True
        target = path.resolve()
        is_repeat = target in followed or target.is_relative_to(folder.resolve())
        followed.add(target)
        return not is_repeat and not path.parent.resolve().is_relative_to(target)

    for place, folders, names in os.walk(folder, followlinks=follow_links):
        folders[:] = [name for name in sorted(folders) if name[0] != "." and is_new(Path(place, name))]
        yield Path(place), sorted(name for name in names if name[0] != ".")


def files_under(folder: Path, suffixes: tuple[str, ...], *, follow_links: bool = True) -> list[Path]:
    """The files with these suffixes below a folder, sorted."""
    found = []
    for place, names in walk(folder, follow_links):
        found += [place / name for name in names if name.lower().endswith(suffixes)]
    return sorted(found, key=lambda file: file.parts)


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes that lie in the folder itself."""
    _, names = next(walk(folder), (folder, []))
    return [folder / name for name in names if name.lower().endswith(suffixes)]


def common_folder(files: Collection[Path]) -> Path:
    """The deepest folder that holds them all."""
    levels = zip(*{file.parts[:-1] for file in files}, strict=False)
    return Path(*(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)))


def relative_stem(path: Path, root: Path) -> str:
    """The id of the image that a file describes: its path below `root`, without the suffix."""
    return "/".join((*path.parts[len(root.parts) : -1], path.stem))
