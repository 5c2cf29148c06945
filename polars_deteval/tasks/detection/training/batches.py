"""Reads one image's targets or predictions, under torchvision's keys. It uses NumPy, and no Polars."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from polars_deteval.columns import meaning
from polars_deteval.errors import InputError
from polars_deteval.geometry.kernels.masks import as_flags

CORNERS = ("x1", "y1", "x2", "y2")
_NAMES = {"labels": "category_id", "scores": "score"}
_COORDINATES = ("bbox", "x", "y", "z", "w", "h", "cx", "cy", "cz", "xmin", "ymin", "xmax", "ymax")
_CLASS_NAME_KEYS = ("class_name", "category_name", "label_name")
_ALWAYS_PER_OBJECT = ("labels", "scores", "area", "iscrowd", "ignore")
_FLAGS = ("iscrowd", "ignore", "difficult")
_LONGEST_LIST = 100
"""A longer array that isn't the objects' is no metadata, but an embedding or the like."""
RESHAPED, FRAME, CLASS_NAMES = "__reshaped_to__", "__frame__", "__class_names__"
"""The keys under which an adapter gives an image's `reshaped_to`, its `Letterbox` and its `names`."""
_SHAPES = ("masks", "keypoints", "corners", "obb")
_NOT_COLUMNS = (RESHAPED, FRAME, CLASS_NAMES, "boxes", *_SHAPES, "segmentation", "size", "orig_size")


