"""Takes an upright box from a table, however its four numbers are spelled."""

import polars as pl

from polars_deteval.columns import Columns, meaning
from polars_deteval.columns.cells import as_number
from polars_deteval.columns.reader import Reader
from polars_deteval.geometry.base import Layout, Named
from polars_deteval.geometry.parsing.depth import (
    FORMS,
    depth_columns,
    is_turn,
    may_be_turn,
    not_flat,
    not_upright,
)
from polars_deteval.geometry.parsing.lists import as_items, only_where
from polars_deteval.geometry.parsing.spellings import SPELLINGS, corner_and_size, spelling_of


def has_box(columns: Columns) -> bool:
    return any(columns.has(*names) for _, names in SPELLINGS)


def has_own_box(columns: Columns) -> bool:
    """Whether a table with finer shapes has boxes too. An empty `bbox` is made a missing one."""
    if (name := columns.find("bbox")) is not None and columns.height:
        boxes = columns.left[name]
        if boxes.dtype == pl.List:
            columns.left[name] = only_where(boxes.list.len() > 0, boxes)
        if not columns.left[name].count():
            del columns.left[name]
    return has_box(columns)


def has_flat_box(columns: Columns) -> bool:
    """Whether the table has a box, and nothing shows it to have more or fewer than two dimensions."""
    if not has_box(columns) or _depth_columns(columns):
        return False
    if (boxes := columns.get("bbox")) is None:
        return True
    if isinstance(boxes.dtype, pl.Struct):
        return len(boxes.dtype.fields) == 4
    return bool((as_items(boxes.drop_nulls()).list.len() == 4).all())


def _with_fields(columns: Columns) -> Named:
    """The table's columns, and the fields of a `bbox` struct."""
    if (boxes := columns.get("bbox")) is None or boxes.dtype != pl.Struct:
        return columns.left
    return columns.left | {field.name: field.alias("") for field in boxes.struct.unnest()}


def _depth_columns(columns: Columns) -> list[str]:
    """Those that hold numbers and give its boxes a third axis."""
    named = _with_fields(columns)
    found = [named[name].alias(name) for name in depth_columns(named)]
    return depth_columns(one.name for one in found if one.dtype.is_numeric() or as_number(one).count())


def refuse_depth(columns: Columns) -> None:
    """Refuse 3-D boxes."""
    if has_box(columns) and (found := _depth_columns(columns)):
        raise columns.reading.error(*not_flat(found, "pass `geometry='box'`"))


def refuse_angle(columns: Columns) -> None:
    """Refuse rotated boxes."""
    named = _with_fields(columns)
    meanings = set(map(meaning, named))
    is_centred = {"cx", "cy"} <= meanings
    has_only_centre = is_centred and "xmin" not in meanings
    for name, values in named.items():
        column = values.alias(name)
        is_angle = is_turn(column, columns.table, is_centred=is_centred)
        if (is_angle or (has_only_centre and may_be_turn(column))) and has_box(columns):
            raise columns.reading.error(*not_upright(name, "pass `geometry='box'`"))


def sizing_box(box: Named, columns: Columns) -> Named:
    """The box, unless the first detection has none: pycocotools then sizes all by their shapes."""
    reading = columns.reading
    if columns.table == "detections" and reading.first_has_box is None and columns.height:
        reading.first_has_box = any(side[0] is not None for side in box.values())
    return {} if columns.table == "detections" and reading.first_has_box is False else box


def take_box(columns: Columns, layout: Layout) -> tuple[Named, str]:
    """The corner and size, and the format in which they were written."""
    reading = columns.reading
    implied, names = spelling_of(columns, layout)
    if names == ("bbox",):
        implied, numbers = _split_bbox(columns)
    else:
        numbers = [columns.require(name, as_number) for name in names]
    refuse_other_format(layout, reading)
    box_format = reading.box_format or layout.box_format or implied
    return corner_and_size(numbers, box_format), box_format


def refuse_other_format(layout: Layout, reading: Reader) -> None:
    if layout.fixed and reading.box_format not in (None, layout.box_format):
        option = reading.option("box_format")
        raise reading.error("its format fixes how boxes are written", f"leave out `{option}=`")


def _split_bbox(columns: Columns) -> tuple[str, list[pl.Series]]:
    """The four numbers of a list, a struct or the text of a list, and the format that their names imply."""
    given = boxes = columns.require("bbox")
    if boxes.dtype == pl.Struct:
        fields = {meaning(field.name) or field.name: field.alias("") for field in boxes.struct.unnest()}
        for implied, names in SPELLINGS:
            if len(names) == 4 and set(names) <= set(fields):
                return implied, [columns.convert(fields[name], as_number, "bbox") for name in names]
        if len(fields) == 4 and all(name.isdigit() for name in fields):
            return "xywh", [columns.convert(field, as_number, "bbox") for field in fields.values()]
    boxes = as_items(boxes)
    wrong = given.is_not_null() & boxes.list.len().ne_missing(4)
    if wrong.any():
        if (length := boxes.list.len().median()) in (6, 7):
            raise columns.reading.error(
                f"its boxes have {length:.0f} numbers, like 3-D ones, whose order they don't say",
                f"give 3-D boxes as {FORMS}. If they are 2-D, keep their four numbers, and give "
                "any score or class a column of its own",
            )
        if length == 5:
            raise columns.reading.error(
                "its boxes have 5 numbers, like rotated ones",
                "give a centre, a size and an angle as `obb`, in radians clockwise on screen (detectron2 "
                "writes degrees anticlockwise). If one is a score or a class, give it a column of its own",
            )
        columns.reject(given, wrong, "bbox", "four numbers")
        boxes = only_where(~wrong, boxes)
    flat = boxes.fill_null([None] * 4).explode(empty_as_null=False)
    items = (flat.gather_every(4, item) for item in range(4))
    numbers = [item.replace("null", None) if item.dtype == pl.String else item for item in items]
    return "xywh", [columns.convert(number, as_number, "bbox") for number in numbers]
