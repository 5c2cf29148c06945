"""Intervals from resamples, and the rule for rows too thin for one. `benchmarks/coverage.py` tests both.

AP is biased upward on a small sample, and a resample is biased upward again. A mean over classes averages
their noise away but keeps their bias, so the resamples' percentiles can lie wholly above the truth. Here the
resamples' deviation gives an interval around the estimate, which is then extended against the bias they show.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.metrics.weighted import Values, ratio

MIN_UNITS = 5
_RATES = ("fp_per_image",)


class Spread(NamedTuple):
    """How the resamples of each row and metric lie around its estimate."""

    bias: Values
    deviation: Values


class SampleSize(NamedTuple):
    """How much truth each row and metric rests on. NaN where that is too thin for an interval."""

    units: Values
    """The effective sample size (Kish), in images or clusters."""
    class_units: Values
    """How many units a class is in. It is the harmonic mean, since rare classes bring most of the bias."""

    @property
    def thin(self) -> NDArray[np.bool_]:
        return np.isnan(self.units)

    def of_rows(self, places: NDArray[np.intp]) -> Self:
        return type(self)(self.units[places], self.class_units[places])


def spread_of(estimates: Values, resamples: Iterable[Values]) -> Spread:
    """Summed as they come, so memory doesn't grow with the resamples. An undefined one is passed over."""
    count, total, squares = np.zeros((3, *estimates.shape))
    for values in resamples:
        offsets = values - estimates
        count += ~np.isnan(offsets)
        offsets = np.nan_to_num(offsets)
        total += offsets
        squares += offsets**2
    bias = ratio(total, count)
    return Spread(bias, np.sqrt(np.maximum(ratio(squares - total * bias, count - 1), 0)))


def sample_size_of(slices: Slices, units: pl.DataFrame) -> SampleSize:
    """Given each `image_id`'s `unit`. Where a row's first metric is thin, so are the others."""
    amount, found = pl.col("annotations").cast(pl.Float64), dict[str, Values]()
    for names, support in slices.supports():
        support = support.join(units, on="image_id")
        by_unit = support.group_by("row", "unit").agg(amount.sum())
        kish = by_unit.group_by("row").agg(units=amount.sum() ** 2 / (amount**2).sum())
        by_class = support.group_by("row" if slices.pooled else ["row", "label"]).agg(
            pl.col("unit").n_unique()
        )
        typical = by_class.group_by("row").agg(class_units=1 / (1 / pl.col("unit")).mean())
        # Rounding hides the order in which the sums were taken.
        rows = kish.join(typical, on="row").with_columns(pl.col(SampleSize._fields).round(6))
        enough = rows.filter(pl.min_horizontal(SampleSize._fields) >= MIN_UNITS)
        found |= dict.fromkeys(names, as_values(slices.per_row(enough).select(SampleSize._fields)).T)
    stacked = np.stack([found[name] for name in slices.metric_names], axis=2)
    return SampleSize(*np.where(np.isnan(stacked[:, :, :1]), np.nan, stacked))


def _centres(estimates: Values, spread: Spread, sample_size: SampleSize) -> tuple[Values, Values]:
    """The estimate with and without its bias, the lower first.

    A resample holds nothing that the sample lacks, so it shows only part of the sample's own bias: in
    simulation about a half, and a third where a class is in 7 images.
    """
    unbiased = estimates - (2 + 7 / sample_size.class_units) * spread.bias
    return np.minimum(estimates, unbiased), np.maximum(estimates, unbiased)


def _t_and_error(spread: Spread, units: Values, ci: float) -> tuple[Values, Values]:
    """Student's t for so many units, and the standard error, which resampling few of them understates."""
    from scipy.special import stdtrit

    return stdtrit(units - 1, (1 + float(ci)) / 2), spread.deviation * np.sqrt(units / (units - 1))


def metric_bounds(
    estimates: Values, spread: Spread, sample_size: SampleSize, ci: float, names: list[str]
) -> tuple[Values, Values]:
    """Wilson's interval, for as many trials as would give the standard error; for a rate, Poisson's likewise.

    It stays inside a metric's range, and keeps a width where every resample agrees, as at a recall of 1.
    """
    t, error = _t_and_error(spread, sample_size.units, ci)
    bounded = np.array([name not in _RATES for name in names])
    ceiling, one_trial = np.where(bounded, 1, np.inf), estimates * (1 - estimates * bounded)
    shrinkage = t**2 * np.where(one_trial > 1e-12, ratio(error**2, one_trial), 1 / sample_size.units)

    def end(centre: Values, side: int) -> Values:
        centre = np.clip(centre, 0, ceiling)
        half = np.sqrt(shrinkage * centre * (1 - centre * bounded) + shrinkage**2 / 4)
        return np.asarray((centre + shrinkage / 2 + side * half) / (1 + shrinkage * bounded))

    lower, upper = _centres(estimates, spread, sample_size)
    return np.clip(end(lower, -1), 0, estimates), np.clip(end(upper, 1), estimates, ceiling)


def difference_bounds(
    estimates: Values, spread: Spread, sample_size: SampleSize, ci: float
) -> tuple[Values, Values]:
    """Student's interval, for paired differences."""
    t, error = _t_and_error(spread, sample_size.units, ci)
    lower, upper = _centres(estimates, spread, sample_size)
    return lower - t * error, upper + t * error


def as_values(frame: pl.DataFrame) -> Values:
    """With NaN for null."""
    return frame.cast(pl.Float64).to_numpy().reshape(frame.shape)


def as_column(name: str, values: Values) -> pl.Series:
    """With null for NaN."""
    return pl.Series(name, values, pl.Float64).fill_nan(None)
