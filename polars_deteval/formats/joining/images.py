"""The images table: its columns, a list given by `images=`, and the joining of two such tables."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
import polars as pl

from polars_deteval.columns import Columns, meaning, set_aside, simplify
from polars_deteval.columns.cells import as_id, as_text, as_whole, spells_integers
from polars_deteval.columns.json_values import to_series
from polars_deteval.columns.reader import Reader
from polars_deteval.formats.joining.locate import BARE_NUMBERS, OTHER_NAMES, PICTURE_SUFFIXES, SUFFIX
from polars_deteval.formats.joining.pictures import picture_sizes
from polars_deteval.formats.joining.videos import take_frames
from polars_deteval.formats.parsing.delimited import read_delimited
from polars_deteval.formats.parsing.files import files_under, parse_json, read_bytes, read_text
from polars_deteval.formats.parsing.records import records_frame
from polars_deteval.formats.parsing.tabular import DELIMITED, JSON_START, json_table, read_table
from polars_deteval.formats.reading import PICTURE, Reading, as_path
from polars_deteval.tables import IMAGES, MATCHES, Tables

_KNOWN = (*IMAGES, PICTURE)
_ABOUT_IMAGES = ("images", "metadata")
"""The roles of tables that were made apart from the truth, so that their ids may be their own."""
_OF_FILES = ("stem", "file", "path", "name")
"""Numbers in these columns are names, and not ids."""


def shape_images(frame: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """An images table under the contract's names. With no id column, file names serve as ids."""
    if not frame.width and not frame.height:
        return pl.DataFrame(schema={"image_id": pl.Int64})
    columns = Columns(frame, reading, "images")
    frames = {} if columns.has("id") else take_frames(columns)
    columns.left |= frames
    file_name = columns.take("file_name", as_text)
    if key := next(filter(columns.has, ("image_id", "id")), None):
        image_id = columns.require(key, as_id)
        if file_name is None and reading.role in _ABOUT_IMAGES:
            file_name = _names_beside_ids(columns, key, reading)
    elif file_name is not None:
        image_id = file_name
    elif columns.has("image") or "name" in columns.left:
        key = columns.find("image") or "name"
        image_id = columns.convert(columns.left.pop(key), as_id, key)
        are_numbers = image_id.dtype == pl.Int64 or spells_integers(image_id)
        if are_numbers and reading.role in _ABOUT_IMAGES and simplify(key) in _OF_FILES:
            image_id = file_name = as_text(image_id)
        elif image_id.dtype == pl.Int64:
            reading.hints[BARE_NUMBERS] = reading.role in _ABOUT_IMAGES
        elif image_id.str.contains(SUFFIX).all():
            file_name = image_id
    else:
        raise columns.missing("image_id or file_name column", "image_id")
    known = {"image_id": image_id} | ({} if file_name is None else {"file_name": file_name})
    sides = [side for side in ("width", "height") if columns.has(side) or columns.has(f"image_{side}")]
    if reading.role == "metadata" and len(sides) == 1:  # A height alone is a drone's, or a camera's.
        sides = []
    for side in sides:
        known[side] = columns.require(side if columns.has(side) else f"image_{side}", as_whole)
    return columns.finish(known, [*IMAGES, *MATCHES])


def _names_beside_ids(columns: Columns, key: str, reading: Reading) -> pl.Series | None:
    """The pictures' names, if a column that is usually so has one for each row.

    A mere `id` may be a row's number, so any other such column is left for `locate` to check it against.
    """
    texts = {name: values for name, values in columns.left.items() if values.dtype == pl.String}
    keys = {
        name: values for name, values in texts.items() if values.drop_nulls().n_unique() == columns.height
    }
    pictures = [name for name, values in keys.items() if values.str.contains(SUFFIX).all()]
    for name in (columns.find("image"), "name"):
        if name in pictures or (key == "id" and name in keys and name != "name"):
            return keys[name]
    reading.hints[OTHER_NAMES] = pictures if key == "id" else []
    return None


