"""Runs on one truth, each paired with the first. All are scored on the same draws, so shared luck cancels."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.comparison.truth import found_by_one, require_same_truth
from polars_deteval.analysis.comparison.verdicts import ROUNDING, verdicts, who_leads, winner
from polars_deteval.analysis.scoring.scorer import Scorer, WeightedMetrics
from polars_deteval.analysis.scoring.summary import COUNTS, Summary
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.analysis.uncertainty import intervals
from polars_deteval.analysis.uncertainty.dependence import dependence_note, image_residuals
from polars_deteval.analysis.uncertainty.resampling import MIN_UNITS, Bootstrap, resampled, units_of
from polars_deteval.analysis.uncertainty.summary import thin_rows
from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.metrics.weighted import Values, Weights
from polars_deteval.support.cutoffs import MinScore

_COLUMNS = (*COUNTS, "metric", "a", "b", "difference", "difference_low", "difference_high", "thin", "verdict")
Weigh = Callable[[Weights], Values]


class Comparison:
    """The scorers of runs by name. In a table, `a` is the first run and `b` is each of the others in turn.

    With more than two runs, every table starts with `run`, the name of `b`.
    """

    def __init__(self, runs: dict[str, Scorer], bootstrap: Bootstrap | None) -> None:
        self.names, self._scorers, self.bootstrap = list(runs), list(runs.values()), bootstrap
        self.is_many = len(runs) > 2
        first = self._scorers[0]
        self.metric_names = first.metric_names
        self._images = first.images
        """In the order of the first run, with its metadata and whatever only the others have."""
        for name in self.names[1:]:
            require_same_truth({self.names[0]: first, name: runs[name]})
            known, own = set(map(str.casefold, self._images.columns)), runs[name].images
            further = own.select("image_id", *(own[n] for n in own.columns if n.casefold() not in known))
            self._images = self._images.join(further, on="image_id", maintain_order="left")
        places = first.images.select("image_id").with_row_index("place")
        self._places = [
            run.images.select("image_id")
            .join(places, on="image_id", maintain_order="left")["place"]
            .to_numpy()
            for run in self._scorers
        ]
        self._units = units_of(self._images, bootstrap.cluster if bootstrap else None)

    def _stacked(self, tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """One table from that of each run after the first."""
        if not self.is_many:
            return tables[0]
        named = zip(self.names[1:], tables, strict=True)
        return pl.concat(table.select(pl.lit(name).alias("run"), pl.exclude("run")) for name, table in named)

    def of_run(self, table: pl.DataFrame, name: str) -> pl.DataFrame:
        """The rows in which `b` is this run."""
        return table.filter(run=name).drop("run") if self.is_many else table

    def _differences(
        self, values: Values, weighers: Callable[[], list[Weigh]], sample_size: intervals.SampleSize
    ) -> list[pl.DataFrame]:
        """For each run after the first, a row per cell of `values` (runs × rows × metrics)."""
        differences = values[1:] - values[0]
        differences[np.abs(differences) < ROUNDING] = 0
        columns = {
            "a": np.broadcast_to(values[0], differences.shape),
            "b": values[1:],
            "difference": differences,
        }
        thin = np.isnan(sample_size.units)
        if self.bootstrap is not None:
            spread = intervals.spread_of(
                differences, () if thin.all() else self._resampled(weighers(), thin.size)
            )
            count = self.bootstrap.count(self._images.height)
            tested = intervals.difference_test(differences, spread, sample_size, self.bootstrap.ci, count)
            columns |= dict(zip(("difference_low", "difference_high", "p_value"), tested, strict=True))
        tables = [
            pl.DataFrame([intervals.as_column(name, cells[run].ravel()) for name, cells in columns.items()])
            for run in range(len(differences))
        ]
        return tables if self.bootstrap is None else [t.with_columns(thin=thin.ravel()) for t in tables]

    def _resampled(self, weighers: list[Weigh], cells: int) -> Iterator[Values]:
        """The differences (runs × rows × metrics) in each half-sample."""

        def weigh(counts: Weights) -> Values:
            values = np.stack([own(counts[at]) for own, at in zip(weighers, self._places, strict=True)])
            return np.asarray(values[1:] - values[0])

        assert self.bootstrap is not None
        return resampled(weigh, cells * len(weighers), self._units["unit"], self.bootstrap, halves=True)

    def metrics(
        self,
        by: By | None,
        *,
        min_score: MinScore | None = None,
        common_classes: bool = False,
        min_images: int | None = None,
        metrics: Sequence[str] | None = None,
        tables: int = 1,
    ) -> Summary:
        """A row per slice and metric. The verdicts allow for so many `tables` being judged together."""
        sides = [
            Slices(
                scorer if min_score is None else scorer.cut_at(min_score),
                by,
                common_classes=common_classes,
                min_images=min_images,
                metrics=metrics,
                images=self._images,
            )
            for scorer in self._scorers
        ]
        scores, names = [side.scores() for side in sides], sides[0].metric_names
        keys = [side.keys([*_COLUMNS, "run", "rank"] if self.is_many else list(_COLUMNS)) for side in sides]
        places = _shared_rows(keys, scores)
        values = np.stack(
            [intervals.as_values(own.select(names))[at] for own, at in zip(scores, places, strict=True)]
        )
        sample_size, thin = intervals.sample_size_of(sides[0], self._units, paired=True)
        sample_size, thin = sample_size.of_rows(places[0]), thin[places[0]]

        def weighers() -> list[Weigh]:
            return [
                _rows_of(side.weighted(np.isin(np.arange(own.height), at[~thin])), at)
                for side, own, at in zip(sides, scores, places, strict=True)
            ]

        cells = pl.concat(differences := self._differences(values, weighers, sample_size))
        rows = pl.DataFrame([*keys[0], *scores[0].select(COUNTS)])[places[0]]
        rows = rows.join(pl.DataFrame({"metric": names}), how="cross", maintain_order="left_right")
        table, notes = self._stacked([rows] * len(differences)), sides[0].notes
        if self.bootstrap is None:
            return Summary(table.hstack(cells), notes)
        judged = verdicts(cells.with_columns(table["metric"]), (1 - self.bootstrap.ci) / tables)
        if thin.any():
            needs = f"which needs truth spread over about {MIN_UNITS} {self.bootstrap.units}"
            notes = [*notes, f"{thin_rows(pl.Series(thin))} or a verdict, {needs}"]
        return Summary(table.hstack([*cells.drop("p_value"), judged]), notes)

    def ranking(self, min_images: int | None) -> pl.DataFrame:
        """Each `run` with the `value` of its first metric overall, the best `rank` first."""
        headline = self.metric_names[0]
        scores = [
            Slices(run, None, min_images=min_images, metrics=[headline]).scores() for run in self._scorers
        ]
        rank = pl.col("value").round(12).rank("min", descending=True).cast(pl.Int64)
        runs = pl.concat(scores).select(run=pl.Series(self.names), value=headline)
        return runs.select(rank.alias("rank"), pl.all()).sort("rank", nulls_last=True, maintain_order=True)

    def ranked(self, table: pl.DataFrame, min_images: int | None) -> pl.DataFrame:
        """A table of `metrics` by each run's `rank`, with the first run's rows too. Two runs need neither."""
        if not self.is_many:
            return table
        first = self.of_run(table, self.names[1]).drop("verdict", strict=False)
        first = first.with_columns(pl.col("^difference.*$").abs() * 0, run=pl.lit(self.names[0]), b="a")
        rows, ranks = pl.concat([table, first], how="diagonal"), self.ranking(min_images).drop("value")
        return ranks.join(rows, on="run", maintain_order="left_right")

    @cached_property
    def thresholds(self) -> pl.DataFrame | None:
        """A row per `iou_threshold`, with both APs and the `winner`. None for runs without thresholds."""
        sweeps = [sweep for scorer in self._scorers if (sweep := scorer.sweep()) is not None]
        if not sweeps:
            return None
        rows, once = sweeps[0].rows, np.ones((self._images.height, 1), np.int32)
        whole = Slices(self._scorers[0], None, metrics=self.metric_names[:1])
        sample_size = intervals.sample_size_of(whole, self._units, paired=True)[0]
        tables = self._differences(
            np.stack([sweep.weigh(once)[:, :, 0] for sweep in sweeps]),
            lambda: [sweep.weigh for sweep in sweeps],
            sample_size.of_rows(np.zeros(rows.height, np.intp)),
        )
        table = self._stacked([rows.hstack(own.drop("p_value", strict=False)) for own in tables])
        return table.with_columns(winner=winner())

    def leads(self) -> list[tuple[bool, str]]:
        """`who_leads` for each run after the first, where there are thresholds."""
        if (table := self.thresholds) is None or (protocol := self._scorers[0].protocol) is None:
            return []
        measure = geometry_of(protocol).measure
        return [who_leads(self.of_run(table, name), self.names[0], name, measure) for name in self.names[1:]]

    def objects(self, min_score: MinScore | None) -> pl.DataFrame | None:
        """The annotations that only `a` or only `b` found. None for runs without objects."""
        found = [found_by_one(self._scorers[0], other, min_score) for other in self._scorers[1:]]
        return None if found[0] is None else self._stacked([rows for rows in found if rows is not None])

    def dependence_note(self) -> str | None:
        """A warning if intervals have no cluster, though a difference goes by groups of images."""
        if self.bootstrap is None or self.bootstrap.cluster is not None:
            return None
        for other in self._scorers[1:]:
            if note := dependence_note(self._images, partial(image_residuals, other, less=self._scorers[0])):
                return note
        return None


def _rows_of(weighted: WeightedMetrics, places: NDArray[np.intp]) -> Weigh:
    return lambda counts: weighted.weigh(counts)[places]


def _shared_rows(keys: list[list[pl.Series]], scores: list[pl.DataFrame]) -> list[NDArray[np.intp]]:
    """Each run's places of the slices that all have. One may have a further class, without truth."""
    sides = [
        pl.DataFrame(
            [*(key.cast(pl.String).alias(str(n)) for n, key in enumerate(own)), *rows.select("annotations")]
        ).with_row_index(f"place_{run}")
        for run, (own, rows) in enumerate(zip(keys, scores, strict=True))
    ]
    shared = sides[0]
    for side in sides[1:]:
        shared = shared.join(side, on=side.columns[1:], nulls_equal=True, maintain_order="left")
    if any(side["annotations"].sum() != shared["annotations"].sum() for side in sides):
        names = ", ".join(key.name for key in keys[0])
        raise InputError(f"the runs have different values of {names}; evaluate all with the same metadata")
    return [shared[side.columns[0]].to_numpy() for side in sides]
