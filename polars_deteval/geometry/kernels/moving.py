"""Moves and refills masks by their corners: the places where an odd number of the four pixels around are on.

Along each row of corners, an edge joins the first to the second, and so on. A column of pixels flips between
off and on wherever it crosses an edge.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry.kernels.arrays import Floats, Ints, blocks, ranges
from polars_deteval.geometry.kernels.rle import Encoded, as_masks, encode
from polars_deteval.geometry.kernels.runs import MaskRuns
from polars_deteval.geometry.parsing.masks import MAX_PIXELS, MAX_SIDE

_BYTES_AT_ONCE = 1 << 18
_MOST_FLIPS = 1 << 24
"""Of one block. A few bytes can stand for a mask that fills a huge image."""
_PLACE_BITS = 33


def _unpaired(*keys: Ints) -> list[Ints]:
    """The rows that occur an odd number of times, in order."""
    rows = pl.DataFrame({str(place): key for place, key in enumerate(keys)})
    odd = rows.group_by(rows.columns).len().filter(pl.col("len") % 2 == 1).drop("len").sort(rows.columns)
    return [column.to_numpy() for column in odd]


def corners_of(runs: MaskRuns) -> list[Ints]:
    """The mask, x and y of each corner, in that order."""
    mask = np.repeat(np.arange(len(runs.valid)), np.diff(runs.offsets))
    ends = runs.ends - runs.origins[mask]
    mask, places = np.tile(mask, 2), np.concatenate([ends - runs.on, ends])
    # The pixels before a place are some whole columns, and the top of the next one.
    height, top = runs.height[mask], np.zeros_like(mask)
    x, y = np.divmod(places, height)
    xs, ys = np.concatenate([x, x, x + 1, x + 1]), np.concatenate([height, y, y, top])
    return _unpaired(np.tile(mask, 4), xs, ys)


def _filled(mask: Ints, x: Ints, y: Ints, height: Ints, width: Ints) -> pl.Series:
    """The masks of these sizes that have these corners."""
    mask, y, x = _unpaired(mask, y, x)
    mask, y, lengths = mask[0::2], y[0::2], x[1::2] - x[0::2]
    if lengths.sum() > _MOST_FLIPS:
        raise InputError(f"the masks are too long to move: they pass the limit of {_MOST_FLIPS:,} runs")
    flips = ranges(x[0::2], lengths) * np.repeat(height[mask], lengths)
    (flips,) = _unpaired(flips + np.repeat((mask << _PLACE_BITS) + y, lengths))
    places = flips & ((1 << _PLACE_BITS) - 1)
    counts = encode(flips[0::2] >> _PLACE_BITS, places[0::2], places[1::2], height * width)
    return as_masks(counts, height, width)


def moved(masks: pl.Series, move: Sequence[pl.Series], sizes: pl.DataFrame, *, swaps_axes: bool) -> pl.Series:
    """The masks under the `numbers` of a `Move`, in images of that `height` and `width`; null if unknown."""
    encoded = Encoded(masks)
    numbers: Floats = np.array(
        [column.to_numpy() for column in (*move, sizes["height"], sizes["width"])], float
    )
    sides = numbers[4:]
    known = np.isfinite(numbers).all(axis=0) & (sides.min(axis=0, initial=MAX_SIDE) >= 1)
    known &= (sides.max(axis=0, initial=1) <= MAX_SIDE) & (sides.prod(axis=0) <= MAX_PIXELS)
    numbers = np.where(known, numbers, 1.0)

    def of_block(block: slice) -> pl.Series:
        runs = encoded.decode(block)
        mask, x, y = corners_of(runs)
        x, y = (y, x) if swaps_axes else (x, y)
        across, down, right, below, height, width = numbers[:, block]
        x = np.rint(x * across[mask] + right[mask]).clip(0, width[mask]).astype(np.int64)
        y = np.rint(y * down[mask] + below[mask]).clip(0, height[mask]).astype(np.int64)
        filled = _filled(mask, x, y, height.astype(np.int64), width.astype(np.int64))
        return pl.select(pl.when(pl.Series(runs.valid & known[block])).then(filled)).to_series()

    return pl.concat(map(of_block, blocks(encoded.lengths, _BYTES_AT_ONCE))) if len(masks) else masks


def inverted(masks: pl.Series) -> pl.Series:
    runs = Encoded(masks).decode()
    mask, x, y = corners_of(runs)
    each, zero = np.arange(len(masks)), np.zeros(len(masks), np.int64)
    # The image's own corners are added.
    x = np.concatenate([x, zero, zero, runs.width, runs.width])
    y = np.concatenate([y, zero, runs.height, zero, runs.height])
    return _filled(np.append(mask, np.tile(each, 4)), x, y, runs.height, runs.width)


def without_holes(masks: pl.Series) -> pl.Series:
    """The masks with only those rings of corners that have on pixels just inside their first corner."""
    runs = Encoded(masks).decode()
    mask, x, y = corners_of(runs)
    each, by_row = np.arange(len(mask)), np.lexsort((x, y, mask))
    beside = np.empty_like(each)
    beside[by_row] = by_row[each ^ 1]
    # Pointer doubling: each round looks twice as far along a ring for its first corner.
    ahead, first = beside[each ^ 1], each & ~1
    for _ in range(len(each).bit_length()):
        first, ahead = np.minimum(first, first[ahead]), ahead[ahead]
    place = (runs.origins[mask] + x * runs.height[mask] + y)[first]
    run = np.searchsorted(runs.ends, place, "right").clip(max=len(runs.ends) - 1)
    outer = runs.ends[run] - runs.on[run] <= place
    return _filled(mask[outer], x[outer], y[outer], runs.height, runs.width)
