"""Gathers the batches of a training loop."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.protocols import Protocol
from polars_deteval.tasks.detection.api import evaluate
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.validation.api import Options

Record = Mapping[str, Any]
_CORNERS = ("x1", "y1", "x2", "y2")
_NAMES = {"labels": "category_id", "scores": "score"}
_ALWAYS_PER_BOX = ("labels", "scores", "area", "iscrowd", "ignore")
_NO_BOXES = dict.fromkeys(_CORNERS, pl.Float64()) | {"category_id": pl.Int64()}


class Collector:
    """Takes torchvision-style batches, and evaluates them all at the end. It needs no torch.

    >>> collector = Collector()
    >>> collector.add(
    ...     [{"boxes": [[0, 0, 10, 10]], "labels": [1]}],
    ...     [{"boxes": [[2, 0, 12, 10]], "labels": [1], "scores": [0.9]}],
    ... )
    >>> collector.evaluate().metrics["AP50"]
    1.0
    """

    def __init__(self) -> None:
        self._images: list[dict[str, Any]] = []
        self._annotations: list[pl.DataFrame] = []
        self._detections: list[pl.DataFrame] = []

    def add(self, targets: Iterable[Record], predictions: Iterable[Record]) -> None:
        """Add a batch: one dict per image on each side. The values are copied; a refused batch adds nothing.

        Both sides have `boxes` (N × 4 corners, in pixels) and `labels`, and predictions have `scores`. Any
        other array of N values (`area`, `iscrowd`, ...) is a column of the boxes. A target's single values
        are columns of its image; without an `image_id`, images are numbered from 0 as they come.
        """
        if isinstance(targets, Mapping) or isinstance(predictions, Mapping):
            raise InputError(
                "a batch is a list with a dict for each image; wrap a single image's dict in a list"
            )
        targets, predictions = list(targets), list(predictions)
        if len(targets) != len(predictions):
            raise InputError(
                f"{len(targets)} targets and {len(predictions)} predictions; give one of each per image"
            )
        images: list[dict[str, Any]] = []
        annotations: list[pl.DataFrame] = []
        detections: list[pl.DataFrame] = []
        for place, (target, prediction) in enumerate(zip(targets, predictions, strict=True)):
            objects, facts = _split(target, f"targets[{place}]", ("boxes", "labels"))
            found, said = _split(prediction, f"predictions[{place}]", ("boxes", "labels", "scores"))
            if "image_id" in facts and str(said.get("image_id", facts["image_id"])) != str(facts["image_id"]):
                raise InputError(
                    f"targets[{place}] is of image {facts['image_id']!r} and predictions[{place}] of "
                    f"{said['image_id']!r}; give both in the same order"
                )
            image = {"image_id": len(self._images) + place, **facts}
            images.append(image)
            for frames, columns in ((annotations, objects), (detections, found)):
                if count := len(columns["x1"]):
                    frames.append(pl.DataFrame({**columns, "image_id": [image["image_id"]] * count}))
        self._images += images
        self._annotations += annotations
        self._detections += detections

    def evaluate(
        self,
        *,
        protocol: str | Protocol = "coco",
        engine: str = "polars",
        allow: Iterable[str] = (),
        suites: Iterable[str | os.PathLike[str]] = (),
        **options: Unpack[Options],
    ) -> Evaluation:
        """Evaluate all that was added, with the options of `evaluate`. `label_map` names the classes."""
        if not self._images:
            raise InputError("nothing was collected; call add(targets, predictions) first")
        images = pl.DataFrame(self._images, infer_schema_length=None)
        empty = pl.DataFrame(schema={"image_id": images.schema["image_id"], **_NO_BOXES})
        annotations = _stacked(self._annotations, empty)
        detections = _stacked(self._detections, empty.with_columns(score=pl.lit(0.0)))
        options.setdefault("images", images)
        return evaluate(
            annotations, detections, protocol=protocol, engine=engine, allow=allow, suites=suites, **options
        )


def _stacked(frames: list[pl.DataFrame], empty: pl.DataFrame) -> pl.DataFrame:
    rows = pl.concat(frames or [empty], how="diagonal_relaxed", rechunk=True)
    return rows.rename({"category_id": "label"}) if rows.schema["category_id"] == pl.String else rows


def _array(value: Any) -> Any:
    """A NumPy copy of a list, an array, or a tensor on any device."""
    import numpy as np

    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = (tensor.double() if tensor.is_floating_point() else tensor).numpy()  # NumPy has no bfloat16
    return np.array(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _split(record: Record, where: str, required: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """One image's columns of boxes, and its single values."""
    if not hasattr(record, "items"):
        raise InputError(
            f"{where} is a {type(record).__name__}; give a dict of {', '.join(required)}, "
            "with empty arrays for an image that has none"
        )
    for key in required:
        if key not in record:
            raise InputError(f"{where} has no {key!r}; give {', '.join(required)}")
    try:
        boxes = _array(record["boxes"]).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: boxes are not an N × 4 array of numbers ({error})") from None
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise InputError(f"{where}: boxes have shape {boxes.shape}; give N × 4 corners (x1, y1, x2, y2)")
    columns = dict(zip(_CORNERS, boxes.reshape(-1, 4).T, strict=True))
    count, facts = len(columns["x1"]), {}
    for key, value in record.items():
        # Masks and keypoints are neither single values nor columns, and are not worth copying.
        if key == "boxes" or (getattr(value, "ndim", 1) > 1 and key not in _ALWAYS_PER_BOX):
            continue
        if key in ("masks", "keypoints", "segmentation", "size", "orig_size"):
            continue
        try:
            array = _array(value)
        except ValueError:  # lists of unequal lengths, such as polygons
            if key not in _ALWAYS_PER_BOX:
                continue
            raise InputError(f"{where}: {key} are lists of unequal lengths; give one value per box") from None
        if key in _ALWAYS_PER_BOX and array.shape != (count,):
            raise InputError(
                f"{where}: {key} have shape {array.shape} for {count} boxes; give one value per box"
            )
        if array.ndim == 0 or (key in ("image_id", "width", "height") and array.size == 1):
            facts[key] = array.item()
        elif array.shape == (count,):
            columns[_NAMES.get(key, key)] = array
    return columns, facts
