"""Boundary IoU (Cheng et al., 2021), which compares masks by a band inside their edges.

A mask's boundary is the mask less its erosion by a square. Erosion is done on the runs, with no picture.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import kernels
from polars_deteval.geometry.mask import MaskIoU
from polars_deteval.protocols import Protocol
from polars_deteval.support.threads import in_threads

if TYPE_CHECKING:
    from polars_deteval.geometry.kernels.arrays import Floats, Ints
    from polars_deteval.geometry.kernels.rle import Encoded
    from polars_deteval.geometry.kernels.runs import MaskRuns

_SHARE_OF_DIAGONAL = 0.02
"""The width of the band, relative to the image's diagonal."""
_BYTES_AT_ONCE = 1 << 18
_PLACE_BITS = 40
"""A position has its mask's number above these bits, so that no shift moves a run into another mask."""
_MOST_COLUMNS = 1 << 24
"""That the runs of one block may cross. A few bytes can stand for a mask that fills a huge image."""


class BoundaryIoU(MaskIoU):
    """The lesser of two masks' IoU and their boundaries' IoU. A crowd is compared as a mask alone."""

    name = "boundary"
    measure = "boundary IoU"

    def find_pairs(
        self, detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, protocol: Protocol
    ) -> pl.DataFrame:
        pairs = super().find_pairs(detections, objects, min_iou, protocol)
        is_crowd = pl.col("object").is_in(objects.filter("iscrowd")["object"].implode())
        ordinary = (
            pairs.remove(is_crowd)
            .join(detections.select("row", found="mask"), on="row", maintain_order="left")
            .join(objects.select("object", truth="mask"), on="object", maintain_order="left")
        )
        if ordinary.is_empty():
            return pairs
        lesser = pl.min_horizontal("iou", pl.Series(_boundary_iou(ordinary)))
        reached = ordinary.select("row", "object", iou=lesser).filter(pl.col("iou") >= min_iou)
        return pl.concat([reached, pairs.filter(is_crowd)])


def _boundary_iou(pairs: pl.DataFrame) -> Floats:
    """That of the masks `found` and `truth`, which are numbered by `row` and `object`."""
    import numpy as np

    found, truth = kernels.rle.Encoded(pairs["found"]), kernels.rle.Encoded(pairs["truth"])
    rows, objects = pairs["row"].to_numpy(), pairs["object"].to_numpy()

    def boundaries(masks: Encoded, numbers: Ints, block: slice) -> tuple[MaskRuns, Ints]:
        """Those of a block's distinct masks, and each pair's place among them."""
        _, first, places = np.unique(numbers[block], return_index=True, return_inverse=True)
        return _boundaries(masks.decode(first + block.start)), places

    def of_block(block: slice) -> Floats:
        (a, i), (b, j) = boundaries(found, rows, block), boundaries(truth, objects, block)
        shared = a.intersect(b, i, j)
        return shared / (a.area[i] + b.area[j] - shared)

    blocks = kernels.arrays.blocks(found.lengths + truth.lengths, _BYTES_AT_ONCE)
    return np.concatenate(in_threads(of_block, blocks))


def _boundaries(masks: MaskRuns) -> MaskRuns:
    """Each mask less its erosion."""
    import numpy as np

    number = np.repeat(np.arange(len(masks.area)), np.diff(masks.offsets))
    ends = masks.ends - masks.origins[number] + (number << _PLACE_BITS)
    starts = ends - masks.on
    reach = np.round(_SHARE_OF_DIAGONAL * np.sqrt(masks.height**2 + masks.width**2)).astype(np.int64)
    inner = _eroded(starts[masks.on > 0], ends[masks.on > 0], masks.height, reach.clip(min=1))

    # The erosion lies inside the mask, so the edges of both, in order, switch the boundary on and off.
    edges = np.concatenate([np.column_stack(runs).ravel() for runs in ((starts, ends), inner)])
    edges.sort(kind="stable")
    firsts = np.searchsorted(edges, np.arange(len(masks.area) + 1) << _PLACE_BITS)
    lengths = np.diff(edges, prepend=0)
    lengths[firsts[:-1]] = edges[firsts[:-1]] & ((1 << _PLACE_BITS) - 1)
    off, on, offsets = lengths[0::2], lengths[1::2], firsts // 2
    return replace(masks, off=off, on=on, offsets=offsets, area=np.add.reduceat(on, offsets[:-1]) * 1.0)


def _eroded(starts: Ints, ends: Ints, height: Ints, reach: Ints) -> tuple[Ints, Ints]:
    """The runs of the pixels around which a square is on, to each mask's `reach` on every side."""
    import numpy as np

    # Down the image, each column's runs lose `reach` at both ends.
    starts, ends = _by_column(starts, ends, height)
    margin = reach[starts >> _PLACE_BITS]
    kept = np.flatnonzero(ends - starts > 2 * margin)
    starts, ends = (starts + margin)[kept], (ends - margin)[kept]

    # Across it, a pixel stays if `span` columns up to it have it. Each round doubles that, up to the square.
    side, span = 2 * reach + 1, 1
    while span < side.max():
        shift = ((side - span).clip(0, span) * height)[starts >> _PLACE_BITS]
        starts, ends = (np.sort(np.append(edges, edges + shift), kind="stable") for edges in (starts, ends))
        # With both sorted, two runs overlap wherever a start comes before the end before it.
        shared = np.flatnonzero(starts[1:] < ends[:-1])
        starts, ends, span = starts[shared + 1], ends[shared], span * 2
    to_centre = (reach * height)[starts >> _PLACE_BITS]
    return starts - to_centre, ends - to_centre


def _by_column(starts: Ints, ends: Ints, height: Ints) -> tuple[Ints, Ints]:
    """The same pixels, as runs that are joined where they touch and cut at the foot of each column."""
    import numpy as np

    touching = np.flatnonzero(starts[1:] == ends[:-1])
    starts, ends = np.delete(starts, touching + 1), np.delete(ends, touching)
    tall = height[starts >> _PLACE_BITS]
    column_top = starts - (starts & ((1 << _PLACE_BITS) - 1)) % tall
    if (ends - column_top <= tall).all():
        return starts, ends
    counts = (ends - 1 - column_top) // tall + 1
    if counts.sum() - len(counts) > _MOST_COLUMNS:
        raise InputError(
            f"too many masks span huge images: their boundaries would pass the limit of {_MOST_COLUMNS:,} "
            "columns at once",
            "check the masks' sizes",
        )
    run = np.repeat(np.arange(len(counts)), counts)
    tops = column_top[run] + kernels.arrays.ranges(np.zeros_like(counts), counts) * tall[run]
    return np.maximum(starts[run], tops), np.minimum(ends[run], tops + tall[run])
