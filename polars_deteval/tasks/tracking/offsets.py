"""Notices a tracker whose frames are numbered one higher or lower than the truth's."""

from collections.abc import Iterator

import polars as pl

from polars_deteval.geometry import geometry_of, similarity_of
from polars_deteval.matching.pairs import shapes_of
from polars_deteval.messages import Message, some
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables
from polars_deteval.tasks.tracking.protocol import ANY_OVERLAP
from polars_deteval.validation.check import Derived, noted
from polars_deteval.validation.diagnosis.significance import MARGIN, Evidence, judge

_SAMPLED_OBJECTS, _FEWEST_FRAMES = 5000, 200
_FEWEST_TO_TELL = 8
_SHIFTS = {1: ("next", "subtract 1 from"), -1: ("previous", "add 1 to")}


def _near_sampled_frames(tables: Tables, protocol: Protocol) -> list[pl.DataFrame]:
    """Each side's sound shapes that are `shift` frames after a sampled one, which is their `cell`."""
    frames = tables.images.select("image_id", "sequence", "frame").unique("image_id", maintain_order=True)
    step = min(tables.annotations.height // _SAMPLED_OBJECTS, frames.height // _FEWEST_FRAMES)
    sampled = frames.gather_every(max(step, 1)).select("sequence", "frame", cell=pl.int_range(pl.len()))
    shifted = sampled.join(pl.DataFrame({"shift": [0, *_SHIFTS]}), how="cross")
    cells = shifted.with_columns(pl.col("frame") + pl.col("shift")).join(frames, on=["sequence", "frame"])
    sides = []
    for table in (tables.annotations, tables.detections):
        rows = table.filter(table["image_id"].is_in(cells["image_id"].implode()))
        rows = rows.filter(geometry_of(protocol).are_sound(rows))
        rows = shapes_of(rows, protocol).hstack(rows.select("image_id", pl.col("^ignore$")))
        sides.append(rows.join(cells, on="image_id", maintain_order="left"))
    return sides


def _agreement(objects: pl.DataFrame, shapes: pl.DataFrame, protocol: Protocol) -> pl.Series:
    """Each object's best overlap with a shape of its cell."""
    best = pl.zeros(objects.height, eager=True)
    if objects.is_empty() or shapes.is_empty():
        return best
    sides = shapes.with_row_index("row"), objects.with_row_index("object")
    pairs = similarity_of(protocol).find_pairs(*sides, ANY_OVERLAP, protocol)
    return best.scatter(*pairs.group_by("object").agg(pl.max("iou")).sort("object"))


def _evidence(objects: pl.DataFrame, shift: int, candidates: int) -> Evidence | None:
    """The opposite shift stands for chance. A frame's objects are lost together, so it takes several."""
    shifted, given, opposite = (objects[str(own)] for own in (shift, 0, -shift))
    evidence = judge(objects, shifted, given, lambda: opposite, candidates * len(_SHIFTS))
    return evidence if evidence and len(evidence.images) >= _FEWEST_TO_TELL else None


def shifted_frames(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    """Whether the truth agrees better with the tracker's next frame, or with its previous one.

    Only objects that move can tell. On a still one, a track that starts late and ends late looks the same.
    """
    truth, found = _near_sampled_frames(tables, protocol)
    objects = truth.filter(~pl.col("ignore"), ~pl.col("iscrowd"), shift=0)
    moves = _agreement(objects, truth.filter(shift=1), protocol) < 1 - MARGIN
    moves &= _agreement(objects, truth.filter(shift=-1), protocol) < 1 - MARGIN
    objects = objects.filter(moves)
    agreements = {
        str(shift): _agreement(objects, found.filter(shift=shift), protocol) for shift in (0, *_SHIFTS)
    }
    objects = objects.select("sequence", image="cell", weight=1.0, **agreements)
    for shift, (which, fix) in _SHIFTS.items():
        if (evidence := _evidence(objects, shift, 1)) is None:
            continue
        cause = f"the truth agrees better with the tracker's {which} frame than with its own"
        words = Message(cause, f"{fix} the tracker's frame numbers")
        if evidence.share == 1:
            yield noted("frame_offset", "detections", words)
            continue
        # A tracker may lag for a while, but not through all of one sequence alone.
        parts = objects.partition_by("sequence", as_dict=True)
        each = {name: _evidence(own, shift, len(parts)) for (name,), own in parts.items()}
        if whole := [name for name, own in each.items() if own and own.share == 1]:
            yield noted("frame_offset", "detections", Message(f"in {some(whole)}, {cause}", words.remedy))
        else:
            yield noted("some_frames_offset", "detections", evidence.qualified(words))
