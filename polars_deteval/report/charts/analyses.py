"""A chart for each analysis's table. Field names are ours; users' text is only ever a value or a title."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence

import polars as pl

from polars_deteval.report.charts.kinds import Axis, Bars, Heatmap, Lines, Matrix
from polars_deteval.report.text import slice_keys, slice_names

MAX_CURVES = 8
MAX_CLASSES = 16
MAX_SLICES = 30


def _unused(name: str, labels: Collection[str]) -> str:
    """A name of ours, in as many brackets as keep it apart from the classes."""
    while name in labels:
        name = f"({name})"
    return name


def pr(curves: pl.DataFrame, overall: pl.DataFrame | None, first: Sequence[str], subtitle: str) -> Lines:
    """`curves` has `label`, `recall` and `precision`; `overall` is for all. `first` are drawn at first."""
    rows, name = curves.select("label", "recall", "precision"), None
    if overall is not None:
        name = _unused("(all classes)", set(rows["label"]))
        rows = pl.concat([rows, overall.select(pl.lit(name).alias("label"), "recall", "precision")])
    return Lines(
        title="Precision and recall",
        subtitle=subtitle,
        note="Each curve is the best precision that a cut-off gives at that recall or more.",
        rows=rows,
        x=Axis("recall", "Recall"),
        y=Axis("precision", "Precision"),
        series="label",
        shown=first,
        overall=name,
        stepped=True,
    )


def froc(curve: pl.DataFrame, image_noun: str, recall: str, subtitle: str) -> Lines:
    """On an axis that is logarithmic from 1/8 on. `recall` is the word that the benchmark has for it."""
    sensitivity, rate = pl.col("sensitivity"), pl.col("fp_per_image")
    # A long curve has far more points than pixels: keep the ends of its stretch through each small square.
    square = ((sensitivity * 300).floor().fill_null(0) + ((rate * 8).log1p() * 60).floor()).rle_id()
    rows = curve.filter(square.is_first_distinct() | square.is_last_distinct())
    end = max(rows.select(rate.max()).item() or 0, 1)
    powers = range(-3, int(math.log2(end)) + 1)
    ticks = [0, *(2.0**power for power in powers if power % math.ceil(len(powers) / 6) == 0)]
    return Lines(
        title="FROC",
        subtitle=subtitle,
        note=f"FROC is the free-response ROC curve: as the cut-off falls, how much of the truth is found "
        f"({recall}), at the price of how many false positives per {image_noun}.",
        rows=rows.select("min_score", rate, sensitivity),
        x=Axis("fp_per_image", f"False positives per {image_noun}", end, ticks=ticks, linear_up_to=0.125),
        y=Axis("sensitivity", recall.capitalize()),
        tips={"min_score": "Cut-off"},
        dots=rows.height == 1,
    )


def calibration(bins: pl.DataFrame, subtitle: str) -> Lines:
    """The reliability diagram."""
    error = bins["ECE"][0]
    return Lines(
        title="Calibration",
        subtitle=subtitle if error is None else f"{subtitle}; ECE {error:.3f}",
        note="On the diagonal, a score is the chance of being right. ECE, the expected calibration error, is "
        "the detections' mean distance from it; 0 is best.",
        rows=bins.filter(pl.col("detections") > 0),
        x=Axis("mean_score", "Mean score"),
        y=Axis("precision", "Precision"),
        tips={"detections": "Detections"},
        dots=True,
        diagonal=True,
    )


def iou_sweep(sweep: pl.DataFrame, measure: str, subtitle: str) -> Lines:
    """`AP` against `iou_threshold`."""
    return Lines(
        title=f"AP by {measure} threshold",
        subtitle=subtitle,
        note="A steep fall means that objects are found, but placed loosely.",
        rows=sweep.with_columns(pl.col("AP").round(12)),  # so that the order of a sum leaves no trace
        x=Axis("iou_threshold", f"{measure} threshold", start=min(sweep["iou_threshold"][0], 0.5)),
        y=Axis("AP", "AP"),
        dots=True,
    )


def heatmap(cells: pl.DataFrame, aspect: float, title: str, subtitle: str) -> Heatmap:
    """The grid of `row`, `col` and `count`, over a frame whose width is `aspect` times its height."""
    rows, columns = cells.select(pl.col("row", "col").max() + 1).row(0)
    filled = cells.filter(pl.col("count") > 0).with_columns(
        left=pl.col("col") / columns,
        right=(pl.col("col") + 1) / columns,
        top=pl.col("row") / rows,
        bottom=(pl.col("row") + 1) / rows,
    )
    return Heatmap(title=title, subtitle=subtitle, rows=filled, aspect=min(max(aspect, 0.5), 3.5))


def slices(summary: pl.DataFrame, metric: str, whole: float | None, ci: float | None, subtitle: str) -> Bars:
    """One metric of a summary's rows, against that of the whole run."""
    rows = summary.select(
        pl.Series("slice", slice_names(summary), dtype=pl.String),
        value=pl.col(metric),
        **{end: pl.col(f"{metric}_{end}") if ci else pl.lit(None, pl.Float64) for end in ("low", "high")},
    )
    if rows["low"].count() and ci:
        subtitle += f"; {ci * 100:g} % intervals"
    subtitle += "; dashed: the whole run"
    if rows.height > MAX_SLICES:
        subtitle += f"; the lowest {MAX_SLICES} of {rows.height:,}"
        rows = rows.sort("value", nulls_last=True, maintain_order=True).head(MAX_SLICES)
    title = f"{metric} by {', '.join(slice_keys(summary))}"
    return Bars(
        title=title, subtitle=subtitle, rows=rows, name="slice", axis=Axis("value", metric), reference=whole
    )


