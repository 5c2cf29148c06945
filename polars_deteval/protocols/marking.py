"""Steps that the benchmarks' `Rules.mark` functions share."""

from dataclasses import replace
from typing import TypeVar

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.tables import Tables

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
OVERWRITTEN = ("iscrowd", "ignore", "area")
"""The annotations' columns that rules may change, keeping the given values as `source_<name>`."""


def is_marked(annotations: Frame) -> bool:
    """Whether these are the annotations of a run whose rules marked them."""
    return {"left_out", "group_of"} <= set(annotations.collect_schema())


def unmarked(annotations: Frame) -> Frame:
    """A run's annotations as they were given to it, so that no rule is applied twice."""
    if not is_marked(annotations):
        return annotations
    names = annotations.collect_schema().names()
    if "copy_of" in names:
        annotations = annotations.filter(pl.col("copy_of").is_null())
    given = {f"source_{name}": name for name in OVERWRITTEN if f"source_{name}" in names}
    return annotations.drop("left_out", "group_of", "copy_of", *given.values(), strict=False).rename(given)


def listed_ids(tables: Tables, column: str) -> pl.DataFrame:
    """A row per `image_id` and `label` whose class id is in a list column of the images."""
    lists = tables.images[column]
    try:
        if not isinstance(lists.dtype, pl.List) and lists.dtype != pl.Null:
            lists = lists.cast(pl.String).str.json_decode(pl.List(pl.Int64))  # as a CSV file has them
        ids = tables.images.select("image_id", category_id=lists.cast(pl.List(pl.Int64)))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the images' {column} must hold lists of class ids, such as [3, 17]") from error
    return ids.explode("category_id").join(tables.categories, on="category_id").select("image_id", "label")


def is_among(rows: pl.DataFrame, *lists: pl.DataFrame) -> list[pl.Series]:
    """For each list of `image_id` and `label`, whether each row is on it. No label stands for any."""
    if rows["label"].null_count() == rows.height:
        return [rows["image_id"].is_in(own["image_id"].implode()).fill_null(False) for own in lists]
    listed = pl.concat(lists)
    images, labels = listed["image_id"].unique(), pl.Enum(listed["label"].unique())
    # Rows of one image nearly always come together, so only the first of each run is looked up.
    firsts = pl.col("image_id").rle().struct.field("value")
    numbers = firsts.replace_strict(images, pl.int_range(len(images), eager=True), default=None)
    image = numbers.gather(pl.col("image_id").rle_id())
    label = pl.col("label").cast(labels, strict=False).to_physical()
    # One integer for both columns is looked up far quicker than the two are joined.
    key = image.cast(pl.Int64) * len(labels.categories) + label
    keys = rows.select(key).to_series()
    return [keys.is_in(own.select(key).to_series().implode()).fill_null(False) for own in lists]


def with_subsets(tables: Tables, subsets: pl.DataFrame) -> Tables:
    """Give annotations and detections the `subset` of their class or image, from a table keyed by either."""
    key, names = subsets.columns[0], pl.Enum(subsets["subset"].drop_nulls().unique().sort())
    lookup = subsets.unique(key, keep="first").cast({"subset": names})
    subset = pl.col(key).replace_strict(lookup[key], lookup["subset"], default=None)
    annotations, detections = (
        rows.with_columns(subset=subset) for rows in (tables.annotations, tables.detections)
    )
    return replace(tables, annotations=annotations, detections=detections)


def with_copies(annotations: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """After each box comes a copy for each `copy_label` of its `label`, whose `copy_of` is the box's id."""
    numbered = annotations.with_row_index("_row")
    last_id = pl.lit(annotations["annotation_id"].max(), pl.Int64)
    copies = numbered.join(labels, on="label", maintain_order="left_right").with_columns(
        label="copy_label", copy_of="annotation_id", annotation_id=last_id + 1 + pl.int_range(pl.len())
    )
    return (
        pl.concat([numbered, copies], how="diagonal")
        .sort("_row", maintain_order=True)
        .drop("_row", "copy_label")
    )
