"""Rank, cap, pair and match: the steps that `match` and the Polars engine share.

They work on *numbered* tables: `image` rises with `image_id`, `class` stands for a label, and `cell` is one
number for an image and a class. Detections compete only within a cell.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from polars_deteval.matching.greedy import in_order_of_choice, keep_best_group_match, match_pairs
from polars_deteval.matching.lanes import IS_MATCHED, Lanes, lanes_of, outcomes
from polars_deteval.matching.marks import detection_marks, in_size, is_region, object_marks
from polars_deteval.matching.pairs import by_position, find_merits, shapes_of
from polars_deteval.matching.ranking import (
    may_pass_cap,
    needs_places,
    number_classes,
    number_images,
    placed,
    ranked,
    under_cap,
)
from polars_deteval.matching.thresholds import cutoff_at, cutoffs, merit
from polars_deteval.protocols import Protocol, class_thresholds, size_ranges
from polars_deteval.tables import ASSIGNMENTS, Tables

Matched = list[tuple[Lanes, pl.DataFrame]]
"""For each set of lanes, the result of `greedy.match_pairs`."""


def _run(plan: pl.LazyFrame) -> pl.DataFrame:
    """Collect a plan of sorts and scans, which the in-memory engine does much faster than streaming."""
    return plan.collect(engine="in-memory")


@dataclass(frozen=True)
class Candidates:
    """Ranked detections, and the objects that each may take."""

    tables: Tables
    protocol: Protocol
    image_ids: pl.Series
    labels: pl.Series
    """Like `image_ids`, in the order of their numbers."""
    objects: pl.DataFrame
    """The numbered annotations, each with its row's number as `object`."""
    detections: pl.DataFrame
    """`image`, `class`, `by_rank`, `rank`, `place`, whether it is `kept` to take part, and `in_<size>`, which
    says whether a detection that takes nothing is a false positive in that range."""
    pairs: pl.DataFrame
    """`rank`, `object` and `iou`, as a merit. A detection's pairs lie together, its first choice first."""

    def within(self, objects: pl.Series, detections: pl.Series | None) -> Candidates:
        """The same pairs in an object slice, outside which objects and unmatched detections are ignored."""
        sliced = replace(self, objects=self.objects.with_columns(ignore=pl.col("ignore") | ~objects))
        if detections is None:
            return sliced
        return replace(sliced, detections=self.detections.with_columns(pl.col("^in_.*$") & detections))

    def match(self) -> Matched:
        matched = [
            (lanes, match_pairs(self.pairs, self.objects, lanes, self.protocol))
            for lanes in lanes_of(self.protocol)
        ]
        if not self.objects["group_of"].any():
            return matched
        above_zero = int((self.tables.detections["score"] > 0).sum())
        return [
            (lanes, keep_best_group_match(rows, self.objects["group_of"], above_zero))
            for lanes, rows in matched
        ]

    def ranking(self, size: str = "all") -> pl.DataFrame:
        """`tables.RANKING`, in the order of the detections."""
        ids = self.tables.detections["detection_id"]
        return self.detections.select(ids, pl.col("rank").cast(pl.Int64), counted=f"in_{size}")

    def assignments(self, matched: Matched, size: str = "all") -> pl.DataFrame:
        """`tables.ASSIGNMENTS`: the matches of a size range."""
        detection_ids = self.tables.detections["detection_id"].gather(self.detections["by_rank"])
        annotation_ids = self.tables.annotations["annotation_id"]
        parts = [
            rows.with_columns(detection_ids.gather(rows["rank"] - 1), annotation_ids.gather(rows["object"]))
            .lazy()
            .sort("detection_id", "object")  # the sort below is far quicker for rows that are nearly in order
            .join(lanes.table(size).lazy(), how="cross", maintain_order="left_right")
            .filter(IS_MATCHED)
            for lanes, rows in matched
        ]
        in_order = pl.concat(parts).sort("detection_id", "iou_threshold", "object")
        return _run(in_order.with_columns(**outcomes(self.protocol)).select(ASSIGNMENTS.names()))


