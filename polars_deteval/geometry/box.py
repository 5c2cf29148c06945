"""Box arithmetic, in the reference evaluators' order of operations, so that results agree to the bit."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.support.expressions import divide

Box = str | pl.Expr | Sequence[str | pl.Expr]
"""Four columns (left, top, width, height), or one list column that holds those four."""


def _sides(box: Box) -> list[pl.Expr]:
    if isinstance(box, str | pl.Expr):
        listed = (pl.col(box) if isinstance(box, str) else box).cast(pl.Array(pl.Float64, 4))
        return [listed.arr.get(i) for i in range(4)]
    if len(box) != 4:
        raise InputError(f"a box has {len(box)} columns; give left, top, width and height")
    return [(pl.col(side) if isinstance(side, str) else side).cast(pl.Float64) for side in box]


def iou(a: Box, b: Box, *, crowd: bool | str | pl.Expr = False, inclusive: bool = False) -> pl.Expr:
    """Intersection over union of two boxes, each given as left, top, width and height.

    Where `crowd` is true, `b` is a crowd and the intersection is divided by the area of `a` alone.
    `inclusive` counts corners as pixels, as PASCAL VOC does: every width and height gets +1.
    Boxes that share no area give 0; a box with a null, NaN or infinite number gives null.

    >>> pairs = pl.DataFrame({"a": [[0, 0, 10, 10]], "b": [[2, 0, 10, 10]]})
    >>> pairs.select(iou("a", "b")).item()
    0.6666666666666666
    """
    first, second = _sides(a), _sides(b)
    finite = pl.all_horizontal(side.is_finite() for side in first + second)
    is_crowd = (
        pl.col(crowd) if isinstance(crowd, str) else crowd if isinstance(crowd, pl.Expr) else pl.lit(crowd)
    )
    return pl.when(finite).then(overlap(first, second, is_crowd.cast(pl.Boolean), inclusive)).alias("iou")


def overlap(a: Sequence[pl.Expr], b: Sequence[pl.Expr], crowd: pl.Expr, inclusive: bool) -> pl.Expr:
    """`iou` for Float64 sides that are known to be finite."""

    def length(extent: pl.Expr) -> pl.Expr:
        return extent + 1.0 if inclusive else extent

    def shared(axis: int) -> pl.Expr:
        end = pl.min_horizontal(a[axis] + a[axis + 2], b[axis] + b[axis + 2])
        return length(end - pl.max_horizontal(a[axis], b[axis])).clip(lower_bound=0.0)

    intersection = shared(0) * shared(1)
    area_a, area_b = length(a[2]) * length(a[3]), length(b[2]) * length(b[3])
    union = pl.when(crowd).then(area_a).otherwise(area_a + area_b - intersection)
    return divide(intersection, union).fill_nan(0.0)
