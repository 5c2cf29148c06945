"""Outlines to draw or to write: the rings around a mask, polygons cut to an image, and corners in order."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from math import dist

import numpy as np
import polars as pl

from polars_deteval.geometry.base import Position
from polars_deteval.geometry.kernels.arrays import as_matrix, blocks
from polars_deteval.geometry.kernels.moving import corners_of
from polars_deteval.geometry.kernels.rle import Encoded
from polars_deteval.geometry.kernels.runs import MaskRuns
from polars_deteval.geometry.parsing.lists import NUMBERS

_BYTES_AT_ONCE = 1 << 16
_MOST_RUNS_DRAWN = 20_000
"""A mask with more is drawn as its bounds: its outline would take megabytes of a page."""


def _rings(runs: MaskRuns) -> list[list[list[Position]]]:
    """For each mask, the edges of its pixels, as closed lines. Holes have rings of their own."""
    mask, x, y = corners_of(runs)
    corners = list(zip(x.tolist(), y.tolist(), strict=True))
    firsts = np.searchsorted(mask, np.arange(len(runs.valid) + 1))
    return [_joined(corners[first:end]) for first, end in pairwise(firsts)]


def _joined(corners: list[Position]) -> list[list[Position]]:
    """Along each row and each column, an edge joins the first corner to the second, and so on."""
    partners: dict[Position, list[Position]] = defaultdict(list)
    for ordered in (corners, sorted(corners, key=lambda corner: corner[::-1])):
        for one, other in zip(ordered[0::2], ordered[1::2], strict=True):
            partners[one].append(other)
            partners[other].append(one)
    rings = []
    for corner in corners:
        ring: list[Position] = []
        while corner in partners:
            ring.append(corner)
            corner = partners.pop(corner)[len(ring) % 2]
        if ring:
            rings.append(ring)
    return rings


def to_draw(mask: pl.Series) -> list[list[Position]]:
    """The rings of a single mask."""
    runs = Encoded(mask).decode()
    if len(runs.on) <= _MOST_RUNS_DRAWN:
        return _rings(runs)[0]
    left, top, right, bottom = (float(side[0]) for side in runs.bounds())
    return [[(left, top), (right, top), (right, bottom), (left, bottom)]]


def traced(masks: pl.Series) -> pl.Series:
    """For each mask, one polygon along the edges of its pixels, as x, y, x, y, ... Filled, it is the mask."""
    encoded = Encoded(masks)
    parts = (_rings(encoded.decode(block)) for block in blocks(encoded.lengths, _BYTES_AT_ONCE))
    rings = (_as_one(own) for part in parts for own in part)
    return pl.Series([[float(number) for point in ring for number in point] for ring in rings], dtype=NUMBERS)


def _as_one(rings: Sequence[list[Position]]) -> list[Position]:
    """Parts and holes, each reached from the one before by a line that is walked both ways."""
    if len(rings) < 2:
        return rings[0] if rings else []
    outward: list[Position] = []
    homeward, ring = [], rings[0]
    for following in rings[1:]:
        leave = _nearest(ring, following[0])
        enter = _nearest(following, ring[leave])
        outward += ring[: leave + 1]
        homeward.append([*ring[leave:], ring[0]])
        ring = following[enter:] + following[:enter]
    return [*outward, *ring, ring[0], *(point for rest in reversed(homeward) for point in rest)]


def _nearest(ring: list[Position], point: Position) -> int:
    return min(range(len(ring)), key=lambda place: dist(ring[place], point))


def clipped(outlines: pl.Series, sizes: pl.DataFrame) -> pl.Series:
    """What lies of each row's polygons in an image of its `width` and `height`."""
    rows = zip(outlines.to_list(), sizes["width", "height"].rows(), strict=True)
    inside = ([_clipped(polygon or [], size) for polygon in polygons] for polygons, size in rows)
    return pl.Series(
        [[one for one in polygons if len(one) >= 6] for polygons in inside], dtype=outlines.dtype
    )


def _clipped(polygon: list[float], size: Position) -> list[float]:
    """Sutherland and Hodgman's method: one edge of the image after another cuts the polygon."""
    points = np.reshape(polygon, (-1, 2))
    for axis, edge, inward in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
        depths, kept = (points[:, axis] - edge) * inward, []
        for at, point in enumerate(points):
            if depths[at - 1] * depths[at] < 0:
                kept.append(point + (points[at - 1] - point) * depths[at] / (depths[at] - depths[at - 1]))
                kept[-1][axis] = edge
            if depths[at] >= 0:
                kept.append(point)
        points = np.reshape(kept, (-1, 2))
    return list(map(float, points.ravel()))


def in_order(corners: pl.Series) -> pl.Series:
    """Each quadrilateral's corners clockwise on screen, from the same first one."""
    points = as_matrix(corners, 8).reshape(-1, 4, 2)
    offsets = points - points.mean(axis=1, keepdims=True)
    angles = np.arctan2(offsets[..., 1], offsets[..., 0])
    order = np.argsort((angles - angles[:, :1]) % (2 * np.pi), axis=1, kind="stable")
    return pl.Series(np.take_along_axis(points, order[..., None], axis=1).reshape(-1, 8)).arr.to_list()
