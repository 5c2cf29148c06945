"""Altair charts of the analyses. Field names are ours; users' text is only ever a value or a title."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

Chart = alt.LayerChart

MAX_CURVES = 8
MAX_CLASSES = 16
MAX_SLICES = 30
_WIDTH, _HEIGHT = 400, 260
_INK, _MUTED, _ACCENT = "#1c2430", "#5f6b7a", "#2563c9"
_COLOURS = ["#2563c9", "#e07b1a", "#1d9a6c", "#cc3d5a", "#8257c9", "#1aa3b8", "#a3762a", "#d16bb5"]
_FRACTION = alt.Scale(domain=[0, 1])
_STYLE: dict[str, Any] = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": None},
    "mark": {"aria": False},
    "title": {
        "anchor": "start",
        "fontSize": 14,
        "color": _INK,
        "subtitleColor": _MUTED,
        "offset": 10,
        "limit": 520,
    },
    "axis": {
        **{"labelColor": _MUTED, "titleColor": _MUTED, "titleFontWeight": "normal", "labelLimit": 150},
        **{"gridColor": "#e8ebef", "domainColor": "#c5ccd6", "tickColor": "#c5ccd6", "labelFontSize": 11},
    },
    "legend": {"labelColor": _INK, "titleColor": _MUTED, "titleFontWeight": "normal", "labelLimit": 120},
}


def _text(value: Any) -> Any:
    """Text that stays text. Altair puts data in a script element unescaped, and XML bans some characters."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", "\ufffd", re.sub(r"<(?=[/!])", "<\u2060", value))


def _of(frame: pl.DataFrame) -> alt.Chart:
    """Rows go inline, where Altair's limit of 5,000 doesn't apply."""
    return alt.Chart(
        {"values": [{key: _text(value) for key, value in row.items()} for row in frame.to_dicts()]}
    )


def _finished(
    layers: Sequence[alt.Chart], title: str, subtitle: str, width: float = _WIDTH, height: float = _HEIGHT
) -> Chart:
    heading = alt.Title(_text(title), subtitle=_text(subtitle))
    return alt.LayerChart(layer=layers, title=heading, width=width, height=height, config=_STYLE)


def pr(curves: pl.DataFrame, overall: pl.DataFrame | None, subtitle: str) -> Chart:
    """`curves` has `label`, `recall` and `precision`, in the legend's order; `overall` is for all classes."""
    colours = [_COLOURS[i % len(_COLOURS)] for i in range(curves["label"].n_unique())]
    rows = curves.select("label", "recall", "precision", whole=False)
    if overall is not None:
        whole = overall.select(pl.lit("(all classes)").alias("label"), "recall", "precision", whole=True)
        rows, colours = pl.concat([rows, whole]), [*colours, _INK]
    names = [_text(label) for label in rows["label"].unique(maintain_order=True)]
    lines = (
        _of(rows)
        .mark_line(interpolate="step-before")
        .encode(
            alt.X("recall:Q", title="Recall", scale=_FRACTION),
            alt.Y("precision:Q", title="Precision", scale=_FRACTION),
            alt.Color("label:N", title=None, scale=alt.Scale(domain=names, range=colours)),
            strokeWidth=alt.when("datum.whole").then(alt.value(2.75)).otherwise(alt.value(1.5)),
            tooltip=["label:N", "recall:Q", alt.Tooltip("precision:Q", format=".3f")],
        )
    )
    return _finished([lines], "Precision and recall", subtitle, width=_WIDTH - 70)


def froc(curve: pl.DataFrame, unit: str, subtitle: str) -> Chart:
    """Sensitivity against false positives per `unit`, on an axis that is logarithmic from 1/8 on."""
    sensitivity, rate = pl.col("sensitivity"), pl.col("fp_per_image")
    # A long curve has far more points than pixels: keep the ends of its stretch through each small square.
    square = pl.struct((sensitivity * 300).floor(), ((rate * 8).log1p() * 60).floor())
    rows = curve.filter(square.is_first_distinct() | square.is_last_distinct()).with_row_index("step")
    end = max(rows.select(rate.max()).item() or 0, 1)
    ticks = [0, *(2.0**power for power in range(-3, 24) if 2.0**power <= end)]
    line = (
        _of(rows.select("step", "min_score", rate, sensitivity))
        .mark_line(color=_ACCENT, point=rows.height == 1)
        .encode(
            alt.X(
                "fp_per_image:Q",
                title=f"False positives per {unit}",
                scale=alt.Scale(type="symlog", constant=0.125, domain=[0, end], nice=False),
                axis=alt.Axis(values=ticks, format=".3~f"),
            ),
            alt.Y("sensitivity:Q", title="Sensitivity", scale=_FRACTION),
            order="step:Q",
            tooltip=["min_score:Q", "fp_per_image:Q", "sensitivity:Q"],
        )
    )
    return _finished([line], "FROC", subtitle)