def is_named(images: pl.DataFrame) -> bool:
    """Whether a shaped table's ids are just its file names."""
    ids = images["image_id"]
    return "file_name" in images.columns and ids.dtype == pl.String and ids.equals(images["file_name"])


def refuse_second_names(images: pl.DataFrame, reading: Reader) -> None:
    if "file_name" in images.columns:
        ids = images.select("image_id", "file_name").drop_nulls().unique()["image_id"]
        if len(twice := ids.filter(ids.is_duplicated())):
            raise reading.error(f"image {twice.min()!r} has two file names", "give each image its own id")


def read_images(source: object, reading: Reading) -> pl.DataFrame:
    """A table of images, a COCO document's, a folder of pictures, or a bare list of ids or file names."""
    path = as_path(source)
    if isinstance(source, Tables):
        return source.images
    if path is not None and path.is_dir() and (pictures := files_under(path, PICTURE_SUFFIXES)):
        names = [picture.relative_to(path).as_posix() for picture in pictures]
        table = picture_sizes(pictures, reading).with_columns(file_name=pl.Series(names))
        if reading.role == "images":
            table = table.with_columns(pl.Series(PICTURE, list(map(str, pictures))))
        return shape_images(table, reading)
    if path is not None and path.suffix.lower() in (*DELIMITED, ".txt", ".lst", "") and not path.is_dir():
        return shape_images(_text_list(path, reading), reading)
    if path is not None and path.suffix.lower() == ".json":
        source = parse_json(read_bytes(path, reading), reading, shape=dict[str, msgspec.Raw])
    if isinstance(source, Mapping) and "images" in source:
        return shape_images(records_frame(source["images"], reading, "'images'"), reading)
    if isinstance(source, Mapping) and path is not None:
        raise reading.error("has no 'images'", "give a list of records, each with an image_id or file_name")
    if isinstance(source, pl.Series | range) or getattr(source, "ndim", None) == 1:
        source = list(source)  # type: ignore[call-overload]
    if isinstance(source, list | tuple) and not any(isinstance(item, Mapping) for item in source):
        items = to_series(source)
        return shape_images(items.to_frame("image_id" if items.dtype.is_numeric() else "image"), reading)
    return shape_images(read_table(source, reading), reading)


def _text_list(path: Path, reading: Reading) -> pl.DataFrame:
    """A table with a header, or else one id or file name a line."""
    text = read_text(path, reading)
    lines = [line for line in (line.strip(' \t,;"') for line in text.splitlines()) if line]
    if JSON_START.match(text):
        return json_table(text.encode(), path, reading)
    has_header = any(meaning(line, reading) for line in lines[:5])
    if has_header or any(re.search("[,;\t]", line) for line in lines[:30]):
        return read_delimited(text, reading)
    names = pl.Series("image", lines, dtype=pl.String)
    return (as_whole(names) if spells_integers(names) else names).to_frame()


def add_columns(images: pl.DataFrame, other: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """`images` with the columns of `other`, joined by id. A shared column that agrees only fills gaps."""
    if other.width == 1:
        return images
    other = other.filter(other["image_id"].is_first_distinct())
    positions = pl.int_range(other.height, eager=True)
    rows = images["image_id"].replace_strict(other["image_id"], positions, default=None).cast(pl.Int64)
    columns = {series.name: series.alias("") for series in images}
    for series in (series for series in other if series.name != "image_id"):
        name, values = series.name, series.alias("").gather(rows)
        own = columns.get(name)
        is_known = name in _KNOWN and not (reading.role == "metadata" and name in ("width", "height"))
        if own is not None and own.dtype == values.dtype and (is_known or (own == values).all()):
            columns[name] = own.zip_with(own.is_not_null(), values)
        else:
            columns[set_aside(name, columns, reading, "images")] = values
    return pl.DataFrame([values.alias(name) for name, values in columns.items()])
