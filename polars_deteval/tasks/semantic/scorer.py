"""The `Scorer` of a segmentation run, through which it is sliced, resampled and compared."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics, is_chosen
from polars_deteval.tasks.semantic import metrics
from polars_deteval.tasks.semantic.metrics import COUNTS, METRICS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_WEIGHTS_AT_ONCE = 1 << 20


class PixelScorer(Scorer):
    """A class's row has the metrics of that class alone: its IoU is in `mIoU` and its accuracy in `MPA`."""

    def __init__(self, images: pl.DataFrame, categories: pl.DataFrame, pixels: pl.DataFrame) -> None:
        self.images = images
        self.categories = categories
        self.metric_names = list(METRICS)
        self._by_image = metrics.class_counts(pixels.lazy(), ["image_id"]).collect().lazy()

    def _sliced(self, image_slices: pl.DataFrame | None) -> tuple[pl.LazyFrame, list[str]]:
        """Each image's counts, once for each of its slices; and the key that this adds."""
        if image_slices is None:
            return self._by_image, []
        return self._by_image.join(image_slices.lazy().select("image_id", "slice"), on="image_id"), ["slice"]

    def _metrics(
        self, counts: pl.LazyFrame, keys: list[str], per_class: bool, classes: Classes
    ) -> pl.LazyFrame:
        rows = metrics.class_metrics(counts, self.categories.lazy())
        chosen = is_chosen(classes)
        if per_class:
            return metrics.overall_metrics(rows.filter(chosen).with_columns(excluded=False), [*keys, "label"])
        return metrics.overall_metrics(rows.with_columns(excluded=pl.col("excluded") | ~chosen), keys)

    def scores(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> pl.DataFrame:
        by_image, keys = self._sliced(image_slices)
        counts = by_image.group_by(*keys, "category_id").agg(pl.col(COUNTS).sum())
        return self._metrics(counts, keys, per_class, classes).rename({"pixels": "annotations"}).collect()

    def support(self) -> pl.DataFrame:
        present = self._by_image.filter(pl.col("truth_pixels") > 0)
        named = present.join(self.categories.lazy(), on="category_id")
        return named.select("image_id", "label", annotations="truth_pixels").collect()

    def weighted(
        self, *, per_class: bool, image_slices: pl.DataFrame | None = None, classes: Classes = None
    ) -> WeightedMetrics:
        import numpy as np

        by_image, keys = self._sliced(image_slices)
        numbered = self.images.lazy().select("image_id").with_row_index("image")
        entries = by_image.join(numbered, on="image_id").sort(*keys, "category_id").collect()
        first = entries.select(pl.struct(*keys, "category_id").is_first_distinct()).to_series()
        groups, starts = entries.filter(first).select(*keys, "category_id"), first.arg_true().to_numpy()
        image, amounts = entries["image"].to_numpy(), {name: entries[name].to_numpy() for name in COUNTS}
        row_keys = [*keys, "label"] if per_class else keys
        scored = self.scores(per_class=per_class, image_slices=image_slices, classes=classes)
        rows = scored.sort(row_keys).select(row_keys) if row_keys else scored.drop(scored.columns)
        step = max(_WEIGHTS_AT_ONCE // max(entries.height, 1), 1)

        def weighted_metrics(counts: NDArray[np.int32]) -> NDArray[np.float64]:
            values = np.full((scored.height, len(METRICS), counts.shape[1]), np.nan)
            for start in range(0, counts.shape[1] if entries.height else 0, step):
                weights = counts.T[start : start + step].take(image, axis=1)
                resamples = pl.DataFrame({"resample": range(start, start + len(weights))})
                totals = resamples.join(groups, how="cross", maintain_order="left_right").with_columns(
                    pl.Series(name, np.add.reduceat(weights * amount, starts, axis=1).ravel())
                    for name, amount in amounts.items()
                )
                found = self._metrics(totals.lazy(), ["resample", *keys], per_class, classes)
                if row_keys:
                    found = found.join(rows.lazy().with_row_index("row"), on=row_keys)
                table = found.collect()
                row = table["row"].to_numpy() if row_keys else 0
                values[row, :, table["resample"].to_numpy()] = table.select(METRICS).to_numpy()
            return values

        return WeightedMetrics(rows, weighted_metrics)
