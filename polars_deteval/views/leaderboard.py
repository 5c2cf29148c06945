"""Many runs of one truth: ranked, with verdicts against the first, in a terminal and in a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from polars_deteval.analysis.question import By, Question, without_intervals
from polars_deteval.analysis.summary import Summary, count_names, key_names
from polars_deteval.messages import Message, some
from polars_deteval.run import Run, stacked
from polars_deteval.views.blocks import Block, Charts, Page, Section, Table
from polars_deteval.views.report import Report, findings_section
from polars_deteval.views.summaries import caption, scope_with_counts
from polars_deteval.views.text import counted, sentence, shown
from polars_deteval.views.view import View, view_of

_JUDGED = ("difference", "difference_low", "difference_high", "verdict")


def findings_once(findings: pl.DataFrame) -> pl.DataFrame:
    """For people. A finding that several runs share is given once, and any on predictions names its runs."""
    if "run" not in findings.columns:
        return findings
    names = pl.col("run").list.head(3).list.join(", ")
    others = pl.col("run").list.len().cast(pl.Int64) - 3
    names = pl.when(others > 0).then(pl.format("{} and {} more", names, others)).otherwise(names)
    is_of_truth = pl.col("table_name").is_in(["images", "categories", "annotations"]) & (others > -2)
    table = pl.when(is_of_truth).then("table_name").otherwise(pl.format("{} of {}", "table_name", names))
    shared = findings.group_by(pl.exclude("run"), maintain_order=True).agg("run")
    return shared.with_columns(table_name=table).drop("run")


def side_by_side(summaries: Mapping[str, Summary]) -> Summary:
    """The runs' summaries as one, with each slice's rows together."""
    rows = stacked({name: own.table for name, own in summaries.items()})
    if keys := key_names(rows)[1:]:
        rows = rows.group_by(keys, maintain_order=True).head(len(summaries)).select(rows.columns)
    frequent = {name: own.frequent for name, own in summaries.items() if own.frequent is not None}
    first = next(iter(summaries.values()))
    return replace(first, table=rows, frequent=stacked(frequent) if frequent else None)


@dataclass(frozen=True, eq=False)
class Leaderboard(View):
    """Its `run` is the baseline, with the inputs of all."""

    runs: Mapping[str, Run] = field(default_factory=dict)
    over: str | None = None
    """The tag, or `time`, to draw the runs over. None leaves the choice to the page."""

    @classmethod
    def of(cls, runs: Mapping[str, Run], over: str | None = None) -> Self:
        inputs = {(one.role, one.name): one for run in runs.values() for one in run.inputs}
        return cls(replace(next(iter(runs.values())), inputs=tuple(inputs.values())), runs=runs, over=over)

    @property
    def headline(self) -> str:
        return self.run.metric.names[0]

    @property
    def findings(self) -> pl.DataFrame:
        return findings_once(stacked({name: run.frame("findings") for name, run in self.runs.items()}))

    def _verdicts(self, question: Question) -> Summary:
        """A row for each run after the first, as `compare` judges its first metric."""
        from polars_deteval.analysis.comparison.runs import Comparison

        comparison = Comparison({name: run.metric for name, run in self.runs.items()}, question)
        with ExitStack() as stack:
            for run in self.runs.values():
                stack.enter_context(run.cache.forgetting())
            found = comparison.metrics(None, [self.headline], every_class=True)
        rows = found.table.select(pl.Series("run", comparison.names[1:]), *_JUDGED)
        return replace(found, table=rows, notes=[*found.notes, *comparison.notes()])

    def standings(self, question: Question) -> Summary:
        """A row per `run`, the best `rank` first: its metrics, and its difference from the baseline."""
        plain = without_intervals(question)
        rows = stacked({name: run.summary(None, plain).table for name, run in self.runs.items()})
        value = pl.col(self.headline)
        judged = Summary(rows.select("run", difference=value - value.first())[1:], [])
        if self.run.task.memory_limit is not None:
            judged.notes.append(Message("runs in shards get no verdicts", "save them, and compare the file"))
        elif len(self.runs) > 1 and question["ci"] is not None:
            judged = self._verdicts(question | {"min_score": None})
        rank = value.round(12).rank("min", descending=True).cast(pl.Int64).alias("rank")
        others = rows.drop("run", self.headline, *count_names(rows)).columns
        rows = rows.join(judged.table, on="run", how="left", maintain_order="left")
        rows = rows.select(rank, "run", value, *judged.table.columns[1:], *others)
        return replace(judged, table=rows.sort("rank", nulls_last=True, maintain_order=True))

    def table(self, standings: Summary, question: Question) -> Table:
        """The standings for people. The baseline is marked, and a run without a verdict says why."""
        rows, baseline = standings.table, next(iter(self.runs))
        if "verdict" in rows.columns:
            reason = pl.when(pl.col("difference_low").is_null()).then(pl.lit("too thin"))
            verdict = pl.coalesce("verdict", reason, pl.lit("unsure"))
            marked = pl.when(run=baseline).then(pl.lit("baseline")).otherwise(verdict)
            rows = rows.with_columns(verdict=marked)
        setting = scope_with_counts(view_of(self.run), self.run.summary().table)
        title = f"Ranked by {self.headline}, against {baseline}; {setting}"
        return Table(rows, title + caption(question, standings.cluster), limit=rows.height)

    # The report

    def _parts(self, by: By, question: Question, places: pl.DataFrame | None) -> list[Block]:
        """The first metric of each class or slice in each run: drawn over `places`, and as a table."""
        from polars_deteval.views.charts import history

        plain = without_intervals(question) | {"min_score": None}
        found = {name: run.summary(by, plain, metrics=[self.headline]) for name, run in self.runs.items()}
        rows = stacked({name: own.table for name, own in found.items()}).filter(pl.col("annotations") > 0)
        keys, columns = key_names(rows)[1:], {name: f"run {place}" for place, name in enumerate(self.runs)}
        table = rows.select(*keys, "annotations").unique(keys, keep="first", maintain_order=True)
        for name, column in columns.items():
            own = rows.filter(run=name).select(*keys, pl.col(self.headline).alias(column))
            table = table.join(own, on=keys, how="left", nulls_equal=True, maintain_order="left")
        headings = {column: shown(name) for name, column in columns.items()}
        notes = list(dict.fromkeys(note for own in found.values() for note in own.notes))
        title = f"{self.headline} by {', '.join(keys)}"
        blocks: list[Block] = [Table(table, title, headings, notes, verbatim=keys)]
        if places is not None and rows.height:
            blocks.insert(0, Charts(history.of_slices(rows, self.headline, places, title, self.scope)))
        return blocks

    def _ranking(self, standings: Summary, question: Question, places: pl.DataFrame | None) -> Section:
        from polars_deteval.views.charts import history

        rows, baseline = standings.table, next(iter(self.runs))
        charts = [history.ranking(rows, self.headline, self.scope)]
        if places is not None:
            charts.append(history.of_runs(rows, self.headline, places, self.scope))
        table = replace(self.table(standings, question), notes=standings.notes)
        lead = f"A difference is a run's {self.headline} less that of {shown(baseline)}, the first."
        section = Section("Ranking", lead, [table, Charts(charts)])
        best = rows.row(0, named=True)
        section.takeaways.append(
            ("Best", f"{shown(best['run'])}: {self.headline} {shown(best[self.headline])}.")
        )
        for verdict in ("better", "worse") if "verdict" in rows.columns else ():
            if names := rows.filter(verdict=verdict)["run"].to_list():
                text = f"{some(map(shown, names), 3)}."
                section.takeaways.append((f"Surely {verdict} than {shown(baseline)}", text))
        return section

    def page(self, question: Question, by: Sequence[By]) -> Page:
        from polars_deteval.views.charts import history

        first, places = view_of(self.run), history.places_of(self.runs, self.over)
        standings = self.standings(question)
        by = by or Report(self.run, question, by, self.scope, self.unit_noun).chosen([])
        slices = [block for one in by for block in self._parts(one, question, places)]
        sections = [
            self._ranking(standings, question, places),
            Section("Classes", "Those that have truth.", self._parts("label", question, places)),
            Section("Slices", "" if slices else "No column divides these runs into a few slices.", slices),
            findings_section(self.findings),
        ]
        method = [(f"Protocol: {self.scope}", first.rules)]
        if "verdict" in standings.table.columns:
            text = "all runs are scored on the same random halves, and a verdict allows for their number"
            method.append(("Verdicts", sentence(text)))
        counts = [counted(len(self.runs), "run"), *self.counts(self.run.summary().table)]
        return Page("Leaderboard", " · ".join(counts), self.scope, [], sections, method)
