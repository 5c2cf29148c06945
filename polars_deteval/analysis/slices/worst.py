"""Scans the metadata for slices where the model does worse than on the rest.

A slice is compared with the rest within each class, and the classes are weighted as Mantel and Haenszel
weight strata, so a slice that merely holds hard classes has no gap. The gap is a sum over images, which gives
it a standard error without resampling, and none of the upward bias that AP has on a small slice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.slices import bins
from polars_deteval.analysis.slices.dimensions import Catalogue, Dimension, can_slice, dimension_of
from polars_deteval.analysis.uncertainty import student
from polars_deteval.analysis.uncertainty.resampling import require_level, units_of
from polars_deteval.errors import InputError
from polars_deteval.metrics.weighted import Values, ratio
from polars_deteval.support.progress import track
from polars_deteval.tables import ANNOTATIONS, POINT

MIN_UNITS = 5
MIN_WEIGHT = 10
MAX_VALUES = 500
_NOT_METADATA = {"image_id", "file_name", *ANNOTATIONS, *POINT}
_TESTS = pl.Schema(
    {
        "column_name": pl.String(),
        "value": pl.String(),
        "metric": pl.String(),
        "gap": pl.Float64(),
        "error": pl.Float64(),
        "freedom": pl.Float64(),
        "images": pl.Int64(),
        "annotations": pl.Int64(),
        "classes": pl.Int64(),
    }
)


class _Gap(NamedTuple):
    gap: float
    error: float
    freedom: float


def _effective(sizes: Values) -> float:
    """How many equal units would carry as much as these unequal ones (Kish)."""
    return float(sizes.sum() ** 2 / max((sizes**2).sum(), 1e-300))


class _Evidence:
    """Entries of `credit` and `weight`, each from a `row` of one table, an `image` and a `label`."""

    def __init__(self, entries: pl.DataFrame, units: pl.Series) -> None:
        entries = entries.with_columns(pl.col("label").rank("dense") - 1).sort("row", "label")
        self._row, self._image, self._class = (
            entries[c].to_numpy().astype(np.intp) for c in ("row", "image", "label")
        )
        self._units = units.to_numpy().astype(np.intp)
        self._unit = self._units[self._image]
        credit, self._weight = entries["credit"].to_numpy(), entries["weight"].to_numpy()
        self._held, self._totals = self._weight > 0, self._by_class(self._weight)
        # False positives on images without the class grow with the images, not with the objects. Left in,
        # they would fault every slice in which the class is rare. Each image is excused the usual amount.
        lacking = len(units) - self._by_class(self._held.astype(float))
        excusable = (lacking >= len(units) / 10) & (self._by_class((~self._held).astype(float)) > 0)
        self._per_lacking = excusable / np.maximum(lacking, 1)
        self._usual = self._by_class(credit * ~self._held) * self._per_lacking
        means = np.nan_to_num(ratio(self._by_class(credit) - self._usual * len(units), self._totals))
        self._residual = credit - self._weight * means[self._class]
        # A class's own mean absorbs part of its scatter, which matters for classes that few units hold.
        pairs = np.unique(np.stack([self._class, self._unit])[:, self._held], axis=1)
        holders = np.bincount(pairs[0], minlength=len(self._totals))
        self._stretch = np.sqrt(holders / np.maximum(holders - 1, 1))[self._class]
        scatter = (self._residual - self._usual[self._class]) * self._stretch * self._held
        self._entry_variance = (scatter**2).sum() / max(self._weight.sum(), 1)
        self._unit_variance = (self._by_unit(scatter) ** 2).sum() / max(
            (self._by_unit(self._weight) ** 2).sum(), 1
        )

    def _by_class(self, values: Values) -> Values:
        return np.bincount(self._class, values).astype(float)

    def _by_unit(self, values: Values) -> Values:
        return np.bincount(self._unit, values, self._units.max(initial=0) + 1).astype(float)

    def gap(self, members: NDArray[np.bool_]) -> _Gap | None:
        """The slice of these rows less the rest; None if either is too small to judge."""
        inside, weight = members[self._row], self._weight
        share = np.nan_to_num(ratio(self._by_class(weight * inside), self._totals))
        compared = (share > 0) & (share < 1)
        sides = [self._by_unit(weight * (side & compared[self._class])) for side in (inside, ~inside)]
        units = min(map(_effective, sides))
        if units < MIN_UNITS or min(side.sum() for side in sides) < MIN_WEIGHT:
            return None
        contrast = (inside - share[self._class]) * compared[self._class]
        exposure, excused = contrast * weight, np.zeros(len(sides[0]))
        if self._usual.any():
            # The usual amounts are estimates too: the images without a class take on the imbalance.
            imbalance = (members.sum() - len(members) * share) * self._per_lacking * compared
            contrast = contrast - imbalance[self._class] * ~self._held
            usual = self._usual * compared
            by_image = members * usual.sum() - (usual * (share + imbalance)).sum()
            excused = np.bincount(self._units, by_image) + self._by_unit(
                (usual * imbalance)[self._class] * self._held
            )
        information = (exposure * contrast).sum()
        gap = ((contrast * self._residual).sum() - excused.sum()) / information
        scores = self._by_unit(contrast * (self._residual - gap * exposure) * self._stretch) - excused
        # A slice's own scatter can be small by luck, so it counts as no less than that of the whole run.
        variance = max(
            (scores**2).sum() * units / (units - 1),
            self._entry_variance * information,
            self._unit_variance * (self._by_unit(exposure) ** 2).sum(),
        )
        return _Gap(gap, math.sqrt(variance) / information, units - 1) if variance > 1e-18 else None


def _dimensions(catalogue: Catalogue, cluster: str | None) -> Iterator[Dimension]:
    """Every metadata column and built-in. Whole numbers with many values are tried singly and in ranges."""
    tables = {table: catalogue.tables[table].columns for table in catalogue.tables if table != "categories"}
    names = [
        name if catalogue.homes(name) == [table] else f"{table}.{name}"
        for table, columns in tables.items()
        for name in columns
        if name not in _NOT_METADATA and (table, name) != ("images", cluster)
    ]
    for name in [*names, *(name for name in catalogue.built_ins if not catalogue.homes(name))]:
        if name == "touches_border" and not {"width", "height"} <= set(tables["images"]):
            continue
        column = catalogue.column(name)._replace(detections=None)
        if can_slice(column.values):
            yield dimension_of(column)
            if (
                not column.continuous
                and bins.has_many_values(column.values)
                and not bins.is_continuous(column.values)
            ):
                yield dimension_of(column, f"q{bins.QUARTILES}")


def _tests(scorer: Scorer, cluster: str | None) -> pl.DataFrame:
    """A row per slice that is large enough to judge."""
    catalogue, units = Catalogue(scorer), units_of(scorer.images, cluster).with_row_index("image")
    metric, credits = scorer.image_influence()
    evidence = {"images": credits.join(units, on="image_id").with_columns(row="image")}
    support = {"images": scorer.support().join(units, on="image_id").rename({"image": "row"})}
    if "annotations" in catalogue.tables:
        objects = catalogue.tables["annotations"].select("image_id", "label", credit=scorer.object_recall())
        objects = objects.with_row_index("row").drop_nulls("credit").with_columns(weight=1.0, annotations=1)
        evidence["annotations"] = support["annotations"] = objects.join(units, on="image_id")
    judges = {table: _Evidence(entries, units["unit"]) for table, entries in evidence.items()}
    candidates = []
    for dimension in _dimensions(catalogue, cluster):
        held = dimension.members.join(support[dimension.table], on="row").group_by("code")
        sizes = held.agg(
            holding=pl.col("image_id").n_unique(),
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
        if gap := judges[dimension.table].gap(members):
            value = dimension.values[size["code"]]
            text = None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
            judged = (
                (metric, *gap, len(rows))
                if dimension.table == "images"
                else ("recall", *gap, size["holding"])
            )
            tests.append((dimension.name, text, *judged, size["annotations"], size["classes"]))
    return pl.DataFrame(tests, _TESTS, orient="row")


def worst_slices(
    scorer: Scorer, *, ci: float, cluster: str | None, false_discovery_rate: float
) -> pl.DataFrame:
    """The slices with a negative gap that pass Benjamini and Hochberg's test, the surest large gap first."""
    require_level(ci)
    if not (isinstance(false_discovery_rate, Real) and 0 < false_discovery_rate <= 1):
        raise InputError(f"false_discovery_rate is {false_discovery_rate!r}; give a fraction, such as 0.05")
    tests, gap, error = _tests(scorer, cluster), pl.col("gap"), pl.col("error")
    deviates = tests.select(student.as_normal(gap / error, pl.col("freedom"))).to_series()
    # Twice the lower tail, so that a discovery agrees with its two-sided interval.
    p_values = pl.Series([math.erfc(-z / math.sqrt(2)) for z in deviates], dtype=pl.Float64)
    adjusted = pl.col("p") * pl.len() / pl.int_range(1, pl.len() + 1)
    reach = student.critical(ci, pl.col("freedom")) * error
    return (
        tests.with_columns(p=p_values)
        .sort("p", maintain_order=True)
        .with_columns(
            q_value=adjusted.cum_min(reverse=True).clip(0, 1), gap_low=gap - reach, gap_high=gap + reach
        )
        .filter(gap < 0, pl.col("q_value") <= false_discovery_rate)
        .sort("gap_high", maintain_order=True)
        .select(
            "column_name",
            "value",
            "metric",
            pl.col("gap", "gap_low", "gap_high").clip(-1, 1),
            "q_value",
            "images",
            "annotations",
            "classes",
        )
    )
