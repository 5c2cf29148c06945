"""Two runs on one truth, side by side. Both are scored on the same resamples, so shared luck cancels."""

import math
from itertools import groupby

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.scoring.scorer import Scorer, WeightedMetrics
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.analysis.uncertainty import intervals
from polars_deteval.analysis.uncertainty.intervals import SampleSize
from polars_deteval.analysis.uncertainty.resampling import Bootstrap, resampled, units_of
from polars_deteval.analysis.uncertainty.summary import Summary, thin_note
from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.metrics.weighted import Values, Weights

_COLUMNS = (*COUNTS, "metric", "a", "b", "difference", "difference_low", "difference_high", "thin")
_ROUNDING = 1e-12


def _identifying(scorer: Scorer, annotations: pl.DataFrame) -> pl.DataFrame:
    """The columns that make an object what it is. Its id counts only where the geometry has no shape."""
    assert scorer.protocol is not None
    geometry = geometry_of(scorer.protocol)
    shape = [*geometry.columns, *geometry.truth_columns] or ["annotation_id"]
    names = dict.fromkeys(["image_id", "label", *shape, "area", "iscrowd", "ignore"])
    return annotations.select(name for name in names if name in annotations.columns)


def _first_row(rows: pl.DataFrame) -> str:
    return ", ".join(f"{name}={value!r:.40}" for name, value in rows.row(0, named=True).items())


def _require_same(what: str, a: pl.DataFrame, b: pl.DataFrame) -> None:
    """Refuse two frames unless they have the same rows, in any order."""
    remedy = "evaluate both models on the same truth"
    if a.schema["image_id"] != b.schema["image_id"]:
        raise InputError(f"the runs' truth differs: one numbers its images and one names them; {remedy}")
    first, second = (rows.with_columns(copy=pl.int_range(pl.len()).over(rows.columns)) for rows in (a, b))
    alone = {
        name: own.join(other, on=own.columns, how="anti", nulls_equal=True).drop("copy").sort(a.columns)
        for name, own, other in (("a", first, second), ("b", second, first))
    }
    sides = [
        f"{rows.height:,} only in {name} (such as {_first_row(rows)})"
        for name, rows in alone.items()
        if rows.height
    ]
    if sides:
        raise InputError(f"the runs' truth differs in its {what}: {' and '.join(sides)}; {remedy}")


