"""What changed between two exports, and how far two annotators agree."""

import polars as pl

from polars_deteval.analysis.audit.pairing import pair_images, pair_objects
from polars_deteval.analysis.audit.pictures import image_names
from polars_deteval.formats.registry import FORMATS
from polars_deteval.geometry import GEOMETRIES, geometry_of
from polars_deteval.metrics.sums import ratio
from polars_deteval.protocols import Protocol
from polars_deteval.tables import BOX, Tables, has_bounds
from polars_deteval.validation.running.checked import as_text
from polars_deteval.validation.shapes import image_sizes

CHANGES = ("added", "removed", "moved", "relabelled", "attribute_changed", "unchanged")

_NO_ATTRIBUTES = ("annotation_id", "source_id", "image_id", "label", "category_id", "area")
_OLD, _NEW = pl.col("old_label"), pl.col("new_label")


def _attributes(old: Tables, new: Tables) -> list[pl.DataFrame]:
    """Each export's attributes as text, under the same names."""
    shapes = {name for geometry in GEOMETRIES.values() for name in geometry.columns}
    sides = old.annotations, new.annotations
    names = [
        name
        for name in dict.fromkeys([*sides[0].columns, *sides[1].columns])
        if name not in (*_NO_ATTRIBUTES, *shapes)
    ]

    def text(rows: pl.DataFrame, name: str) -> pl.Series:
        if name not in rows.columns:
            return pl.repeat(None, rows.height, dtype=pl.String, eager=True)
        words = as_text(rows.get_column(name).alias("value")).str.replace(r"^(-?\d+)\.0$", "${1}")
        return words.replace({"True": "true", "False": "false", "": None})

    columns = [{name: text(rows, name) for name in names} for rows in sides]
    if old._provenance.formats.get("truth") != new._provenance.formats.get("truth"):
        # A format that can't hold an attribute lacks it, or gives it one value. Flags are spelt two ways.
        held = set.intersection(*map(_held, (old, new), columns))
        names = [name for name in names if name in held]
        columns = [
            {name: side[name].replace({"0": "false", "1": "true"}) for name in names} for side in columns
        ]
    return [pl.DataFrame(side) for side in columns]


def _held(export: Tables, attributes: dict[str, pl.Series]) -> set[str]:
    """The attributes that vary, and the flags that the export's format always states."""
    known = FORMATS.get(export._provenance.formats.get("truth", ""))
    varying = (name for name, values in attributes.items() if values.drop_nulls().n_unique() > 1)
    return {*varying, *(known.flags if known else ())}


def _changed_attributes(old: pl.DataFrame, new: pl.DataFrame, pairs: pl.DataFrame) -> pl.Series:
    """For each pair, a text such as `occluded: false to true`, or null."""
    parts = [pl.repeat(None, pairs.height, dtype=pl.String, eager=True)]
    for before, after in zip(old, new, strict=True):
        was, now = before.gather(pairs["first"]).alias(""), after.gather(pairs["second"]).alias("")
        change = f"{before.name}: " + was.fill_null("(none)") + " to " + now.fill_null("(none)")
        parts.append(change.set(was.eq_missing(now), None))
    return pl.select(pl.concat_str(parts, separator="; ", ignore_nulls=True).replace("", None)).to_series()


