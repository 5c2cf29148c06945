"""Instance masks, kept as COCO's compressed run-length encoding (RLE)."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_number
from polars_deteval.columns.reader import Reader
from polars_deteval.geometry import kernels
from polars_deteval.geometry.base import Named, Outline, Similarity
from polars_deteval.geometry.bounded import (
    BOUNDS,
    BOUNDS_COMMENTS,
    BOX_AREA,
    OUTLINES,
    Bounded,
    lacks_box,
    with_bounds,
)
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.corrections.forms import Move
from polars_deteval.geometry.parsing.boxes import sizing_box
from polars_deteval.geometry.parsing.lists import flattened, only_where, put_where, scaled_points
from polars_deteval.geometry.parsing.masks import (
    MASK,
    NAMES,
    POLYGONS,
    bounds_of_polygons,
    filled,
    take_runs_and_polygons,
)
from polars_deteval.protocols import Protocol
from polars_deteval.support.expressions import Column, iou_by
from polars_deteval.support.json_text import json_values
from polars_deteval.support.resources import shipped
from polars_deteval.tables import BOX

_HEIGHT, _WIDTH = (pl.col("mask").struct.field("size").list.get(axis, null_on_oob=True) for axis in (0, 1))


def mask_iou(a: Column, b: Column, *, crowd: bool | Column = False) -> pl.Expr:
    """Intersection over union of two masks, each a struct of `size` and `counts` as in COCO's RLE.

    Where `crowd` is true, `b` is a crowd and the intersection is divided by the pixels of `a` alone.
    Masks that share no pixel give 0. A missing or corrupt mask, or two of different sizes, give null.

    >>> a, b = {"size": [6, 6], "counts": "724000;"}, {"size": [6, 6], "counts": "033O1Oc0"}
    >>> pl.DataFrame({"a": [a], "b": [b]}).select(mask_iou("a", "b")).item()
    0.09090909090909091
    """
    return iou_by(kernels.masks.iou_by_row, a, b, crowd)


def encode_patch(patch: Any, left: int, top: int, height: int, width: int) -> dict[str, Any]:
    """The mask of a boolean array that lies at `left` and `top` in an image of `height` and `width`."""
    return {"size": [height, width], "counts": kernels.masks.patch_counts(patch, left, top, height, width)}


def _in_pixels(polygons: pl.Series, sizes: pl.DataFrame) -> pl.Series:
    parts = sizes.with_columns(part=polygons).with_row_index().explode("part", empty_as_null=True)
    parts = parts.with_columns(part=scaled_points(parts["part"], parts["width"], parts["height"], 2))
    return parts.group_by("index", maintain_order=True).agg(pl.col("part").drop_nulls())["part"]


class Masks(Bounded):
    """The bounds are the box that came with a mask, or else the tight one in whole pixels."""

    name = noun = column = "mask"
    columns = pl.Schema({**BOUNDS, "mask": MASK, "mask_area": pl.Int64()})
    comments = BOUNDS_COMMENTS | {
        "mask": "The pixels as COCO's compressed RLE: `size` (height and width) and `counts`.",
        "mask_area": "How many pixels the mask has.",
    }
    suites = (shipped("expectations") / "geometry" / "mask.json",)
    settings = ("detection_area",)
    waived_rules = ("zero_size",)
    spellings = NAMES

    def take_shapes(self, columns: Columns, box: Named) -> Named:
        self.require_shapes(columns)
        taken = sizing_box(box, columns) | take_runs_and_polygons(columns)
        # With `mask_area` these are the rows of an earlier reading, whose bounds may not be what sized them.
        if columns.take("mask_area") is not None and columns.table == "detections" and columns.has("area"):
            taken["area"] = columns.require("area", as_number)
        return taken

    def as_boxes(self, rows: pl.DataFrame, table: str) -> Named:
        if POLYGONS in rows.columns:
            rows = with_bounds(rows, bounds_of_polygons(rows[POLYGONS]))
        measured = self.completed(rows, table)
        has_shape = ~lacks_box(rows) | measured["mask_area"].is_not_null()
        box = {side: only_where(has_shape, measured[side]) for side in BOX}
        if table == "detections" and POLYGONS not in rows.columns:
            box["mask_area"] = measured["mask_area"]  # pycocotools sizes these by their pixels.
        return box

    def with_image_sizes(self, images: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        sides = ("width", "height")
        if all(side in images.columns and not images[side].has_nulls() for side in sides):
            return images
        stated = rows.select("image_id", height=_HEIGHT, width=_WIDTH).drop_nulls()
        stated = stated.unique("image_id", keep="first", maintain_order=True)
        sizes = images.select("image_id").join(stated, on="image_id", how="left", maintain_order="left")
        return images.with_columns(
            images[side].fill_null(sizes[side]) if side in images.columns else sizes[side] for side in sides
        )

    def xs(self, rows: pl.DataFrame) -> pl.Series:
        return flattened(rows[POLYGONS]).list.gather_every(2) if POLYGONS in rows.columns else pl.Series([[]])

    def needs_sizes(self, rows: pl.DataFrame) -> bool:
        return POLYGONS in rows.columns

    def drawn(
        self, rows: pl.DataFrame, sizes: pl.DataFrame, reading: Reader, *, relative: bool
    ) -> pl.DataFrame:
        if OUTLINES in rows.columns:
            polygons = _in_pixels(rows[POLYGONS], sizes) if relative else rows[POLYGONS]
            rows = rows.with_columns(polygons.alias(OUTLINES))
        return filled(rows, sizes, reading, relative=relative)

    def are_sound(self, rows: pl.DataFrame) -> pl.Series:
        return super().are_sound(rows) & rows["mask_area"].is_not_null()

    def moved(self, rows: pl.DataFrame, move: Move) -> pl.DataFrame:
        from polars_deteval.geometry.corrections.masks import with_masks

        sizes = rows.select(pl.col("height").fill_null(_HEIGHT), pl.col("width").fill_null(_WIDTH))
        masks = kernels.moving.moved(rows["mask"], move.numbers(rows), sizes, swaps_axes=move.swaps_axes)
        return with_masks(super().moved(rows, move), masks)

    def own_corrections(self, examples: Examples) -> Iterable[Correction]:
        from polars_deteval.geometry.corrections.masks import mask_corrections

        return mask_corrections(self, examples)

    def completed(self, rows: pl.DataFrame, table: str) -> pl.DataFrame:
        if table == "detections":
            rows = rows.with_columns(pl.col("area").fill_null(BOX_AREA))
        needs_bounds = lacks_box(rows).any()
        if needs_bounds or rows["mask_area"].has_nulls():
            masks = pl.col("mask")
            if not needs_bounds and rows["mask_area"].count():  # Filling polygons has counted their pixels.
                masks = pl.when(pl.col("mask_area").is_null()).then(masks)
            measures = kernels.masks.measure(rows.select(masks).to_series(), with_bounds=needs_bounds)
            rows = with_bounds(rows, measures) if needs_bounds else rows
            rows = rows.with_columns(mask_area=measures["area"].cast(pl.Int64).fill_null(rows["mask_area"]))
        return rows.with_columns(pl.col("area").fill_null(pl.col("mask_area").fill_null(0)))

    def derived_columns(self, rows: pl.DataFrame, images: pl.DataFrame) -> dict[str, pl.Expr | pl.Series]:
        given, readable = pl.col("mask").is_not_null(), pl.col("mask_area").is_not_null()
        columns: dict[str, pl.Expr | pl.Series] = {
            # A polygon on an unknown image can't be filled, and that image is the fault.
            "_has_shape": given | ~pl.col("image_id").is_in(images["image_id"].implode()).fill_null(False),
            "_readable": readable | ~given,
            "_shape": pl.col("mask").struct.field("counts").hash(),
        }
        if {"height", "width"} <= set(images.columns):
            sizes = images.select("image_id", "height", "width").unique("image_id", keep="first")
            sizes = rows.select("image_id").join(sizes, on="image_id", how="left", maintain_order="left")
            height, width = pl.lit(sizes["height"]), pl.lit(sizes["width"])
            differs = readable & (height > 0) & (width > 0) & ((height != _HEIGHT) | (width != _WIDTH))
            if rows.select(differs.any()).item():
                words = pl.format("{} x {} for {} x {}", _WIDTH, _HEIGHT, width, height)
                columns["_other_size"] = pl.when(differs).then(words)
        return columns

    def as_coco(self, rows: pl.DataFrame, table: str) -> Named:
        """A truth's polygons stay polygons. pycocotools takes results only as RLE."""
        runs, polygons = json_values(rows["mask"]), json_values(rows[OUTLINES]).replace("[]", None)
        return {"segmentation": polygons.fill_null(runs) if table == "annotations" else runs}

    def as_polygons(self, rows: pl.DataFrame, sizes: pl.DataFrame) -> pl.Series:
        """Its own polygon if that is single and inside the image, or else the outline of its pixels."""
        first = rows[OUTLINES].list.first()
        xs, ys = (first.list.gather_every(2, axis).list.max() for axis in (0, 1))
        is_inside = (first.list.min() >= 0) & (xs <= sizes["width"]) & (ys <= sizes["height"])
        is_single = rows["mask"].is_not_null() & (rows[OUTLINES].list.len() == 1)
        is_plain = (is_single & is_inside).fill_null(False)
        is_traced = (rows["mask_area"] > 0).fill_null(False) & ~is_plain
        return put_where(
            is_traced, kernels.outlines.traced(rows["mask"].filter(is_traced)), only_where(is_plain, first)
        )

    def outline(self, row: Mapping[str, Any]) -> Outline:
        return Outline(rings=kernels.outlines.to_draw(pl.Series([row["mask"]], dtype=MASK)))


class MaskIoU(Similarity):
    geometry = "mask"
    measure = "mask IoU"

    def find_pairs(
        self, detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, protocol: Protocol
    ) -> pl.DataFrame:
        # IoU is at most the ratio of the areas, which spares decoding many detections.
        pixels, least = pl.col("mask_area"), min_iou * 0.999
        limits = objects.group_by("cell").agg(
            smallest=pl.when(pl.col("iscrowd").any()).then(0).otherwise(pixels.min() * least),
            largest=pixels.max() / least,
        )
        limits = detections.select("cell").join(limits, on="cell", how="left", maintain_order="left")
        possible = detections["mask_area"].is_between(limits["smallest"], limits["largest"])
        return kernels.masks.find_pairs(
            detections.select("row", "cell", "mask").filter(possible),
            objects.select("object", "cell", "iscrowd", "mask"),
            min_iou,
        )
