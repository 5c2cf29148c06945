"""The derived columns and parameters that let a suite on one table judge it against the others.

A derived column's name starts with `_`. It is left out where its question doesn't arise, and the
expectations on it are then skipped. What is allowed, and what is said, is up to the suites.
"""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_deteval.matching.settings import is_region
from polars_deteval.protocols import Protocol
from polars_deteval.support.threads import both
from polars_deteval.tables import BOX, NOTES, POINT, Tables
from polars_deteval.validation.diagnosis.evidence import evidence

Columns = dict[str, pl.Expr | pl.Series]
_X, _Y, _W, _H = map(pl.col, BOX)


def parameters(tables: Tables, protocol: Protocol) -> dict[str, Any]:
    """The values of `{"$PARAMETER": name}` in a suite, and of `$name` in a message."""
    values = {
        "image_ids": tables.images["image_id"].drop_nulls(),
        "labels": None
        if protocol.class_agnostic
        else [*tables.categories["label"].drop_nulls(), *protocol.ignore_labels],
        "ignore_labels": list(protocol.ignore_labels),
        "max_detections": protocol.max_detections,
        "cap_group": "image and class" if _caps_by_class(protocol) else "image",
        "box_format": tables._provenance.box_format,
        "truth_box_format": tables._provenance.truth_box_format,
    }
    return {name: value for name, value in values.items() if value is not None}


def overall_columns(tables: Tables, protocol: Protocol) -> tuple[Columns, Columns]:
    """For the annotations and for the detections, the derived columns that depend on all the detections.

    The best-scored detections and the worst-scored one settle them, so a sample that holds those will do.
    """
    scores: Any = tables.detections["score"]
    spread = {"_score_range": pl.lit(scores.max() - scores.min())} if scores.count() > 1 else {}
    if protocol.name == "luna16":
        return {}, {**spread}
    on_truth, on_detections = evidence(tables, protocol, _sizes(tables.images))
    return on_truth, on_detections | spread


def frames(tables: Tables, protocol: Protocol) -> dict[str, pl.DataFrame]:
    """Each table with its derived columns, and the readers' notes."""
    (on_truth, on_detections), (truth, detections) = both(
        lambda: overall_columns(tables, protocol),
        lambda: (
            truth_frames(tables, protocol, {}),
            detection_frame(tables.detections, tables.images, protocol, {}),
        ),
    )
    annotations = truth["annotations"].with_columns(**on_truth)
    return truth | {"annotations": annotations, "detections": detections.with_columns(**on_detections)}


def truth_frames(tables: Tables, protocol: Protocol, overall: Columns) -> dict[str, pl.DataFrame]:
    """The `frames` other than the detections'."""
    columns = _annotation_columns(tables.annotations, protocol) | overall
    columns |= _geometry(tables.annotations, tables.images, protocol, (*POINT, "diameter"))
    return {
        "notes": pl.concat([tables._provenance.notes, _unknown_ignore_labels(tables, protocol)]),
        "images": tables.images,
        "categories": tables.categories.with_columns(**_category_columns(tables, protocol)),
        "annotations": tables.annotations.with_columns(**columns),
    }


def detection_frame(
    detections: pl.DataFrame, images: pl.DataFrame, protocol: Protocol, overall: Columns
) -> pl.DataFrame:
    """The detections of some whole images, with their derived columns."""
    columns = _place(detections, protocol) | _geometry(detections, images, protocol, POINT) | overall
    return detections.with_columns(**columns)


def _geometry(
    rows: pl.DataFrame, images: pl.DataFrame, protocol: Protocol, point: tuple[str, ...]
) -> Columns:
    """A point's columns get derived names, since under another protocol their own mean metadata."""
    if protocol.name == "luna16":
        return {f"_{name}": pl.col(name) for name in point}
    return _overhang(rows, _sizes(images))


def _sizes(images: pl.DataFrame) -> pl.DataFrame:
    """`image_id`, `width` and `height`, once for each image whose size is known."""
    sides = (
        (pl.col(side) if side in images.columns else pl.lit(None)).cast(pl.Float64).alias(side)
        for side in ("width", "height")
    )
    known = images.select(pl.col("image_id"), *sides).filter(pl.col("width") > 0, pl.col("height") > 0)
    return known.drop_nulls().unique("image_id", keep="first", maintain_order=True)


def _runs(frame: pl.DataFrame) -> pl.DataFrame:
    """The `image_id` and `len` of each stretch of rows on one image."""
    return frame["image_id"].rle().struct.unnest().rename({"value": "image_id"})


def _overhang(boxes: pl.DataFrame, sizes: pl.DataFrame) -> Columns:
    """How many pixels a box reaches outside its image."""
    if sizes.is_empty() or boxes.is_empty():
        return {}
    # Files list an image's boxes together, so one look-up serves each run of rows.
    runs = _runs(boxes).join(sizes, on="image_id", how="left", maintain_order="left")
    run = boxes["image_id"].rle_id()
    width, height = pl.lit(runs["width"].gather(run)), pl.lit(runs["height"].gather(run))
    return {"_overhang": pl.max_horizontal(-pl.min_horizontal(_X, _Y), _X + _W - width, _Y + _H - height)}


def _annotation_columns(annotations: pl.DataFrame, protocol: Protocol) -> Columns:
    columns: Columns = {}
    if protocol.name == "coco":
        area = pl.when(_W > 0, _H > 0, pl.col("area").is_finite(), pl.col("area") >= 0).then("area")
        columns["_area_over_box"] = area / (_W * _H)
        # A mask's pixel count may exceed w * h where the box runs between pixel centres.
        columns["_area_over_padded_box"] = area / ((_W + 1) * (_H + 1))
        if not protocol.count_ignored:
            columns["_ignored_unlike_pycocotools"] = (
                pl.col("ignore") & ~pl.col("iscrowd") & ~is_region(protocol)
            )
    return columns


def _place(detections: pl.DataFrame, protocol: Protocol) -> Columns:
    cap = protocol.max_detections
    # Ranking is slow and counting is not: rank only if some image is over the cap.
    if cap is None or not (_runs(detections).group_by("image_id").sum()["len"] > cap).any():
        return {}
    # LUNA16 drops every detection that ties with the first one over the cap.
    place = pl.col("score").rank("max" if protocol.name == "luna16" else "ordinal", descending=True)
    return {"_place": place.over(["image_id", "label"] if _caps_by_class(protocol) else "image_id")}


def _caps_by_class(protocol: Protocol) -> bool:
    return protocol.name != "luna16" and not protocol.class_agnostic


def _category_columns(tables: Tables, protocol: Protocol) -> Columns:
    if protocol.class_agnostic:
        return {}
    counted = ~pl.col("iscrowd") & (~pl.col("ignore") | protocol.count_ignored)
    counts = tables.annotations.group_by("label").agg(counted=counted.sum()).filter(~is_region(protocol))
    per_class = tables.categories.select("label").join(counts, on="label", how="left", maintain_order="left")
    return {
        "_folded_label": pl.col("label").str.to_lowercase().str.replace_all(r"\s", ""),
        "_counted_objects": per_class["counted"],
    }


def _unknown_ignore_labels(tables: Tables, protocol: Protocol) -> pl.DataFrame:
    unknown = [
        label
        for label in protocol.ignore_labels
        if not any((table["label"] == label).any() for table in (tables.categories, tables.annotations))
    ]
    rows = [("unknown_ignore_label", "categories", None, label) for label in unknown]
    return pl.DataFrame(rows, schema=NOTES, orient="row")
