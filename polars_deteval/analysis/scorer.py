"""How slices, intervals and comparisons see a run, whatever its task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Weigher:
    """The metrics of some rows, as a function of how often each image counts."""

    rows: pl.DataFrame
    """The keys of the rows: `slice` and `label`, as far as they were asked for."""
    weigh: Callable[[NDArray[np.int32]], NDArray[np.float64]]
    """From counts (images × resamples) to values (rows × metrics × resamples), with NaN for undefined."""


class Scorer(ABC):
    """Gives a run's metrics for any choice of images and classes.

    `image_slices` has a row per `image_id` and integer `slice`; an image may be in several slices or in none.
    `classes` keeps only those labels in the means over classes.
    """

    images: pl.DataFrame
    categories: pl.DataFrame
    metric_names: list[str]

    @abstractmethod
    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> pl.DataFrame:
        """A row per slice, or per slice and class, in any order; one with nothing to score may be left out.

        The columns are `slice` (if slices are given), `label` (if `per_class`), `annotations` (the true objects or
        pixels that count), `classes` (how many have any) and each metric, null where undefined.
        """

    @abstractmethod
    def support(self) -> pl.DataFrame:
        """A row per `image_id` and `label` that has something true to find, counted in `annotations`."""

    @abstractmethod
    def weigher(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: list[str] | None = None
    ) -> Weigher:
        """`scores` as it would be if each row of `images` were repeated a given number of times."""
