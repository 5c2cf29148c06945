"""Object keypoint similarity (OKS), as pycocotools computes it."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from polars_deteval.geometry.kernels.arrays import (
    Floats,
    as_matrix,
    blocks,
    items_of,
    lengths_of,
    offsets_of,
)
from polars_deteval.geometry.kernels.pairing import Block, Bounds, Found, pairs_by_block, touching
from polars_deteval.support.threads import in_threads
from polars_deteval.tables import BOX

_POINTS_AT_ONCE = 1 << 16
_FARTHEST = 1e100


def points_of(keypoints: pl.Series, count: int) -> Floats:
    """An x, a y and a visibility for each of `count` points of each row."""
    return as_matrix(keypoints, 3 * count).reshape(len(keypoints), count, 3)


def variances(area: Floats, sigmas: Sequence[float]) -> Floats:
    """Twice the variance of each point of each object, by which a squared distance is divided."""
    return np.outer(2 * (area + np.spacing(1)), (2 * np.array(sigmas)) ** 2)


def similarity(found: Floats, truth: Floats, area: Floats, box: Floats, sigmas: Sequence[float]) -> Floats:
    """The OKS of each two rows: the mean of exp(-d² / (2 * area * (2 * sigma)²)) over the labelled points.

    If no point is labelled, all count, and d is the distance to the object's box, tripled about its centre.
    """
    dx, dy = found[..., 0] - truth[..., 0], found[..., 1] - truth[..., 1]
    counted = truth[..., 2] > 0
    bare = np.flatnonzero(~counted.any(axis=1))
    counted[bare] = True
    for axis, distance in enumerate((dx, dy)):
        start, size, place = box[bare, axis, None], box[bare, axis + 2, None], found[bare, :, axis]
        distance[bare] = (start - size - place).clip(min=0) + (place - (start + size * 2)).clip(min=0)
    errors = (dx**2 + dy**2) / (2 * np.array(sigmas)) ** 2 / (area[:, None] + np.spacing(1)) / 2
    each = np.exp(-errors, out=np.zeros_like(errors), where=counted)
    oks: Floats = each.sum(axis=1) / counted.sum(axis=1)
    return oks


def find_pairs(
    detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, sigmas: Sequence[float]
) -> pl.DataFrame:
    found, truth = (points_of(rows["keypoints"], len(sigmas)) for rows in (detections, objects))
    area, box = objects["area"].to_numpy(), objects.select(BOX).to_numpy()

    def find(mine: Block, theirs: Block) -> Iterator[Found]:
        a, b, b_area, b_box = found[mine.rows], truth[theirs.rows], area[theirs.rows], box[theirs.rows]
        x, y = np.ascontiguousarray(a[..., :2].T)  # NumPy is far quicker along the longer axis.
        reach = _reach(b, b_area, b_box, sigmas, min_iou)
        for near_a, near_b in touching(mine.cell, Bounds.around(x, y), theirs.cell, reach):
            for part in blocks(np.full(len(near_a), len(sigmas)), _POINTS_AT_ONCE):
                i, j = near_a[part], near_b[part]
                oks = similarity(a[i], b[j], b_area[j], b_box[j], sigmas)
                reached = oks >= min_iou
                yield i[reached], j[reached], oks[reached]

    return pairs_by_block(detections, objects, find, (len(sigmas), len(sigmas)), 2 * _POINTS_AT_ONCE)


def _reach(truth: Floats, area: Floats, box: Floats, sigmas: Sequence[float], min_oks: float) -> Bounds:
    """Where a detection must have a point: a mean reaches `min_oks` only if one of its terms does."""
    radius = np.sqrt(variances(area, [max(sigmas)])[:, 0] * (1e-6 - np.log(min_oks)))
    labelled = truth[..., 2] > 0
    lows, highs = [], []
    for axis in (0, 1):
        start, size, places = box[:, axis], box[:, axis + 2], truth[..., axis]
        low = places.min(axis=1, where=labelled, initial=np.inf)
        high = places.max(axis=1, where=labelled, initial=-np.inf)
        lows.append(np.where(low <= high, low, start - size) - radius)
        highs.append(np.where(low <= high, high, start + size * 2) + radius)
    return Bounds(*lows, *highs)


def measure(keypoints: pl.Series, count: int, *, only_labelled: bool) -> pl.DataFrame:
    """The `x`, `y`, `w` and `h` of each row's extent, and how many points it has `labelled`.

    A row that is not `count` points, or has no finite point to go by, gets zeros.
    """
    points, sides = points_of(keypoints, count), np.empty((4, len(keypoints)))
    labelled = np.empty(len(keypoints), np.int64)

    def measure_block(block: slice) -> None:
        x, y, visibility = np.ascontiguousarray(points[block].T)
        labelled[block] = (visibility > 0).sum(axis=0)
        if only_labelled:
            x, y = np.where(visibility > 0, x, np.nan), np.where(visibility > 0, y, np.nan)
        sides[:, block] = [extreme.reduce(axis) for extreme in (np.fmin, np.fmax) for axis in (x, y)]

    in_threads(measure_block, blocks(np.full(len(points), count), _POINTS_AT_ONCE))
    sides[:, ~(np.abs(sides) <= _FARTHEST).all(axis=0)] = 0
    return Bounds(*sides).to_frame().with_columns(labelled=pl.Series(labelled))


def are_finite(keypoints: pl.Series) -> pl.Series:
    """Whether each row holds nothing but finite numbers."""
    numbers = items_of(keypoints).to_numpy()
    finite = np.ones(len(keypoints), bool)
    if len(numbers) and not -_FARTHEST <= numbers.min() <= numbers.max() <= _FARTHEST:
        wrong = np.flatnonzero(~(np.abs(numbers) <= _FARTHEST))
        finite[np.searchsorted(offsets_of(lengths_of(keypoints)), wrong, "right") - 1] = False
    return pl.Series(finite)


def oks_by_row(rows: pl.DataFrame, sigmas: Sequence[float]) -> pl.Series:
    """The OKS of the keypoints `a` and `b`, given the `area` and the box of `b`; null if undefined."""
    a, b = points_of(rows["a"], len(sigmas)), points_of(rows["b"], len(sigmas))
    area = rows["area"].to_numpy()
    with np.errstate(all="ignore"):
        oks = similarity(a, b, area, rows.select(BOX).to_numpy(), sigmas)
    defined = np.isfinite(a[..., :2]).all(axis=(1, 2)) & np.isfinite(b).all(axis=(1, 2))
    return pl.Series(np.where(defined & np.isfinite(area) & (area >= 0), oks, np.nan), nan_to_null=True)
