"""The sections that every task has: slices and classes."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.slices.dimensions import By, Catalogue, can_slice, dimension_of
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.analysis.uncertainty.summary import Summary, summarize
from polars_deteval.report.blocks import Section, counted, shown, slice_keys, slice_value, table
from polars_deteval.report.plots import slice_chart
from polars_deteval.report.results import Result
from polars_deteval.tables import ANNOTATIONS, IMAGES, POINT

_MAX_CHOSEN = 4
_MAX_VALUES = 12
_MAX_WEAK = 10
_NOT_METADATA = {"image_id", *IMAGES, *ANNOTATIONS, *POINT, "diameter", "license"}


def sliced(scorer: Scorer, by: By, bootstrap: Bootstrap | None) -> Summary:
    """The metrics that fit a page's width, and an interval for the first alone, which is much quicker."""
    rows, notes = summarize(scorer, by, None, False)
    recalls = [name for name in scorer.metric_names if name.startswith("AR")]
    at_the_cap = [name for name in recalls if name[-1] not in "sml"][-1:]
    rows = rows.drop(name for name in recalls if name not in at_the_cap)
    if bootstrap is None:
        return Summary(rows, notes)
    metric = scorer.metric_names[0]
    bounded, notes = summarize(scorer.headline(), by, bootstrap, False)
    keys, ends = len(slice_keys(rows)), bounded.select(f"{metric}_low", f"{metric}_high")
    return Summary(pl.DataFrame([*bounded[:, :keys], *rows[:, keys:], *ends]), notes)


def _candidates(scorer: Scorer, cluster: str | None) -> list[str]:
    """The metadata columns that split the run into a few slices; without any, the size of the objects."""
    catalogue, names = Catalogue(scorer), []
    for home, frame in catalogue.tables.items():
        for own in frame.columns if home != "categories" else ():
            name = own if catalogue.homes(own) == [home] else f"{home}.{own}"
            if own not in _NOT_METADATA and own != cluster and can_slice(frame[own]):
                values = dimension_of(catalogue.column(name)._replace(detections=None)).values
                if 1 < len(values) <= min(_MAX_VALUES, frame.height // 2):
                    names.append(name)
    if "size" in catalogue.built_ins and not catalogue.homes("size"):
        return names or ["size"]
    return [*names, "diameter:6:10:20"] if catalogue.homes("diameter") == ["annotations"] else names


def slices_section(result: Result, scorer: Scorer, by: Sequence[By], bootstrap: Bootstrap | None) -> Section:
    """The slices that the scan finds weak, and a chart and a table for each item of `by`."""
    section, metric = Section("Slices"), next(iter(result.metrics))
    ci, cluster = (bootstrap.ci, bootstrap.cluster) if bootstrap else (None, None)
    weak = result.worst_slices(ci=ci or 0.95, cluster=cluster)
    if weak.height:
        row = weak.row(0, named=True)
        name = f"Where {row['column_name']} is {slice_value(row['value'])}"
        gap = f"{row['metric']} is {-row['gap']:.3f} lower than elsewhere, class for class"
        section.takeaways.append(("Weakest slice", f"{name}, {gap}."))
        rows = weak.head(_MAX_WEAK).rename({"column_name": "column"}).drop("q_value", "classes")
        section.opening.append(table(rows, title="Worse than the rest by more than chance, class for class"))
    else:
        section.notes.append(
            "No slice that is large enough to judge is worse than the rest by more than chance."
        )
    if not by:
        flagged = weak["column_name"].to_list()
        by = sorted(_candidates(scorer, cluster), key=lambda name: name not in flagged)[:_MAX_CHOSEN]
        section.lead = "Chosen from the run's own columns; --by picks others."
        if not by:
            section.lead = "No column divides this run into a few slices; --metadata adds some."
    for item in by:
        rows, notes = sliced(scorer, item, bootstrap)
        keys = slice_keys(rows)
        section.charts.append(slice_chart(result, rows, metric, ci))
        title = f"By {', '.join(keys)}"
        section.tables.append(table(rows, title=title, verbatim=keys, notes=notes))
    return section


def classes_section(rows: pl.DataFrame, metric: str, lead: str, named: pl.Expr, which: str = "") -> Section:
    """A row per class, the weakest first. The top of the page names some of `named`, described by `which`."""
    rows = rows.sort(metric, nulls_last=True, maintain_order=True)
    section = Section("Classes", lead, tables=[table(rows.rename({"label": "class"}), bar=metric)])
    scored = rows.drop_nulls(metric).filter(named)
    if scored.height > 1:
        weakest = scored.head(min(3, scored.height - 1)).select("label", metric).rows()
        names = ", ".join(f"{shown(label)} ({value:.3f})" for label, value in weakest)
        section.takeaways.append(
            (f"Lowest {metric}", f"{names}, of {counted(scored.height, 'class')}{which}.")
        )
    return section
