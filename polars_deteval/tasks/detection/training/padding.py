"""Undoes the padding of Hugging Face targets, or says that it can't be undone.

A padded picture lies in the top left of its frame, and its boxes are fractions of that frame. A target has
the frame's `size` and the picture's `orig_size`, but not how much of the frame the picture fills, nor whether
it was stretched instead. A model predicts in the frame if it was trained so, and else in the picture.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from polars_deteval.tasks.detection.training.batches import CORNERS, ImageObjects

Floats = NDArray[np.float64]
Image = tuple[ImageObjects, ImageObjects]
"""Its targets and its predictions."""

_EDGE = 0.02
"""A box within this share of the picture from its edge touches that edge."""
_CHANCE = 1e-3
_GOOD_FIT, _BETTER_BY = 0.7, 0.1
_ZOOMS = 1.03 ** np.arange(48)
"""How much smaller a picture may be than the largest that its frame could hold."""
_IMAGES, _BOXES = 200, 20


def _corners(objects: ImageObjects) -> Floats:
    return np.column_stack([objects.columns[name] for name in CORNERS])


def _picture(targets: ImageObjects) -> Floats:
    return np.array([targets.image["width"], targets.image["height"]] * 2, float)


def _stretch(targets: ImageObjects) -> Floats:
    """The factors that undo the padding of corners, if the picture is as large as its frame allows."""
    if targets.reshaped_to is None:
        return np.ones(4)
    scales: Floats = np.array(targets.reshaped_to[::-1] * 2) / _picture(targets)
    return scales / float(scales.min())


def _reach(targets: ImageObjects) -> Floats:
    """How far the boxes then go, where 1 is the picture's far edge: at all, and towards the padding."""
    stretch = _stretch(targets)
    reach = _corners(targets) * stretch / _picture(targets)
    return np.array([reach.max(), reach[:, stretch.argmax() % 2 :: 2].max()])


def _fits(targets: ImageObjects, predictions: ImageObjects) -> Floats:
    """The mean IoU of the best-scored predictions with the targets: as given, then unpadded at each zoom."""
    best = np.argsort(-predictions.columns["score"].astype(float))[: min(targets.count, _BOXES)]
    found = _corners(predictions)[best, None, None]
    factors = np.vstack([np.ones(4), _ZOOMS[:, None] * _stretch(targets)])
    true = factors[:, None] * _corners(targets)
    sides = np.minimum(found[..., 2:], true[..., 2:]) - np.maximum(found[..., :2], true[..., :2])
    shared = sides.clip(min=0).prod(axis=-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (found, true)]
    iou = np.nan_to_num(shared / (areas[0] + areas[1] - shared).clip(min=1e-12))
    return np.asarray(iou.max(axis=2).mean(axis=0))


def _is_misfit(fits: Floats, chosen: int) -> bool:
    """Whether a quarter of the images fit well at another zoom, and clearly better than at the chosen one."""
    best = fits.max(axis=1)
    misfits = (best >= _GOOD_FIT) & (best >= fits[:, chosen] + _BETTER_BY)
    return bool(misfits.sum() >= max(2, len(fits) / 4))


def _unpadded(objects: ImageObjects, stretch: Floats) -> ImageObjects:
    if "x1" not in objects.columns:
        return objects
    columns = objects.columns | dict(zip(CORNERS, (_corners(objects) * stretch).T, strict=True))
    if "area" in columns:
        columns["area"] = columns["area"] * stretch[0] * stretch[1]
    return replace(objects, columns=columns)


def without_padding(images: Sequence[Image]) -> tuple[Sequence[Image], str | None]:
    """The images, in their own pixels where that can be done; and the note on their padding, if any."""
    reshaped = [(true, found) for true, found in images if true.reshaped_to and true.count]
    if not reshaped:
        return images, None
    # A processor that stretches pictures gives them all one size, and their boxes go all over it.
    has_one_size = len({true.reshaped_to for true, _ in reshaped}) == 1
    reach, to_padding = np.max([_reach(true) for true, _ in reshaped], axis=0)
    if has_one_size and not reach <= 1 + _EDGE:
        return images, None
    sample = [(true, found) for true, found in reshaped if found.count and "x1" in found.columns][:_IMAGES]
    with np.errstate(all="ignore"):  # Validation names the boxes that are not finite.
        fits = np.array([_fits(*image) for image in sample]).reshape(len(sample), len(_ZOOMS) + 1)
    in_picture = bool(fits[:, 1].sum() > fits[:, 0].sum())
    chance = np.prod([1 / _stretch(true).max() for true, _ in reshaped])
    # Objects may keep to the top of stretched pictures, but then don't end just where padding would start.
    fills_picture = (reach if in_picture else to_padding) >= 1 - _EDGE
    if has_one_size and chance < _CHANCE and fills_picture and not _is_misfit(fits, int(in_picture)):
        return [
            (_unpadded(true, _stretch(true)), found if in_picture else _unpadded(found, _stretch(true)))
            for true, found in images
        ], "unpadded_targets"
    if _is_misfit(fits, 0):
        return images, "misplaced_targets"
    return images, None if has_one_size and chance >= _CHANCE else "padded_targets"
