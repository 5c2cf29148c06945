"""Checks masks, keypoints and rotated boxes against their bounds, which are all that the other checks see.

Results often give a box beside each shape, and either may be wrong while the other is right.
"""

import polars as pl

from polars_deteval.validation.diagnosis.sample import Sample, spread
from polars_deteval.validation.diagnosis.significance import HIT, Evidence, compare

_OBJECTS = 120
_PAIRS = 2_000


def _shape_hits(sample: Sample, pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs whose shapes can be compared, and whether those are a `hit`."""
    return pairs.with_columns(hit=sample.overlap_of_shapes(pairs).fill_nan(None) >= HIT).drop_nulls("hit")


def _mostly(rows: pl.DataFrame, holds: pl.Series) -> Evidence | None:
    """The one test, where a row is a win if the condition holds and otherwise a loss."""
    evidence = compare(rows, holds * HIT, ~holds * HIT)
    return evidence if evidence.is_significant() else None


def wrong_shapes(sample: Sample) -> str | None:
    """A message if the shapes miss the objects that their bounds hit."""
    if sample.finer is None:
        return None
    pairs = sample.of_one_class(sample.given_pairs.filter(pl.col("iou") >= HIT))
    pairs = pairs.sort("object", "iou", "row", descending=[False, True, False])
    pairs = spread(pairs.filter(pl.col("object").is_first_distinct()), _OBJECTS)
    if pairs.is_empty():
        return None
    pairs = _shape_hits(sample, pairs)
    if (evidence := _mostly(sample.objects[pairs["object"]], ~pairs["hit"])) is None:
        return None
    return evidence.qualified(
        f"the detections' boxes meet the objects, but their {sample.finer.plural} mostly "
        "don't; unless the model is that weak, check that those are in the original image's pixels, and not "
        "a crop's, with the truth's order of axes and of points, and its sign of angles"
    )


def wrong_bounds(sample: Sample) -> str | None:
    """A message if the shapes hit, for a sample whose bounds agree no better than chance."""
    if sample.finer is None:
        return None
    pairs = sample.expected_hits.select("row", "image").join(
        sample.objects.select("object", "image"), on="image", maintain_order="left_right"
    )
    if (pairs := sample.of_one_class(pairs).head(_PAIRS)).is_empty():
        return None
    rows = _shape_hits(sample, pairs).group_by("row", "image").agg(pl.col("hit").any(), weight=1.0)
    if _mostly(rows, rows["hit"]) is None:
        return None
    return (
        f"the {sample.finer.plural} meet the objects, but the boxes that came with them "
        "don't, which affects what goes by size or position; check --box-format and --truth-box-format"
    )
