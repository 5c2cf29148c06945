"""Picks the few pictures that each picture may be a copy of, without trying every pair."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_deteval.analysis.audit.thumbnails import WHOLE, Floats, Thumbnails, sampled

Hashes = NDArray[np.uint8]
"""256 bits along the last axis."""
Rows = NDArray[np.intp]

_BATCH = 256
_GRID, _BLUR = 7, 2.5
_SPANS = [(0, 1), (0.1, 1), (0, 0.9), (0.2, 1), (0.1, 0.9), (0, 0.8)]
_WINDOWS = np.array(list(product(_SPANS, _SPANS + [span[::-1] for span in _SPANS])), np.float32)
"""Any crop of up to a fifth, mirrored or not, has its edges within a twentieth or so of one of these."""
_HYPERPLANES = np.random.default_rng(0).standard_normal((2 * _GRID * (_GRID - 1), 256), np.float32)


class PossibleCopies(NamedTuple):
    """For each pair, the row of a picture, the row of one that may show a window of it, and that window."""

    whole: Rows
    part: Rows
    window: Floats


class _Index:
    """Charikar's search: under some order of the bits, near hashes share a long prefix and sort side by side.

    It takes n log n time, even where a fixed camera makes all the hashes alike.
    """

    def __init__(self, hashes: Hashes, orders: int, reach: int) -> None:
        rng = np.random.default_rng(0)
        self.words = hashes.view(np.uint64)
        self.offsets = np.arange(-reach, reach)
        self.orders = []
        for _ in range(orders):
            order = rng.permutation(hashes.shape[-1])[:8]
            by_key = np.argsort(keys := self._keys(hashes, order), kind="stable")
            self.orders.append((order, keys[by_key], by_key))

    @staticmethod
    def _keys(hashes: Hashes, order: Rows) -> NDArray[np.uint64]:
        return hashes.take(order, axis=-1).view(np.uint64)[..., 0]

    def nearest(self, probes: Hashes, count: int) -> Iterator[tuple[Rows, Rows]]:
        """Each row of `probes` has several hashes. Give `count` near rows, with the probe that each fits."""
        near = [
            by_key.take(
                np.searchsorted(keys, self._keys(probes, order))[..., None] + self.offsets, mode="clip"
            )
            for order, keys, by_key in self.orders
        ]
        found = np.concatenate(near, axis=-1)
        different = np.bitwise_count(probes.view(np.uint64)[:, :, None] ^ self.words.take(found, axis=0))
        distances = sum(different[..., word].astype(np.int16) for word in range(4))
        rows, distances = found.reshape(len(probes), -1), np.reshape(distances, (len(probes), -1))
        for _ in range(count):
            best = distances.argmin(axis=1)
            row = rows[np.arange(len(rows)), best]
            yield row, best // found.shape[-1]
            distances[rows == row[:, None]] = 999


def _gathered(index: _Index, batches: Iterator[Hashes], windows: Floats, count: int) -> PossibleCopies:
    found = [
        (number * _BATCH + np.arange(len(probes)), rows, windows[fitting])
        for number, probes in enumerate(batches)
        for rows, fitting in index.nearest(probes, count)
    ]
    return PossibleCopies(*map(np.concatenate, zip(*found, strict=True)))


def by_hash(queries: Hashes, references: Hashes) -> PossibleCopies:
    """By a perceptual hash, which is fine enough to pick one frame of a fixed camera."""
    batches = (queries[start : start + _BATCH, None] for start in range(0, len(queries), _BATCH))
    return _gathered(_Index(references, orders=24, reach=3), batches, WHOLE[None], count=4)


def _layouts(thumbnails: Thumbnails, windows: Floats) -> Iterator[Hashes]:
    """A hash of where each window gets lighter and darker, so coarse that a small shift changes few bits."""
    for start in range(0, len(thumbnails), _BATCH):
        grid = sampled(thumbnails[start : start + _BATCH, None], windows, _GRID, _BLUR)
        steps = [np.diff(grid, axis=axis).reshape(*grid.shape[:2], -1) for axis in (-1, -2)]
        yield np.packbits(np.concatenate(steps, axis=-1) @ _HYPERPLANES > 0, axis=-1)


def by_layout(wholes: Thumbnails, parts: Thumbnails) -> PossibleCopies:
    """The `parts` that may be one of the `wholes`, mirrored or cropped."""
    index = _Index(np.concatenate(list(_layouts(parts, WHOLE[None])))[:, 0], orders=24, reach=1)
    return _gathered(index, _layouts(wholes, _WINDOWS), _WINDOWS, count=3)
