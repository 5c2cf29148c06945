"""How slices, intervals and comparisons see a run, whatever its task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.protocols import Protocol
from polars_deteval.support.cutoffs import MinScore
from polars_deteval.tables import Tables

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Classes = list[str] | pl.DataFrame | None
"""The labels to keep: the same everywhere, a row per `slice` and `label`, or None for all."""


def is_chosen(classes: Classes) -> pl.Expr:
    """Whether a row's `label` is among the classes of its `slice`."""
    if classes is None:
        return pl.lit(True)
    if isinstance(classes, list):
        return pl.col("label").is_in(classes)
    pair = pl.struct(pl.col("slice").cast(pl.Int64), "label")
    return pair.is_in(classes.select(pair).to_series().implode())


@dataclass(frozen=True)
class WeightedMetrics:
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
    protocol: Protocol | None = None
    """That of a detection run; None for any other."""
    pooled = False
    """Whether the classes are scored as one, and not averaged."""

    @abstractmethod
    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> pl.DataFrame:
        """A row per slice, or per slice and class, in any order; one with nothing to score may be left out.

        The columns are `slice` (if slices are given), `label` (if `per_class`), `annotations` (the true
        objects or pixels that count), `classes` (how many have any) and each metric, null where undefined.
        """

    @abstractmethod
    def support(self) -> pl.DataFrame:
        """A row per `image_id` and `label` that has something true to find, counted in `annotations`."""

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        """Metrics with the objects that they rest on, where that is not `support`, as for a size range."""
        return []

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> WeightedMetrics:
        """`scores` as it would be if each row of `images` were repeated a given number of times."""
        raise InputError("this run can't be resampled, so it has no intervals; leave out ci")

    def object_tables(self) -> Tables | None:
        """The tables of a run whose objects can be sliced; None for any other."""
        return None

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> Scorer:
        """The scorer of an object slice, given a Boolean for each row of two of the `object_tables`."""
        raise InputError("this run has no objects to slice; use a column of images or categories")

    def cut_at(self, min_score: MinScore) -> Scorer:
        """This scorer with further metrics, of the detections that score at least `min_score`."""
        raise InputError("this run has no scored detections to cut off; leave out min_score")

    def only(self, metrics: Sequence[str]) -> Scorer:
        """A scorer that has these metrics. It may lack the others, where that is quicker."""
        return self

    def sweep(self) -> WeightedMetrics | None:
        """The first metric alone, in a row per `iou_threshold`; None for a run without thresholds."""
        return None

    def image_influence(self) -> tuple[str, pl.DataFrame]:
        """A metric's name, and its parts: rows of `image_id`, `label`, `influence` and `weight`.

        For any images, a class's summed influence over its summed weight estimates how the model does there.
        """
        name, numbered = self.metric_names[0], self.images.select("image_id").with_row_index("slice")
        scores = self.scores(per_class=True, image_slices=numbered).join(numbered, on="slice")
        return name, scores.select("image_id", "label", influence=name, weight=1.0).drop_nulls("influence")

    def object_recall(self) -> pl.Series:
        """For each annotation, the share of thresholds at which it is found; null unless it counts."""
        raise InputError("this run has no objects to find")
