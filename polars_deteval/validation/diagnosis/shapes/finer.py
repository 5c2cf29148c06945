"""Checks masks, keypoints and rotated boxes against their bounds, which are all that the other checks see.

Results often give a box beside each shape, and either may be wrong while the other is right.
"""

from collections.abc import Callable

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.geometry.keypoints import oks, point_count, sigmas_for
from polars_deteval.geometry.mask import mask_iou
from polars_deteval.geometry.rotated import rotated_iou
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables
from polars_deteval.validation.diagnosis.sample import Sample, spread
from polars_deteval.validation.diagnosis.significance import HIT, Evidence, compare

_OBJECTS = 120
_PAIRS = 2_000


def _oks(objects: pl.DataFrame, protocol: Protocol) -> pl.Expr:
    try:
        return oks("found", "keypoints", "area", sigmas=sigmas_for(protocol, point_count(objects)))
    except InputError:  # Scoring asks for the sigmas.
        return pl.lit(None, pl.Float64)


_OVERLAPS: dict[str, Callable[[pl.DataFrame, Protocol], pl.Expr]] = {
    "mask": lambda objects, protocol: mask_iou("found", "mask"),
    "keypoints": _oks,
    "corners": lambda objects, protocol: rotated_iou("found", "corners"),
}
"""For each column of shapes, their overlap with the shape `found`. No row has been validated yet, so
these are the expressions that give null for a broken one."""


def _column(sample: Sample) -> str | None:
    return next((name for name in geometry_of(sample.protocol).columns if name in _OVERLAPS), None)


def _shape_hits(sample: Sample, tables: Tables, column: str, pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs whose shapes can be compared, and whether those are a `hit`."""
    objects = tables.annotations.select(column, "area")[sample.objects["position"][pairs["object"]]]
    found = tables.detections[column][sample.detections["position"][pairs["row"]]]
    overlap = _OVERLAPS[column](objects, sample.protocol).fill_nan(None)
    rows = pairs.hstack(objects).with_columns(found=found)
    return rows.select(*pairs.columns, hit=overlap >= HIT).drop_nulls("hit")


def _mostly(rows: pl.DataFrame, holds: pl.Series) -> Evidence | None:
    """The one test, where a row is a win if the condition holds and otherwise a loss."""
    evidence = compare(rows, holds * HIT, ~holds * HIT)
    return evidence if evidence.is_significant() else None


def wrong_shapes(sample: Sample, tables: Tables) -> str | None:
    """A message if the shapes miss the objects that their bounds hit."""
    if (column := _column(sample)) is None:
        return None
    pairs = sample.of_one_class(sample.given_pairs.filter(pl.col("iou") >= HIT))
    pairs = pairs.sort("object", "iou", "row", descending=[False, True, False])
    pairs = spread(pairs.filter(pl.col("object").is_first_distinct()), _OBJECTS)
    if pairs.is_empty():
        return None
    pairs = _shape_hits(sample, tables, column, pairs)
    if (evidence := _mostly(sample.objects[pairs["object"]], ~pairs["hit"])) is None:
        return None
    return evidence.qualified(
        f"the detections' boxes meet the objects, but their {geometry_of(sample.protocol).plural} mostly "
        "don't; unless the model is that weak, check that those are in the original image's pixels, and not "
        "a crop's, with the truth's order of axes and of points, and its sign of angles"
    )


def wrong_bounds(sample: Sample, tables: Tables) -> str | None:
    """A message if the shapes hit, for a sample whose bounds agree no better than chance."""
    if (column := _column(sample)) is None:
        return None
    pairs = sample.expected_hits.select("row", "image").join(
        sample.objects.select("object", "image"), on="image", maintain_order="left_right"
    )
    if (pairs := sample.of_one_class(pairs).head(_PAIRS)).is_empty():
        return None
    rows = (
        _shape_hits(sample, tables, column, pairs)
        .group_by("row", "image")
        .agg(pl.col("hit").any(), weight=1.0)
    )
    if _mostly(rows, rows["hit"]) is None:
        return None
    return (
        f"the {geometry_of(sample.protocol).plural} meet the objects, but the boxes that came with them "
        "don't, which affects what goes by size or position; check --box-format and --truth-box-format"
    )
