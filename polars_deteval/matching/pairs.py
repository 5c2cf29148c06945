"""The `pairs` table: found by a run's geometry, or given by the user and checked."""

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of, similarity_of
from polars_deteval.matching.ranking import number_images
from polars_deteval.matching.thresholds import lowest_merit, merit
from polars_deteval.protocols import Protocol, rules_of
from polars_deteval.support.expressions import require_columns
from polars_deteval.tables import BOX, PAIRS, Tables

_ROUNDING = 1e-6
"""How far over 1 rounding may take an overlap, even in 32 bits. It is then read as 1."""


def find_merits(
    detections: pl.DataFrame, objects: pl.DataFrame, least: float, protocol: Protocol
) -> pl.DataFrame:
    """`Similarity.find_pairs`, with merits in `iou`."""
    return (
        similarity_of(protocol)
        .find_pairs(detections, objects, abs(least), protocol)
        .with_columns(merit(protocol))
    )


def shapes_of(rows: pl.DataFrame, protocol: Protocol) -> pl.DataFrame:
    """The columns of the annotations or the detections that their geometry may need."""
    geometry = geometry_of(protocol)
    sizing = geometry.detection_area(protocol).meta.root_names()
    names = dict.fromkeys([*geometry.columns, *geometry.truth_columns, *BOX, *sizing, "area", "iscrowd"])
    shapes = pl.DataFrame([rows.get_column(name) for name in names if name in rows.columns])
    if rules_of(protocol).mark and "annotation_id" in rows.columns:  # a group overlaps as a crowd does
        return shapes.with_columns(pl.col("iscrowd") | rows["group_of"])
    return shapes


def all_pairs(tables: Tables, protocol: Protocol) -> pl.DataFrame:
    """`tables.PAIRS`, in the order of the detections and then of the annotations."""
    annotations, detections = tables.annotations, tables.detections
    _, (object_images, detection_images) = number_images(annotations["image_id"], detections["image_id"])
    objects = shapes_of(annotations, protocol).with_columns(cell=object_images.cast(pl.Int64))
    detected = shapes_of(detections, protocol).with_columns(cell=detection_images.cast(pl.Int64))
    found = find_merits(
        detected.with_row_index("row"), objects.with_row_index("object"), lowest_merit(protocol), protocol
    )
    return _with_ids(found, tables).with_columns(merit(protocol))


def _with_ids(pairs: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    pairs = pairs.sort(pl.col("row").cast(pl.UInt64) * 2**32 + pl.col("object"))
    detection_ids = tables.detections["detection_id"].gather(pairs["row"])
    annotation_ids = tables.annotations["annotation_id"].gather(pairs["object"])
    return pl.DataFrame([detection_ids, annotation_ids, pairs["iou"].clip(upper_bound=1)])


def by_position(pairs: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """`tables.PAIRS` with the detection's `row` and the annotation's `object` in place of their ids."""
    return (
        pairs.lazy()
        .join(tables.detections.lazy().select("detection_id").with_row_index("row"), on="detection_id")
        .join(tables.annotations.lazy().select("annotation_id").with_row_index("object"), on="annotation_id")
        .select("row", "object", "iou")
        .collect()
    )


def checked_pairs(given: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """A user's own overlaps as `tables.PAIRS`, less those of 0. Any row that makes no sense is refused."""
    require_columns(given.lazy(), "pairs", *PAIRS)
    given = given.select(PAIRS.names())

    def refuse(broken: pl.Series, cause: str, remedy: str) -> None:
        if broken.any():
            example = ", ".join(f"{k} {v!r}" for k, v in given.filter(broken).row(0, named=True).items())
            raise InputError(f"pairs has {cause} in {broken.sum():,} of its rows ({example})", remedy)

    iou = given["iou"].cast(pl.Float64, strict=False)
    refuse(
        ~iou.is_between(0, 1 + _ROUNDING).fill_null(False),
        "an overlap outside 0 to 1",
        "give each as a fraction, where 1 is the same shape",
    )
    positions = []
    for table, key in (("detections", "detection_id"), ("annotations", "annotation_id")):
        positions.append(_positions(given[key], getattr(tables, table)))
        remedy = f"use the ids of the evaluated {table}, whose rows count from 1 if they came without ids"
        refuse(positions[-1].is_null(), f"an unknown {key}", remedy)
    row, obj = positions
    refuse(
        tables.detections["image_id"].gather(row).ne_missing(tables.annotations["image_id"].gather(obj)),
        "two different images",
        "pair only the shapes of one image",
    )
    pairs = pl.DataFrame({"row": row, "object": obj, "iou": iou})
    refuse(pairs.select("row", "object").is_duplicated(), "a repeated pair", "give each pair once")
    return _with_ids(pairs.filter(pl.col("iou") > 0), tables)


def _positions(ids: pl.Series, rows: pl.DataFrame) -> pl.Series:
    """The row that each id names, or null. A reader keeps ids that it had to replace as `source_id`."""
    known = rows["source_id" if "source_id" in rows.columns else ids.name]
    if known.drop_nulls().is_duplicated().any():
        raise InputError(f"{ids.name} repeats, so pairs can't name one row", "give each row its own id")
    if ids.dtype.is_float() and (ids == ids.round()).all():
        ids = ids.cast(pl.Int64, strict=False)
    kind = pl.Int64 if ids.dtype.is_integer() and known.dtype.is_integer() else pl.String
    places = known.cast(kind, strict=False).to_frame("id").with_row_index("place")
    wanted = ids.cast(kind, strict=False).to_frame("id")
    return wanted.join(places, on="id", how="left", maintain_order="left")["place"]
