"""How far each named keypoint is from where it belongs."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.geometry.kernels.arrays import Flags, Floats
from polars_deteval.geometry.kernels.poses import points_of, variances
from polars_deteval.geometry.keypoints import COCO_SIGMAS, point_count, sigmas_for
from polars_deteval.protocols import Protocol
from polars_deteval.support.cutoffs import MinScore, cutoffs_of, reaches

_CLOSE = 0.5
"""The similarity from which a point counts as being at a true one."""


def keypoint_errors(
    matches: pl.LazyFrame,
    annotations: pl.LazyFrame,
    detections: pl.LazyFrame,
    categories: pl.LazyFrame,
    protocol: Protocol,
    min_score: MinScore | None,
) -> pl.DataFrame:
    """A row per class and keypoint, from the `matches` at one threshold. See `Evaluation.keypoint_errors`."""
    if "keypoints" not in geometry_of(protocol).columns:
        raise InputError(f"this run scored {geometry_of(protocol).plural}; evaluate it as keypoints")
    counted = (
        matches.filter(pl.col("outcome").is_in(["tp", "fn"]))
        .select("annotation_id", "detection_id")
        .collect()
    )
    classes = categories.collect()
    hits = detections.filter(pl.col("detection_id").is_in(counted["detection_id"].implode()))
    if min_score is not None:
        hits = hits.filter(reaches(cutoffs_of(min_score, classes["label"])))
    objects = (
        counted.lazy()
        .join(annotations.select("annotation_id", "label", "area", "keypoints"), on="annotation_id")
        .join(hits.select("detection_id", found="keypoints"), on="detection_id", how="left")
        .sort("annotation_id")
        .collect()
    )
    sigmas = sigmas_for(protocol, point_count(objects))
    truth, found = (points_of(objects[name], len(sigmas)) for name in ("keypoints", "found"))
    area, labelled = objects["area"].to_numpy(), truth[..., 2] > 0
    squared = ((found - truth)[..., :2] ** 2).sum(axis=2)  # NaN where the object was missed
    similarity = np.exp(-squared / variances(area, sigmas))
    swapped = (similarity < _CLOSE) & _is_at_a_true_point(found, truth, variances(area, sigmas))

    rows, points = np.nonzero(labelled)
    each = pl.DataFrame(
        {
            "label": objects["label"].gather(rows),
            "point": points,
            "area": area[rows],
            "distance": np.sqrt(squared[labelled]),
            "similarity": similarity[labelled],
            "swapped": swapped[labelled],
        },
        nan_to_null=True,
    )
    distance = pl.col("distance")
    errors = each.group_by("label", "point").agg(
        labelled=pl.len().cast(pl.Int64),
        matched=distance.count().cast(pl.Int64),
        mean_distance=distance.mean(),
        median_distance=distance.median(),
        relative_distance=(distance / pl.col("area").sqrt()).filter(pl.col("area") > 0).mean(),
        similarity=pl.mean("similarity"),
        swapped=pl.col("swapped").filter(distance.is_not_null()).mean(),
    )
    names = _names(classes, each["label"].unique(), sigmas)
    return (
        names.join(errors, on=["label", "point"], how="left")
        .with_columns(pl.col("labelled", "matched").fill_null(0))
        .sort("label", "point")
        .drop("point")
    )


def _is_at_a_true_point(found: Floats, truth: Floats, variance: Floats) -> Flags:
    """Whether each detected point is close to any of its object's labelled points."""
    close = np.zeros(variance.shape, bool)
    for point in range(truth.shape[1]):
        x, y, visibility = truth[:, point].T[..., None]
        squared = (found[..., 0] - x) ** 2 + (found[..., 1] - y) ** 2
        close |= (visibility > 0) & (squared <= -np.log(_CLOSE) * variance[:, point, None])
    return close


def _names(categories: pl.DataFrame, labels: pl.Series, sigmas: Sequence[float]) -> pl.DataFrame:
    """The `keypoint` at each `point` of each class: by its own name, else by COCO's, else by number."""
    is_coco = tuple(sigmas) == tuple(COCO_SIGMAS.values())
    usual = list(COCO_SIGMAS) if is_coco else [f"point_{number}" for number in range(len(sigmas))]
    given = {}
    if categories.schema.get("keypoints") == pl.List(pl.String):
        given = {
            label: own
            for label, own in categories.select("label", "keypoints").rows()
            if len(own or ()) == len(sigmas)
        }
    rows = [(label, point, name) for label in labels for point, name in enumerate(given.get(label, usual))]
    return pl.DataFrame(
        rows, schema={"label": pl.String, "point": pl.Int64, "keypoint": pl.String}, orient="row"
    )
