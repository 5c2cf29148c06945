"""Ragged arrays, and working through them a block at a time."""

from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def offsets_of(lengths: Ints) -> Ints:
    """Where each of several lists starts when they are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each start, laid end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def lengths_of(lists: pl.Series) -> Ints:
    return lists.list.len().fill_null(0).cast(pl.Int64).to_numpy()


def items_of(lists: pl.Series) -> pl.Series:
    """The lists' items, laid end to end."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def as_matrix(lists: pl.Series, width: int) -> Floats:
    """A row for each list. One that is missing or of another length becomes NaN, as does a null in one."""
    fits = lengths_of(lists) == width
    if fits.all():
        return items_of(lists).cast(pl.Float64).to_numpy().reshape(len(lists), width)
    matrix = np.full((len(lists), width), np.nan)
    matrix[fits] = as_matrix(lists.filter(fits), width)
    return matrix


def blocks(costs: Ints, budget: int) -> list[slice]:
    """Consecutive items that together cost about `budget`. There is always at least one block."""
    cuts = np.flatnonzero(np.diff(offsets_of(costs)[:-1] // budget)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(costs)])]
