"""Draws images, or clusters of them, with replacement."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.scoring.scorer import WeightedMetrics
from polars_deteval.analysis.slices.dimensions import can_slice
from polars_deteval.errors import InputError
from polars_deteval.support.progress import progress

if TYPE_CHECKING:
    from polars_deteval.metrics.weighted import Values, Weights

_RESAMPLES = range(50, 1_000_001)
_ENTRIES = 1 << 21  # of the counts, or of the values, that one batch holds
_BATCH = 48
_THREADS = 8


def require_level(ci: object) -> None:
    if not (isinstance(ci, Real) and 0.5 <= float(ci) < 1):
        raise InputError(f"ci is {ci!r}; give a fraction from 0.5 to under 1, such as 0.95")


@dataclass(frozen=True, kw_only=True)
class Bootstrap:
    """How intervals are to be made."""

    ci: float
    cluster: str | None = None
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        require_level(self.ci)
        if not (isinstance(self.resamples, Integral) and int(self.resamples) in _RESAMPLES):
            raise InputError(f"resamples is {self.resamples!r}; give a whole number from 50 to 1,000,000")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"seed is {self.seed!r}; give a whole number from 0")

    @classmethod
    def asked(cls, ci: float | None, cluster: str | None, resamples: int, seed: int) -> Bootstrap | None:
        """None without `ci`."""
        if ci is None and cluster is not None:
            raise InputError("cluster changes only intervals; give ci (--ci 0.95) as well")
        return None if ci is None else cls(ci=ci, cluster=cluster, resamples=resamples, seed=seed)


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
    if values.dtype.is_nested() or not can_slice(values):
        raise InputError(
            f"{name!r} holds {values.dtype}; cluster by a column with one plain value for each image"
        )
    if missing := (values.fill_nan(None) if values.dtype.is_float() else values).null_count():
        raise InputError(f"{missing:,} of {len(values):,} images have no {name!r}; give each one its cluster")
    return images.select("image_id", unit=values.rank("dense") - 1)


def resampled(weighted: WeightedMetrics, units: pl.Series, bootstrap: Bootstrap) -> Iterator[Values]:
    """The metrics (rows × metrics) of each resample, given each image's unit.

    A resample has a generator of its own, so it is the same in any batch.
    """
    import numpy as np

    unit, count = units.to_numpy(), units.n_unique()

    def draw(number: int) -> Weights:
        drawn = np.random.default_rng([bootstrap.seed, number]).integers(count, size=count)
        return np.bincount(drawn, minlength=count).take(unit).astype(np.int32)

    def batch(start: int) -> Values:
        numbers = range(start, min(start + step, bootstrap.resamples))
        return weighted.weigh(np.array([draw(number) for number in numbers]).T)

    step = min(max(_ENTRIES // max(len(unit), 16 * weighted.rows.height, 1), 1), _BATCH)
    starts, threads = range(0, bootstrap.resamples, step), min(pl.thread_pool_size(), _THREADS)
    with progress("Resampling", bootstrap.resamples) as advance, ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), threads):
            for values in pool.map(batch, starts[first : first + threads]):
                yield from np.moveaxis(values, 2, 0)
                advance(values.shape[2])
