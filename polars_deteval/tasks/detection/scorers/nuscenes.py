"""nuScenes' AP, its five errors and NDS, from the matches of a run."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from polars_deteval.geometry.corrections.cuboids import PARTS
from polars_deteval.metrics.base import Groups, Weighted
from polars_deteval.metrics.benchmarks import nuscenes
from polars_deteval.metrics.weighted import Values, Weights, in_batches, weighted_sums
from polars_deteval.protocols import MetricSpec
from polars_deteval.protocols.benchmarks.nuscenes import ERRORS, RANGES
from polars_deteval.tasks.detection.scorers.base import Scorer, each_curve

_AP = MetricSpec("AP", "precision")
_ERROR_NAMES = [error.name for error in ERRORS]
_UNDEFINED = {"traffic_cone": ("AOE", "AVE", "AAE"), "barrier": ("AVE", "AAE")}


def _errors() -> dict[str, pl.Expr]:
    """Those of a detection, beside its object's columns with the suffix `_true`. Null is unknown."""

    def both(name: str) -> tuple[pl.Expr, pl.Expr]:
        return pl.col(name), pl.col(f"{name}_true")

    def apart(*names: str) -> pl.Expr:
        first, second = ((true - own) ** 2 for own, true in map(both, names))
        return (first + second).sqrt()

    sides = [both(name) for name in ("length", "width", "height")]
    volumes = [length * width * height for length, width, height in zip(*sides, strict=True)]
    shared = pl.min_horizontal(sides[0]) * pl.min_horizontal(sides[1]) * pl.min_horizontal(sides[2])
    period = pl.when(label="barrier").then(math.pi).otherwise(2 * math.pi)
    return {
        "ATE": apart("x", "y"),
        "ASE": 1 - shared / (volumes[0] + volumes[1] - shared),
        "AOE": ((pl.col("yaw_true") - pl.col("yaw") + period / 2) % period - period / 2).abs(),
        "AVE": apart("velocity_x", "velocity_y"),
        "AAE": pl.when(pl.col("attribute_true") != "").then(
            pl.col("attribute").ne_missing(pl.col("attribute_true"))
        ),
    }


class NuScenesMetric(Scorer):
    costs = tuple(_ERROR_NAMES)

    def _match_errors(self) -> pl.DataFrame:
        """The `detection_id` and the errors of each hit, at the errors' threshold."""
        tables = self.matcher.tables
        hits = self.matcher.assignments().filter(outcome="tp", iou_threshold=ERRORS[0].iou_threshold)
        for key, rows in (("detection_id", tables.detections), ("annotation_id", tables.annotations)):
            own = rows.filter(pl.col(key).is_in(hits[key].implode()))
            own = own.select(
                key,
                pl.col("label", "attribute").cast(pl.String),
                pl.col("velocity_x", "velocity_y").cast(pl.Float64),
                **PARTS,
            )
            hits = hits.join(own, on=key, suffix="_true")
        return hits.select("detection_id", **_errors()).cast(dict.fromkeys(_ERROR_NAMES, pl.Float64))

    def _by_curve(self, by: Groups, size: str, metrics: list[MetricSpec]) -> Callable[[Weights], Values]:
        records, labels = self._shared_on_curves(by, size), self._curves(by)["label"]
        matched, errors, error_step = records.matched, [], None
        if any(metric in ERRORS for metric in metrics):
            errors, error_step = _ERROR_NAMES, self._protocol.iou_thresholds.index(ERRORS[0].iou_threshold)
            own = self.matcher.cache.get("errors of matches", self._match_errors)
            matched = matched.join(own, on="detection_id", how="left")
        uncounted = matched.remove("counted").select(records.detections.columns).unique(["curve", "rank"])
        sides = (rows.sort("rank") for rows in (pl.concat([records.detections, uncounted]), matched))
        curves = [
            nuscenes.Curve(rows, own, records.steps, errors) for rows, own in each_curve(len(labels), *sides)
        ]
        count = weighted_sums(records.objects, pl.len().cast(pl.Int64), len(labels))
        is_undefined = np.array(
            [[metric.name in _UNDEFINED.get(label, ()) for metric in metrics] for label in labels], bool
        ).reshape(len(labels), len(metrics))

        def weigh(weights: Weights) -> Values:
            objects = count(weights)
            areas, means = (np.empty((*objects.shape, width)) for width in (records.steps, len(ERRORS)))
            for place, curve in enumerate(curves):
                areas[:, place], means[:, place] = curve.values(weights, objects[:, place], error_step)
            columns = [
                means[:, :, ERRORS.index(metric)] if metric in ERRORS else self._at_threshold(areas, metric)
                for metric in metrics
            ]
            return np.where(is_undefined | (objects == 0)[:, :, None], np.nan, np.stack(columns, axis=2))

        return in_batches(weigh, records.detections.height // max(len(labels), 1) // 4)

    def _weighted(self, by: Groups, metrics: list[MetricSpec]) -> Weighted:
        """NDS follows from the means over classes. Those of the whole run cover classes without truth too."""
        needed = [metric for metric in metrics if metric.name != "NDS"]
        if len(needed) < len(metrics):
            needed = [_AP, *ERRORS]
        means, present = super()._weighted(by, needed), self.statistics()["label"].unique()
        is_whole = not (self._is_slice(by) or by.per_class or by.classes is not None)

        def weigh(weights: Weights) -> Values:
            values = dict(zip(needed, np.moveaxis(means.weigh(weights), 2, 0), strict=True))
            for metric in needed if is_whole else ():
                classes = [label for label in RANGES if metric.name not in _UNDEFINED.get(label, ())]
                share = sum(label in present for label in classes) / len(classes)
                held = values[metric] * share if share else np.zeros_like(values[metric])
                values[metric] = held + (1 - share if metric in ERRORS else 0)
            for metric in set(metrics) - set(needed):
                score = (5 * values[_AP] + sum((1 - values[error]).clip(min=0) for error in ERRORS)) / 10
                values[metric] = score * np.nan if by.per_class else score
            return np.stack([values[metric] for metric in metrics], axis=2)

        return Weighted(means.rows, weigh)

    def _area(self, counts: pl.DataFrame) -> float:
        false = np.append(counts["fp"].to_numpy(), counts["all_fp"][0])[None]
        lines = nuscenes.Stretches(counts["tp"].to_numpy()[None], false, counts["objects"].head(1).to_numpy())
        return float(lines.area()[0])
