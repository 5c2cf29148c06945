"""Scans the metadata for slices where the model does worse than on the rest.

A slice is compared with the rest within each class, and the classes are weighted as Mantel and Haenszel
weight strata, so a slice that merely holds hard classes has no gap. The gap is a sum over images, which gives
it a standard error without resampling, and none of the upward bias that AP has on a small slice.
"""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.slices import bins
from polars_deteval.analysis.slices.dimensions import Catalogue, Dimension, dimension_of
from polars_deteval.analysis.uncertainty.resampling import MIN_UNITS, require_level, units_of
from polars_deteval.errors import InputError
from polars_deteval.metrics.weighted import Values, ratio
from polars_deteval.support.progress import track

MIN_WEIGHT = 10
MAX_VALUES = 500
_NAMES = ("column_name", "value", "metric")
_TESTS = pl.Schema(
    dict.fromkeys(_NAMES, pl.String)
    | dict.fromkeys(("gap", "error", "freedom"), pl.Float64)
    | dict.fromkeys(COUNTS, pl.Int64)
)


class _Gap(NamedTuple):
    gap: float
    error: float
    freedom: float


def _effective_size(sizes: Values) -> float:
    """Kish's effective sample size: how many equal units would carry as much as these unequal ones."""
    return float(sizes.sum() ** 2 / max((sizes**2).sum(), 1e-300))


class _Entries(NamedTuple):
    row: NDArray[np.intp]
    label: NDArray[np.intp]
    unit: NDArray[np.intp]
    weight: Values
    residual: Values
    bessel: Values

    def where(self, chosen: NDArray[np.bool_]) -> "_Entries":
        columns: list[Any] = [column[chosen] for column in self]
        return _Entries(*columns)


