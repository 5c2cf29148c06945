"""Gives a side's tables the contract's names and types."""

from dataclasses import replace

import polars as pl

from polars_deteval.columns import Columns, simplify
from polars_deteval.columns.cells import (
    as_flag,
    as_id,
    as_name,
    as_number,
    as_text,
    as_whole,
    spells_integers,
)
from polars_deteval.errors import InputError
from polars_deteval.formats.classes.labels import shape_categories
from polars_deteval.formats.joining.images import refuse_second_names, shape_images
from polars_deteval.formats.joining.shapes import reinterpreted, take_shape
from polars_deteval.formats.joining.unjoined import note_merged_images
from polars_deteval.formats.joining.videos import take_frames
from polars_deteval.formats.reading import TRUTH_FIRST, Reading, Side
from polars_deteval.messages import some
from polars_deteval.protocols import ANY_CLASS, rules_of
from polars_deteval.protocols.marking import is_marked, unmarked
from polars_deteval.tables import ANNOTATIONS, BOX, DETECTIONS, MATCHES

_CLASS_NAMES = ("labelname", "classname", "categoryname", "name")


def shape_side(side: Side, reading: Reading) -> Side:
    """The side with known columns under known names. Classes are left as `label`, `category_id` or both."""
    if side.shaped:
        return reinterpreted(side, reading)
    is_truth = reading.table == "annotations"
    objects = side.objects if side.objects.width else _no_objects(reading)
    if is_truth and is_marked(objects):
        reading.note("read_as", "these are an earlier run's annotations: its protocol's changes are undone")
        objects = unmarked(objects)
    columns = Columns(objects, reading, reading.table, keep_own=side.images is not None)
    if side.objects.height and not side.objects.width:
        raise columns.missing("image_id column", "image_id")
    image_id, names = _take_image(columns, side, reading)
    shape, box_format = take_shape(columns, side, reading)
    known = {"image_id": image_id, **_take_class(columns, side, reading), **shape}
    if is_truth:
        if {"category_id", "label"} <= known.keys():
            _note_clashing_ids(known["category_id"], known["label"], reading)
        known |= _take_flags(columns)
        if reading.geometry.has_area and (area := columns.take("area", as_number)) is not None:
            known["area"] = area
    elif reading.has_tracks and not columns.has("score"):
        known["score"] = pl.repeat(None, columns.height, dtype=pl.Float64, eager=True)
    else:
        if not columns.has("score") and (side.categories is not None or side.fixed):
            raise reading.error("has no scores, like a truth file", TRUTH_FIRST)
        known["score"] = columns.require("score", as_number)
    known |= _take_ids(columns, "annotation_id" if is_truth else "detection_id")
    side = _with_lists(side, columns, image_id, names, reading)
    reserved = {*(ANNOTATIONS if is_truth else DETECTIONS), *MATCHES, "category_id", "source_id"}
    if not reading.geometry.columns and not set(BOX) <= set(columns.left):
        reserved -= set(BOX)  # The user's own `x` and `y` can't pass for bounds.
    objects, relative = columns.finish(known, reserved), (box_format or "").startswith("rel-")
    return replace(side, objects=objects, box_format=box_format, shaped=True, relative=relative)


def shape_keys(side: Side, reading: Reading) -> Side:
    """As `shape_side`, for objects that have only the columns which say their image and their class."""
    if side.shaped:
        return side
    columns = Columns(side.objects, reading, reading.table, keep_own=side.images is not None)
    image_id, names = _take_image(columns, side, reading)
    known = {"image_id": image_id, **_take_class(columns, side, reading)}
    side = _with_lists(side, columns, image_id, names, reading)
    return replace(side, objects=columns.finish(known, {*DETECTIONS, "category_id"}))


def _with_lists(
    side: Side, columns: Columns, image_id: pl.Series, names: dict[str, pl.Series], reading: Reading
) -> Side:
    """The side with its images and classes shaped. A flat table's images are those that its rows describe."""
    if side.images is None:
        images = _images_named_by_rows(columns, image_id, names)
    else:
        images = shape_images(side.images, reading)
    return replace(
        side,
        images=images,
        categories=None if side.categories is None else shape_categories(side.categories, reading),
        listed=side.listed and side.images is not None,
        named=side.named or image_id is names.get("file_name"),
    )


def _no_objects(reading: Reading) -> pl.DataFrame:
    names = ["image_id", *(reading.geometry.columns_of(reading.table) or BOX)]
    if rules_of(reading.protocol).only_label is None:
        names.append("label")
    if reading.table == "detections":
        names.append("score")
    return pl.DataFrame(schema=dict.fromkeys(names, pl.Null))


def _take_image(columns: Columns, side: Side, reading: Reading) -> tuple[pl.Series, dict[str, pl.Series]]:
    """Each row's image id and, where the rows describe their images, its file name or its video and frame."""
    key = columns.find("image_id") or columns.find("file_name") or columns.find("image")
    image_id, names = _take_key(columns, side)
    if side.images is None and key:
        note_merged_images(columns, key, image_id, is_2d=reading.geometry.has_bounds)
    return image_id, names


def _take_key(columns: Columns, side: Side) -> tuple[pl.Series, dict[str, pl.Series]]:
    if side.images is None and (frames := take_frames(columns)):
        return frames.pop("image_id"), frames
    if side.images is not None and columns.has("image_id"):
        return columns.require("image_id", as_id), {}
    file_name = columns.take("file_name", as_text)
    if columns.has("image_id"):
        return columns.require("image_id", as_id), {} if file_name is None else {"file_name": file_name}
    if file_name is not None:
        return file_name, {"file_name": file_name}
    if columns.has("image"):
        return columns.require("image", as_id), {}
    raise columns.missing("image_id or file_name column", "image_id")


