"""The sections that every task has: slices and classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.analysis.dimensions import By, Catalogue, can_slice, dimension_of
from polars_deteval.analysis.resampling import Bootstrap
from polars_deteval.analysis.sliced_summary import Summary, summarize
from polars_deteval.report.blocks import Section, counted, shown, slice_keys, slice_value, table
from polars_deteval.report.plots import slice_chart
from polars_deteval.tables import ANNOTATIONS, IMAGES, POINT

if TYPE_CHECKING:
    from polars_deteval.evaluation.base import Result

_MAX_CHOSEN = 4
_MAX_VALUES = 12
_MAX_WEAK = 10
_NOT_METADATA = {"image_id", *IMAGES, *ANNOTATIONS, *POINT, "diameter"}


def _sliced(result: Result[Any], by: By, bootstrap: Bootstrap | None) -> Summary:
    """Every metric of each slice, and an interval for the first alone, which is several times quicker."""
    rows, notes = summarize(result._scorer, by, None, False)
    if bootstrap is None:
        return Summary(rows, notes)
    metric = result._scorer.metric_names[0]
    bounded, notes = summarize(result._scorer.headline(), by, bootstrap, False)
    return Summary(rows.hstack(bounded.select(f"{metric}_low", f"{metric}_high")), notes)


def _candidates(result: Result[Any], cluster: str | None) -> Iterator[str]:
    """The metadata columns that split the run into a few slices, and then the size of objects."""
    catalogue = Catalogue(result._scorer)
    for home, frame in catalogue.tables.items():
        for own in frame.columns if home != "categories" else ():
            name = own if catalogue.homes(own) == [home] else f"{home}.{own}"
            if own not in _NOT_METADATA and own != cluster and can_slice(frame[own]):
                values = dimension_of(catalogue.column(name)._replace(detections=None)).values
                if 1 < len(values) <= min(_MAX_VALUES, frame.height // 2):
                    yield name
    if "size" in catalogue.built_ins and not catalogue.homes("size"):
        yield "size"
    elif catalogue.homes("diameter") == ["annotations"]:
        yield "diameter:6:10:20"


def slices_section(result: Result[Any], by: Sequence[By], bootstrap: Bootstrap | None) -> Section:
    """The slices that the scan finds weak, and a chart and a table for each item of `by`."""
    section, metric = Section("Slices"), next(iter(result.metrics))
    ci, cluster = (bootstrap.ci, bootstrap.cluster) if bootstrap else (None, None)
    weak = result.worst_slices(ci=ci or 0.95, cluster=cluster)
    if weak.height:
        row = weak.row(0, named=True)
        name = f"{row['column_name']} = {slice_value(row['value'])}"
        gap = f"{row['metric']} is {-row['gap']:.3f} lower than elsewhere, class for class"
        section.takeaways.append(("Weakest slice", f"{name}: {gap}."))
        rows = weak.head(_MAX_WEAK).rename({"column_name": "column"}).drop("q_value", "classes")
        section.tables.append(table(rows, title="Worse than the rest by more than chance, class for class"))
    else:
        section.notes.append(
            "A scan of the metadata found no slice that is worse than the rest by more than chance."
        )
    if not by:
        flagged = weak["column_name"].to_list()
        by = sorted(_candidates(result, cluster), key=lambda name: name not in flagged)[:_MAX_CHOSEN]
        section.lead = "Chosen from the run's own columns; --by picks others." if by else ""
    for item in by:
        rows, notes = _sliced(result, item, bootstrap)
        keys = slice_keys(rows)
        section.charts.append(slice_chart(result, rows, metric, ci))
        title = f"By {', '.join(keys)}"
        section.tables.append(table(rows, title=title, verbatim=keys, notes=notes))
    return section


def classes_section(rows: pl.DataFrame, metric: str, lead: str, in_means: pl.Expr) -> Section:
    """A row per class, the weakest first. `in_means` picks those that the headline rests on."""
    rows = rows.sort(metric, nulls_last=True, maintain_order=True)
    section = Section("Classes", lead, tables=[table(rows.rename({"label": "class"}), bar=metric)])
    scored = rows.drop_nulls(metric).filter(in_means)
    if scored.height > 1:
        weakest = scored.head(min(3, scored.height - 1)).select("label", metric).rows()
        names = ", ".join(f"{shown(label)} ({value:.3f})" for label, value in weakest)
        section.takeaways.append((f"Lowest {metric}", f"{names}, of {counted(scored.height, 'class')}."))
    return section
