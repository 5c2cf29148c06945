"""Where in the frame the boxes of one outcome lie. `sql/heatmap.sql` takes the same steps."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

import polars as pl

from polars_deteval.analysis.outcomes import Outcomes
from polars_deteval.core.boxes import divide
from polars_deteval.errors import InputError, require_choice
from polars_deteval.tables import OUTCOMES

_MAX_SIDE = 128
_MAX_ROWS = 50_000_000
_CELL = ("row", "col", "count")


def images_without_size(images: pl.DataFrame) -> pl.Series:
    """The ids of the images that lack a positive width or height."""
    if not {"width", "height"} <= set(images.columns):
        return images["image_id"]
    return images.remove((pl.col("width") > 0) & (pl.col("height") > 0))["image_id"]


def _shape(grid: Sequence[int]) -> tuple[int, int]:
    match grid:
        case (Integral() as rows, Integral() as columns) if all(1 <= side <= _MAX_SIDE for side in grid):
            return int(rows), int(columns)
    raise InputError(f"grid is {grid!r}; give (rows, columns), each a whole number from 1 to {_MAX_SIDE}")


def _group_column(name: str, images: pl.DataFrame, boxes: pl.DataFrame, table: str) -> pl.Series:
    """A column of the boxes or of their images, with a value for each box."""
    own = {column: column for column in boxes.columns} | {f"{table}.{c}": c for c in boxes.columns}
    shared = {column: column for column in images.columns} | {f"images.{c}": c for c in images.columns}
    if name not in own and name not in shared:
        require_choice("column", name, dict.fromkeys([*boxes.columns, *images.columns]))
    if name in own and name in shared and name != "image_id":
        raise InputError(f"images and {table} both have {name!r}; use 'images.{name}' or '{table}.{name}'")
    if name in own:
        return boxes.get_column(own[name])
    places = boxes["image_id"].replace_strict(
        images["image_id"], range(images.height), return_dtype=pl.UInt32
    )
    return images.get_column(shared[name]).gather(places.cast(pl.UInt32))


def heatmap(
    outcomes: Outcomes, grid: Sequence[int], outcome: str, by: str | Sequence[str] | None = None
) -> pl.DataFrame:
    """A row per cell (`row`, `col`, `count`), for each value of `by` that a box of this outcome has.

    A miss is placed by its object's box, every other outcome by its detection's.
    """
    require_choice("outcome", outcome, OUTCOMES)
    rows, columns = _shape(grid)
    images = outcomes.tables.images
    if (sizeless := images_without_size(images)).len():
        raise InputError(
            f"a heatmap needs every image's size, and {sizeless.len():,} of {images.height:,} have none "
            f"(such as {sizeless[0]!r}); give width and height in the truth, or with --images (images=)"
        )
    table = "annotations" if outcome == "fn" else "detections"
    boxes = outcomes.rows_with(table, outcome).collect()
    names = list(dict.fromkeys([by] if isinstance(by, str) else by or []))
    if clash := next((name for name in names if name in _CELL), None):
        raise InputError(
            f"{clash!r} is a column of the heatmap itself; use 'images.{clash}' or '{table}.{clash}'"
        )
    # Keys go by neutral names here, since Polars would read a name such as `*` as a pattern.
    keys = {f"key_{i}": _group_column(name, images, boxes, table) for i, name in enumerate(names)}

    def cell(start: str, size: str, extent: str, cells: int) -> pl.Expr:
        # Multiplying first keeps a centre that sits on a cell's border exact.
        scaled = divide((pl.col(start) + pl.col(size) * 0.5) * cells, pl.col(extent))
        return scaled.floor().clip(0, cells - 1).cast(pl.Int64)

    centres = (
        boxes.select("image_id", "x", "y", "w", "h", **keys)
        .join(images.select("image_id", "width", "height"), on="image_id")
        .select(*keys, row=cell("y", "h", "height", rows), col=cell("x", "w", "width", columns))
    )
    for key in keys:
        if centres.schema[key] == pl.List:
            centres = centres.with_columns(pl.col(key).list.unique()).explode(key, empty_as_null=True)
    cells = pl.select(row=pl.int_range(rows)).join(pl.select(col=pl.int_range(columns)), how="cross")
    if keys:
        groups = centres.select(*keys).unique()
        if groups.height * cells.height > _MAX_ROWS:
            raise InputError(
                f"{groups.height:,} groups of {cells.height:,} cells are over the limit of {_MAX_ROWS:,} rows; "
                "use a coarser grid, or a column with fewer values"
            )
        cells = groups.join(cells, how="cross")
    place = [*keys, "row", "col"]
    counts = centres.group_by(place).agg(count=pl.len().cast(pl.Int64))
    result = (
        cells.join(counts, on=place, how="left", nulls_equal=True)
        .with_columns(pl.col("count").fill_null(0))
        .sort(place, nulls_last=True)
    )
    result.columns = [*names, *_CELL]
    return result