def _images_named_by_rows(
    columns: Columns, image_id: pl.Series, described: dict[str, pl.Series]
) -> pl.DataFrame | None:
    """What a flat table repeats on each row: the names that are already `described`, and image sizes."""
    for names in (("image_width", "image_height"), ("width", "height")):
        if columns.has(*names):
            width, height = (columns.left[columns.find(name) or ""] for name in names)
            sizes = {"width": as_whole(width), "height": as_whole(height)}
            distinct = pl.DataFrame({"image_id": image_id, **sizes}).drop_nulls().unique()
            # Sizes that vary within an image, or are fractions, are the objects' own, and stay metadata.
            are_whole = (sizes["width"].count(), sizes["height"].count()) == (width.count(), height.count())
            if are_whole and distinct["image_id"].is_unique().all():
                described |= sizes
                for name in names:
                    columns.take(name)
                break
    if not described:
        return None
    rows = pl.DataFrame({"image_id": image_id, **described}).drop_nulls("image_id")
    rows = rows.unique(maintain_order=True)
    refuse_second_names(rows, columns.reading)
    return rows.group_by("image_id", maintain_order=True).agg(pl.all().drop_nulls().first())


def _take_class(columns: Columns, side: Side, reading: Reading) -> dict[str, pl.Series]:
    if (only_label := rules_of(reading.protocol).only_label) is not None:
        return {"label": pl.repeat(only_label, columns.height, eager=True)}
    found = {}
    if (given := columns.get("category_id")) is not None:
        are_names = given.dtype == pl.String and given.count() and not as_number(given).count()
        if are_names and not columns.has("label") and not side.fixed:
            return {"label": columns.require("category_id", as_name)}
        found["category_id"] = columns.require("category_id", as_whole)
        if side.categories is not None and not columns.chosen("label"):
            return found
    if not found and _has_class_ids(columns):
        found["category_id"] = columns.require("label", as_whole)
    if _has_class_names(columns, found.get("category_id")):
        found["label"] = columns.require("label", as_name)
    if found:
        return found
    if not (reading.protocol.class_agnostic or reading.has_tracks):
        missing = columns.missing("label or category_id column", "label")
        raise InputError(missing.cause, f"{missing.remedy}, or pass `class_agnostic=True`")
    return {"label": pl.repeat(ANY_CLASS, columns.height, eager=True)}


def _has_class_ids(columns: Columns) -> bool:
    """Whether the `label` holds numbers. Digits, as in a CSV file, are ids if names go with them."""
    if (given := columns.get("label")) is None:
        return False
    names = [values for name, values in columns.left.items() if simplify(name) in _CLASS_NAMES]
    if given.dtype != pl.String or not names or simplify(columns.find("label") or "") in _CLASS_NAMES:
        return given.dtype.is_numeric()
    return spells_integers(given) and names[0].dtype == pl.String and _has_one_name_each(given, names[0])


def _has_class_names(columns: Columns, ids: pl.Series | None) -> bool:
    """YOLOv5's frames have both `class` and `name`. But a `name` beside ids may be anything's."""
    if (name := columns.find("label")) is None or columns.left[name].dtype.is_numeric():
        return False
    return ids is None or simplify(name) != "name" or _has_one_name_each(ids, columns.left[name])


def _pairs(ids: pl.Series, names: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"id": ids, "name": as_text(names)}).drop_nulls().unique()


def _has_one_name_each(ids: pl.Series, names: pl.Series) -> bool:
    """One name for all the ids is a model's or a person's."""
    pairs = _pairs(ids, names)
    return pairs["id"].is_unique().all() and pairs["name"].n_unique() >= min(2, pairs.height)


def _note_clashing_ids(ids: pl.Series, names: pl.Series, reading: Reading) -> None:
    pairs = _pairs(ids, names).sort("id", "name")
    clashes = pairs.filter(pl.col("id").is_duplicated()).group_by("id", maintain_order=True).agg("name")
    reading.note("class_ids", [f"{number} is {some(own, 3)}" for number, own in clashes.rows()])


def _take_flags(columns: Columns) -> dict[str, pl.Series]:
    flags, unset = {}, pl.repeat(False, columns.height, eager=True)
    for name in ("iscrowd", "ignore"):
        values = columns.take(name, as_flag)
        flags[name] = unset if values is None else values.fill_null(False)
    if (difficult := columns.take("difficult", as_flag)) is not None:
        flags["difficult"] = difficult.fill_null(False)
        flags["ignore"] |= flags["difficult"]
    return flags


def _take_ids(columns: Columns, name: str) -> dict[str, pl.Series]:
    """The given ids where they are unique integers; otherwise the row numbers, and those as `source_id`."""
    given = columns.take(name if columns.has(name) else "id")
    numbered = {name: pl.int_range(1, columns.height + 1, eager=True)}
    if given is None or given.null_count() == len(given):
        return numbered
    if given.dtype.is_float() or given.dtype.is_nested():
        given = columns.convert(given, as_whole, name)
    whole = as_whole(given)
    # Rising ids are unique, which is much cheaper to see than by hashing.
    if not whole.has_nulls() and ((whole[1:] > whole[:-1]).all() or whole.n_unique() == len(whole)):
        return {name: whole}
    return numbered | {"source_id": whole if whole.null_count() == given.null_count() else as_text(given)}
