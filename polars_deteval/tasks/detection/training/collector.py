"""Gathers the batches of a training loop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Unpack

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats.joining.shapes import note_unused
from polars_deteval.formats.reading import Reading, gather_notes
from polars_deteval.protocols import Protocol, resolve
from polars_deteval.protocols.protocol import geometry_is_default
from polars_deteval.protocols.rules import DEFAULT_GEOMETRY
from polars_deteval.support.forks import require_working_polars
from polars_deteval.support.options import takes
from polars_deteval.tasks.detection.api import evaluate_fixed_format
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.training.adapters import as_records
from polars_deteval.tasks.detection.training.batches import FRAME, ImageObjects, read_objects
from polars_deteval.tasks.detection.training.epochs import stale_images
from polars_deteval.tasks.detection.training.frames import table_of, with_class_names, with_image_lists
from polars_deteval.tasks.detection.training.padding import without_padding
from polars_deteval.validation.api import Options


class _Image(NamedTuple):
    targets: ImageObjects
    predictions: ImageObjects


class Collector:
    """Takes batches of targets and predictions, and evaluates them all at the end. It needs no torch.

    It can be pickled, so that the collectors of several processes can be gathered and merged.

    >>> collector = Collector()
    >>> collector.add(
    ...     [{"boxes": [[0, 0, 10, 10]], "labels": [1]}],
    ...     [{"boxes": [[2, 0, 12, 10]], "labels": [1], "scores": [0.9]}],
    ... )
    >>> collector.evaluate().metrics["AP50"]
    1.0
    """

    def __init__(self) -> None:
        self._images: list[_Image] = []

    def add(self, targets: Iterable[Any], predictions: Iterable[Any]) -> None:
        """Add a batch: one record per image on each side. Values are copied; a refused batch adds nothing.

        A record is a dict of `boxes` (N × 4 corners, in pixels), `labels` and, in predictions, `scores`; or
        supervision's `Detections`, Ultralytics' `Results`, or what DETR or a Hugging Face processor gives.
        Other shapes are boolean `masks`, `keypoints`, and rotated boxes as `corners` or `obb`.
        Any other array of N values (`area`, `iscrowd`, ...) is a column. A target's single values are
        columns of its image; without an `image_id`, images are numbered from 0.
        """
        targets, predictions = as_records(targets, "targets"), as_records(predictions, "predictions")
        if len(targets) != len(predictions):
            raise InputError(
                f"{len(targets)} targets and {len(predictions)} predictions", "give one of each per image"
            )
        if any("scores" in t and "scores" not in p for t, p in zip(targets, predictions, strict=True)):
            raise InputError(
                "the targets have scores and the predictions have none, so they look swapped",
                "the order is add(targets, predictions), the reverse of torchmetrics' update(preds, target)",
            )
        self._images += [
            _read(n, *records) for n, records in enumerate(zip(targets, predictions, strict=True))
        ]

    def merge(self, *others: Collector) -> Collector:
        """A new collector with the images of this one and of the others, none of which is changed."""
        for other in others:
            if not isinstance(other, Collector):
                raise InputError(
                    f"can't merge a {type(other).__name__}", "give collectors, as in merge(*gathered)"
                )
        merged = Collector()
        merged._images = [image for collector in (self, *others) for image in collector._images]
        return merged

    def reset(self) -> None:
        """Forget all that was added, as between epochs."""
        self._images = []

    def _by_id(self) -> dict[Any, list[_Image]]:
        """The copies of each image. One without an id gets a number that no other has."""
        taken = {str(targets.image.get("image_id")) for targets, _ in self._images}
        numbers = (number for number in count() if str(number) not in taken)
        copies: dict[Any, list[_Image]] = {}
        for image in self._images:
            own = image.targets.image
            copies.setdefault(own["image_id"] if "image_id" in own else next(numbers), []).append(image)
        return copies

    def __len__(self) -> int:
        """The number of images. One that was added twice counts once."""
        return len(self._by_id())

    def __bool__(self) -> bool:
        """True even when empty, so that `if collector:` asks only whether there is one."""
        return True

    @takes(Options)
    def evaluate(
        self,
        *,
        protocol: str | Protocol | None = None,
        engine: str = "polars",
        name: str | None = None,
        allow: Iterable[str] = (),
        suites: Iterable[str | os.PathLike[str]] = (),
        **options: Unpack[Options],
    ) -> Evaluation:
        """Evaluate all that was added, as `evaluate` does. `label_map` names the classes.

        Of an image that was added again with the same targets, as a distributed sampler does, the first
        copy counts. A second epoch without `reset()` is refused.
        Findings that rest on how the predictions agree with the truth only warn.

        protocol, engine, name, allow, suites: As in `evaluate`.
        {options}
        """
        require_working_polars()
        if not self._images:
            raise InputError("nothing was collected", "call add(targets, predictions) first")
        copies = self._by_id()
        # An id with two different targets is listed twice, which the expectations refuse.
        conflicts = {key: own for key, own in copies.items() if _differ([image.targets for image in own])}
        readings = Reading("truth", "Collector"), Reading("detections", "Collector")
        firsts, padding = without_padding([own[0] for own in copies.values()])
        if padding:
            readings[0].note(
                padding, [str(key) for key, own in copies.items() if own[0].targets.reshaped_to], "images"
            )
        sides = list(map(with_image_lists, zip(*firsts, strict=True)))
        described = {key: targets.image for key, targets in zip(copies, sides[0], strict=True)}
        rows = [{"image_id": key, **described[key]} for key in (*copies, *conflicts)]
        images = pl.DataFrame(rows, infer_schema_length=None, strict=False)
        wanted = options.get("geometry") or _usual_geometry(resolve(protocol), sides)
        if wanted == DEFAULT_GEOMETRY:
            for side, reading in zip(sides, readings, strict=True):
                _note_unused(side, reading)
        else:
            options["geometry"] = wanted
        if padding and wanted == "mask":
            raise InputError("the targets' masks were padded", "make the targets with `do_pad=False`")
        tables = [table_of(side, images["image_id"], wanted) for side in sides]
        (annotations, detections), label_map = with_class_names(tables, sides)
        # In one order whatever the loader's, so that the epochs have one truth and can share a file.
        annotations = annotations.sort("image_id", maintain_order=True)
        if label_map and options.get("label_map") is None:
            options["label_map"] = label_map
        if detections.is_empty():
            detections = detections.with_columns(score=pl.lit(0.0))
        options.setdefault("images", images)
        if not conflicts:
            _note_repeats(self._images, copies, readings[0])
        return evaluate_fixed_format(
            annotations,
            detections,
            gather_notes(*readings),
            ("negative_size",) if _has_stray_inverted_boxes(annotations, detections) else (),
            protocol=protocol,
            engine=engine,
            name=name,
            allow=allow,
            suites=suites,
            **options,
        )


def _read(place: int, target: Mapping[str, Any], prediction: Mapping[str, Any]) -> _Image:
    true = read_objects(target, f"targets[{place}]", ("boxes", "labels"))
    prediction = {FRAME: target.get(FRAME), **prediction}  # Its masks may be of the resized picture too.
    found = read_objects(prediction, f"predictions[{place}]", ("boxes", "labels", "scores"))
    ids = [side.image["image_id"] for side in (true, found) if "image_id" in side.image]
    if len(set(map(str, ids))) > 1:
        raise InputError(
            f"targets[{place}] is of image {ids[0]!r} and predictions[{place}] of {ids[1]!r}",
            "give both in the same order",
        )
    return _Image(true, found)


def _has_stray_inverted_boxes(annotations: pl.DataFrame, detections: pl.DataFrame) -> bool:
    """Whether only some predictions end before they start. Many such would be sizes, taken for corners."""
    is_inverted = (pl.col("x2") < pl.col("x1")) | (pl.col("y2") < pl.col("y1"))
    true, found = (
        rows.filter(is_inverted).height if "x1" in rows else 0 for rows in (annotations, detections)
    )
    return true == 0 and 0 < found <= max(1, detections.height / 10)


def _differ(copies: list[ImageObjects]) -> bool:
    return not all(map(copies[0].equals, copies[1:]))


def _note_repeats(images: list[_Image], copies: dict[Any, list[_Image]], reading: Reading) -> None:
    if stale := stale_images(images):
        ids = [str(images[place].targets.image.get("image_id", place)) for place in stale]
        reading.note("stale_predictions", ids, "images")
    else:
        reading.note("repeated_image", [str(key) for key, own in copies.items() if len(own) > 1], "images")


def _usual_geometry(protocol: Protocol, sides: Sequence[Sequence[ImageObjects]]) -> str:
    """Boxes, unless they are only the bounds of rotated ones, or the predictions have another shape alone."""
    targets, predictions = ([objects for objects in side if objects.count] for side in sides)
    if not geometry_is_default(protocol) or not targets:
        return protocol.geometry
    if all("rotated" in objects.shapes for objects in targets + predictions):
        return "rotated"
    # An epoch in which the model finds nothing must be scored like the others.
    if "x1" in (predictions or sides[1])[0].columns:
        return protocol.geometry
    shared = (name for name in targets[0].shapes if all(name in found.shapes for found in predictions))
    return next(shared, protocol.geometry)


def _note_unused(side: Sequence[ImageObjects], reading: Reading) -> None:
    for geometry in {name for objects in side if "x1" in objects.columns for name in objects.shapes}:
        reading.record_unused_geometry(geometry)
    note_unused(reading, len(side))
