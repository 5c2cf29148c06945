"""What the top of a report and a notebook's display both show."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.report.blocks import counted, interval
from polars_deteval.report.wording import metric_meanings

if TYPE_CHECKING:
    from polars_deteval.tasks.base import Result


def overview(result: Result[Any], whole: pl.DataFrame) -> dict[str, Any]:
    """The templates' values, given the summary of the whole run."""
    row, meanings = whole.row(0, named=True), metric_meanings(result.protocol)
    is_boxes, is_pixels = result.protocol.name != "luna16", result._task == "segmentation"
    counts = [
        counted(row["images"], "image" if is_boxes else "scan"),
        counted(row["annotations"], "pixel" if is_pixels else "object" if is_boxes else "nodule"),
        counted(row["classes"], "class"),
    ]
    if not is_pixels:
        counts.append(counted(result._table("detections").select(pl.len()).collect().item(), "detection"))
    return {
        "title": f"{result._task.capitalize()} report",
        "protocol": str(result.protocol),
        "counts": counts,
        "unit": "image" if is_boxes else "scan",
        "metrics": [
            (name, row[name], interval(row, name), meanings.get(name, "")) for name in result.metrics
        ],
        "findings": result.findings.collect().to_dicts(),
    }
