"""KITTI's AP at each level, from the pairs of a run."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from polars_deteval.matching.marks import in_size, is_counted, is_region
from polars_deteval.matching.pairs import by_position
from polars_deteval.matching.thresholds import cutoff_at
from polars_deteval.metrics.base import Groups
from polars_deteval.metrics.benchmarks import kitti
from polars_deteval.metrics.weighted import Values, Weights, in_batches, weighted_sums
from polars_deteval.protocols import MetricSpec, match_thresholds, rules_of
from polars_deteval.tasks.detection.scorers.base import Scorer, each_curve


class KittiMetric(Scorer):
    def unscored_classes(self) -> list[str]:
        true = self.matcher.tables.annotations.filter(pl.col("copy_of").is_null())["label"]
        return [
            label
            for label in rules_of(self._protocol).class_thresholds
            if label in true and label not in self.categories["label"]
        ]

    def _changes(self, level: str, threshold: float | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The frames of `kitti.Cuts`, for all classes, with each row's `image_id` and `label`."""
        tables, protocol = self.matcher.tables, self._protocol
        detections = tables.detections.select(
            "score", detected="label", is_small=~in_size(protocol, level)
        ).with_columns(counted=self.matcher.ranking(level)["counted"])
        objects = tables.annotations.select(
            "image_id", "label", "iscrowd", "left_out", counts=is_counted(protocol, level)
        ).with_columns(cell=pl.struct("image_id", "label").rank("dense"))
        pairs = self.matcher.cache.get("pairs by position", lambda: by_position(self.matcher.pairs(), tables))
        pairs = pairs.hstack(detections[pairs["row"]]).hstack(objects[pairs["object"]]).remove("left_out")

        is_own, is_small = pl.col("label") == pl.col("detected"), pl.col("is_small")
        overlaps = pl.col("iou") >= cutoff_at(protocol, threshold)
        regions = pairs.filter("iscrowd", is_own | is_region(protocol)).with_columns(label="detected")
        is_false = detections["counted"].clone().scatter(regions.filter(overlaps)["row"], False)
        # A detection that is too small can take an object of any class.
        pairs = pairs.filter(overlaps, ~pl.col("iscrowd"), is_own | is_small)
        pairs = pairs.with_columns(tp=pl.col("counts") & ~is_small, spared=is_false.gather(pairs["row"]))

        by_score = kitti.exchanges(pairs, [-pl.col("score")])
        hits = by_score.filter("tp", pl.col("pair").is_unique()).select("image_id", "label", cut="score")
        change = pl.col("change").cast(pl.Int64)
        by_overlap = kitti.exchanges(pairs, [is_small, -pl.col("iou") * ~is_small]).select(
            "image_id", "label", "cut", tp=change * pl.col("tp"), fp=-change * pl.col("spared")
        )
        unmatched = tables.detections.select("image_id", "label", cut="score", tp=0, fp=1).filter(is_false)
        return hits, pl.concat([by_overlap, unmatched], how="vertical_relaxed")

    def _by_curve(self, by: Groups, size: str, metrics: list[MetricSpec]) -> Callable[[Weights], Values]:
        curves, thresholds = self._curves(by), match_thresholds(self._protocol)
        counted = self.matcher.tables.annotations.filter(is_counted(self._protocol, size))
        counted = self._placed(by, curves, counted.select("image_id", "label"))
        count = weighted_sums(counted, pl.len().cast(pl.Int64), curves.height)
        parts, longest = {}, 1
        for step, threshold in enumerate(thresholds):
            frames = self.matcher.cache.get(("changes", size, step), partial(self._changes, size, threshold))
            hits, changes = (
                self._placed(by, curves, rows, *rows.columns[2:]).sort("cut", descending=True)
                for rows in frames
            )
            longest = max(longest, changes.height // max(curves.height, 1))
            for curve, own in enumerate(each_curve(curves.height, hits, changes)):
                parts[curve, step] = kitti.Cuts(*own)

        def weigh(weights: Weights) -> Values:
            objects, areas = count(weights), np.empty((len(weights), curves.height, len(thresholds)))
            for (curve, step), own in parts.items():
                areas[:, curve, step] = kitti.area(
                    *own.counts(weights),
                    objects[:, curve],
                    self._protocol.interpolation,
                    by_recall=self._is_slice(by),
                )
            return np.stack([self._at_threshold(areas, metric) for metric in metrics], axis=2)

        return in_batches(weigh, longest)

    def _area(self, counts: pl.DataFrame) -> float:
        found, objects = counts["tp"].to_numpy()[None], counts["objects"].head(1).to_numpy()
        precision = found / (found + counts["fp"].to_numpy())
        return float(kitti.area(found, precision, objects, self._protocol.interpolation, by_recall=True)[0])
