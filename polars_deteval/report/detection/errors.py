"""The section on errors: what each type costs, which classes have it, and where in the frame it lies."""

from typing import Any

import polars as pl

from polars_deteval.analysis.errors.heatmap import images_without_size
from polars_deteval.geometry import geometry_of
from polars_deteval.report import charts
from polars_deteval.report.blocks import Block, Charts, Note, Section, Table
from polars_deteval.report.detection.analyses import Analyses
from polars_deteval.report.detection.cut_offs import CutOff
from polars_deteval.report.detection.gallery import gallery_link
from polars_deteval.report.detection.wording import at_threshold, error_meanings, setting
from polars_deteval.report.layout import Report
from polars_deteval.report.pictures import is_drawn
from polars_deteval.report.text import counted, shown
from polars_deteval.tables import has_bounds


def _heatmaps(run: Analyses, report: Report, cut_off: CutOff) -> list[Block]:
    tables = run.records_at(None).tables
    if not has_bounds(tables.annotations, tables.detections):
        return [Note("Heatmaps need each shape's position, which this run doesn't have.")]
    images = tables.images
    if report.pictures and len(images_without_size(images)):
        images = report.pictures.with_sizes(images)
    sizeless = images_without_size(images)
    lacking = counted(len(sizeless), report.layout.image_noun)
    if len(sizeless) == images.height:
        return [Note(f"Heatmaps need sizes, which are missing for {lacking}.")]
    images = images.remove(pl.col("image_id").is_in(sizeless.implode()))
    maps = Charts([run.heatmap(outcome, cut_off.min_score, images=images) for outcome in ("fp", "fn")])
    return [maps, Note(f"The heatmaps leave out {lacking} of unknown size.")] if len(sizeless) else [maps]


def _by_class(
    run: Analyses, report: Report, cut_off: CutOff, types: list[str], errors: pl.DataFrame
) -> Table:
    rows = (
        errors.group_by("label")
        .agg(pl.len().alias("all"), *((pl.col("error") == name).sum().alias(name) for name in types))
        .sort("all", "label", descending=[True, False])
    )

    def link(row: dict[str, Any], column: str) -> str | None:
        if column == "label" or not row[column]:
            return None
        return gallery_link(None if column == "all" else column, row["label"])

    note = "a false positive counts for the class that was detected"
    return report.table(
        rows,
        title=f"By class, for {cut_off.words}",
        notes=[note],
        link=link if is_drawn(geometry_of(run.ev.protocol)) else None,
    )


def errors_section(
    run: Analyses, report: Report, cut_off: CutOff, types: pl.DataFrame, errors: pl.DataFrame
) -> Section:
    """`types` is the error summary, the costliest first, and `errors` has those at the cut-off."""
    protocol, at = run.ev.protocol, at_threshold(run.ev.protocol)
    kept = dict(errors["error"].value_counts().rows())
    rows = types.select(
        "error",
        meaning=pl.col("error").replace(error_meanings(protocol)),
        count="count",
        AP_gain="AP_gain",
        kept=pl.col("error").replace_strict(kept, default=0, return_dtype=pl.Int64),
    )
    lead = (
        f"AP{at} is {shown(types['AP'][0])}. Each type is fixed alone, so the gains don't add up. Like AP, "
        f"they cover all detections; the rest is for {cut_off.words}."
    )
    headings = {
        "error": "type",
        "count": "count in all",
        "AP_gain": "AP gain",
        "kept": "count at the cut-off",
    }

    def link(row: dict[str, Any], column: str) -> str | None:
        return gallery_link(row["error"]) if column == "kept" and row["kept"] else None

    section = Section("Errors", lead)
    section.blocks.append(Charts([charts.errors(types, setting(protocol)), run.confusion(cut_off.min_score)]))
    section.blocks.append(
        report.table(rows, headings, link=link if is_drawn(geometry_of(run.ev.protocol)) else None)
    )
    if errors.height:
        section.blocks.append(_by_class(run, report, cut_off, types["error"].to_list(), errors))
    section.blocks += _heatmaps(run, report, cut_off)
    error, meaning, count, gain, _ = rows.row(0)
    if gain:
        worth = f"Fixing {count:,} would add {gain:.3f} to AP{at}"
        section.takeaways.append(("Costliest error", f"{error.capitalize()}: {meaning}. {worth}."))
    return section