class _StratifiedTest:
    """Tests slices of one table, stratified by class, with a cluster-robust standard error.

    An entry has the `influence` and the `weight` (objects) of one `row` of the table, `image` and `label`.
    """

    def __init__(self, entries: pl.DataFrame, units: pl.Series) -> None:
        entries = entries.with_columns(pl.col("label").rank("dense") - 1).sort("row", "label")
        row, image, label = (entries[c].to_numpy().astype(np.intp) for c in ("row", "image", "label"))
        self._units = units.to_numpy().astype(np.intp)
        self._unit_count, unit = self._units.max(initial=0) + 1, self._units[image]
        influence, weight = entries["influence"].to_numpy(), entries["weight"].to_numpy()

        def by_class(values: Values) -> Values:
            return np.bincount(label, values).astype(float)

        has_truth, self._totals = weight > 0, by_class(weight)
        # False positives on images without the class grow with the images, not with the objects, and would
        # fault every slice in which the class is rare. So a baseline is subtracted from every image: the mean
        # false-positive contribution of the images that lack the class.
        lacking = len(units) - by_class(has_truth.astype(float))
        estimable = (lacking >= len(units) / 10) & (by_class((~has_truth).astype(float)) > 0)
        self._per_lacking = estimable / np.maximum(lacking, 1)
        self._baseline = by_class(influence * ~has_truth) * self._per_lacking
        means = np.nan_to_num(ratio(by_class(influence) - self._baseline * len(units), self._totals))
        # Bessel's correction by class, which matters for those that are in few units.
        pairs = np.unique((label * self._unit_count + unit)[has_truth])
        class_units = np.bincount(pairs // self._unit_count, minlength=len(self._totals))
        bessel = np.sqrt(class_units / np.maximum(class_units - 1, 1))
        every = _Entries(row, label, unit, weight, influence - weight * means[label], bessel[label])
        # Most entries are only false positives. They have no weight, and so take no part in most sums.
        true = self._true = every.where(has_truth)
        self._false = every.where(~has_truth)
        self._false_totals = by_class(every.residual * ~has_truth)
        self._false_errors = self._false.residual * self._false.bessel
        errors = (true.residual - self._baseline[true.label]) * true.bessel
        self._entry_variance = (errors**2).sum() / max(weight.sum(), 1)
        unit_errors, unit_weights = self._by_unit(true, errors), self._by_unit(true, true.weight)
        self._unit_variance = (unit_errors**2).sum() / max((unit_weights**2).sum(), 1)

    def _by_unit(self, entries: _Entries, values: Values) -> Values:
        return np.bincount(entries.unit, values, self._unit_count).astype(float)

    def gap(self, members: NDArray[np.bool_]) -> _Gap | None:
        """The slice of these rows less the rest; None if either is too small to judge."""
        true, false = self._true, self._false
        inside, weight = members[true.row], true.weight
        held = np.bincount(true.label, weight * inside, len(self._totals)).astype(float)
        share = np.nan_to_num(ratio(held, self._totals))
        compared = (share > 0) & (share < 1)
        sides = [self._by_unit(true, weight * (side & compared[true.label])) for side in (inside, ~inside)]
        units = min(map(_effective_size, sides))
        if units < MIN_UNITS or min(side.sum() for side in sides) < MIN_WEIGHT:
            return None
        contrast = (inside - share[true.label]) * compared[true.label]
        exposure, offsets, imbalance = contrast * weight, np.zeros(self._unit_count), np.zeros(len(share))
        if self._baseline.any():
            # The baselines are estimates too, so the images that lack a class add to the variance.
            imbalance = (members.sum() - len(members) * share) * self._per_lacking * compared
            baseline = self._baseline * compared
            by_image = members * baseline.sum() - (baseline * (share + imbalance)).sum()
            by_entry = (baseline * imbalance)[true.label]
            offsets = np.bincount(self._units, by_image) + self._by_unit(true, by_entry)
        # The contrast of false positives is that of outsiders, plus 1 for the few that are inside.
        outside = -(share * compared + imbalance)
        own = np.flatnonzero(members.take(false.row))
        own = own[compared[false.label[own]]]
        false_total = (outside * self._false_totals).sum() + false.residual[own].sum()
        information = (exposure * contrast).sum()
        gap = ((contrast * true.residual).sum() + false_total - offsets.sum()) / information
        scores = self._by_unit(true, contrast * (true.residual - gap * exposure) * true.bessel) - offsets
        scores += self._by_unit(false, outside.take(false.label) * self._false_errors)
        scores += np.bincount(false.unit[own], self._false_errors[own], self._unit_count)
        # A slice's own variance can be small by luck, so it counts as no less than that of the whole run.
        variance = max(
            (scores**2).sum() * units / (units - 1),
            self._entry_variance * information,
            self._unit_variance * (self._by_unit(true, exposure) ** 2).sum(),
        )
        return _Gap(gap, math.sqrt(variance) / information, units - 1) if variance > 1e-18 else None


def _dimensions(catalogue: Catalogue, cluster: str | None) -> Iterator[Dimension]:
    """Every metadata column and built-in. Whole numbers with many values are tried singly and in ranges."""
    for column in catalogue.columns():
        name = column.name
        if column.table == "images" and cluster in (name, name.removeprefix("images."), f"images.{name}"):
            continue
        yield dimension_of(column)
        if bins.has_many_values(column.values) and not (
            column.continuous or bins.is_continuous(column.values)
        ):
            yield dimension_of(column, f"q{bins.QUARTILES}")


def _tests(scorer: Scorer, cluster: str | None) -> pl.DataFrame:
    """A row per slice that is large enough to judge."""
    catalogue, units = Catalogue(scorer), units_of(scorer.images, cluster).with_row_index("image")
    metric, influences = scorer.image_influence()
    entries = {"images": influences.join(units, on="image_id").with_columns(row="image")}
    support = {"images": scorer.support().join(units, on="image_id").rename({"image": "row"})}
    if "annotations" in catalogue.tables:
        objects = catalogue.tables["annotations"].select(
            "image_id", "label", influence=scorer.object_recall()
        )
        objects = (
            objects.with_row_index("row").drop_nulls("influence").with_columns(weight=1.0, annotations=1)
        )
        entries["annotations"] = support["annotations"] = objects.join(units, on="image_id")
    testers = {table: _StratifiedTest(rows, units["unit"]) for table, rows in entries.items()}
    candidates = []
    for dimension in _dimensions(catalogue, cluster):
        groups = dimension.members.join(support[dimension.table], on="row").group_by("code")
        sizes = groups.agg(
            images=pl.col("image_id").n_unique(),
            units=pl.col("unit").n_unique(),
            annotations=pl.col("annotations").sum(),
            classes=pl.col("label").n_unique(),
        )
        largest = sizes.filter(pl.col("units") >= MIN_UNITS).top_k(MAX_VALUES, by=["annotations", "code"])
        largest = largest.join(dimension.members.group_by("code").agg("row"), on="code").sort("code")
        candidates += [
            (dimension, size, rows)
            for size, rows in zip(largest.drop("row").iter_rows(named=True), largest["row"], strict=True)
        ]
    tests = []
    for dimension, size, rows in track(candidates, "Scanning slices"):
        members = np.zeros(catalogue.tables[dimension.table].height, bool)
        members[rows.to_numpy()] = True
        if gap := testers[dimension.table].gap(members):
            value = dimension.values[size["code"]]
            text = None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
            name, images = (metric, len(rows)) if dimension.table == "images" else ("recall", size["images"])
            tests.append((dimension.name, text, name, *gap, images, size["annotations"], size["classes"]))
    return pl.DataFrame(tests, _TESTS, orient="row")


def worst_slices(
    scorer: Scorer, *, ci: float, cluster: str | None, false_discovery_rate: float
) -> pl.DataFrame:
    """The slices with a negative gap that pass Benjamini and Hochberg's test, the surest large gap first."""
    require_level(ci)
    if not (isinstance(false_discovery_rate, Real) and 0 < false_discovery_rate <= 1):
        raise InputError(f"false_discovery_rate is {false_discovery_rate!r}; give a fraction, such as 0.05")
    tests, gap = _tests(scorer, cluster), pl.col("gap")
    freedom = tests["freedom"].to_numpy()
    # Twice the lower tail, so that a discovery agrees with its two-sided interval.
    p_values = pl.Series(2 * stdtr(freedom, (tests["gap"] / tests["error"]).to_numpy()))
    adjusted = pl.col("p") * pl.len() / pl.int_range(1, pl.len() + 1)
    margins = pl.Series(stdtrit(freedom, (1 + float(ci)) / 2)) * tests["error"]
    return (
        tests.with_columns(p=p_values, gap_low=gap - margins, gap_high=gap + margins)
        .sort("p", maintain_order=True)
        .with_columns(q_value=adjusted.cum_min(reverse=True).clip(0, 1))
        .filter(gap < 0, pl.col("q_value") <= false_discovery_rate)
        .sort("gap_high", maintain_order=True)
        .select(*_NAMES, pl.col("gap", "gap_low", "gap_high").clip(-1, 1), "q_value", *COUNTS)
    )
