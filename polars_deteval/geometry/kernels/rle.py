"""COCO's run-length encoding, read and written for many masks at once.

MaskRuns go down each column, left to right, off and on in turn, starting with off. In the text, each run from
the fourth on is stored less the run two before it, in groups of 5 bits, lowest first. A group's character is
48 plus its bits, plus 32 if another group follows.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.geometry.kernels.arrays import (
    Flags,
    Ints,
    as_matrix,
    items_of,
    lengths_of,
    offsets_of,
    ranges,
)
from polars_deteval.geometry.kernels.runs import MaskRuns
from polars_deteval.geometry.parsing.masks import MASK, MAX_PIXELS, MAX_SIDE

Bytes = NDArray[np.uint8]

_MOST_GROUPS = 7
"""Enough for the difference of any two runs."""


class Encoded:
    """A column of masks, to be decoded a few at a time."""

    def __init__(self, masks: pl.Series) -> None:
        height, width = as_matrix(masks.struct.field("size").cast(pl.List(pl.Int64)), 2).T
        counts = masks.struct.field("counts")
        self._text = (
            compress_lists(counts) if counts.dtype.is_nested() else counts.cast(pl.String)
        ).fill_null("0")
        if (self._text == "").any():
            self._text = self._text.replace("", "0")
        self.lengths: Ints = self._text.str.len_bytes().to_numpy().astype(np.int64) + 1
        """The bytes of each mask's text, with a spare one."""
        # A side that is missing is NaN, which fails each of these.
        self._sized = (np.minimum(height, width) >= 1) & (np.maximum(height, width) <= MAX_SIDE)
        self._sized &= height * width <= MAX_PIXELS
        self._height, self._width = (
            np.where(self._sized, side, 1).astype(np.int64) for side in (height, width)
        )

    def decode(self, rows: slice | Ints = slice(None)) -> MaskRuns:
        """The runs of some rows. A mask that is missing or corrupt is not `valid`, and is empty."""
        height, width, lengths = self._height[rows], self._width[rows], self.lengths[rows]
        if not len(lengths):
            return MaskRuns(
                lengths, lengths, offsets_of(lengths), height, width, self._sized[rows], np.zeros(0)
            )
        # A spare 0 follows each mask. It stands for the last on run of those that end with an off run.
        text = self._text[rows].str.join("0").cast(pl.Binary).item()
        groups, ends = np.zeros(len(text) + 1, np.uint8), np.cumsum(lengths)
        np.subtract(np.frombuffer(text, np.uint8), np.uint8(48), out=groups[:-1])
        corrupt = _clear_corrupt(groups, ends)
        off, on, offsets = _run_lengths(groups, ends)

        first, valid = offsets[:-1], self._sized[rows] & ~corrupt
        # Read without its sign, a negative run is too long.
        for runs in (off.view(np.uint64), on.view(np.uint64)):
            if runs.max() > MAX_PIXELS:
                valid &= np.maximum.reduceat(runs, first) <= MAX_PIXELS
        area = np.add.reduceat(on, first)
        valid &= np.add.reduceat(off, first) + area == height * width
        if not valid.all():
            unusable = ranges(first[~valid], np.diff(offsets)[~valid])
            off[unusable] = on[unusable] = 0
        return MaskRuns(off, on, offsets, height, width, valid, np.where(valid, area, 0.0))


def _clear_corrupt(groups: Bytes, ends: Ints) -> Flags:
    """Whether each mask has a foreign character, an overlong number or an unfinished one. Those become 0."""
    more = groups >= 32
    # Whether 2 groups in a row all call for more; then 4; then as many as a whole number may have.
    overlong = more
    for step in (1, 2, _MOST_GROUPS - 4):
        overlong = overlong[:-step] & overlong[step:]
    corrupt = more[ends - 2]
    if corrupt.any() or overlong.any() or groups.max() >= 64:
        for wrong in (groups >= 64, overlong):
            corrupt[np.searchsorted(ends, np.flatnonzero(wrong), "right")] = True
        groups[np.repeat(corrupt, np.diff(ends, prepend=0))] = 0
    return corrupt


