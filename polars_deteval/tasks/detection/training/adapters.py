"""Turns each training library's record of one image into torchvision's. It uses NumPy, and no Polars."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polars_deteval.errors import InputError
from polars_deteval.tasks.detection.training.batches import (
    CLASS_NAMES,
    FRAME,
    RESHAPED,
    Letterbox,
    as_array,
    as_boxes,
    box_format_of,
)

Record = dict[str, Any]
_ROUNDING, _OVERHANG = 1e-3, 0.02


def _from_supervision(detections: Any, where: str) -> Record:
    metadata = getattr(detections, "metadata", {})
    if not len(detections.xyxy):
        return {"boxes": [], "labels": [], "scores": [], **metadata}
    record = {**detections.data, **metadata}
    if "xyxyxyxy" in record:
        record["corners"] = record.pop("xyxyxyxy")
    if detections.class_id is None and "class_name" in record:
        record["labels"] = record.pop("class_name")
    fields = {"boxes": "xyxy", "labels": "class_id", "scores": "confidence", "masks": "mask"}
    given = {key: getattr(detections, name, None) for key, name in fields.items()}
    return record | {key: value for key, value in given.items() if value is not None}


def _from_ultralytics(results: Any, where: str) -> Record:
    """All is in the picture's pixels but for its masks, which may be those of the letterboxed input."""
    found = results.boxes if results.obb is None else results.obb
    if found is None:
        raise InputError(f"{where} has no boxes", "use a model for detection, segmentation, pose or OBB")
    record = {"boxes": found.xyxy, "labels": as_array(found.cls).astype(int), "scores": found.conf}
    if results.obb is not None:
        record["corners"] = found.xyxyxyxy
    if results.keypoints is not None:
        record["keypoints"] = results.keypoints.data
    if results.masks is not None:
        size, picture = tuple(results.masks.data.shape[1:]), tuple(results.orig_shape)
        scale = min(size[0] / picture[0], size[1] / picture[1])
        record["masks"] = results.masks.data
        record[FRAME] = Letterbox(size, picture, tuple(round(side * scale) for side in picture))
    return record | {CLASS_NAMES: results.names}


def _is_detr_target(record: Any) -> bool:
    """It has torchvision's keys, so only its fractions tell it from a target in pixels."""
    if "scores" in record:
        return False
    if "labels" not in record:
        return "class_labels" in record
    try:
        return "orig_size" in record and bool((as_array(record["boxes"]) <= 1 + _ROUNDING).all())
    except (KeyError, TypeError, ValueError):  # Reading it as torchvision's names the fault.
        return False


def _from_detr(target: Mapping[str, Any], where: str) -> Record:
    """Hugging Face's too. Boxes are centres and sizes, as fractions. Areas and masks were resized."""
    if "orig_size" not in target or "boxes" not in target:
        raise InputError(f"{where} has class_labels, so it needs boxes and orig_size, as its processor gives")
    height, width = as_array(target["orig_size"]).tolist()
    centre, extent = np.split(as_boxes(target["boxes"], where, "CXCYWH"), 2, axis=1)
    if (extent > 2).any():
        raise InputError(
            f"{where} has class_labels, but boxes in pixels", "give corners with the key 'labels'"
        )
    reach = np.abs(centre - 0.5) + extent / 2
    if "labels" in target and (reach > 0.5 + _OVERHANG).any() and (extent > centre).all():
        raise InputError(
            f"{where} has orig_size, like DETR's targets, but its fractions look like corners, not centres",
            "give corners in pixels",
        )
    corners = np.hstack([centre - extent / 2, centre + extent / 2]) * [width, height, width, height]
    record = {key: value for key, value in target.items() if key not in ("class_labels", "area")}
    if "area" in target and "size" in target:
        record["area"] = as_array(target["area"]) * (height * width / as_array(target["size"]).prod())
    if "size" in target:
        rows, columns = size = tuple(as_array(target["size"]).tolist())
        record[FRAME] = Letterbox(size, (height, width), size)
        if abs(rows * width - columns * height) > 2 * max(height, width):  # more than rounding explains
            record[RESHAPED] = size
    labels = target["labels" if "labels" in target else "class_labels"]
    return record | {"boxes": corners, "labels": labels, "width": width, "height": height}


def _from_segments(prediction: Mapping[str, Any], where: str) -> Record:
    """What Hugging Face's `post_process_instance_segmentation` gives: a map of ids, or a stack of masks."""
    segments, masks = prediction["segments_info"], prediction["segmentation"]
    if getattr(masks, "ndim", None) == 2:
        masks = [masks == segment["id"] for segment in segments]
    labels, scores = ([segment[key] for segment in segments] for key in ("label_id", "score"))
    return {"masks": masks, "labels": labels, "scores": scores}


def _from_torchvision(record: Mapping[str, Any], where: str) -> Record:
    """Its COCO data set gives an image without objects nothing but its id."""
    given = dict(record.items())
    if box_format_of(given.get("boxes")) == "XYXYXYXY":
        given["corners"] = given.pop("boxes")
    return {"boxes": [], "labels": [], **given} if list(given) == ["image_id"] else given


def _adapter(record: Any) -> Callable[[Any, str], Record] | None:
    """Each library's record is known by what it has, so that none of them is imported."""
    if hasattr(record, "xyxy") and hasattr(record, "class_id"):
        return _from_supervision
    if hasattr(record, "orig_shape") and hasattr(record, "obb"):
        return _from_ultralytics
    if not hasattr(record, "items"):
        return None
    if set(record.keys()) == {"segmentation", "segments_info"}:
        return _from_segments
    return _from_detr if _is_detr_target(record) else _from_torchvision


def as_records(batch: Any, side: str) -> list[Record]:
    """Any library's records of a batch of images, under torchvision's keys."""
    if _adapter(batch):
        raise InputError("a batch is a list with a record for each image", "wrap a single image's in a list")
    records = []
    for place, record in enumerate(batch):
        if (convert := _adapter(record)) is None:
            raise InputError(
                f"{side}[{place}] is a {type(record).__name__}",
                "give a dict of boxes and labels, with empty arrays for an image that has none",
            )
        records.append(convert(record, f"{side}[{place}]"))
    return records
