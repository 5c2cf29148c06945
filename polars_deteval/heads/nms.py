"""Greedy non-maximum suppression."""

from collections.abc import Sequence
from functools import partial
from numbers import Real

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry.parsing.depth import require_flat
from polars_deteval.geometry.tiles import overlapping
from polars_deteval.matching.frames import box_of, run_faults, run_name
from polars_deteval.support.expressions import refuse, require_columns
from polars_deteval.support.windows import place_in_run, run_starts
from polars_deteval.tables import BOX

_FIRST_WAVE, _LARGEST_WAVE = 32, 1024


def nms(
    detections: pl.LazyFrame | pl.DataFrame,
    *,
    iou_threshold: float = 0.5,
    class_agnostic: bool = False,
    run_by: str | Sequence[str] | None = None,
) -> pl.LazyFrame:
    """The detections that greedy suppression keeps, in their input order and with all their columns.

    In each image and class (or across classes, if `class_agnostic`), detections go by falling score, then
    input order. One is dropped if its IoU with a detection already kept is above `iou_threshold`. Boxes
    are `x`, `y`, `w` and `h`, or corners. With `run_by`, the column or columns whose values name several
    runs, each is suppressed by itself, and its name comes first, in `run`.

    >>> boxes = pl.DataFrame({"x": [0, 2, 4], "score": [0.9, 0.8, 0.7]})
    >>> boxes = boxes.with_columns(image_id=1, label=pl.lit("car"), y=0, w=10, h=10)
    >>> nms(boxes, iou_threshold=0.5).collect()["x"].to_list()
    [0, 4]
    """
    if not (isinstance(iou_threshold, Real) and 0 <= iou_threshold <= 1):
        raise InputError(f"IoU threshold {iou_threshold!r} is not in [0, 1]", "give a fraction such as 0.5")
    if not isinstance(detections, pl.DataFrame | pl.LazyFrame):
        raise InputError(
            f"detections is a {type(detections).__name__}", "give a Polars frame, as from de.read"
        )
    keys = ["image_id"] if class_agnostic else ["image_id", "label"]
    frame = detections.lazy()
    box = box_of(frame) or {side: pl.col(side) for side in BOX}
    require_columns(frame, "detections", *keys, *(() if box_of(frame) else BOX), "score")
    require_flat(frame, "detections", "rename it")
    runs = [] if run_by is None else [run_name(frame, run_by)]
    numbers = {name: value.cast(pl.Float64) for name, value in {**box, "score": pl.col("score")}.items()}
    kept = partial(_kept, keys=["run", *keys] if runs else keys, threshold=float(iou_threshold))
    is_kept = pl.struct(*runs, *keys, **numbers).map_batches(kept, return_dtype=pl.Boolean)
    frame = frame.filter(is_kept, *(refuse(*shown) for shown in run_faults(frame, run_by)))
    if not runs:
        return frame
    overwritten = [] if run_by == "run" else [pl.col("^run$").name.prefix("source_")]
    return frame.select(*runs, pl.exclude("run"), *overwritten)


def _kept(rows: pl.Series, keys: list[str], threshold: float) -> pl.Series:
    """Whether each row survives.

    Detections are settled in waves, best first, and a wave's survivors clear out all that they cover before
    the next begins. So a pile of n boxes on one object costs about n pairs, not n squared.
    """
    boxes = rows.struct.unnest()
    for column in (*BOX, "score"):
        if not boxes[column].is_finite().fill_null(False).all():
            raise InputError(f"detections have a null, NaN or infinite {column!r}", "drop those rows first")
    waiting = (
        boxes.with_row_index("row")
        .with_columns(cell=pl.col("row").first().over(keys).cast(pl.Int64))
        .sort("cell", "score", descending=[False, True], maintain_order=True)
        .select("row", "cell", *BOX)
    )
    kept, size = pl.repeat(False, boxes.height, eager=True), _FIRST_WAVE
    while waiting.height:
        due = waiting.select(place_in_run(run_starts(pl.col("cell"))) <= size).to_series()
        wave, waiting = waiting.filter(due), waiting.filter(~due)
        survivors = _suppress(wave, threshold)
        kept.scatter(survivors["row"], True)
        covered = _overlaps(waiting, survivors, threshold).select("lower").collect().to_series()
        waiting = waiting.filter(pl.repeat(True, waiting.height, eager=True).scatter(covered, False))
        size = min(size * 2, _LARGEST_WAVE)
    return kept


def _overlaps(lower: pl.DataFrame, higher: pl.DataFrame, threshold: float) -> pl.LazyFrame:
    """The positions, `lower` and `higher`, of each pair from the two frames that overlaps too much."""
    probes = lower.select("cell", *BOX).with_row_index("lower")
    targets = higher.select("cell", *BOX, iscrowd=False).with_row_index("higher")
    return overlapping(probes, targets, max(threshold, 1e-100)).filter(pl.col("iou") > threshold)


def _suppress(wave: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """The survivors among ranked detections.

    In each round, one that no remaining rival outranks is sure to stay, so all that it overlaps are dropped.
    """
    import numpy as np

    pairs = _overlaps(wave, wave, threshold).filter(pl.col("higher") < pl.col("lower"))
    higher, lower = (side.to_numpy() for side in pairs.select("higher", "lower").collect())
    alive = np.ones(wave.height, dtype=bool)
    while len(lower):
        outranked = np.zeros(wave.height, dtype=bool)
        outranked[lower] = True
        alive[lower[~outranked[higher]]] = False
        still_open = alive[higher] & alive[lower]
        higher, lower = higher[still_open], lower[still_open]
    return wave.filter(pl.Series(alive))
