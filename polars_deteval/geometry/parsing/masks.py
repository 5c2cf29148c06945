"""Takes masks from polygons and from plain or compressed runs."""

import json
from ast import literal_eval
from contextlib import suppress
from typing import Any

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.json_values import segmentations
from polars_deteval.columns.reader import SOURCE, Reader
from polars_deteval.errors import InputError
from polars_deteval.geometry.base import Named
from polars_deteval.geometry.parsing import lists
from polars_deteval.geometry.parsing.lists import NUMBERS, depth_of, flattened, nulls, only_where
from polars_deteval.tables import KEYS

MASK = pl.Struct({"size": pl.List(pl.Int64()), "counts": pl.String()})
"""`size` is the image's height and width."""
MAX_SIDE = 1 << 20
MAX_PIXELS = (1 << 32) - 1
NAMES = ("mask", "segmentation", "polygons")
POLYGONS = "__polygons__"
"""The column that holds an object's polygons until its image's size is known."""
_ROWS_SAMPLED = 10_000
_PIXELS = [0.0, 1.0, 255.0]
_FARTHEST = 2 * MAX_SIDE


def take_runs_and_polygons(columns: Columns) -> Named:
    """`mask`, and `POLYGONS` if some rows have those."""
    masks, polygons = [], []
    present = [name for name in NAMES if columns.has(name)]
    for name in [name for name in present if lists.holds_lists(columns, name)] or present:
        values = columns.require(name)
        if values.dtype == pl.String:
            values = _parsed(values, columns, name)
        if isinstance(values.dtype, pl.Struct):
            fields = {field.name: field for field in values.struct.unnest()}
            if not fields.keys() >= {"size", "counts"} and "polygons" not in fields:
                raise _no_mask(columns.reading, name)
            if "counts" in fields and "size" in fields:
                masks.append(_as_mask(fields["size"], fields["counts"]))
            values = fields.get("polygons", nulls(pl.Null(), columns.height))
        if values.count():
            polygons.append(_as_polygons(values, columns.reading, name))
    taken = {"mask": _first_given(masks) if masks else nulls(MASK, columns.height)}
    return taken | ({POLYGONS: _first_given(polygons)} if polygons else {})


def _first_given(columns: list[pl.Series]) -> pl.Series:
    return columns[0] if len(columns) == 1 else pl.select(pl.coalesce(columns)).to_series()


def _no_mask(reading: Reader, name: str) -> Exception:
    return reading.error(
        f"its {name!r} holds neither polygons (x, y, x, y, ...) nor COCO's RLE (size and counts)",
        "encode the masks as one of those, or give arrays to a Collector",
    )


def _parsed(texts: pl.Series, columns: Columns, name: str) -> pl.Series:
    """The JSON in the cells of a text file, or what Python printed there."""

    def parse(text: str | None) -> Any:
        if not text:
            return None
        with suppress(ValueError, RecursionError):
            return json.loads(text.replace("'", '"'))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):  # tuples and bytes
            return literal_eval(text)
        return text

    values = [parse(text) for text in texts]
    wrong = pl.Series([not isinstance(value, list | dict | None) for value in values], dtype=pl.Boolean)
    columns.reject(texts, wrong, name, "polygons or RLE, as JSON")
    return segmentations(values)


def _as_mask(size: pl.Series, counts: pl.Series) -> pl.Series:
    given = size.is_not_null() | counts.is_not_null()
    if size.dtype != pl.List(pl.Int64):
        size = lists.as_nested_numbers(size) if depth_of(size.dtype) == 1 else nulls(NUMBERS, len(size))
    if depth_of(counts.dtype) == 1:
        counts = _compressed(counts)
    elif counts.dtype.is_nested():
        counts = nulls(pl.String(), len(counts))
    else:
        counts = counts.cast(pl.String, strict=False)
        # Beside text, plain runs were kept as JSON. Compressed ones never end in a bracket.
        if (plain := counts.str.ends_with("]").fill_null(False)).any():
            runs = only_where(plain, counts).str.extract_all(r"[^\s,\[\]]+")
            counts = _compressed(runs).zip_with(plain, counts)
    fields = {"size": size.cast(pl.List(pl.Int64), strict=False), "counts": counts}
    return only_where(given, pl.DataFrame(fields).to_struct("mask"))


def _compressed(runs: pl.Series) -> pl.Series:
    from polars_deteval.geometry.kernels.rle import compress_lists

    return compress_lists(runs)


def _as_polygons(values: pl.Series, reading: Reader, name: str) -> pl.Series:
    """A list of flat polygons in each row, from one polygon or several, flat or as lists of points."""
    depth, items = depth_of(values.dtype), lists.innermost(values.dtype)
    if not 1 <= depth <= 3 or items in (pl.Boolean, pl.Struct):
        raise _no_mask(reading, name)
    numbers = lists.as_nested_numbers(values)
    if depth == 3 and (numbers.head(_ROWS_SAMPLED).explode().list.len() == 1).all():  # OpenCV's contours
        numbers, depth = flattened(numbers), 2
    if depth == 3:
        return numbers.list.eval(pl.element().list.eval(pl.element().explode(empty_as_null=False)))
    if depth == 2:
        parts = numbers.explode(empty_as_null=False, keep_nulls=False)
        if len(parts) > 2 * numbers.count() and parts.head(_ROWS_SAMPLED).explode().is_in(_PIXELS).all():
            raise _no_mask(reading, name)  # These are a picture's rows.
        if not len(parts) or not (parts.list.len() == 2).all():
            return numbers
        numbers = flattened(numbers)
    return only_where(numbers.is_not_null(), pl.select(pl.lit(numbers).repeat_by(1)).to_series())