def heatmap(cells: pl.DataFrame, aspect: float, title: str, subtitle: str) -> Chart:
    """The grid, drawn over a frame whose width is `aspect` times its height."""
    rows, columns, most = cells.select(pl.col("row", "col").max() + 1, pl.col("count").max()).row(0)
    filled = cells.filter(pl.col("count") > 0).with_columns(
        left=pl.col("col") / columns,
        right=(pl.col("col") + 1) / columns,
        top=pl.col("row") / rows,
        bottom=(pl.col("row") + 1) / rows,
    )
    axis = alt.Axis(format="%", values=[0, 0.25, 0.5, 0.75, 1])
    squares = (
        _of(filled)
        .mark_rect()
        .encode(
            alt.X("left:Q", title="Across the frame", scale=_FRACTION, axis=axis),
            alt.Y("top:Q", title="Down the frame", scale=alt.Scale(domain=[0, 1], reverse=True), axis=axis),
            alt.X2(field="right"),
            alt.Y2(field="bottom"),
            alt.Color(
                "count:Q",
                title="Count",
                scale=alt.Scale(range=["#fdeedc", "#ee8a3c", "#8f1d14"], domain=[0, max(most, 1)]),
                legend=alt.Legend(tickMinStep=1, format=",d", gradientLength=120, gradientThickness=10),
            ),
            tooltip=["row:Q", "col:Q", "count:Q"],
        )
    )
    aspect = min(max(aspect, 0.5), 3.5)
    height = min(_WIDTH / aspect, 320)
    return _finished([squares], title, subtitle, height * aspect, height)


def slices(rows: pl.DataFrame, whole: float | None, title: str, metric: str, subtitle: str) -> Chart:
    """`rows` has `slice` (its name), `value`, `low` and `high`. A dashed line marks the whole run."""
    if rows.height > MAX_SLICES:
        subtitle += f"; the lowest {MAX_SLICES} of {rows.height:,}"
        rows = rows.sort("value", nulls_last=True, maintain_order=True).head(MAX_SLICES)
    base = _of(rows.with_row_index("place")).encode(
        alt.Y(
            "slice:N",
            title=None,
            sort=alt.EncodingSortField("place", op="min"),
            axis=alt.Axis(ticks=False, labelPadding=6),
        )
    )
    across = alt.X("value:Q", title=metric, scale=_FRACTION)
    layers = [
        _of(pl.DataFrame({"value": [whole]})).mark_rule(color=_MUTED, strokeDash=[4, 3]).encode(across),
        base.mark_rule(color=_ACCENT, strokeWidth=5, opacity=0.35).encode(
            alt.X("low:Q"), alt.X2(field="high")
        ),
        base.mark_circle(color=_ACCENT, size=70, opacity=1).encode(
            across, tooltip=["slice:N", "value:Q", "low:Q", "high:Q"]
        ),
    ]
    return _finished(layers, title, subtitle, _WIDTH - 30, 28 * max(rows.height, 1))


def errors(summary: pl.DataFrame, subtitle: str) -> Chart:
    """The AP that fixing each type would win, with its count."""
    rows = summary.with_columns(gain=pl.col("AP_gain").fill_null(0.0)).sort(
        "gain", descending=True, maintain_order=True
    )
    notes = [
        f"{'-' if gain is None else format(gain, '+z.3f')}  ({count:,})"
        for gain, count in rows.select("AP_gain", "count").rows()
    ]
    base = _of(rows.with_columns(note=pl.Series(notes))).encode(
        alt.Y("error:N", title=None, sort=None, axis=alt.Axis(ticks=False, labelPadding=6)),
        alt.X(
            "gain:Q",
            title="AP gained (number of errors)",
            scale=alt.Scale(domain=[0, max(rows["gain"][0], 0.01) * 1.35], nice=False),
            axis=alt.Axis(tickCount=5),
        ),
    )
    layers = [
        base.mark_bar(color=_ACCENT, size=22),
        base.mark_text(align="left", dx=5, color=_INK).encode(text="note:N"),
    ]
    return _finished(layers, "What fixing each type of error would win", subtitle, height=220)


