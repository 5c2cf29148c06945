"""Completes the shapes once the images and the other table are known."""

import polars as pl

from polars_deteval.readers.base import Reading, Side, some
from polars_deteval.readers.parsing.cells import as_number
from polars_deteval.tables import BOX, has_bounds


def in_pixels(objects: pl.DataFrame, side: Side, images: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Scale boxes that are fractions of their image. Those on unknown images stay, for validation to find."""
    if not side.relative or not objects.height:
        return objects
    sizes = images.select(
        "image_id",
        *(pl.col(n) if n in images.columns else pl.lit(None, pl.Int64).alias(n) for n in ("width", "height")),
    ).unique("image_id", keep="first", maintain_order=True)
    needed = sizes.filter(pl.col("image_id").is_in(objects["image_id"].unique().implode()))
    unsized = needed.filter(~((pl.col("width") > 0) & (pl.col("height") > 0)).fill_null(False))
    if unsized.height:
        raise reading.error(
            f"its boxes are fractions of the image, but {unsized.height:,} images have no size "
            f"({some(unsized['image_id'], 3)}); give --images with the pictures' folder, "
            "or with a table of file_name, width and height"
        )
    scales = (
        objects.select("image_id").join(needed, on="image_id", how="left", maintain_order="left").fill_null(1)
    )
    across, down = scales["width"], scales["height"]
    return objects.with_columns(
        x=objects["x"] * across, y=objects["y"] * down, w=objects["w"] * across, h=objects["h"] * down
    )


def with_areas(
    annotations: pl.DataFrame, detections: pl.DataFrame, reading: Reading
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Fill in missing areas. Bounds that the geometry does not need stay only if both tables have them."""
    geometry = reading.geometry
    if geometry.columns:
        if geometry.has_area:
            annotations = _with_area(annotations, geometry.object_area(reading.protocol))
        return annotations, detections
    sized = []
    for rows in (annotations, detections):
        if not has_bounds(rows):
            sized.append(_with_area(rows, pl.lit(None, pl.Float64)))
        else:
            unpaired = () if has_bounds(annotations, detections) else BOX
            sized.append(_with_area(rows, pl.col("w") * pl.col("h")).drop(unpaired))
    return sized[0], sized[1]


def _with_area(rows: pl.DataFrame, area: pl.Expr) -> pl.DataFrame:
    if "area" not in rows.columns:
        return rows.with_columns(area=area)
    rows = rows.with_columns(area=as_number(rows["area"]))
    return rows.with_columns(pl.col("area").fill_null(area)) if rows["area"].has_nulls() else rows
