"""Poses that are drawn as separate named points, each of which belongs to an object's box."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_deteval.formats.reading import Reading
from polars_deteval.geometry.keypoints import COCO_SIGMAS
from polars_deteval.messages import some

Pose = dict[str, tuple[float, float]]


class Point(NamedTuple):
    name: str
    x: float
    y: float
    owner: Hashable
    """The key of its object, or None if the file gives it none."""


def poses_of(points: Sequence[Point], boxes: Mapping[Hashable, Sequence[float]]) -> list[Pose]:
    """The points of each of an image's objects. One without an owner belongs to the only box around it."""
    poses: dict[Hashable, Pose] = {key: {} for key in boxes}
    for name, x, y, owner in points:
        owners = [owner] if owner in boxes else []
        if owner is None:
            owners = [key for key, box in boxes.items() if box[0] <= x <= box[2] and box[1] <= y <= box[3]]
        if len(owners) != 1:
            raise ValueError(f"the point {name!r} belongs to {len(owners)} objects")
        if name in poses[owners[0]]:
            raise ValueError(f"an object has the point {name!r} twice")
        poses[owners[0]][name] = (x, y)
    return list(poses.values())


def _in_order(poses: list[Pose]) -> list[str]:
    """A class's points: as in COCO, or by their numbers, or else as its fullest object was drawn."""
    names = list(dict.fromkeys(name for pose in sorted(poses, key=len, reverse=True) for name in pose))
    if set(names) <= set(COCO_SIGMAS) and 2 * len(names) > len(COCO_SIGMAS):
        return list(COCO_SIGMAS)
    if len({re.sub("[0-9]+$", "", name) for name in names}) == 1:
        return sorted(names, key=lambda name: (len(name), name))
    return names


def with_poses(
    objects: pl.DataFrame, poses: Sequence[Pose], reading: Reading
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The objects with their `keypoints`, and for a truth its classes with the names of theirs."""
    if not any(poses):
        return objects, None
    by_class = defaultdict(list)
    for label, pose in zip(objects["label"], poses, strict=True):
        by_class[label].append(pose)
    names = reading.hints.setdefault("point_names", {})  # Detections take the truth's order.
    for label, own in by_class.items():
        drawn = _in_order(own)
        if label not in names and drawn:
            reading.note("read_as", f"the keypoints of {label} are, in order: {', '.join(drawn)}")
        if unknown := {name for pose in own for name in pose} - set(names.setdefault(label, drawn)):
            raise reading.error(f"{label} has no point {some(sorted(unknown))} in the truth", "rename it")
    triples = [
        [number for name in names[label] for number in ((*pose[name], 2.0) if name in pose else (0.0,) * 3)]
        for label, pose in zip(objects["label"], poses, strict=True)
    ]
    objects = objects.with_columns(keypoints=pl.Series(triples, dtype=pl.List(pl.Float64)))
    classes = pl.DataFrame({"label": list(names), "keypoints": list(names.values())}).sort("label")
    return objects, None if reading.role == "detections" else classes