def _natural(label: str) -> str:
    """A key that puts class 2 before class 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), label)


def confusion(cells: pl.DataFrame, nothing: str, subtitle: str, most: int = MAX_CLASSES) -> Chart:
    """`cells` has `truth`, `predicted` and `count`, with null for `nothing`. Shade is the row's share."""
    count, sides = pl.col("count"), ("truth", "predicted")
    confused = (pl.col("truth") != pl.col("predicted")).fill_null(False)
    weights = (
        pl.concat(cells.select(count, label=side, confused=count * confused) for side in sides)
        .drop_nulls("label")
        .group_by("label")
        .sum()
        .sort("confused", "count", "label", descending=[True, True, False])
    )
    shown, rest = sorted(weights["label"].head(most), key=_natural), max(weights.height - most, 0)
    if rest:
        subtitle += f"; the {most} most confused classes"
    others = f"({rest:,} more)"
    listed = [*shown, others] if rest else shown
    while nothing in shown:  # a class of that name keeps its own row
        nothing = f"({nothing})"
    names = [_text(name) for name in (*listed, nothing)]
    folded = (
        pl.when(pl.col(side).is_in(shown))
        .then(side)
        .when(pl.col(side).is_null())
        .then(pl.lit(nothing))
        .otherwise(pl.lit(others))
        for side in sides
    )
    rows = (
        cells.group_by(folded)
        .agg(count.sum())
        .sort(sides)
        .with_columns(share=count / count.sum().over("truth"))
    )
    side = max(26, min(70, 18 * most // len(names)))
    predicted = names if cells["predicted"].has_nulls() else names[:-1]
    truth = names if cells["truth"].has_nulls() else names[:-1]
    base = _of(rows).encode(
        alt.X(
            "predicted:N",
            title="Predicted",
            scale=alt.Scale(domain=predicted),
            axis=alt.Axis(labelAngle=-40, labelLimit=100),
        ),
        alt.Y("truth:N", title="Truth", scale=alt.Scale(domain=truth), axis=alt.Axis(labelLimit=110)),
        tooltip=["truth:N", "predicted:N", "count:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    shades = alt.Scale(domain=[0, 1], range=["#f1f5fc", "#17469b"], interpolate="rgb")
    layers = [
        base.mark_rect(stroke="white").encode(alt.Color("share:Q", scale=shades, legend=None)),
        base.transform_calculate(short="format(datum.count, datum.count < 1000 ? 'd' : '.2~s')")
        .mark_text(fontSize=11 if side > 30 else 9)
        .encode(
            text="short:N",
            color=alt.when("datum.share > 0.55").then(alt.value("white")).otherwise(alt.value(_INK)),
        ),
    ]
    return _finished(layers, "Confusion", subtitle, side * len(predicted), side * len(truth))


def calibration(bins: pl.DataFrame, subtitle: str) -> Chart:
    """The reliability diagram. On the diagonal, a score is the chance of being right."""
    axes = (
        alt.X("mean_score:Q", title="Mean score", scale=_FRACTION),
        alt.Y("precision:Q", title="Precision", scale=_FRACTION),
    )
    diagonal = _of(pl.DataFrame({"mean_score": [0, 1], "precision": [0, 1]})).encode(*axes)
    base = _of(bins.filter(pl.col("detections") > 0)).encode(*axes)
    layers = [
        diagonal.mark_line(color=_MUTED, strokeDash=[4, 3], strokeWidth=1),
        base.mark_line(color=_ACCENT),
        base.mark_circle(color=_ACCENT, opacity=1).encode(
            alt.Size("detections:Q", legend=None, scale=alt.Scale(range=[15, 220])),
            tooltip=["mean_score:Q", "precision:Q", "detections:Q"],
        ),
    ]
    return _finished(layers, "Calibration", subtitle)


def iou_sweep(sweep: pl.DataFrame, subtitle: str) -> Chart:
    """`AP` against `iou_threshold`."""
    line = (
        _of(sweep.with_columns(pl.col("AP").round(12)))  # so that the order of a sum leaves no trace
        .mark_line(color=_ACCENT, point={"color": _ACCENT, "size": 45})
        .encode(
            alt.X("iou_threshold:Q", title="Matching threshold (IoU)", scale=alt.Scale(zero=False)),
            alt.Y("AP:Q", scale=_FRACTION),
            tooltip=["iou_threshold:Q", alt.Tooltip("AP:Q", format=".3f")],
        )
    )
    return _finished([line], "AP by matching threshold", subtitle)
