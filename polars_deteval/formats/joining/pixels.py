"""Completes the shapes once the images and the other table are known."""

import polars as pl

from polars_deteval.columns.cells import as_number
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.geometry import if_finer
from polars_deteval.geometry.parsing.spellings import are_fractions
from polars_deteval.messages import some
from polars_deteval.protocols import PROTOCOLS
from polars_deteval.tables import BOX, has_bounds

_ENOUGH_ROWS = 10
_SAMPLED = 1000


def in_pixels(objects: pl.DataFrame, side: Side, images: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Scale fractions of the image, fill polygons, and measure what is finer than a box."""
    geometry, finer = reading.geometry, if_finer(reading.geometry)
    points, dimensions = reading.hints.get("kpt_shape") or (0, 0)
    if dimensions == 2 and reading.wants("keypoints"):
        objects = _with_visibilities(objects, points)
    if side.relative and objects.height:
        # Rows on unknown images stay as they are, for validation to find.
        sizes = _sizes(objects, images, reading, f"its {geometry.plural} are fractions of the image")
        objects = geometry.scaled(objects, sizes["width"].fill_null(1), sizes["height"].fill_null(1))
    elif finer and objects.height >= _ENOUGH_ROWS and _lie_in_one_pixel(finer.xs(objects[:_SAMPLED])):
        if "w" in objects.columns and (objects["w"] > 2).any():
            reading.note("shapes_in_fractions", "as the boxes beside them are")
        elif "width" in images.columns and (images["width"] > 2).any():
            option = f"`{reading.option('box_format')}='rel-xywh'`"
            reading.note("shapes_in_fractions", f"or read any boxes and shapes as fractions with {option}")
    if finer and finer.needs_sizes(objects):
        sizes = _sizes(objects, images, reading, "its polygons become masks of the image's size")
        objects = finer.drawn(objects, sizes, reading, relative=side.relative)
    return measured(objects, reading)


def _with_visibilities(objects: pl.DataFrame, points: int) -> pl.DataFrame:
    """For a data set with no visibilities, Ultralytics' predictions.json has only each point's x and y."""
    given = pl.col("keypoints")
    if not (are_pairs := objects["keypoints"].list.len() == 2 * points).any():
        return objects
    triples = pl.concat_list(given.list.slice(2 * n, 2).list.concat(pl.lit(2.0)) for n in range(points))
    return objects.with_columns(keypoints=pl.when(are_pairs).then(triples).otherwise(given))


def measured(objects: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """The objects with the bounds and areas of their shapes, unless those wait for the images' sizes."""
    geometry = if_finer(reading.geometry)
    if geometry is None or geometry.needs_sizes(objects):
        return objects
    objects = geometry.completed(objects, reading.table)
    if reading.table == "detections":
        return objects.with_columns(area=geometry.detection_area(reading.protocol))
    return objects


def _lie_in_one_pixel(xs: pl.Series) -> bool:
    """Whether some shapes all lie within one pixel."""
    x = xs.explode().cast(pl.Float64).drop_nulls()
    return are_fractions(x) and (x != x.round()).sum() >= _ENOUGH_ROWS


def _sizes(objects: pl.DataFrame, images: pl.DataFrame, reading: Reading, cause: str) -> pl.DataFrame:
    """The `width` and `height` of each object's image; null where the image is unknown."""
    sizes = images.select(
        "image_id",
        *(pl.col(n) if n in images.columns else pl.lit(None, pl.Int64).alias(n) for n in ("width", "height")),
    ).unique("image_id", keep="first", maintain_order=True)
    needed = sizes.filter(pl.col("image_id").is_in(objects["image_id"].unique().implode()))
    unsized = needed.filter(~((pl.col("width") > 0) & (pl.col("height") > 0)).fill_null(False))
    if unsized.height:
        own = PROTOCOLS.get(reading.format or "")
        needs_none = own is not None and own.takes_fractions and reading.protocol.name != reading.format
        raise reading.error(
            f"{cause}, but {unsized.height:,} images have no size ({some(unsized['image_id'], 3)})",
            "give `images=` with the pictures' folder, or with a table of file_name, width and height"
            + (f". `protocol={reading.format!r}` needs no sizes" if needs_none else ""),
        )
    sized = objects.select("image_id").join(needed, on="image_id", how="left", maintain_order="left")
    return sized.drop("image_id")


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
        area = pl.col("w") * pl.col("h") if has_bounds(rows) else pl.lit(None, pl.Float64)
        is_unpaired = has_bounds(rows) and not has_bounds(annotations, detections)
        sized.append(_with_area(rows, area).drop(BOX if is_unpaired else ()))
    return sized[0], sized[1]


def _with_area(rows: pl.DataFrame, area: pl.Expr) -> pl.DataFrame:
    if "area" not in rows.columns:
        return rows.with_columns(area=area)
    rows = rows.with_columns(area=as_number(rows["area"]))
    return rows.with_columns(pl.col("area").fill_null(area)) if rows["area"].has_nulls() else rows
