"""A run reads one geometry. This reads a source again for each of its others, and adds their columns."""

from dataclasses import replace

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats.assemble import Assembly
from polars_deteval.formats.joining.pixels import in_pixels
from polars_deteval.formats.reading import Source, gather_notes
from polars_deteval.formats.writing.base import Export, with_tables
from polars_deteval.geometry import GEOMETRIES, if_finer
from polars_deteval.geometry.bounded import BOX_AREA, OUTLINES, Bounded, NoShapesError
from polars_deteval.geometry.parsing.lists import NUMBERS
from polars_deteval.protocols import Protocol, protocol_of, resolve, rules_of
from polars_deteval.protocols.protocol import geometry_is_default
from polars_deteval.tables import BOX, OBJECT_KEYS, Tables

FINER_SHAPES = list(filter(None, map(if_finer, reversed(GEOMETRIES.values()))))
"""Masks come last, so that an area is theirs."""
_ON_UNUSED_SHAPES = ("unused_geometry", "boxes_from_shapes", "enclosing_box")
_NO_OUTLINES = pl.lit(None, pl.List(NUMBERS)).alias(OUTLINES)


def with_shapes(
    tables: Tables, table: str, sources: dict[str, Source], assembly: Assembly, asked: Protocol
) -> Export:
    """The tables with the finer shapes that their reading passed over, and with any masks' polygons."""
    base = protocol_of(tables)
    if rules_of(base).takes_fractions and "width" not in tables.images.columns:
        raise InputError("the boxes are fractions of images of unknown size", "give the sizes with `images=`")
    unused = {reading.role: reading.finer_shapes for reading in assembly.readings}
    role = "truth" if table == "annotations" else "detections"
    names = list(unused[role]) if geometry_is_default(asked) else [asked.geometry]
    finer = [shape for shape in FINER_SHAPES if shape.name in names]
    unread = [GEOMETRIES[name] for name in unused[role]]
    spare = {name for one in unread for name in (*one.spellings, *one.columns_of(table))} - set(BOX)
    given: pl.DataFrame = getattr(tables, table)
    tables = with_tables(tables, {table: given.drop(spare, strict=False).with_columns(_NO_OUTLINES)})
    if finer:
        provenance = tables._provenance
        notes = provenance.notes.remove(pl.col("rule").is_in(_ON_UNUSED_SHAPES))
        tables = replace(tables, _provenance=replace(provenance, notes=notes))
    for geometry in finer:
        for side_role, source in sources.items():
            if side_role == role or geometry.name in unused.get(side_role, ()):
                tables = _with_shape(tables, side_role, source, geometry, assembly)
    rows = getattr(tables, table)
    shapes = [shape for shape in finer if shape.column in rows.columns]
    for shape in shapes:
        if shape.name != base.geometry:  # A row may only have got this shape from its box or another.
            stated = (column.is_not_null() for column in given if column.name in shape.spellings)
            own = pl.when(pl.any_horizontal(False, *stated)).then(shape.column)
            rows = rows.with_columns(own.otherwise(shape.beside_boxes(rows)[shape.column]))
    # CVAT's angle is applied already, and no reader is to apply it again.
    if "rotation" in rows.columns and rows["rotation"].dtype.is_numeric() and (rows["rotation"] != 0).any():
        rows = rows.rename({"rotation": "source_rotation"})
    has_own_boxes = not any(unused[role].values())
    return Export(with_tables(tables, {table: rows}), table, shapes, has_own_boxes=has_own_boxes)


def _with_shape(tables: Tables, role: str, source: Source, geometry: Bounded, first: Assembly) -> Tables:
    """One side with the columns of one more geometry. They are null in the rows that lack such a shape."""
    assembly = Assembly(resolve("coco", geometry=geometry.name), first.options)
    assembly._truth_hints = lambda: first.readings[0].hints
    try:
        side, reading = assembly.side(role, source)
    except NoShapesError:  # Only its classes speak of them.
        return tables
    table, provenance = reading.table, tables._provenance
    rows: pl.DataFrame = getattr(tables, table)
    some_left_out = provenance.notes["rule"].is_in(["outside_image_list", "corrupt_label"]).any()
    if side.objects.height != rows.height and not some_left_out:
        cause = f"its {geometry.plural} are objects apart from its boxes"
        raise reading.error(cause, f"choose {geometry.option} or `geometry='box'`")
    own = side.objects.drop("image_id")
    key = OBJECT_KEYS[table]
    own = rows.select(key, "image_id").join(own, on=key, how="left", maintain_order="left")
    images, reading.notes = geometry.with_image_sizes(tables.images, own), []
    shapes = in_pixels(own.with_columns(_NO_OUTLINES), side, images, reading)
    rows = rows.with_columns(shapes[OUTLINES])
    if protocol_of(tables).geometry == geometry.name:
        return with_tables(tables, {table: rows})
    columns = [name for name in geometry.columns_of(table) if name not in BOX]
    box_area = pl.col("area") if table == "annotations" else BOX_AREA
    area = pl.when(shapes[geometry.column].is_not_null()).then(shapes["area"]).otherwise(box_area)
    rows = rows.with_columns(*shapes.select(columns), area=area)
    categories = _with_class_columns(tables.categories, side.categories)
    provenance = replace(provenance, notes=pl.concat([provenance.notes, gather_notes(reading)]))
    return replace(tables, **{table: rows}, images=images, categories=categories, _provenance=provenance)


def _with_class_columns(categories: pl.DataFrame, other: pl.DataFrame | None) -> pl.DataFrame:
    """The classes with what only a finer reading has of them, such as the names of their keypoints."""
    if other is None:
        return categories
    key = "category_id" if "category_id" in categories.columns and "category_id" in other.columns else "label"
    further = other[[key, *(name for name in other.columns if name not in categories.columns)]]
    return categories.join(further.unique(key, keep="first"), on=key, how="left", maintain_order="left")
