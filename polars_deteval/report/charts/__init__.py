"""Charts as data. A page draws them with `templates/charts.html`, and `ev.plot` with `vega.altair_chart`."""

from polars_deteval.report.charts.analyses import (
    MAX_CURVES,
    calibration,
    confusion,
    errors,
    froc,
    heatmap,
    iou_sweep,
    pr,
    slices,
)
from polars_deteval.report.charts.kinds import Axis, Bars, Chart, Heatmap, Lines, Matrix

__all__ = [
    "MAX_CURVES",
    "Axis",
    "Bars",
    "Chart",
    "Heatmap",
    "Lines",
    "Matrix",
    "calibration",
    "confusion",
    "errors",
    "froc",
    "heatmap",
    "iou_sweep",
    "pr",
    "slices",
]
