"""The tables and charts of a selection. Each number is a link to the cases that it counts."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from polars_deteval.run import stacked
from polars_deteval.support.database.sql_text import literal
from polars_deteval.views.blocks import Charts, Row, Section, Table
from polars_deteval.views.charts.kinds import Chart, Matrix, Timelines
from polars_deteval.views.explorer import parts
from polars_deteval.views.explorer.address import SLICE, Address, as_text
from polars_deteval.views.explorer.selection import Selection
from polars_deteval.views.leaderboard import findings_once
from polars_deteval.views.report import findings_section

_USUAL_OUTCOMES = ("tp", "fp", "fn", "ignored")


class _Counts:
    """Counts of cases, in a column for each outcome, or for whatever else divides the view."""

    def __init__(self, selection: Selection) -> None:
        self._selection, cases = selection, selection.cases
        self._divider = next((name for name in ("outcome", "found_by") if name in cases.columns), None)
        if selection.picked.height > cases.height:  # A confusion counts once, as either of its outcomes.
            self._divider = None
        present = [] if self._divider is None else cases[self._divider].unique().to_list()
        known = [value for value in (*_USUAL_OUTCOMES, *selection.tab.views) if value in present]
        in_order = dict.fromkeys([*known, *sorted(present)])
        self._values = {f"count_{number}": value for number, value in enumerate(in_order)}
        self.amount = selection.view.case_amount if selection.view.case_amount in cases.columns else None
        self.columns = {"cases": pl.len()}
        if self._divider is not None:
            amount, divider = pl.col(self.amount) if self.amount else 1, pl.col(self._divider)
            self.columns = {
                name: ((divider == value).cast(pl.Int64) * amount).sum()
                for name, value in self._values.items()
            }

    def table(self, rows: pl.DataFrame, parameter: str, heading: str) -> Table:
        """`rows` has the filter's `value` first, then any metric, then `columns`."""

        def link(row: Row, column: str) -> str:
            values = {parameter: row["value"]}
            if self._divider and column in self._values:
                values[self._divider] = self._values[column]
            return self._selection.address.with_values(values).link("gallery")

        prefix = "found by " if self._divider == "found_by" else ""
        suffix = f" {self.amount}" if self.amount else ""
        headings = {
            name: f"{prefix}{self._selection.view.headings.get(value, value)}{suffix}"
            for name, value in self._values.items()
        }
        if chosen := self._selection.address.get(parameter):
            rows = rows.filter(pl.Series([as_text(value) == chosen for value in rows["value"]]))
        rows = rows.with_columns(pl.col(list(self.columns)).fill_null(0))
        return Table(rows, verbatim=["value"], headings={"value": heading, **headings}, link=link)


def _metric(selection: Selection) -> str | None:
    """The headline metric, where one run has it."""
    has_one = selection.tab.is_scored and len(selection.tab.views) == 1
    return selection.view.run.metric.names[0] if has_one else None


def _notes(selection: Selection, facet: str) -> list[str]:
    notes = selection.view.facet_notes if len(selection.tab.views) == 1 else {}
    return [notes[facet]] if facet in notes else []


def _classes(selection: Selection, counts: _Counts) -> Section:
    cases = selection.cases
    first, *others = parts.class_columns(cases, selection.view)
    again = (cases.filter(pl.col(name) != pl.col(first)).with_columns(label=name) for name in others)
    rows = pl.concat([cases, *again]).group_by(value="label").agg(**counts.columns).sort("value")
    if metric := _metric(selection):
        scored = parts.scores(selection.view.metric, selection.part, per_class=True)
        rows = rows.join(scored.select(metric, value="label"), on="value", how="left", maintain_order="left")
        rows = rows.select("value", metric, *counts.columns)
        rows = rows.sort(metric, nulls_last=True, maintain_order=True)
    table = replace(counts.table(rows, "label", "class"), notes=_notes(selection, "label"))
    return Section("Classes", "The weakest come first." if metric else "", [table])


def slice_column(selection: Selection) -> str | None:
    """The column that the overview divides by."""
    return selection.address.get("by") or next(iter(selection.slice_values), None)


