"""Runs on one truth, each paired with the first. All are scored on the same draws, so shared luck cancels."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.comparison.truth import found_by_one, require_same_truth
from polars_deteval.analysis.comparison.verdicts import ROUNDING, verdicts, who_leads, winner
from polars_deteval.analysis.question import By, Question, asked
from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.analysis.summary import Summary, thin_rows
from polars_deteval.analysis.uncertainty import intervals
from polars_deteval.analysis.uncertainty.clusters import clusters_of
from polars_deteval.analysis.uncertainty.dependence import cluster_notes, residuals_of
from polars_deteval.analysis.uncertainty.resampling import resample_count, resampled
from polars_deteval.errors import InputError
from polars_deteval.geometry import similarity_of
from polars_deteval.messages import Message
from polars_deteval.metrics.base import Metric
from polars_deteval.metrics.weighted import Values, Weights
from polars_deteval.support.cutoffs import cutoff_notes

_COLUMNS = ("metric", "a", "b", "difference", "difference_low", "difference_high", "thin", "verdict")
Weigh = Callable[[Weights], Values]


class Comparison:
    """The metrics of runs by name. In a table, `a` is the first run and `b` is each of the others in turn.

    With more than two runs, every table starts with `run`, the name of `b`.
    """

    def __init__(self, runs: dict[str, Metric], question: Question) -> None:
        self.names, self._metrics, self.question = list(runs), list(runs.values()), question
        self.is_many = len(runs) > 2
        first, key = self._metrics[0], self._metrics[0].unit.key
        self.metric_names, self.unit = first.names, first.unit
        self._units = first.units
        """In the order of the first run, with its metadata and whatever only the others have."""
        for name in self.names[1:]:
            require_same_truth({self.names[0]: first, name: runs[name]})
            known, own = set(map(str.casefold, self._units.columns)), runs[name].units
            further = own.select(key, *(own[n] for n in own.columns if n.casefold() not in known))
            self._units = self._units.join(further, on=key, maintain_order="left")
            # A run knows the subjects that only its detections name just where it detected something.
            partial = [n for n in own.columns if n.startswith("detected_") and n in self._units.columns]
            self._units = self._units.update(own.select(key, *partial), on=key)
        self._places = [first.numbered(run.units.select(key))["unit"].to_numpy() for run in self._metrics]
        """Where each run's units are among the first run's."""
        self._clusters = clusters_of(self._units, first.unit, question["cluster"])
        self.cluster = None if question["ci"] is None else self._clusters.column
        """The column whose groups are resampled."""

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
        if (ci := self.question["ci"]) is not None:
            spread = intervals.spread_of(
                differences, () if thin.all() else self._resampled(weighers(), thin.size)
            )
            count = resample_count(self.question, self._units.height)
            tested = intervals.difference_test(differences, spread, sample_size, ci, count)
            columns |= dict(zip(("difference_low", "difference_high", "p_value"), tested, strict=True))
        tables = [
            pl.DataFrame([intervals.as_column(name, cells[run].ravel()) for name, cells in columns.items()])
            for run in range(len(differences))
        ]
        return tables if ci is None else [t.with_columns(thin=thin.ravel()) for t in tables]

    def _resampled(self, weighers: list[Weigh], cells: int) -> Iterator[Values]:
        """The differences (runs × rows × metrics) in each half-sample."""

        def weigh(weights: Weights) -> Values:
            pairs = zip(weighers, self._places, strict=True)
            values = np.stack([own(weights.take(places, axis=1)) for own, places in pairs], axis=1)
            return np.asarray(values[:, 1:] - values[:, :1])

        return resampled(weigh, cells * len(weighers), self._clusters, self.question, halves=True)

    def metrics(
        self,
        by: By | None,
        metrics: Sequence[str] | None = None,
        *,
        tables: int = 1,
        every_class: bool = False,
    ) -> Summary:
        """A row per slice and metric. The verdicts allow for so many `tables` being judged together.

        `every_class` sets the question's `common_classes` aside.
        """
        question = self.question | {"common_classes": False} if every_class else self.question
        sides = [
            Slices(metric, by, question, metrics, self._units[places])
            for metric, places in zip(self._metrics, self._places, strict=True)
        ]
        scores, names = [side.scores() for side in sides], sides[0].names
        counts = scores[0].drop(names)
        taken = [*counts.columns, *_COLUMNS, *(("run", "rank") if self.is_many else ())]
        keys = [side.keys(taken) for side in sides]
        places = _shared_rows(keys, scores)
        values = np.stack(
            [intervals.as_values(own.select(names))[at] for own, at in zip(scores, places, strict=True)]
        )
        sample_size, thin = intervals.sample_size_of(sides[0], self._clusters, paired=True)
        sample_size, thin = sample_size.of_rows(places[0]), thin[places[0]]

        def weighers() -> list[Weigh]:
            return [
                _rows_of(side.weighted(np.isin(np.arange(own.height), at[~thin])), at)
                for side, own, at in zip(sides, scores, places, strict=True)
            ]

        cells = pl.concat(differences := self._differences(values, weighers, sample_size))
        rows = pl.DataFrame([*keys[0], *counts])[places[0]]
        rows = rows.join(pl.DataFrame({"metric": names}), how="cross", maintain_order="left_right")
        table, notes = self._stacked([rows] * len(differences)), sides[0].notes
        if (ci := question["ci"]) is None:
            return Summary(table.hstack(cells), notes)
        judged = verdicts(cells.with_columns(table["metric"]), (1 - ci) / tables, sides[0].metric.costs)
        if thin.any():
            needs = f"which needs truth spread over {self._clusters.needed(sides[0].metric.support())}"
            notes = [*notes, Message(f"{thin_rows(pl.Series(thin))} or a verdict, {needs}")]
        return Summary(table.hstack([*cells.drop("p_value"), judged]), notes, cluster=self.cluster)

    def ranking(self) -> pl.DataFrame:
        """Each `run` with the `value` of its first metric overall, the best `rank` first."""
        headline, question = self.metric_names[0], asked({"min_images": self.question["min_images"]})
        scores = [Slices(run, None, question, [headline]).scores() for run in self._metrics]
        rank = pl.col("value").round(12).rank("min", descending=True).cast(pl.Int64)
        runs = pl.concat(scores).select(run=pl.Series(self.names), value=headline)
        return runs.select(rank.alias("rank"), pl.all()).sort("rank", nulls_last=True, maintain_order=True)

    def ranked(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table of `metrics` by each run's `rank`, with the first run's rows too. Two runs need neither."""
        if not self.is_many:
            return table
        first = self.of_run(table, self.names[1]).drop("verdict", strict=False)
        first = first.with_columns(pl.col("^difference.*$").abs() * 0, run=pl.lit(self.names[0]), b="a")
        rows, ranks = pl.concat([table, first], how="diagonal"), self.ranking().drop("value")
        return ranks.join(rows, on="run", maintain_order="left_right")

    @cached_property
    def thresholds(self) -> pl.DataFrame | None:
        """A row per `iou_threshold`, with both APs and the `winner`. None for runs without thresholds."""
        sweeps = [sweep for metric in self._metrics if (sweep := metric.sweep()) is not None]
        if not sweeps:
            return None
        rows, once = sweeps[0].rows, np.ones((1, self._units.height), np.int32)
        whole = Slices(self._metrics[0], None, asked({}), self.metric_names[:1])
        sample_size = intervals.sample_size_of(whole, self._clusters, paired=True)[0]
        tables = self._differences(
            np.stack([sweep.weigh(once)[0] for sweep in sweeps]),
            lambda: [sweep.weigh for sweep in sweeps],
            sample_size.of_rows(np.zeros(rows.height, np.intp)),
        )
        table = self._stacked([rows.hstack(own.drop("p_value", strict=False)) for own in tables])
        return table.with_columns(winner=winner())

    def leads(self) -> list[tuple[bool, str]]:
        """`who_leads` for each run after the first, where there are thresholds."""
        if (table := self.thresholds) is None or (objects := self._metrics[0].objects()) is None:
            return []
        measure = similarity_of(objects.protocol).measure
        return [who_leads(self.of_run(table, name), self.names[0], name, measure) for name in self.names[1:]]

    def objects(self) -> pl.DataFrame | None:
        """The annotations that only `a` or only `b` found. None for runs without objects."""
        found = [
            found_by_one(self._metrics[0], other, self.question["min_score"]) for other in self._metrics[1:]
        ]
        return None if found[0] is None else self._stacked([rows for rows in found if rows is not None])

    def notes(self) -> list[Message]:
        """What goes with every table: notes on the cut-off, and on the clusters of the first difference."""
        first = self._metrics[0]
        notes = cutoff_notes(self.question["min_score"], first.categories["label"])
        if self.question["ci"] is None:
            return notes
        for other, places in zip(self._metrics[1:], self._places[1:], strict=True):

            def residuals(other: Metric = other, places: NDArray[np.intp] = places) -> pl.Series:
                return residuals_of(other).gather(np.argsort(places)) - residuals_of(first)

            if found := cluster_notes(self._units, first.unit, self.question["cluster"], residuals):
                return notes + found
        return notes


def _rows_of(weigh: Weigh, places: NDArray[np.intp]) -> Weigh:
    return lambda weights: weigh(weights)[:, places]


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
        raise InputError(f"the runs have different values of {names}", "evaluate all with the same metadata")
    return [shared[side.columns[0]].to_numpy() for side in sides]
