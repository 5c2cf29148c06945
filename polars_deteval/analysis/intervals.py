"""Intervals from resamples, and the rule for rows too thin to have one. `benchmarks/coverage.py` tests both.

AP is biased upward on a small sample, and a resample is biased upward again. A mean over classes averages their
noise away but keeps their bias, so the resamples' percentiles can lie wholly above the truth. Here the interval
moves the other way, against the bias that the resamples show, and takes only its width from their spread.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_deteval.analysis import student
from polars_deteval.analysis.slices import Slices
from polars_deteval.analysis.weighing import Values, ratio

MIN_UNITS = 8
MIN_OBJECTS_PER_CLASS = 10
BIAS_FACTOR = 1.5
"""A resample holds nothing that the sample lacks, so it shows only a part of the sample's own bias."""
_RATES = ("fp_per_image",)


class Spread(NamedTuple):
    """How the resamples of each row and metric lie around its estimate."""

    bias: Values
    deviation: Values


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


def effective_units(slices: Slices, units: pl.DataFrame) -> Values:
    """Rows × metrics: how many equal units would hold the truth that each rests on. NaN where it is too thin."""
    columns, amount = {}, pl.col("annotations").cast(pl.Float64)
    for names, held in slices.footings():
        by_unit = held.join(units, on="image_id").group_by("row", "unit").agg(amount.sum())
        kish = by_unit.group_by("row").agg(units=amount.sum() ** 2 / (amount**2).sum())
        # A class's bias falls about as 1 / objects, so the harmonic mean measures that of their mean.
        by_class = held.group_by("row", *["label"] * (not slices.pooled)).agg(amount.sum())
        typical = by_class.group_by("row").agg(objects=1 / (1 / amount).mean())
        rows = slices.per_row(kish.join(typical, on="row")).select(pl.all().round(6))
        enough = (pl.col("units") >= MIN_UNITS) & (pl.col("objects") >= MIN_OBJECTS_PER_CLASS)
        columns |= dict.fromkeys(names, rows.select(pl.when(enough).then("units")).to_series().to_numpy())
    effective = np.stack([columns[name] for name in slices.metric_names], axis=1)
    return np.where(np.isnan(effective[:, :1]), np.nan, effective)


def _reach(ci: float, units: Values) -> tuple[Values, Values]:
    """Student's t for so many units, and the factor by which resampling them understates a deviation."""
    freedom = pl.lit(pl.Series(units.ravel() - 1))
    t = pl.select(student.critical(ci, freedom)).to_series().to_numpy().reshape(units.shape)
    return t, np.sqrt(units / (units - 1))


def metric_bounds(
    estimates: Values, spread: Spread, units: Values, ci: float, names: list[str]
) -> tuple[Values, Values]:
    """Wilson's interval, for as many trials as would give the resamples' deviation. It holds the estimate.

    It stays inside a metric's range, and keeps a width where every resample agrees, as at a recall of 1.
    """
    (t, widening), bounded = _reach(ci, units), np.array([name not in _RATES for name in names])
    ceiling = np.where(bounded, 1, np.inf)
    centre = np.clip(estimates - BIAS_FACTOR * spread.bias, 0, ceiling)
    one_trial = estimates * (1 - estimates * bounded)
    per_trial = np.where(one_trial > 1e-12, ratio((widening * spread.deviation) ** 2, one_trial), 1 / units)
    pull = t**2 * per_trial
    half = np.sqrt(pull * centre * (1 - centre * bounded) + pull**2 / 4)
    low, high = ((centre + pull / 2 + side * half) / (1 + pull * bounded) for side in (-1, 1))
    return np.clip(low, 0, estimates), np.clip(high, estimates, ceiling)


def difference_bounds(estimates: Values, spread: Spread, units: Values, ci: float) -> tuple[Values, Values]:
    """Student's interval for paired differences. It holds the estimate."""
    t, widening = _reach(ci, units)
    centre, half = estimates - BIAS_FACTOR * spread.bias, t * widening * spread.deviation
    return np.minimum(centre - half, estimates), np.maximum(centre + half, estimates)


def as_values(frame: pl.DataFrame) -> Values:
    """With NaN for null."""
    return frame.cast(pl.Float64).to_numpy().reshape(frame.shape)


def as_column(name: str, values: Values) -> pl.Series:
    """With null for NaN."""
    return pl.Series(name, values, pl.Float64).fill_nan(None)