def _slices(selection: Selection, counts: _Counts, by: str) -> Section:
    view, dimension = selection.view, parts.dimension_by(selection.view.run, by)
    slices = [parts.slice_part(view, dimension, code) for code in range(len(dimension.values))]
    rows = pl.concat(selection.cases_within(part).select(**counts.columns) for part in slices)
    notes = []
    if sum(rows.sum().row(0)) > sum(selection.cases.select(**counts.columns).row(0)):
        notes.append("some cases count in several slices")
        if dimension.table == "annotations" and dimension.detections is None:
            notes = [f"only objects have {by}, so a detection that lies on none counts in every slice"]
    rows = rows.insert_column(0, dimension.values.alias("value"))
    if metric := _metric(selection):
        if dimension.table == view.metric.unit.table:
            members = dimension.members.rename({"code": "slice"})
            values = dict(parts.scores(view.metric, selection.part, slices=members)["slice", metric].rows())
        else:
            each = (parts.scores(view.metric, parts.common(selection.part, part))[metric] for part in slices)
            values = {code: own[0] for code, own in enumerate(each) if len(own)}
        rows = rows.insert_column(1, pl.Series(metric, map(values.get, range(len(slices))), pl.Float64))
    return Section("Slices", "", [replace(counts.table(rows, f"{SLICE}{by}", by), notes=notes)])


def _facets(selection: Selection) -> Iterator[Section]:
    """A table for each field of the form that the other tables don't show."""
    for name, heading in selection.listing.facets.items():
        if name in ("error", "rule", "kind") and name in selection.cases.columns:
            rows = selection.cases.drop_nulls(name).group_by(value=name).len("cases")
            rows = rows.sort("cases", "value", descending=[True, False])

            if any(meanings := [selection.view.meanings.get(value) for value in rows["value"]]):
                rows = rows.with_columns(meaning=pl.Series(meanings))

            def link(row: Row, column: str, name: str = name) -> str | None:
                href = selection.address.link("gallery", **{name: row["value"]})
                return None if column == "meaning" else href

            table = Table(rows, headings={"value": heading.lower()}, notes=_notes(selection, name), link=link)
            if rows.height:
                yield Section(f"{heading}s", "", [table])


def _linked(chart: Chart, address: Address) -> Chart:
    """A chart whose cells or lines lead to their cases."""
    if not isinstance(chart, Matrix):
        cell_of = ("track",) if isinstance(chart, Timelines) else ("outcome", "row", "col")
        return replace(
            chart, link=lambda cell: address.link("gallery", **{key: cell[key] for key in cell_of})
        )
    labels = {*chart.rows["true_label"], *chart.rows["predicted_label"]}
    named = [name for name in chart.truth if name in labels]

    def link(cell: Row) -> str:
        sides = {"truth": cell["true_label"], "predicted": cell["predicted_label"]}
        if not cell["folded"]:
            return address.link("gallery", **sides)
        # A side that stands for many classes has all but those that the chart names.
        folded = [side for side, label in sides.items() if label is not None and label not in named]
        terms = [f"{side} not in ({', '.join(map(literal, named))})" for side in folded]
        terms.append(f"truth is {'not ' if cell['right'] else ''}distinct from predicted")
        if address.get("where"):
            terms.insert(0, f"({address.get('where')})")
        plain = {side: label for side, label in sides.items() if side not in folded}
        return address.link("gallery", **plain, where=" and ".join(terms))

    return replace(chart, link=link)


def _findings(selection: Selection, links: bool) -> Section:
    """Those of each run that the page shows. With `links`, one that has rows to show leads to them."""
    view, *others = selection.tab.views.values()
    review, findings = view.reviews().get("findings"), view.frame("findings")
    if others:
        each = {name: own.frame("findings") for name, own in selection.tab.views.items()}
        return findings_section(findings_once(stacked(each)))

    def link(finding: Row) -> str | None:
        keys = {name: finding[name] for name in ("rule", "table_name", "severity")}
        if review is None or review.cases().filter(**keys).is_empty():
            return None
        return selection.address.only().link("gallery", view="findings", **keys)

    return findings_section(findings, link if links else None)


def sections(selection: Selection, tab_name: str) -> list[Section]:
    found = list(_facets(selection))
    if selection.cases.height:
        counts = _Counts(selection)
        charts = selection.view.charts(selection.cases) if _metric(selection) else []
        if drawn := [_linked(chart, selection.address) for chart in charts if chart.rows.height]:
            found.append(Section("Charts", "Click in a chart for its cases.", [Charts(drawn)]))
        found.append(_classes(selection, counts))
        if by := slice_column(selection):
            found.append(_slices(selection, counts, by))
    if tab_name in ("run", "second", "differences"):
        found.append(
            _findings(selection, links=tab_name == "run")
        )  # The list of findings is the first run's.
    return found
