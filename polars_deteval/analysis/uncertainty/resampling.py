"""Draws images, or clusters of them: with replacement for one run, and in halves to compare runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.slices.dimensions import can_slice
from polars_deteval.errors import InputError
from polars_deteval.support.progress import progress

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Values, Weights

MIN_UNITS = 5
"""The fewest images, or clusters, from which anything is inferred."""

_RESAMPLES = range(50, 1_000_001)
_DRAWN_IMAGES = 200_000  # in all of the default resamples
_ENTRIES = 1 << 21  # of the counts, or of the values, that one batch holds
_BATCH = 48
_BATCH_IMAGES = 40_000  # a small run has larger batches, or calling NumPy would take longer than its work
_THREADS = 8
_FEW_UNITS = 2000


def require_level(ci: object) -> None:
    if not (isinstance(ci, Real) and 0.5 <= float(ci) < 1):
        raise InputError(f"ci is {ci!r}; give a fraction from 0.5 to under 1, such as 0.95")


@dataclass(frozen=True, kw_only=True)
class Bootstrap:
    """How intervals are to be made."""

    ci: float
    cluster: str | None = None
    resamples: int | None = None
    """None leaves it to `count`."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_level(self.ci)
        asked = self.resamples
        if asked is not None and not (isinstance(asked, Integral) and int(asked) in _RESAMPLES):
            raise InputError(f"resamples is {self.resamples!r}; give a whole number from 50 to 1,000,000")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"seed is {self.seed!r}; give a whole number from 0")

    @classmethod
    def asked(
        cls, ci: float | None, cluster: str | None, resamples: int | None, seed: int
    ) -> Bootstrap | None:
        """None without `ci`."""
        if ci is None and cluster is not None:
            raise InputError("cluster changes only intervals; give ci (--ci 0.95) as well")
        return None if ci is None else cls(ci=ci, cluster=cluster, resamples=resamples, seed=seed)

    def count(self, images: int) -> int:
        """How many resamples a run gets. Only their mean and deviation are used, for which 100 are enough."""
        return self.resamples or min(max(_DRAWN_IMAGES // max(images, 1), 100), 1000)

    @property
    def units(self) -> str:
        """What is drawn, for a message."""
        return "images" if self.cluster is None else f"values of {self.cluster!r}"


def _is_plain(values: pl.Series) -> bool:
    return can_slice(values) and not values.dtype.is_nested()


def _missing(values: pl.Series) -> int:
    return (values.fill_nan(None) if values.dtype.is_float() else values).null_count()


def can_cluster(values: pl.Series) -> bool:
    """Whether an image column has one plain value in every row."""
    return _is_plain(values) and not _missing(values)


def units_of(images: pl.DataFrame, cluster: str | None) -> pl.DataFrame:
    """Each `image_id` with its `unit`, the number of what is drawn: the image, or its cluster.

    Units are numbered by value, so the order of the images changes no draw.
    """
    name = "image_id" if cluster is None else cluster
    if isinstance(name, str) and name not in images.columns:
        name = name.removeprefix("images.")
    if not isinstance(name, str) or name not in images.columns:
        raise InputError(f"no column {cluster!r} to cluster by; images has: {', '.join(images.columns)}")
    values = images.get_column(name)
    if not _is_plain(values):
        raise InputError(
            f"{name!r} holds {values.dtype}; cluster by a column with one plain value for each image"
        )
    if missing := _missing(values):
        raise InputError(f"{missing:,} of {len(values):,} images have no {name!r}; give each one its cluster")
    return images.select("image_id", unit=values.rank("dense") - 1)


def _drawn(seed: int, number: int, units: int) -> Weights:
    """How often each unit is in one resample."""
    import numpy as np

    drawn = np.random.default_rng([seed, number]).integers(units, size=units)
    return np.bincount(drawn, minlength=units).astype(np.int32)


_drawn_of_few = lru_cache(maxsize=1000)(_drawn)
"""With few units, starting a generator takes as long as using its draw, and each summary draws the same."""


def resampled(
    weigh: Callable[[Weights], Values],
    cells: int,
    units: pl.Series,
    bootstrap: Bootstrap,
    *,
    halves: bool = False,
) -> Iterator[Values]:
    """What `weigh` gives for each resample, which is so many `cells`. `units` has each image's.

    With `halves`, the units are split in two at random, and each half is a resample. A draw has a generator
    of its own, so it is the same in any batch.
    """
    import numpy as np

    unit, count, total = units.to_numpy(), units.n_unique(), bootstrap.count(len(units))

    def draw(number: int) -> Weights:
        if halves:
            sides = np.random.default_rng([bootstrap.seed, number // 2]).permutation(count) % 2
            return np.asarray(sides.take(unit) == number % 2, np.int32)
        drawn = _drawn_of_few if count <= _FEW_UNITS else _drawn
        return drawn(bootstrap.seed, number, count).take(unit)

    def batch(start: int) -> Values:
        return weigh(np.array([draw(n) for n in range(start, min(start + step, total))]).T)

    threads = min(pl.thread_pool_size(), _THREADS)
    fitting = _ENTRIES // max(len(unit), cells, 1)
    enough = max(_BATCH, _BATCH_IMAGES // max(len(unit), 1))
    step = max(min(fitting, enough, -(-total // (2 * threads))), 1)
    starts = range(0, total, step)
    with progress("Resampling", total) as advance, ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), threads):
            for values in pool.map(batch, starts[first : first + threads]):
                yield from np.moveaxis(values, -1, 0)
                advance(values.shape[-1])