class Pair:
    """The scorers of two runs, which must have the same truth. A difference is `b` less `a`."""

    def __init__(self, a: Scorer, b: Scorer) -> None:
        self._scorers = a, b
        _require_same("images", a.images.select("image_id"), b.images.select("image_id"))
        first, second = a.object_tables(), b.object_tables()
        if first is not None and second is not None:
            _require_same(
                "annotations", _identifying(a, first.annotations), _identifying(b, second.annotations)
            )
        _require_same("counts by image and class", a.support(), b.support())
        known = set(map(str.casefold, a.images.columns))
        further = b.images.select(
            "image_id", *(b.images[n] for n in b.images.columns if n.casefold() not in known)
        )
        self._images = a.images.join(further, on="image_id", maintain_order="left")
        """In the order of `a`, with its metadata and whatever only `b` has."""
        places = a.images.select("image_id").with_row_index("place")
        ids = b.images.select("image_id")
        self._places = ids.join(places, on="image_id", maintain_order="left")["place"].to_numpy()

    def _table(
        self,
        a: Values,
        b: Values,
        weighted: list[WeightedMetrics],
        sample_size: SampleSize,
        bootstrap: Bootstrap | None,
    ) -> pl.DataFrame:
        """A row per cell of the two runs' rows × metrics. The bounds are null where it is thin."""
        difference = np.where(np.abs(b - a) < _ROUNDING, 0, b - a)
        columns = {"a": a, "b": b, "difference": difference}
        if bootstrap is not None:

            def weigh(counts: Weights) -> Values:
                return weighted[1].weigh(counts[self._places]) - weighted[0].weigh(counts)

            drawn = units_of(self._images, bootstrap.cluster)["unit"]
            resamples = (
                resampled(WeightedMetrics(weighted[0].rows, weigh), drawn, bootstrap) if weighted else ()
            )
            spread = intervals.spread_of(difference, resamples)
            bounds = intervals.difference_bounds(difference, spread, sample_size, bootstrap.ci)
            columns |= dict(zip(("difference_low", "difference_high"), bounds, strict=True))
        table = pl.DataFrame([intervals.as_column(name, values.ravel()) for name, values in columns.items()])
        return table if bootstrap is None else table.with_columns(thin=sample_size.thin.ravel())

    def _sample_size(self, slices: Slices, bootstrap: Bootstrap | None) -> SampleSize:
        return intervals.sample_size_of(
            slices, units_of(self._images, bootstrap.cluster if bootstrap else None)
        )

    def metrics(
        self,
        by: By | None,
        bootstrap: Bootstrap | None,
        *,
        min_score: float | None,
        common_classes: bool,
        headline: bool = False,
    ) -> Summary:
        """A row per slice and metric, or with `headline` per slice for the first metric and the cut-off's."""
        scorers = [scorer.headline() if headline else scorer for scorer in self._scorers]
        scorers = [scorer if min_score is None else scorer.cut_at(min_score) for scorer in scorers]
        sides = [Slices(s, by, common_classes=common_classes, images=self._images) for s in scorers]
        scores, names = [side.scores() for side in sides], scorers[0].metric_names
        keys = [side.keys(list(_COLUMNS)) for side in sides]
        places = _shared_rows(keys, scores)
        a, b = (intervals.as_values(rows.select(names))[at] for rows, at in zip(scores, places, strict=True))
        sample_size = self._sample_size(sides[0], bootstrap).of_rows(places[0])
        wanted, weighted = ~sample_size.thin[:, 0], []
        if bootstrap is not None and wanted.any():
            for side, rows, at in zip(sides, scores, places, strict=True):
                weighted.append(_rows_of(side.weighted(np.isin(np.arange(rows.height), at[wanted])), at))
        rows = pl.DataFrame([*keys[0], *scores[0].select(COUNTS)])[places[0]]
        rows = rows.join(pl.DataFrame({"metric": names}), how="cross", maintain_order="left_right")
        notes = sides[0].notes + ([] if bootstrap is None else thin_note(pl.Series(~wanted), bootstrap))
        table = rows.hstack(self._table(a, b, weighted, sample_size, bootstrap))
        if headline:
            table = table.remove(table["metric"].is_in(self._scorers[0].metric_names[1:]))
        return Summary(table, notes)

    def thresholds(self, bootstrap: Bootstrap | None) -> pl.DataFrame | None:
        """A row per `iou_threshold`, with both APs and the `winner`. None for runs without thresholds.

        The winner is null where the interval holds 0, or, without an interval, where the APs are equal.
        """
        weighted = [sweep for scorer in self._scorers if (sweep := scorer.sweep()) is not None]
        if len(weighted) < 2:
            return None
        rows, once = weighted[0].rows, np.ones((self._images.height, 1), np.int32)
        whole = self._sample_size(Slices(self._scorers[0].headline(), None), bootstrap)
        sample_size = whole.of_rows(np.zeros(rows.height, np.intp))
        a, b = (sweep.weigh(once)[:, :, 0] for sweep in weighted)
        table = rows.hstack(
            self._table(a, b, [] if sample_size.thin.all() else weighted, sample_size, bootstrap)
        )
        low, high = (pl.coalesce(f"^difference_{end}$", "difference") for end in ("low", "high"))
        return table.with_columns(
            winner=pl.when(low > _ROUNDING).then(pl.lit("b")).when(high < -_ROUNDING).then(pl.lit("a"))
        )

    def objects(self, min_score: float | None) -> pl.DataFrame | None:
        """The annotations that only one run found, after `found_by`. None for runs without objects."""
        sides = []
        for scorer in self._scorers:
            if (tables := scorer.object_tables()) is None:
                return None
            found = scorer.cut_at(-math.inf if min_score is None else min_score).object_recall() > 0
            identity = _identifying(scorer, tables.annotations)
            order = identity.with_row_index("row").sort(identity.columns, maintain_order=True)["row"]
            sides.append((tables.annotations, found, order))
        (annotations, in_a, order_a), (_, found_b, order_b) = sides
        in_b = found_b.gather(order_b).gather(order_a.arg_sort())
        finder = pl.when(in_a).then(pl.lit("a")).otherwise(pl.lit("b"))
        listed = annotations.select(finder.alias("found_by"), pl.exclude("found_by")).filter(in_a != in_b)
        return listed.sort("found_by", maintain_order=True)


def _rows_of(weighted: WeightedMetrics, places: NDArray[np.intp]) -> WeightedMetrics:
    return WeightedMetrics(weighted.rows[places], lambda counts: weighted.weigh(counts)[places])


def _shared_rows(keys: list[list[pl.Series]], scores: list[pl.DataFrame]) -> list[NDArray[np.intp]]:
    """Each run's places of the slices that both have. One may have a further class, without truth."""
    first, second = (
        pl.DataFrame(
            [*(key.cast(pl.String).alias(str(n)) for n, key in enumerate(own)), *rows.select("annotations")]
        ).with_row_index("place")
        for own, rows in zip(keys, scores, strict=True)
    )
    shared = first.join(second, on=first.columns[1:], nulls_equal=True, maintain_order="left")
    if any(side["annotations"].sum() != shared["annotations"].sum() for side in (first, second)):
        names = ", ".join(key.name for key in keys[0])
        raise InputError(f"the runs have different values of {names}; evaluate both with the same metadata")
    return [shared[name].to_numpy() for name in ("place", "place_right")]


def verdict(thresholds: pl.DataFrame) -> tuple[bool, str]:
    """Whether the winner changes with the threshold, and a sentence that says who leads where.

    A tie at the loosest threshold that breaks at a stricter one is a change: it is how loose boxes show.
    """
    winners, stretches = thresholds["winner"].to_list(), []
    for winner, rows in groupby(thresholds.select("winner", "iou_threshold").rows(), key=lambda row: row[0]):
        first, *others = (threshold for _, threshold in rows)
        span = f"{first} to {others[-1]}" if others else str(first)
        stretches.append(f"{winner or 'neither'} leads at IoU {span}")
    changes = len({winners[0], *filter(None, winners)}) > 1
    unsure = "thin" not in thresholds.columns or thresholds["thin"].any()
    opening = "the winner changes with the IoU threshold: " if changes else ""
    caveat = " (without intervals, so this may be chance)" if unsure else ""
    return changes, opening + "; ".join(stretches) + caveat
