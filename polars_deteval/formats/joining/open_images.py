"""Open Images' further files: the labels that were verified in each image, and the hierarchy of classes."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_id, as_name, as_number
from polars_deteval.formats.joining.image_pool import ImagePool
from polars_deteval.formats.parsing.tabular import read_document, read_table
from polars_deteval.formats.reading import Reading, Side, Source
from polars_deteval.messages import Message, some
from polars_deteval.tables import has_bounds


def read_image_labels(source: Source, pool: ImagePool, reading: Reading) -> pl.DataFrame:
    """A row per `image_id` and `label`, which is `present` or not. Its images join an open pool."""
    columns = Columns(read_table(source, reading), reading, "images")
    image_ids, labels = columns.require("image_id", as_id), columns.require("label", as_name)
    if not columns.has("score"):
        raise reading.error("has no Confidence column", "add it, with 1 for present and 0 for absent")
    confidence = columns.require("score", as_number)
    broken = ~confidence.is_in([0.0, 1.0]).fill_null(False) | image_ids.is_null() | labels.is_null()
    if broken.any():
        raise reading.error(
            f"row {broken.arg_true()[0] + 1} lacks an image, a label or a Confidence of 0 or 1",
            "give the labels that people verified, and not the machine's",
        )
    rows = pl.DataFrame({"image_id": image_ids, "label": labels, "present": confidence == 1})
    known = pool.images["image_id"]
    rows = pool.attach(Side(rows, listed=False), reading)
    present = rows["image_id"].filter(rows["present"])
    if len(present) and not present.is_in(known.implode()).any():
        cause = "no positive image label is on an image of the truth"
        reading.note("benchmark_rules", Message(cause, "give the same split's labels"))
    unknown = rows["image_id"].filter(~rows["image_id"].is_in(pool.images["image_id"].implode()))
    reading.note("metadata_unmatched", "image labels of " + unknown.unique().sort().cast(pl.String), "images")
    return rows


def with_image_labels(images: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """The images with the lists `positive_labels` and `negative_labels`."""
    label, present = pl.col("label"), pl.col("present")
    lists = labels.group_by("image_id").agg(
        positive_labels=label.filter(present), negative_labels=label.filter(~present)
    )
    images = images.drop("positive_labels", "negative_labels", strict=False)
    return images.join(lists, on="image_id", how="left", maintain_order="left")


def _ancestors(root: object, reading: Reading) -> dict[str, set[str]]:
    """Each class's ancestors, from nodes with a `LabelName` and a `Subcategory`. The root is no class."""
    ancestors: dict[str, set[str]] = defaultdict(set)
    waiting: list[tuple[object, tuple[str, ...]]] = [(root, ())]
    while waiting:
        node, path = waiting.pop()
        name = node.get("LabelName") if isinstance(node, Mapping) else None
        children = node.get("Subcategory", []) if isinstance(node, Mapping) else None
        if not isinstance(name, str) or not isinstance(children, list):
            raise reading.error(
                "is no hierarchy", "give JSON in which each class has a LabelName, and any Subcategory list"
            )
        if name in path:
            raise reading.error(f"has {name!r} below itself", "remove the circle")
        if path:
            ancestors[name].update(path[1:])
        waiting += [(child, (*path, name)) for child in children]
    return ancestors


def read_hierarchy(source: Source, categories: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """A row for each `label`, with the list of its `ancestors`."""
    if not reading.geometry.columns:
        raise reading.error(
            "copies each object to its ancestors, for which no pairs were given", "add those objects yourself"
        )
    ancestors = _ancestors(read_document(source, reading), reading)
    if categories.height and not categories["label"].is_in(list(ancestors)).any():
        ours, theirs = some(list(ancestors), 3), some(categories["label"], 3)
        cause = f"has none of the truth's classes: it has {ours} where the truth has {theirs}"
        raise reading.error(cause, "name the classes alike in both")
    rows = {"label": list(ancestors), "ancestors": [sorted(names) for names in ancestors.values()]}
    return pl.DataFrame(rows, {"label": pl.String, "ancestors": pl.List(pl.String)})


def with_hierarchy(categories: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The categories with their `ancestors`, and with any class that only the hierarchy has."""
    new = rows.select("label").join(categories, on="label", how="anti").sort("label")
    categories = pl.concat([categories.drop("ancestors", strict=False), new], how="diagonal")
    return categories.join(rows, on="label", how="left", maintain_order="left")


def are_fractions(side: Side, objects: pl.DataFrame) -> bool:
    """Whether a side says so or, like the tables of an earlier reading, has no box larger than a pixel."""
    if side.relative or objects.is_empty():
        return True
    return has_bounds(objects) and bool(objects.select((pl.max_horizontal("w", "h") <= 1).all()).item())


def with_unit_sizes(images: pl.DataFrame) -> pl.DataFrame:
    """The images with a width and a height of 1 where they have none, so that fractions stay as they are."""
    return images.with_columns(width=pl.coalesce("^width$", 1), height=pl.coalesce("^height$", 1))
