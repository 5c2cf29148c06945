"""The `Scorer` of a panoptic run, through which it is sliced, resampled and compared."""

import numpy as np
import polars as pl

from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics, is_chosen
from polars_deteval.metrics.accumulate import curve_keys
from polars_deteval.metrics.weighted import Values, Weights, class_means, ratio, weighted_sums
from polars_deteval.tasks.panoptic.protocol import METRICS, QUALITIES

COUNTS = ("tp", "fp", "fn", "iou_sum")


def count_matches(matches: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """`COUNTS` for each value of the keys that has a hit, a false positive or a miss."""
    outcomes = {name: (pl.col("outcome") == name).sum().cast(pl.Int64) for name in ("tp", "fp", "fn")}
    counted = matches.remove(outcome="ignored").group_by(keys, maintain_order=True)
    return counted.agg(**outcomes, iou_sum=pl.col("iou").sum())


def _qualities(tp: Values, fp: Values, fn: Values, iou_sum: Values) -> Values:
    """`QUALITIES` along a new last axis. They are NaN for a class on neither side; SQ is 0 with no hit."""
    segments = tp + (fp + fn) / 2
    mean_iou = np.where(tp > 0, ratio(iou_sum, tp), ratio(tp, segments))
    return np.stack([ratio(iou_sum, segments), mean_iou, ratio(tp, segments)], axis=-1)


class PanopticScorer(Scorer):
    """A class's row has its own PQ, SQ and RQ, and again under `_things` or `_stuff`."""

    def __init__(self, images: pl.DataFrame, categories: pl.DataFrame, matches: pl.DataFrame) -> None:
        self.images, self.categories, self.metric_names = images, categories, list(METRICS)
        self._counts = (
            count_matches(matches, "image_id", "label")
            .join(categories.select("label", "isthing"), on="label")
            .join(images.select("image_id").with_row_index("image"), on="image_id")
            .with_columns(annotations=pl.col("tp") + pl.col("fn"))
        )

    def _by_class(self, image_slices: pl.DataFrame | None, classes: Classes) -> pl.DataFrame:
        """The counts, with a `curve` for each slice and class, numbered in that order."""
        if image_slices is None:
            counts = self._counts.with_columns(slice=0)
        else:
            counts = self._counts.join(image_slices.select("image_id", "slice"), on="image_id")
        counts = counts.filter(is_chosen(classes))
        return counts.with_columns(curve=pl.struct("slice", "label").rank("dense") - 1).sort("curve", "image")

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> WeightedMetrics:
        counts = self._by_class(image_slices, classes)
        curves = counts.unique("curve", keep="first", maintain_order=True)
        firsts = curves if per_class else curves.unique("slice", keep="first", maintain_order=True)
        sums = [weighted_sums(counts, pl.col(name).sum(), curves.height) for name in COUNTS]
        is_thing, starts = curves["isthing"].to_numpy()[:, None], firsts["curve"].to_numpy().astype(np.intp)

        def weigh(drawn: Weights) -> Values:
            weights = np.ascontiguousarray(drawn.T)
            own = _qualities(*(total(weights) for total in sums))
            values = np.concatenate(
                [own, np.where(is_thing, own, np.nan), np.where(is_thing, np.nan, own)], axis=2
            )
            return class_means(values, starts).transpose(1, 2, 0)

        return WeightedMetrics(
            firsts.select(curve_keys(sliced=image_slices is not None, per_class=per_class)), weigh
        )

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> pl.DataFrame:
        weighted = self.weighted(per_class=per_class, image_slices=image_slices, classes=classes)
        values = weighted.weigh(np.ones((self.images.height, 1), np.int32))[:, :, 0]
        totals = (
            self._by_class(image_slices, classes)
            .group_by(curve_keys(sliced=True, per_class=per_class), maintain_order=True)
            .agg(pl.col("annotations").sum(), classes=pl.col("label").n_unique().cast(pl.Int64))
        )
        metrics = (
            pl.Series(name, own, nan_to_null=True) for name, own in zip(METRICS, values.T, strict=True)
        )
        return totals.select(*weighted.rows.columns, "annotations", "classes").with_columns(metrics)

    def _support(self, *conditions: pl.Expr) -> pl.DataFrame:
        return self._counts.filter(pl.col("annotations") > 0, *conditions).select(
            "image_id", "label", "annotations"
        )

    def support(self) -> pl.DataFrame:
        return self._support()

    def supports(self) -> list[tuple[list[str], pl.DataFrame]]:
        kinds = {"things": pl.col("isthing"), "stuff": ~pl.col("isthing")}
        return [([f"{name}_{kind}" for name in QUALITIES], self._support(own)) for kind, own in kinds.items()]