class Letterbox(NamedTuple):
    """Where a picture lies in a model's input. Each field is a height and a width."""

    size: tuple[int, ...]
    picture: tuple[int, ...]
    """The picture's own size."""
    filled: tuple[int, ...]
    """The size that it was given, in the middle of the frame."""

    def in_picture(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A mask of the frame's size at the picture's, by nearest neighbours. Any other is left alone."""
        if mask.shape != self.size or self.size == self.picture:
            return mask
        for axis, (size, picture, filled) in enumerate(zip(*self, strict=True)):
            nearest = ((np.arange(picture) + 0.5) * filled / picture).astype(int)
            mask = mask.take((size - filled) // 2 + nearest, axis)
        return mask


@dataclass(frozen=True)
class ImageObjects:
    """A copy of one side of one image."""

    count: int
    columns: dict[str, NDArray[Any]]
    image: dict[str, Any]
    """The single values, which describe the image."""
    shapes: dict[str, Any]
    """By geometry, a value for each object, or else the words for why there is none."""
    reshaped_to: tuple[int, ...] | None
    """A Hugging Face target's `size`, if its proportions are not the picture's: stretched, or padded."""
    names: Mapping[int, str]
    """The names of class ids, if the record has any."""
    lists: dict[str, list[Any] | None]
    """The arrays that don't have a value for each object."""

    def equals(self, other: "ImageObjects") -> bool:
        """Whether two copies hold the same objects."""
        own, theirs = (side.columns | side.shapes for side in (self, other))
        return own.keys() == theirs.keys() and all(_same(own[key], theirs[key]) for key in own)

    def is_close_to(self, other: "ImageObjects") -> bool:
        """Whether two predictions differ by no more than one model's do on two devices."""
        names = {*CORNERS, "score"} & self.columns.keys() & other.columns.keys()
        own, theirs = (np.array([side.columns[name] for name in names], float) for side in (self, other))
        return self.count == other.count and np.allclose(own, theirs, rtol=1e-3, atol=1e-3, equal_nan=True)

    def fingerprint(self) -> int:
        """A hash that is the same for two copies of one image's targets."""
        places = [self.columns[name].tobytes() for name in CORNERS] if "x1" in self.columns else self.shapes
        return hash(str((places, self.columns["category_id"].tolist(), self.image)))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
    return bool(a == b)


def as_array(value: Any) -> NDArray[Any]:
    """A NumPy copy of a list, an array, or a tensor on any device."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = (tensor.double() if tensor.is_floating_point() else tensor).numpy()  # NumPy has no bfloat16
    array = np.array(str(value) if isinstance(value, os.PathLike | UUID) else value)
    return np.array(array.tolist()) if array.dtype == object else array  # as from a pandas column


def box_format_of(boxes: Any) -> str | None:
    """What torchvision's `BoundingBoxes` say of themselves, such as XYWH."""
    return getattr(getattr(boxes, "format", None), "name", None)


def as_boxes(value: Any, where: str, expected: str = "XYXY") -> NDArray[np.float64]:
    if (written := box_format_of(value)) not in (None, expected):
        wanted = "XYXYXYXY" if str(written).endswith("R") else expected  # R is a rotation.
        raise InputError(f"{where}: boxes are {written}", f"apply ConvertBoundingBoxFormat({wanted!r})")
    try:
        boxes = as_array(value).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: boxes are not an N × 4 array of numbers ({error})") from None
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise InputError(f"{where}: boxes have shape {boxes.shape}", "give N × 4 corners (x1, y1, x2, y2)")
    return boxes.reshape(-1, 4)


def _masks(value: Any, count: int, frame: Letterbox | None) -> list[tuple[tuple[int, ...], bytes]]:
    """Each mask's size and COCO's plain RLE: the lengths of its runs down each column, from an off run."""
    if len(value) != count:
        raise InputError(f"there are {len(value)} masks for {count} objects", "give one for each")
    encoded = []
    for mask in map(as_flags, value):
        mask = frame.in_picture(mask) if frame else mask
        flags = np.concatenate([[False], mask.ravel(order="F")])
        changes = np.flatnonzero(flags[1:] != flags[:-1])
        counts = np.diff(changes, prepend=0, append=mask.size).astype(np.uint32)
        encoded.append((mask.shape, counts.tobytes()))
    return encoded


def _keypoints(value: Any, count: int) -> NDArray[np.float64]:
    points = as_array(value).astype(float)
    if points.ndim != 3 or len(points) != count or points.shape[2] not in (2, 3):
        raise InputError(f"keypoints have shape {points.shape}", "give N × K × 3 (x, y, visibility)")
    if points.shape[2] == 2:
        points = np.dstack([points, np.ones(points.shape[:2])])
    return points.reshape(count, -1)


def _rotated(value: Any, count: int) -> NDArray[np.float64]:
    numbers = as_array(value).astype(float)
    if numbers.shape not in ((count, 4, 2), (count, 8), (count, 5)):
        raise InputError(
            f"rotated boxes have shape {numbers.shape} for {count} objects",
            "give N × 4 × 2 corners, or N × 5 (centre x and y, width, height, radians)",
        )
    return numbers.reshape(count, -1)


def _shapes(record: Mapping[str, Any], count: int, where: str) -> dict[str, Any]:
    """A fault in a shape is kept for later, since it matters only if that shape is scored."""
    shapes: dict[str, Any] = {}
    for key, geometry, read in (
        ("masks", "mask", partial(_masks, frame=record.get(FRAME))),
        ("keypoints", "keypoints", _keypoints),
        ("obb", "rotated", _rotated),
        ("corners", "rotated", _rotated),
    ):
        if count and record.get(key) is not None:
            try:
                shapes[geometry] = read(record[key], count)
            except InputError as error:
                shapes[geometry] = error.message.about(where)
            except (TypeError, ValueError) as error:
                shapes[geometry] = f"{where}: {error}"
    return shapes


def _column_name(key: str) -> str:
    """A further array must not be read in place of the boxes, the labels or the scores."""
    is_rival = key in _NAMES.values() or meaning(key) in ("label", *_COORDINATES)
    return _NAMES.get(key, f"source_{key}" if is_rival else key)


def read_objects(record: Mapping[str, Any], where: str, required: tuple[str, ...]) -> ImageObjects:
    """Any other shapes may stand in for its boxes."""
    columns: dict[str, NDArray[Any]] = {}
    for key in required:
        if key not in record and (key != "boxes" or record.keys().isdisjoint(_SHAPES)):
            raise InputError(f"{where} has no {key!r}", f"give {', '.join(required)}")
    if "boxes" in record:
        columns = dict(zip(CORNERS, as_boxes(record["boxes"], where).T, strict=True))
    count, image = len(columns["x1"]) if columns else as_array(record["labels"]).size, {}
    lists = {}
    for key, value in record.items():
        if key in _NOT_COLUMNS or (getattr(value, "ndim", 1) > 1 and key not in _ALWAYS_PER_OBJECT):
            continue
        try:
            array = as_array(value)
        except ValueError:  # lists of unequal lengths, such as polygons
            if key not in _ALWAYS_PER_OBJECT:
                continue
            raise InputError(
                f"{where}: {key} are lists of unequal lengths", "give one value per box"
            ) from None
        is_per_object = key in _ALWAYS_PER_OBJECT or (meaning(key) in _FLAGS and array.ndim and count)
        if is_per_object and array.shape != (count,):
            raise InputError(
                f"{where}: {key} have shape {array.shape} for {count} boxes", "give one value per box"
            )
        if array.ndim == 0 or (key in ("image_id", "width", "height") and array.size == 1):
            image[key] = array.item()
        elif array.shape == (count,):
            columns[_column_name(key)] = array
        elif array.ndim == 1:
            lists[_column_name(key)] = array.tolist() if array.size <= _LONGEST_LIST else None
    names, ids = record.get(CLASS_NAMES, {}), columns["category_id"]
    for key in _CLASS_NAME_KEYS:
        if f"source_{key}" in columns and ids.dtype.kind in "iuf" and np.isfinite(ids).all():
            names = dict(zip(map(int, ids), map(str, columns.pop(f"source_{key}")), strict=True))
    if "scores" not in required and _has_padding(columns):
        raise InputError(
            f"{where} has rows of padding, which would count as missed objects", "leave them out"
        )
    shapes, reshaped_to = _shapes(record, count, where), record.get(RESHAPED)
    return ImageObjects(count, columns, image, shapes, reshaped_to, names, lists)


def _has_padding(columns: dict[str, NDArray[Any]]) -> bool:
    """A loader that gives every image as many rows fills their boxes and labels with 0 or -1."""
    if "x1" not in columns or not (is_filler := columns["x2"] <= 0).any():
        return False
    values = [columns[name][is_filler] for name in (*CORNERS, "category_id")]
    return bool(np.isin(values, (0, -1)).all(axis=0).any())