def errors(summary: pl.DataFrame, subtitle: str) -> Bars:
    """The AP that fixing each type would win, with its count."""
    rows = summary.with_columns(gain=pl.col("AP_gain").fill_null(0.0))
    rows = rows.sort("gain", descending=True, maintain_order=True)
    notes = [
        f"{'–' if gain is None else format(gain, '+z.3f')} ({count:,})"
        for gain, count in rows.select("AP_gain", "count").rows()
    ]
    return Bars(
        title="What fixing each type of error would win",
        subtitle=subtitle,
        rows=rows.with_columns(note=pl.Series(notes)),
        name="error",
        axis=Axis.covering("gain", "AP gained (number of errors)", max(rows["gain"][0], 0.01)),
    )


def natural(label: str) -> str:
    """A key that puts class 2 before class 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), label)


def confusion(cells: pl.DataFrame, nothing: str, subtitle: str, most: int = MAX_CLASSES) -> Matrix:
    """`cells` has `truth`, `predicted` and `count`, with null for `nothing`.

    Past `most` classes, the least confused share one row, and two columns: their right predictions and their
    wrong ones. A row of the chart has the `true_label` and `predicted_label` that it stands for, unless it is
    `folded`.
    """
    count, truth, predicted = pl.col("count"), pl.col("truth"), pl.col("predicted")
    confused = (truth != predicted).fill_null(False)
    weights = (
        pl.concat(cells.select(count, label=side, confused=count * confused) for side in (truth, predicted))
        .drop_nulls("label")
        .group_by("label")
        .sum()
        .sort("confused", "count", "label", descending=[True, True, False])
    )
    kept, rest = sorted(weights["label"].head(most), key=natural), max(weights.height - most, 0)
    nothing, others, rightly, wrongly = (
        _unused(name, kept)
        for name in (nothing, f"({rest:,} more)", f"({rest:,} more: right)", f"({rest:,} more: wrong)")
    )
    rows, columns = list(kept), list(kept)
    if rest:
        subtitle += f"; the {most} most confused classes"
        rows, columns = [*kept, others], [*kept, rightly, wrongly]
    if cells["truth"].has_nulls():
        rows.append(nothing)
    if cells["predicted"].has_nulls():
        columns.append(nothing)

    def named(side: pl.Expr, folded: pl.Expr) -> pl.Expr:
        return (
            pl.when(side.is_in(kept)).then(side).when(side.is_null()).then(pl.lit(nothing)).otherwise(folded)
        )

    right, folded = (
        truth.eq_missing(predicted),
        (~truth.is_in(kept) | ~predicted.is_in(kept)).fill_null(False),
    )
    shares = (
        cells.with_columns(true_label=truth, predicted_label=predicted, right=right, folded=folded)
        .group_by(
            truth=named(truth, pl.lit(others)),
            predicted=named(predicted, pl.when(right).then(pl.lit(rightly)).otherwise(pl.lit(wrongly))),
        )
        .agg(count.sum(), pl.col("right", "folded").first(), pl.col("true_label", "predicted_label").min())
        .sort(truth, predicted)
        .with_columns(share=count / count.sum().over(truth))
    )
    note = "Blue is right, and orange is wrong. The deeper the colour, the larger the share of the row."
    return Matrix(title="Confusion", subtitle=subtitle, note=note, rows=shares, truth=rows, predicted=columns)