def filled(objects: pl.DataFrame, sizes: pl.DataFrame, reading: Reader, *, relative: bool) -> pl.DataFrame:
    """The objects with their polygons made masks. `sizes` has the `width` and `height` of each row's image.

    A polygon of under three points covers nothing, and is left out. An object with a polygon that can't be
    drawn gets no mask, for validation to find.
    """
    from polars_deteval.geometry.kernels.polygons import fill

    polygon, number = pl.col("polygon"), pl.element()
    length = polygon.list.len().fill_null(0)
    is_near = polygon.list.eval((number.abs() <= _FARTHEST).fill_null(False)).list.all()
    fault = (
        pl.when(length % 2 == 1)
        .then(pl.lit("an odd count of numbers"))
        .when(~is_near)
        .then(pl.lit(f"a number that is not finite, or is beyond {_FARTHEST:,}"))
    )
    polygons = (
        sizes.with_columns(polygon=objects[POLYGONS])
        .with_row_index("row")
        .filter(objects["mask"].is_null())
        .explode("polygon", empty_as_null=False, keep_nulls=False)
    )
    if relative:
        scales = polygons.select("width", "height").fill_null(1)
        in_pixels = lists.scaled_points(polygons["polygon"], scales["width"], scales["height"], 2)
        polygons = polygons.with_columns(polygon=in_pixels)
    polygons = polygons.with_columns(fault=fault, is_short=length < 6)
    faulty = polygons.filter(pl.col("fault").is_not_null() | pl.col("is_short"))
    reasons = ": " + faulty["fault"].fill_null("under three points")
    _note("valid_polygon", objects, faulty["row"], reasons, reading)

    width, height = pl.col("width").cast(pl.Float64), pl.col("height").cast(pl.Float64)
    drawn = (
        polygons.filter(
            ~pl.col("row").is_in(faulty.drop_nulls("fault")["row"].implode()),
            ~pl.col("is_short"),
            pl.max_horizontal(width, height) <= MAX_SIDE,
            width * height <= MAX_PIXELS,
        )
        .group_by("row", maintain_order=True)
        .agg("polygon", pl.first("height", "width"))
    )
    try:
        masks = fill(drawn["polygon"], drawn["height"].to_numpy(), drawn["width"].to_numpy())
    except InputError as error:
        raise reading.error(error.cause, error.remedy) from None
    holed = _with_holes(drawn.with_columns(masks["mask_area"], objects["area"].gather(drawn["row"])))
    _note("polygon_hole", objects, holed, "", reading)
    place = nulls(pl.UInt32(), objects.height).scatter(drawn["row"], pl.int_range(drawn.height, eager=True))
    mask, area = (column.gather(place) for column in masks)
    return objects.drop(POLYGONS).with_columns(mask=_first_given([objects["mask"], mask]), mask_area=area)


def _note(rule: str, objects: pl.DataFrame, rows: pl.Series, words: pl.Series | str, reading: Reader) -> None:
    key = KEYS[reading.table]
    files = objects[SOURCE].gather(rows) if SOURCE in objects.columns else None
    reading.note(rule, f"{key} " + objects[key].gather(rows).cast(pl.String) + words, file=files)


def _with_holes(drawn: pl.DataFrame) -> pl.Series:
    """The `row` of each object whose largest polygon covers others.

    People who draw by hand leave a few of those too, so a few count only if their `area` leaves them out.
    """
    from polars_deteval.geometry.kernels.polygons import fill

    parts = drawn.filter(pl.col("polygon").list.len() > 1).explode("polygon", empty_as_null=False)
    xs, ys = (pl.col("polygon").list.gather_every(2, axis).list for axis in (0, 1))
    parts = parts.with_columns(left=xs.min(), top=ys.min(), right=-xs.max(), bottom=-ys.max())
    sides = [pl.col(name) for name in ("left", "top", "right", "bottom")]
    largest = ((sides[0] + sides[2]) * (sides[1] + sides[3])).arg_max()
    parts = parts.with_columns(
        inner=pl.all_horizontal(side > side.get(largest).over("row") for side in sides)
    )
    groups = parts.filter(pl.col("inner").any().over("row")).group_by("row", "inner")
    split = groups.agg("polygon", pl.first("height", "width", "mask_area", "area")).sort("row", "inner")
    if split.is_empty():
        return split["row"]
    pixels = fill(split["polygon"], split["height"].to_numpy(), split["width"].to_numpy())["mask_area"]
    inner = split.filter("inner")
    covered = pixels.gather_every(2) + pixels.gather_every(2, 1) - inner["mask_area"]
    holed = inner.with_columns(covered=covered).filter(50 * covered >= pl.col("mask_area").clip(1))
    if 100 * holed.height < drawn.height:
        holed = holed.filter(pl.col("area") < pl.col("mask_area") - pl.col("covered") / 2)
    return holed["row"]


def bounds_of_polygons(polygons: pl.Series) -> pl.DataFrame:
    """The `x`, `y`, `w` and `h` of each object's points."""
    x, y = (pl.lit(flattened(polygons)).list.gather_every(2, axis).list for axis in (0, 1))
    return pl.select(x=x.min(), y=y.min(), w=x.max() - x.min(), h=y.max() - y.min())
