"""Areas, bounds and overlaps of masks, computed on their runs. No picture is ever made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_deteval.geometry.kernels.arrays import Flags, Floats, Ints, blocks, offsets_of, ranges
from polars_deteval.geometry.kernels.pairing import Bounds

_RUNS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class MaskRuns:
    """Several masks, laid end to end. Each has at least one off run, with an on run after each."""

    off: Ints
    on: Ints
    offsets: Ints
    """Where each mask's runs start, and where the last one's end."""
    height: Ints
    width: Ints
    valid: Flags
    area: Floats

    @cached_property
    def ends(self) -> Ints:
        """Where each on run ends, counting the pixels of all earlier masks."""
        return np.cumsum(self.off + self.on)

    @cached_property
    def origins(self) -> Ints:
        """The pixels before each mask."""
        first = self.offsets[:-1]
        return self.ends[first] - self.on[first] - self.off[first]

    @cached_property
    def _running_area(self) -> tuple[Floats, Floats]:
        """Both ends of each on run, and how many pixels are on before each."""
        edges, before = np.empty((2, 2 * len(self.on)))
        edges[0::2], edges[1::2] = self.ends - self.on, self.ends
        before[1::2] = totals = np.cumsum(self.on)
        before[0::2] = totals - self.on
        return edges, before

    def bounds(self) -> Bounds:
        """The tight box around each mask, in whole pixels. An empty mask's is all 0."""
        first, lengths = self.offsets[:-1], np.diff(self.offsets)
        # A place within a mask fits in 32 bits, so the higher ones cancel. Narrow arrays, changed in place,
        # stay in the processor's cache.
        on, top = self.on.astype(np.uint32), self.ends.astype(np.uint32)
        top -= on
        top -= np.repeat(self.origins.astype(np.uint32), lengths)
        height = np.repeat(self.height.astype(np.uint32), lengths)
        column = top // height
        top -= column * height
        bottom = top + on
        wraps, empty = np.flatnonzero(bottom > height), np.flatnonzero(on == 0)
        further = (bottom[wraps] - 1) // height[wraps]
        top[wraps], bottom[wraps] = 0, height[wraps]
        column[empty] = top[empty] = np.iinfo(np.uint32).max
        left = np.minimum.reduceat(column, first)
        column[wraps] += further
        column[empty] = bottom[empty] = 0
        right = np.maximum.reduceat(column, first) + 1
        sides = (left, np.minimum.reduceat(top, first), right, np.maximum.reduceat(bottom, first))
        return Bounds(*(np.where(self.area > 0, side, 0.0) for side in sides))

    def intersect(self, other: MaskRuns, mine: Ints, theirs: Ints) -> Floats:
        """The pixels that each two masks share, or NaN if they differ in size.

        Within one of my runs, that is how much the other mask's running area grows.
        """
        shared = np.empty(len(mine))
        lengths = np.diff(self.offsets)[mine]
        for part in blocks(lengths, _RUNS_AT_ONCE) if len(mine) else ():
            runs = ranges(self.offsets[mine[part]], lengths[part])
            shifts = other.origins[theirs[part]] - self.origins[mine[part]]
            edges = np.empty(2 * len(runs))
            edges[1::2] = ends = self.ends[runs] + np.repeat(shifts, lengths[part])
            edges[0::2] = ends - self.on[runs]
            before = np.interp(edges, *other._running_area)
            shared[part] = np.add.reduceat(before[1::2] - before[0::2], offsets_of(lengths[part])[:-1])
        alike = (self.height[mine] == other.height[theirs]) & (self.width[mine] == other.width[theirs])
        return np.where(alike, shared, np.nan)