def _run_lengths(groups: Bytes, ends: Ints) -> tuple[Ints, Ints, Ints]:
    """The off runs, the on run after each, and where each mask's runs start."""
    is_last = groups < 32
    inner = np.flatnonzero(~is_last)
    inner_counts = np.diff(np.searchsorted(inner, ends), prepend=0)
    counts = np.diff(ends, prepend=0) - inner_counts
    unneeded = (counts & 1).astype(bool)
    is_last[ends[unneeded] - 1] = False

    # A number's last group is its highest, and has its sign. Most numbers have no other.
    last_groups = pl.Series(groups).filter(pl.Series(is_last)).to_numpy()  # five times as quick as NumPy
    highest = ((last_groups ^ 16) - np.uint8(16)).view(np.int8)
    # Off and on get a row each, as NumPy's running totals are four times as quick without gaps.
    pairs, numbers = highest.view("<i2"), np.empty((2, len(highest) // 2), np.int64)
    numbers[0], numbers[1] = pairs.astype(np.int8), pairs >> 8
    number_of = inner - np.arange(len(inner)) - np.repeat(offsets_of(unneeded)[:-1], inner_counts)
    tops = np.flatnonzero(groups[inner + 1] < 32)
    long = number_of[tops]
    whole = _with_lower_groups(highest[long], groups, inner[tops], np.diff(tops, prepend=-1))
    numbers.ravel()[(long & 1) * numbers.shape[1] + (long >> 1)] = whole

    offsets = offsets_of(counts >> 1)
    first = offsets[:-1]
    off, on = numbers
    second = first[np.diff(offsets) > 1] + 1
    off[second] -= off[second - 1]  # The second off run is stored whole, like the first.
    off, on = _running_totals(off, first), _running_totals(on, first)
    on[offsets[1:][~unneeded] - 1] = 0
    return off, on, offsets


def _with_lower_groups(highest: NDArray[np.int8], groups: Bytes, places: Ints, counts: Ints) -> Ints:
    """The numbers that have `counts` groups below their `highest`, from `places` backwards."""
    numbers: Ints = highest.astype(np.int64) * 32 + (groups[places] & 31)
    longer, taken = np.flatnonzero(counts > 1), 1
    while len(longer):
        numbers[longer] = numbers[longer] * 32 + (groups[places[longer] - taken] & 31)
        taken += 1
        longer = longer[np.flatnonzero(counts[longer] > taken)]
    return numbers


def _running_totals(steps: Ints, first: Ints) -> Ints:
    """Cumulative sums that start again at each of `first`. `steps` is changed."""
    steps[first[1:]] -= np.add.reduceat(steps, first)[:-1]
    return np.cumsum(steps)  # In place, it would keep other threads waiting.


def compress(runs: Ints, lengths: Ints) -> pl.Series:
    """The text of each mask, from its runs laid end to end."""
    first = offsets_of(lengths)
    numbers = runs.copy()
    numbers[2:] -= runs[:-2]
    whole = ranges(first[:-1], lengths.clip(max=3))
    numbers[whole] = runs[whole]

    sizes = np.ones(len(numbers), np.int64)
    longer = np.flatnonzero((numbers < -16) | (numbers > 15))
    magnitudes = np.where(numbers[longer] < 0, ~numbers[longer], numbers[longer])
    sizes[longer] += np.searchsorted(16 << 5 * np.arange(12), magnitudes, "right")
    places = offsets_of(sizes)
    characters = np.empty(places[-1], np.uint8)
    characters[places[:-1]] = (numbers & 31) + 48
    group = 1
    while len(longer):
        characters[places[longer] + group - 1] += 32
        characters[places[longer] + group] = (numbers[longer] >> 5 * group & 31) + 48
        group += 1
        longer = longer[sizes[longer] > group]
    joined = np.insert(characters, places[first[1:-1]], ord(" ")).tobytes().decode()
    return pl.Series(joined.split(" ")[: len(lengths)], dtype=pl.String)


def compress_lists(counts: pl.Series) -> pl.Series:
    """The text of masks whose runs are lists of numbers. What is no length stays corrupt."""
    counts = counts.cast(pl.List(pl.Float64), strict=False)
    runs = items_of(counts).to_numpy()
    is_length = (runs >= 0) & (runs <= MAX_PIXELS) & (runs == np.floor(runs))
    return compress(np.where(is_length, runs, -1).astype(np.int64), lengths_of(counts))


def encode(mask_of: Ints, starts: Ints, ends: Ints, pixels: Ints) -> pl.Series:
    """The text of masks of so many `pixels`, from their on runs, which are in order and don't touch."""
    counts = np.bincount(mask_of, minlength=len(pixels))
    # Each mask's runs end at its on runs' starts and ends, and the last one at its last pixel.
    lengths = 2 * counts + 1
    offsets = offsets_of(lengths)
    edges = np.empty(offsets[-1], np.int64)
    places = 2 * np.arange(len(starts)) + mask_of
    edges[places], edges[places + 1], edges[offsets[1:] - 1] = starts, ends, pixels
    runs = np.diff(edges, prepend=0)
    runs[offsets[:-1]] = edges[offsets[:-1]]
    ends_on = runs[offsets[1:] - 1] == 0
    return compress(np.delete(runs, offsets[1:][ends_on] - 1), lengths - ends_on)


def as_masks(counts: pl.Series, height: Ints, width: Ints) -> pl.Series:
    size = pl.Series(np.column_stack([height, width])).arr.to_list()
    return pl.DataFrame({"size": size, "counts": counts}).to_struct("mask").cast(MASK)
