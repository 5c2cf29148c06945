"""Plain tables: a row for each object, or a row for each image."""

import re

import polars as pl

from polars_deteval.columns import meaning, simplify
from polars_deteval.formats.base import Probe
from polars_deteval.formats.joining.images import shape_images
from polars_deteval.formats.parsing.files import files_under
from polars_deteval.formats.parsing.parquet import scan_parquet
from polars_deteval.formats.parsing.tabular import PARQUET, table_errors
from polars_deteval.formats.plain.splits import (
    HUB_SHARD,
    are_several_splits,
    files_of_split,
    is_usual_split,
    splits_by_name,
)
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.messages import some

_TRUTH = ("label", "labels", "annotations", "objects")
_DETECTIONS = ("predictions", "detections")
PLURALS = {"categories": "category", "classes": "class", "bboxes": "bbox", "areas": "area", "ids": "id"}


def recognise(probe: Probe) -> bool:
    if probe.is_folder:
        return any(map(probe.first, PARQUET))
    if probe.suffix == ".txt" and not probe.is_json:
        header = re.split(r'[\s,;"]+', " ".join(probe.lines["fields"][0])) if probe.lines.height else []
        return sum(meaning(name, probe.reading) is not None for name in header) > 1
    return probe.in_memory or not probe.document


def read(probe: Probe) -> Side:
    frame, reading = _rows(probe), probe.reading
    names = {simplify(column): column for column in frame.columns}
    truth, detections = (_nested_column(frame, names, wanted) for wanted in (_TRUTH, _DETECTIONS))
    if truth is None and detections is None:
        return Side(frame)
    own = detections if reading.role == "detections" else truth
    if own is None:
        wanted = "predictions" if reading.role == "detections" else "label"
        raise reading.error(f"has a row for each image but no list column {wanted!r}", "add it")
    if "'original_width'" in str(frame[own].dtype) and "annotator" in names:
        raise reading.error("is Label Studio's JSON-MIN", "export the project as JSON")
    images = pl.DataFrame([column for column in frame if column.name not in (truth, detections)])
    return unnested(images, frame[own], None if detections in (None, own) else frame[detections], reading)


def _rows(probe: Probe) -> pl.DataFrame:
    """A folder is one table, unless it is a truth whose files or folders are named as splits.

    Only the Hub's layout has a default split: a flat truth takes others' detections for false positives.
    """
    reading = probe.reading
    if probe.is_folder and reading.role == "truth":
        files = files_under(probe.path, PARQUET)
        names = [name for name in splits_by_name(probe.path, files) if "=" not in name]
        is_chosen = reading.split is not None or all(HUB_SHARD.fullmatch(file.stem) for file in files)
        if is_chosen and any(map(is_usual_split, names)):
            with table_errors(reading):
                return scan_parquet(files_of_split(probe.path, reading), probe.path, reading).collect()
        if are_several_splits(names):
            named = some(list(filter(None, names)))
            raise reading.error(
                f"has several splits ({named})", "choose one with `split=`, or concatenate them"
            )
    if reading.split is not None:
        raise reading.error("has no splits", "leave out `split=`")
    return probe.table


def _nested_column(frame: pl.DataFrame, names: dict[str, str], wanted: tuple[str, ...]) -> str | None:
    """The first wanted column that holds lists of structs, or nothing but empty lists."""
    for column in (names[name] for name in wanted if name in names):
        values = frame[column]
        if isinstance(values.dtype, pl.List | pl.Array) and values.dtype.inner == pl.Struct:
            return column
        is_empty = values.dtype == pl.Null or (values.dtype == pl.List and not values.list.len().sum())
        if is_empty and not any(meaning(name) in ("bbox", "x", "xmin", "cx") for name in names):
            return column
    return None


def unnested(images: pl.DataFrame, objects: pl.Series, bundled: pl.Series | None, reading: Reading) -> Side:
    """The side of a table with a row for each image, and a column of its objects or two."""
    ids = shape_images(images, Reading(reading.role, reading.name, reading.renames))["image_id"]
    detections = None if bundled is None else Side(_objects(bundled, ids, reading))
    return Side(_objects(objects, ids, reading), images, detections=detections)


def _objects(nested: pl.Series, image_ids: pl.Series, reading: Reading) -> pl.DataFrame:
    """A row for each object, from a list of structs or a struct of lists for each image."""
    nested = nested.arr.to_list() if nested.dtype == pl.Array else nested
    if nested.dtype == pl.Struct:
        fields = [one.arr.to_list() if one.dtype == pl.Array else one for one in nested.struct.unnest()]
        lists = {PLURALS.get(field.name, field.name): field for field in fields if field.dtype == pl.List}
        counts = lists[shape := next(filter(is_shape, lists))].list.len().fill_null(0)
        lists = {name: values for name, values in lists.items() if values.list.len().sum()}
        for name, values in lists.items():
            lengths = values.list.len().fill_null(0)
            for row in (lengths != counts).arg_true().head(1):
                cause = f"image {image_ids[row]!r} has {counts[row]} of {shape} and {lengths[row]} of {name}"
                raise reading.error(cause, "give each object one of both")
        columns = [values.filter(counts > 0).explode().alias(name) for name, values in lists.items()]
    elif isinstance(nested.dtype, pl.List) and nested.dtype.inner == pl.Struct:
        counts = nested.list.len().fill_null(0)
        columns = nested.filter(counts > 0).explode().struct.unnest().get_columns()
    else:
        columns = []
    if not columns:
        return pl.DataFrame()
    ids = pl.select(pl.lit(image_ids).repeat_by(counts).explode(empty_as_null=False)).to_series()
    return pl.DataFrame([ids, *(column for column in columns if column.name != "image_id")])


def is_shape(name: str) -> bool:
    return meaning(PLURALS.get(name, name)) == "bbox" or name in ("corners", "obb", "keypoints", "polygons")