def find_candidates(tables: Tables, protocol: Protocol, pairs: pl.DataFrame | None = None) -> Candidates:
    """Rank, cap and pair. Without a `pairs` table, the geometry finds just the pairs that matching needs."""
    sides = tables.annotations, tables.detections
    image_ids, images = number_images(*(side["image_id"] for side in sides))
    labels, classes = number_classes(tables.categories["label"], *(side["label"] for side in sides))
    cell = pl.col("image").cast(pl.Int64) * len(labels) + pl.col("class")
    objects, detections = (
        shapes_of(side, protocol).with_columns(image.alias("image"), label.alias("class"))
        for side, image, label in zip(sides, images, classes, strict=True)
    )
    objects = objects.with_columns(
        *tables.annotations.select("label", "ignore", *object_marks(protocol)), cell=cell
    )
    objects = objects.with_row_index("object")
    marks = tables.detections.select("score", *detection_marks(protocol))
    detections = detections.with_columns(*marks, cell=cell).with_row_index("row")

    in_order = _in_order(detections, protocol)
    taking_part = detections if in_order["kept"].all() else detections.filter(in_order["kept"])
    if pairs is None:
        found = _pairs_by_geometry(taking_part, objects, protocol)
    else:
        found = _pairs_from_table(by_position(pairs, tables), taking_part, objects, protocol)
    if class_thresholds(protocol):
        needed = labels.to_frame("label").select(cutoff_at(protocol, None)).to_series()
        found = found.filter(found["iou"] >= needed.gather(detections["class"].gather(found["row"])))
    roles = objects.select("iscrowd", "left_out")[found["object"]]
    choices = _run(in_order_of_choice(found.hstack(roles).remove("left_out"), protocol))
    choices = choices.select(
        in_order["rank"].gather(choices["row"]), "object", pl.col("iou").clip(upper_bound=1)
    )
    objects = objects.with_columns(tables.annotations["iscrowd"], reusable="iscrowd")
    return Candidates(tables, protocol, image_ids, labels, objects, in_order, choices)


def _in_order(detections: pl.DataFrame, protocol: Protocol) -> pl.DataFrame:
    """`Candidates.detections`."""
    is_under_cap = under_cap(protocol) if may_pass_cap(detections, protocol) else pl.lit(True)
    kept = is_under_cap & ~pl.col("left_out")
    counted = pl.col("kept") & ~pl.col("forgiven")
    flags = {f"in_{size}": counted & in_size(protocol, size) for size in size_ranges(protocol)}
    rows = ranked(detections.lazy(), protocol)
    rows = placed(rows) if needs_places(protocol) else rows.with_columns(place=pl.lit(None, pl.UInt32))
    rows = rows.with_columns(kept=kept)
    return _run(rows.select("image", "class", "by_rank", "rank", "place", "kept", **flags))


def _pairs_by_geometry(detections: pl.DataFrame, objects: pl.DataFrame, protocol: Protocol) -> pl.DataFrame:
    if protocol.ignore_labels:  # a region is in the cell of every class that is detected in its image
        cells = detections.select("image", "cell").unique()
        regions = objects.filter(is_region(protocol)).drop("cell").join(cells, on="image")
        objects = pl.concat([objects.remove(is_region(protocol)), regions.select(objects.columns)])
    return find_merits(detections, objects, min(cutoffs(protocol)), protocol)


def _pairs_from_table(
    pairs: pl.DataFrame, detections: pl.DataFrame, objects: pl.DataFrame, protocol: Protocol
) -> pl.DataFrame:
    return (
        pairs.with_columns(merit(protocol))
        .filter(pl.col("iou") >= min(cutoffs(protocol)))
        .join(detections.select("row", "class"), on="row")
        .join(objects.select("object", "label", true_class="class"), on="object")
        .filter((pl.col("class") == pl.col("true_class")) | is_region(protocol))
        .select("row", "object", "iou")
    )
