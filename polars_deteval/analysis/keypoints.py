"""How far each named keypoint is from where it belongs."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.geometry.corrections.forms import IOU
from polars_deteval.geometry.kernels.arrays import Flags, Floats
from polars_deteval.geometry.kernels.poses import TruePoses, planes_of, points_of
from polars_deteval.geometry.keypoints import COCO_SIGMAS, by_point_count, point_count, sigmas_for
from polars_deteval.matching.marks import is_counted
from polars_deteval.protocols import Protocol
from polars_deteval.support.cutoffs import MinScore, cutoffs_of, reaches
from polars_deteval.tables import BOX

_CLOSE = 0.5
"""The similarity from which a point counts as being at a true one."""
_SAME_PLACE = 0.3
"""The IoU of their bounds from which a pose lies on an object. Its points span only part of the box."""


def keypoint_errors(
    assignments: pl.LazyFrame,
    annotations: pl.LazyFrame,
    detections: pl.LazyFrame,
    categories: pl.LazyFrame,
    protocol: Protocol,
    min_score: MinScore | None,
) -> pl.DataFrame:
    """A row per class and keypoint, from the `assignments` at one threshold."""
    if not geometry_of(protocol).has_parts:
        raise InputError(f"this run scored {geometry_of(protocol).plural}", "evaluate it as keypoints")
    classes = categories.collect()
    if min_score is not None:
        detections = detections.filter(reaches(cutoffs_of(min_score, classes["label"])))
    # The points are most of a row, so the joins carry each detection's `row` in their place.
    columns = "image_id", "label", "keypoints", *BOX
    poses = detections.select("detection_id", *columns).collect(engine="in-memory")
    outcomes = assignments.select("annotation_id", "detection_id", "outcome").collect()
    scored = poses.drop("keypoints").with_row_index("row").join(outcomes, on="detection_id", how="left")
    hits = scored.filter(outcome="tp").select("annotation_id", found="row")
    objects = (
        annotations.filter(is_counted(protocol))
        .select("annotation_id", "area", *columns)
        .join(hits.lazy(), on="annotation_id", how="left")
        .sort("annotation_id")
        .collect(engine="in-memory")
    )
    # Enough swapped points make a pose miss its object, so those that missed are looked at too.
    near = _lying_on(objects.filter(pl.col("found").is_null()), scored.filter(pl.col("outcome").is_null()))
    objects = objects.join(near, on="annotation_id", how="left", maintain_order="left")
    objects = objects.with_columns(detected=pl.lit(poses["keypoints"]).gather(pl.coalesce("found", "near")))
    groups = (_errors(group, classes, protocol) for group in by_point_count(objects))
    return pl.concat(groups).sort("label", "point").drop("point")


def _errors(objects: pl.DataFrame, classes: pl.DataFrame, protocol: Protocol) -> pl.DataFrame:
    """Those of objects that have equally many points."""
    sigmas = sigmas_for(protocol, point_count(objects))
    given = points_of(objects["keypoints"], len(sigmas))
    truth = TruePoses.of(given, objects["area"].to_numpy(), objects.select(BOX).to_numpy(), sigmas)
    x, y = planes_of(points_of(objects["detected"], len(sigmas)), 2)
    squared = (x - truth.x) ** 2 + (y - truth.y) ** 2  # NaN where there is no detection
    swapped = _are_swapped(x, y, truth, np.exp(-squared / truth.variance))
    swapped_or_nan = np.where(np.isnan(squared), np.nan, swapped)
    squared[:, objects["found"].is_null().to_numpy()] = np.nan
    similarity = np.exp(-squared / truth.variance)

    labelled = np.flatnonzero(truth.labelled)
    points, rows = np.divmod(labelled, objects.height)
    each = objects.select("label", "area")[rows].with_columns(
        pl.Series("point", points),
        pl.Series("distance", np.sqrt(squared.take(labelled)), nan_to_null=True),
        pl.Series("similarity", similarity.take(labelled), nan_to_null=True),
        pl.Series("swapped", swapped_or_nan.take(labelled), nan_to_null=True),
    )
    distance = pl.col("distance")
    errors = each.group_by("label", "point").agg(
        labelled=pl.len().cast(pl.Int64),
        matched=distance.count().cast(pl.Int64),
        mean_distance=distance.mean(),
        median_distance=distance.median(),
        relative_distance=(distance / pl.col("area").sqrt()).filter(pl.col("area") > 0).mean(),
        similarity=pl.mean("similarity"),
        swapped=pl.mean("swapped"),
    )
    names = _names(classes, each["label"].unique(), sigmas)
    every = names.join(errors, on=["label", "point"], how="left")
    return every.with_columns(pl.col("labelled", "matched").fill_null(0))


def _lying_on(missed: pl.DataFrame, unmatched: pl.DataFrame) -> pl.DataFrame:
    """The row `near` each missed object: that of the unmatched pose whose bounds fit it best."""
    pairs = missed.select("annotation_id", "image_id", "label", *BOX).join(
        unmatched.drop("annotation_id"), on=["image_id", "label"], suffix="_other"
    )
    pairs = pairs.filter(IOU >= _SAME_PLACE).sort(-IOU, "annotation_id", "detection_id")
    pairs = pairs.filter(pl.col("detection_id").is_first_distinct())
    return pairs.unique("annotation_id", keep="first").select("annotation_id", near="row")


def _are_swapped(x: Floats, y: Floats, truth: TruePoses, similarity: Floats) -> Flags:
    """Whether each labelled point was detected far from its place, but close to another labelled point."""
    swapped = np.zeros(similarity.shape, bool)
    far = points, rows = np.nonzero((similarity < _CLOSE) & truth.labelled)
    x, y, near = x[far], y[far], np.zeros(len(rows), bool)
    for other in range(len(truth.x)):
        squared = (x - truth.x[other][rows]) ** 2 + (y - truth.y[other][rows]) ** 2
        near |= truth.labelled[other][rows] & (squared <= -np.log(_CLOSE) * truth.variance[other][rows])
    swapped[points, rows] = near
    return swapped


def _names(categories: pl.DataFrame, labels: pl.Series, sigmas: Sequence[float]) -> pl.DataFrame:
    """The `keypoint` at each `point` of each class: by its own name, else by COCO's, else by number."""
    is_coco = tuple(sigmas) == tuple(COCO_SIGMAS.values())
    usual = list(COCO_SIGMAS) if is_coco else [f"point_{number}" for number in range(len(sigmas))]
    given = {}
    if categories.schema.get("keypoints") == pl.List(pl.String):
        named = categories.filter(pl.col("keypoints").list.len() == len(sigmas))
        given = dict(named.select("label", "keypoints").rows())
    rows = [(label, point, name) for label in labels for point, name in enumerate(given.get(label, usual))]
    return pl.DataFrame(rows, {"label": pl.String, "point": pl.Int64, "keypoint": pl.String}, orient="row")
