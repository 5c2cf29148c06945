"""`ev.plot`: the report's charts, as Altair draws them."""

from collections.abc import Sequence
from dataclasses import replace

import altair as alt

from polars_deteval.analysis.question import By, Cluster
from polars_deteval.errors import require_choice
from polars_deteval.geometry import scope
from polars_deteval.support.cutoffs import MinScore
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.view import curves
from polars_deteval.tasks.detection.view.cases import DetectionCases
from polars_deteval.tasks.detection.view.words import setting
from polars_deteval.views import charts
from polars_deteval.views.charts.vega import altair_chart


class Plots:
    """Altair charts of an `Evaluation`. Each takes the options of its analysis, and can `.save("a.png")`."""

    def __init__(self, ev: Evaluation) -> None:
        self._ev = ev

    def pr(
        self, labels: Sequence[str] | str | None = None, *, iou_threshold: float | None = None
    ) -> alt.LayerChart:
        """The precision envelope of the classes in `labels`; by default, of the commonest and of all.

        iou_threshold: As in `ev.froc`.

        >>> chart = ev.plot.pr("car")
        """
        if labels is not None:
            labels = [labels] if isinstance(labels, str) else list(dict.fromkeys(labels))
        chart = curves.pr(self._ev, labels, iou_threshold)
        if labels is None and len(chart.captions) > len(chart.shown):
            which = f"the {len(chart.shown)} commonest of {len(chart.captions):,} classes"
            chart = replace(chart, subtitle=f"{chart.subtitle}; {which}")
        return altair_chart(chart)

    def froc(self, *, iou_threshold: float | None = None) -> alt.LayerChart:
        """Sensitivity against false positives per image, with the classes pooled.

        iou_threshold: As in `ev.froc`.

        >>> chart = ev.plot.froc()
        """
        return altair_chart(curves.froc(self._ev, iou_threshold))

    def heatmap(
        self,
        *,
        iou_threshold: float | None = None,
        grid: Sequence[int] = (32, 32),
        outcome: str = "fp",
        min_score: MinScore | None = None,
    ) -> alt.LayerChart:
        """Where in the frame the shapes of one outcome lie.

        iou_threshold, grid, outcome, min_score: As in `ev.heatmap`.

        >>> chart = ev.plot.heatmap(outcome="fn")
        """
        cells = self._ev.heatmap(iou_threshold=iou_threshold, grid=grid, outcome=outcome, min_score=min_score)
        rows, columns = grid
        view = DetectionCases(self._ev._run, None, iou_threshold, min_score, (rows, columns))
        return altair_chart(view.heatmap(cells, outcome))

    def slices(
        self, by: By, *, metric: str | None = None, ci: float | None = 0.95, cluster: Cluster = None
    ) -> alt.LayerChart:
        """One `metric`, by default the first, in each slice, with its interval.

        by, ci, cluster: As in `ev.summary`.

        >>> chart = ev.plot.slices("weather", ci=None)
        """
        metrics = self._ev.metrics
        metric = next(iter(metrics)) if metric is None else metric
        require_choice("metric", metric, metrics)
        summary = self._ev.summary(by, ci=ci, cluster=cluster)
        return altair_chart(charts.slices(summary, metric, metrics[metric], ci, scope(self._ev.protocol)))

    def errors(self, *, iou_threshold: float | None = None) -> alt.LayerChart:
        """The AP that fixing each type of error would win.

        iou_threshold: As in `ev.error_summary`.

        >>> chart = ev.plot.errors()
        """
        summary = self._ev.error_summary(iou_threshold=iou_threshold)
        return altair_chart(charts.errors(summary, setting(self._ev.protocol, iou_threshold)))

    def confusion(
        self, *, min_score: MinScore | None = None, iou_threshold: float | None = None
    ) -> alt.LayerChart:
        """Class against class. Past 16 classes, the least confused are folded together.

        min_score, iou_threshold: As in `ev.confusion`.

        >>> chart = ev.plot.confusion(min_score=0.5)
        """
        cells = self._ev.confusion(min_score=min_score, iou_threshold=iou_threshold)
        subtitle = setting(self._ev.protocol, iou_threshold, min_score)
        return altair_chart(charts.confusion(cells, "(background)", subtitle))

    def calibration(
        self, *, bins: int = 10, min_score: MinScore | None = None, iou_threshold: float | None = None
    ) -> alt.LayerChart:
        """The reliability diagram, with the expected calibration error.

        bins, min_score, iou_threshold: As in `ev.calibration`.

        >>> chart = ev.plot.calibration()
        """
        return altair_chart(curves.calibration(self._ev, bins, min_score, iou_threshold))

    def iou_sweep(self) -> alt.LayerChart:
        """AP at each of the protocol's thresholds or, if it has only one, at that and from 0.5 to 0.95.

        >>> chart = ev.plot.iou_sweep()
        """
        return altair_chart(curves.iou_sweep(self._ev))
