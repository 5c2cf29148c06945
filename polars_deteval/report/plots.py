"""`ev.plot`: each method runs one analysis and hands its table to a chart."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import polars as pl

from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.errors import InputError, require_choice
from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import default_threshold, rules_of
from polars_deteval.report import charts
from polars_deteval.report.blocks import slice_keys, slice_names
from polars_deteval.report.charts import Chart
from polars_deteval.report.results import DetectionResult, Result

_SWEEP = [step / 100 for step in range(50, 100, 5)]
_PLACED = {"tp": "hits", "fp": "false positives", "fn": "misses", "ignored": "ignored detections"}


def slice_chart(result: Result, table: pl.DataFrame, metric: str, ci: float | None) -> Chart:
    """One metric of a summary's rows, against that of the whole run."""
    ci = ci if ci and table[f"{metric}_low"].count() else None
    rows = table.select(
        pl.Series("slice", slice_names(table), dtype=pl.String),
        value=pl.col(metric),
        **{end: pl.col(f"{metric}_{end}") if ci else pl.lit(None) for end in ("low", "high")},
    )
    subtitle = f"{result.protocol}{f'; {ci * 100:g}% intervals' if ci else ''}; dashed: the whole run"
    title = f"{metric} by {', '.join(slice_keys(table))}"
    return charts.slices(rows, result.metrics[metric], title, metric, subtitle)


def setting(ev: DetectionResult, iou_threshold: float | None, min_score: float | None = None) -> str:
    """What a chart's numbers were taken under."""
    parts = [str(ev.protocol)]
    if threshold := iou_threshold or default_threshold(ev.protocol):
        parts.append(f"{geometry_of(ev.protocol).measure} {threshold:g}")
    if min_score is not None:
        parts.append(f"score ≥ {min_score:.10g}")
    return "; ".join(parts)


class Plots:
    """Altair charts of an `Evaluation`. Each takes the options of its analysis, and can `.save("a.png")`."""

    def __init__(
        self,
        evaluation: DetectionResult,
        precision_curves: Callable[[float | None, str | None], pl.DataFrame],
        ap_at: Callable[[Sequence[float]], pl.DataFrame],
    ) -> None:
        self._ev, self._precision_curves, self._ap_at = evaluation, precision_curves, ap_at

    def pr(self, labels: Sequence[str] | str | None = None, *, iou_threshold: float | None = None) -> Chart:
        """The precision envelope of the classes in `labels`; by default, of the commonest and of all."""
        curves, subtitle = self._precision_curves(iou_threshold, "label"), setting(self._ev, iou_threshold)
        known = curves.sort("annotations", "label", descending=[True, False])["label"].unique(
            maintain_order=True
        )
        overall = None
        if labels is None:
            shown = known.head(charts.MAX_CURVES).to_list()
            if len(known) > len(shown):
                subtitle += f"; the {len(shown)} commonest of {len(known):,} classes"
            if len(known) > 1 and self._ev.protocol.average == "macro":
                overall = curves.group_by("recall").agg(pl.col("precision").sort().mean()).sort("recall")
            elif len(known) > 1:
                overall = self._precision_curves(iou_threshold, None)
        else:
            shown = [labels] if isinstance(labels, str) else list(dict.fromkeys(labels))
            for label in shown:
                if label not in known.to_list():
                    raise InputError(
                        f"no object has the label {label!r}; see summary(by='label') for the classes"
                    )
        chosen = pl.DataFrame({"label": shown}, {"label": pl.String})
        return charts.pr(chosen.join(curves, on="label", maintain_order="left_right"), overall, subtitle)

    def froc(self, *, iou_threshold: float | None = None) -> Chart:
        """Sensitivity against false positives per image, with the classes pooled."""
        unit = rules_of(self._ev.protocol).image_noun
        return charts.froc(self._ev.froc(iou_threshold=iou_threshold), unit, setting(self._ev, iou_threshold))

    def heatmap(
        self,
        *,
        iou_threshold: float | None = None,
        grid: Sequence[int] = (32, 32),
        outcome: str = "fp",
        min_score: float | None = None,
    ) -> Chart:
        """Where in the frame the shapes of one outcome lie."""
        cells = self._ev.heatmap(iou_threshold=iou_threshold, grid=grid, outcome=outcome, min_score=min_score)
        aspect = self._ev.images.select((pl.col("width") / pl.col("height")).median()).collect().item()
        title = f"Where the {_PLACED[outcome]} are"
        return charts.heatmap(cells, aspect or 1.0, title, setting(self._ev, iou_threshold, min_score))

    def slices(
        self, by: By, *, metric: str | None = None, ci: float | None = 0.95, cluster: str | None = None
    ) -> Chart:
        """One metric, by default the first, in each slice, with its interval."""
        metric = next(iter(self._ev.metrics)) if metric is None else metric
        require_choice("metric", metric, self._ev.metrics)
        return slice_chart(self._ev, self._ev.summary(by, ci=ci, cluster=cluster), metric, ci)

    def errors(self, *, iou_threshold: float | None = None) -> Chart:
        """The AP that fixing each type of error would win."""
        return charts.errors(
            self._ev.error_summary(iou_threshold=iou_threshold), setting(self._ev, iou_threshold)
        )

    def confusion(self, *, min_score: float | None = None, iou_threshold: float | None = None) -> Chart:
        """Class against class. Past 16 classes, the least confused are folded into one row and column."""
        cells = self._ev.confusion(min_score=min_score, iou_threshold=iou_threshold)
        return charts.confusion(cells, "(background)", setting(self._ev, iou_threshold, min_score))

    def calibration(
        self, *, bins: int = 10, min_score: float | None = None, iou_threshold: float | None = None
    ) -> Chart:
        """The reliability diagram, with the expected calibration error."""
        table = self._ev.calibration(bins=bins, min_score=min_score, iou_threshold=iou_threshold)
        error = "" if table["ECE"][0] is None else f"; ECE {table['ECE'][0]:.3f}"
        return charts.calibration(table, setting(self._ev, iou_threshold, min_score) + error)

    def iou_sweep(self) -> Chart:
        """AP at each of the protocol's thresholds or, if it has only one, at that and from 0.5 to 0.95."""
        protocol = self._ev.protocol
        thresholds: Sequence[float] = protocol.iou_thresholds
        if not thresholds:
            raise InputError(f"iou_sweep needs IoU thresholds, and {protocol.name} has none; use froc()")
        if len(thresholds) == 1:
            thresholds = sorted({*thresholds, *_SWEEP})
        return charts.iou_sweep(self._ap_at(thresholds), str(protocol))
