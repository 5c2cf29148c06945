"""Reads one image's panoptic maps again, to draw them. A run keeps their segments, and where they were."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.errors import InputError
from polars_deteval.report.pictures import LabelMaps
from polars_deteval.tables import Input
from polars_deteval.tasks.panoptic.counting import read_ids
from polars_deteval.tasks.panoptic.matching import VOID

_NO_CLASS = -1


def _classes(ids: NDArray[Any], segments: pl.DataFrame) -> NDArray[np.int64] | None:
    """Each pixel's class; None if the map has a segment that the run doesn't."""
    present, places = np.unique(ids, return_inverse=True)
    classes = {VOID: _NO_CLASS, **dict(segments.select("segment_id", "category_id").rows())}
    if not set(present.tolist()) <= classes.keys():
        return None
    return np.array([classes[key] for key in present.tolist()])[places].reshape(ids.shape)


def read_again(
    image: Mapping[str, Any],
    annotations: pl.DataFrame,
    detections: pl.DataFrame,
    matches: pl.DataFrame,
    categories: pl.DataFrame,
    inputs: Sequence[Input],
) -> LabelMaps | str:
    """The maps of a row of `images`, given that image's rows of the run; or why they can't be had.

    A pixel is wrong where its true segment was missed, its predicted one is a false positive, or the two
    classes differ. The maps must have the run's own segments, so no other picture can take their place.
    """
    folders = {source.role: source.name for source in inputs}
    try:
        true_ids, predicted_ids = (
            read_ids(Path(folders.get(f"{role} maps", ""), image[f"{role}_map"]))
            for role in ("truth", "prediction")
        )
    except InputError:
        return "the PNGs are no longer where they were read"
    truth = _classes(true_ids, annotations.join(categories, on="label"))
    predicted = _classes(predicted_ids, detections.join(categories, on="label"))
    resized = any(
        (predicted_ids == key).sum() != area for key, area in detections["segment_id", "area"].rows()
    )
    if truth is None or predicted is None or truth.shape != predicted.shape or resized:
        return "the PNGs have changed since they were scored"
    missed = annotations.join(matches.filter(outcome="fn"), on="annotation_id")["segment_id"]
    false = detections.join(matches.filter(outcome="fp"), on="detection_id")["segment_id"]
    counts = np.isin(true_ids, annotations.remove("iscrowd")["segment_id"])
    wrong = np.isin(true_ids, missed) | np.isin(predicted_ids, false) | (counts & (truth != predicted))
    names = dict(categories.select("category_id", "label").rows())
    return LabelMaps(truth, predicted, wrong, names, (true_ids, predicted_ids))