def _images(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A row per image of either export, numbered by `cell`."""

    def described(images: pl.DataFrame, side: str) -> pl.DataFrame:
        rows = images.select("image_id", name=image_names(images))
        sizes = image_sizes(images).select(
            "image_id", size=pl.format("{}×{}", pl.col("width").cast(int), pl.col("height").cast(int))
        )
        return rows.join(sizes, on="image_id", how="left", maintain_order="left").select(
            pl.all().name.prefix(f"{side}_")
        )

    before = described(old, "old").with_columns(row=pl.int_range(pl.len()))
    after = described(new, "new").with_columns(row=pair_images(old, new))
    change = (
        pl.when(pl.col("old_image_id").is_null())
        .then(pl.lit("added"))
        .when(pl.col("new_image_id").is_null())
        .then(pl.lit("removed"))
        .when(pl.col("old_size") != pl.col("new_size"))
        .then(pl.lit("resized"))
    )
    return before.join(after, on="row", how="full", maintain_order="left_right").select(
        change.alias("change"),
        pl.coalesce("new_name", "old_name").alias("file_name"),
        *("old_image_id", "new_image_id", "old_size", "new_size"),
        cell=pl.int_range(pl.len()),
    )


def _classes(old: Tables, new: Tables) -> pl.DataFrame:
    before, after = ({*side.categories["label"], *side.annotations["label"].unique()} for side in (old, new))
    rows = [("added", label) for label in after - before] + [("removed", label) for label in before - after]
    return pl.DataFrame(rows, {"change": pl.String, "label": pl.String}, orient="row").sort("change", "label")


def compare_exports(
    old: Tables, new: Tables, protocol: Protocol, tolerance: float, iou_threshold: float
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A row per object of either export, unchanged ones too; and the images and the classes that changed."""
    images, attributes = _images(old.images, new.images), _attributes(old, new)
    geometry = geometry_of(protocol)
    sides = []
    for name, rows, own in zip(("old", "new"), (old.annotations, new.annotations), attributes, strict=True):
        cell = pl.col("image_id").replace_strict(
            *images.select(f"{name}_image_id", "cell").drop_nulls(), return_dtype=pl.Int64
        )
        needed = dict.fromkeys(["annotation_id", "label", "area", *geometry.columns_of("annotations"), *BOX])
        hashes = own.hash_rows() if own.width else pl.lit(0, pl.UInt64)
        sides.append(
            rows.select(
                *(column for column in needed if column in rows.columns), cell=cell, attributes=hashes
            )
        )
    pairs = pair_objects(sides[0], sides[1], protocol, tolerance, iou_threshold)
    pairs = pairs.with_columns(attributes=_changed_attributes(attributes[0], attributes[1], pairs))

    shown = ["annotation_id", "label", *(BOX if has_bounds(*sides) else ())]
    before, after = (
        rows.select(pl.col(*shown, "cell").name.prefix(f"{name}_")).with_row_index(key)
        for rows, name, key in zip(sides, ("old", "new"), ("first", "second"), strict=True)
    )
    change = (
        pl.when(pl.col("first").is_null())
        .then(pl.lit("added"))
        .when(pl.col("second").is_null())
        .then(pl.lit("removed"))
        .when(_OLD != _NEW)
        .then(pl.lit("relabelled"))
        .when(pl.col("shift") >= tolerance)
        .then(pl.lit("moved"))
        .when(pl.col("attributes").is_not_null())
        .then(pl.lit("attribute_changed"))
        .otherwise(pl.lit("unchanged"))
    )
    objects = (
        before.join(pairs, on="first", how="left")
        .join(after, on="second", how="full", coalesce=True)
        .with_columns(cell=pl.coalesce("old_cell", "new_cell"))
        .join(images.drop("change"), on="cell")
        .sort("cell", "first", "second", nulls_last=True)
        .select(
            change.alias("change"),
            *("file_name", "old_image_id", "new_image_id", "old_annotation_id", "new_annotation_id"),
            *(_OLD, _NEW, "iou", "shift", "attributes"),
            *(f"{name}_{side}" for name in ("old", "new") for side in shown[2:]),
            pl.col("agree").fill_null(False),
        )
    )
    return objects, images.drop_nulls("change").drop("cell"), _classes(old, new)


def agreement(objects: pl.DataFrame, per_class: bool) -> pl.DataFrame:
    """F1, mean overlap and Cohen's kappa, over the images that both exports have.

    F1 counts the pairs that agree on place and class. Kappa is that of the classes of the pairs that agree on
    the place; for one class, it is that class against the rest.
    """
    rows = objects.drop_nulls(["old_image_id", "new_image_id"])
    agree = pl.col("agree")
    same = agree & (_OLD == _NEW)
    # A row counts for the class that each side gives it.
    by_old = (
        rows.drop_nulls("old_label")
        .group_by(label=_OLD)
        .agg(
            old_objects=pl.len(),
            old_paired=agree.sum(),
            agreed=same.sum(),
            mean_iou=pl.col("iou").filter(same).sort().mean(),
        )
    )
    by_new = (
        rows.drop_nulls("new_label").group_by(label=_NEW).agg(new_objects=pl.len(), new_paired=agree.sum())
    )
    counts = ("old_objects", "new_objects", "agreed", "old_paired", "new_paired")
    classes = by_old.join(by_new, on="label", how="full", coalesce=True).sort("label")
    classes = classes.with_columns(pl.col(counts).fill_null(0).cast(pl.Int64))
    old, new, agreed, old_paired, new_paired = map(pl.col, counts)
    # Kappa is 1 - observed disagreement / disagreement by chance. Both are scaled here to whole numbers.
    total = old_paired.sum()
    if per_class:
        observed = (old_paired + new_paired - 2 * agreed) * total
        chance = old_paired * (total - new_paired) + new_paired * (total - old_paired)
        keys, mean_iou = [pl.col("label")], pl.col("mean_iou")
    else:
        observed, chance = (total - agreed.sum()) * total, total * total - (old_paired * new_paired).sum()
        old, new, agreed = old.sum(), new.sum(), agreed.sum()
        keys, mean_iou = [], pl.lit(rows.filter(agree)["iou"].sort().mean(), pl.Float64)
    return classes.select(
        *keys,
        old,
        new,
        agreed,
        F1=ratio(2 * agreed, old + new),
        mean_iou=mean_iou,
        kappa=1 - ratio(observed, chance),
    )
