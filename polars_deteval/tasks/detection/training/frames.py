"""Joins the arrays of many images into one side's table."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import GEOMETRIES
from polars_deteval.tasks.detection.training.batches import CORNERS, ImageObjects


def _shape_column(geometry: str, parts: list[Any]) -> pl.Series:
    for part in parts:
        if isinstance(part, str):
            raise InputError(part)
    name = GEOMETRIES[geometry].spellings[0]
    if isinstance(parts[0], np.ndarray):  # Masks come as lists of runs.
        return pl.Series(name, np.concatenate(parts)).arr.to_list()
    masks = [mask for part in parts for mask in part]
    counts = [np.frombuffer(runs, np.uint32).astype(np.int64) for _, runs in masks]
    return pl.DataFrame({"size": [list(size) for size, _ in masks], "counts": counts}).to_struct(name)


def _layout(objects: ImageObjects) -> tuple[dict[str, Any], ...]:
    """Images of one layout can be joined in NumPy, which is far quicker than a frame for each."""
    kinds = {name: values.dtype.kind for name, values in objects.columns.items()}
    return kinds, {name: getattr(values, "shape", ())[1:] for name, values in objects.shapes.items()}


def table_of(side: Sequence[ImageObjects], image_ids: pl.Series, wanted: str) -> pl.DataFrame:
    """The objects of these images, with their shapes of the `wanted` geometry or, lacking boxes, of any."""
    frames = []
    for (columns, shapes), alike in groupby((objects for objects in side if objects.count), _layout):
        images = list(alike)
        frame = pl.DataFrame({name: np.concatenate([i.columns[name] for i in images]) for name in columns})
        for geometry in shapes:
            if geometry == wanted or "x1" not in columns:
                frame = frame.with_columns(_shape_column(geometry, [i.shapes[geometry] for i in images]))
        frames.append(frame)
    if not frames:
        schema = {"image_id": image_ids.dtype, **dict.fromkeys(CORNERS, pl.Float64())}
        return pl.DataFrame(schema={**schema, "category_id": pl.Int64()})
    places = np.repeat(np.arange(len(side)), [objects.count for objects in side])
    rows = pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    rows = rows.with_columns(image_id=image_ids.gather(places))
    return rows.rename({"category_id": "label"}) if rows.schema["category_id"] == pl.String else rows


def with_image_lists(side: Sequence[ImageObjects]) -> Sequence[ImageObjects]:
    """An array that doesn't fit the objects of every image describes the image, even where it happens to.

    An image without objects tells nothing, since its arrays may be placeholders.
    """
    keys = dict.fromkeys(key for objects in side if objects.count for key in objects.lists)
    if not keys:
        return side
    described = [dict(objects.image) for objects in side]
    for key in keys:
        values = [one.columns[key].tolist() if key in one.columns else one.lists.get(key) for one in side]
        kinds = {type(item) for value in values for item in value or ()}
        is_plain = kinds <= {int, float} or kinds == {str} or kinds == {bool}
        if not is_plain or any(key in image for image in described):  # No one column could hold them.
            continue
        are_single = all(len(value) == 1 for value in values if value)
        for image, value in zip(described, values, strict=True):
            if value:
                image[key] = value[0] if are_single else value
    return [
        replace(one, image=image, columns={key: own for key, own in one.columns.items() if key not in keys})
        for one, image in zip(side, described, strict=True)
    ]


def _class_names(side: Sequence[ImageObjects]) -> dict[int, str]:
    """The names that one side's records give to their class ids."""
    names: dict[int, str] = {}
    for number, name in sorted({pair for objects in side for pair in objects.names.items()}):
        if names.setdefault(number, name) != name:
            raise InputError(
                f"class {number} is called both {names[number]!r} and {name!r}",
                "number the classes alike in every record, or give names as the labels",
            )
    return names


def with_class_names(
    tables: list[pl.DataFrame], sides: Sequence[Sequence[ImageObjects]]
) -> tuple[list[pl.DataFrame], dict[int, str]]:
    """Both sides' tables, and a label map. Classes go by name if both sides have names, and else by id."""
    names = list(map(_class_names, sides))
    if not any(names):
        return tables, {}
    named, ids = [], pl.col("category_id")
    for rows, own in zip(tables, names, strict=True):
        if "label" in rows.columns:
            named.append(rows)
        elif own:  # An id without a name goes by its digits.
            named.append(rows.with_columns(label=ids.replace_strict(own, default=ids.cast(pl.String))))
    if len(named) == len(tables):
        return named, {}
    numbers = {int(n) for rows in tables if "category_id" in rows for n in rows["category_id"].unique()}
    return tables, {number: str(number) for number in sorted(numbers)} | names[0] | names[1]
