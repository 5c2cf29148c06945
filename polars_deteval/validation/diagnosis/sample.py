"""A bounded sample of images, with their objects and detections, and how well those agree.

Which rows it holds doesn't depend on whether the detections are in memory or in shards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import (
    GEOMETRIES,
    Geometry,
    default_similarity,
    geometry_of,
    if_finer,
    overlap_of,
)
from polars_deteval.geometry.bounded import Bounded
from polars_deteval.geometry.corrections.forms import IOU, Move
from polars_deteval.matching.marks import is_region
from polars_deteval.protocols import Protocol, has_degrees, rules_of
from polars_deteval.tables import BOX, Tables
from polars_deteval.validation.diagnosis.significance import CLOSE, HIT, MARGIN
from polars_deteval.validation.shapes import image_sizes

MOST_DETECTIONS = 500
"""Of one image."""
_MOST_OBJECTS = 5_000
"""An image with more is not sampled."""
_IMAGES, _CROWDED_IMAGES, _EMPTY_IMAGES = 128, 8, 40
_OBJECTS = 1_200
_BEST_SCORED = 800
_FEWEST_OF_OTHER_SIZES = 8
_MOST_PAIRS = 120_000
_HIT_WITH_NO_DEGREE = 0.7
"""Where a pair is a hit or not, no hit is a close one."""
_NO_PAIRS = pl.Schema({"row": pl.UInt32(), "object": pl.UInt32(), "iou": pl.Float64()}).to_frame()
_GOLDEN = 0.6180339887498949


def spread(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """At most `count` rows from all over a table, in order. Equal steps could fall in with a pattern."""
    if rows.height <= count:
        return rows
    places = pl.int_range(count, eager=True) * _GOLDEN % 1 * rows.height
    return rows[places.cast(pl.Int64).unique().sort()]


def is_counted(protocol: Protocol) -> pl.Expr:
    ignored = rules_of(protocol).object_columns.get("ignore", pl.col("ignore")).fill_null(False)
    counted = ~pl.col("iscrowd") if protocol.count_ignored else ~pl.col("iscrowd") & ~ignored
    return counted & ~is_region(protocol) if protocol.ignore_labels else counted


def count_by_image(tables: Tables, protocol: Protocol, detected: pl.Series) -> pl.DataFrame:
    """For each row of `images`: its counted `objects`, all its `annotations`, and if it is `detected`."""
    counts = tables.annotations.group_by("image_id").agg(
        objects=is_counted(protocol).sum(), annotations=pl.len()
    )
    return (
        tables.images.select("image_id")
        .join(counts, on="image_id", how="left", maintain_order="left")
        .with_columns(
            pl.col("objects", "annotations").fill_null(0).cast(pl.Int64),
            detected=pl.col("image_id").is_in(detected.implode()).fill_null(False),
        )
    )


def sampled_images(counts: pl.DataFrame) -> pl.DataFrame:
    """Some detected images of `count_by_image`: those with objects, then a few with no annotation."""
    counts = counts.filter("detected", pl.col("image_id").is_first_distinct())
    usable = counts.filter(pl.col("objects").is_between(1, _MOST_OBJECTS))
    affordable = _OBJECTS * usable.height // max(int(usable["objects"].sum()), 1)
    chosen = spread(usable, min(max(affordable, _CROWDED_IMAGES), _IMAGES))
    return pl.concat([chosen, spread(counts.filter(annotations=0), _EMPTY_IMAGES)])


def _best_of(detections: pl.DataFrame, image_ids: pl.Series) -> pl.DataFrame:
    """The detections of these images, best first, with their `rank` in the image, from 0."""
    return (
        detections[detections["image_id"].is_in(image_ids.implode()).arg_true()]
        .filter(pl.col("score").is_finite())
        .sort("score", descending=True, maintain_order=True)
        .with_columns(rank=pl.int_range(pl.len()).over("image_id"))
        .filter(pl.col("rank") < MOST_DETECTIONS)
    )


def needed_rows(detections: pl.DataFrame, image_ids: pl.Series) -> pl.DataFrame:
    """The detections that stand for all in the checks, given the ids of the `sampled_images`.

    They are those of the sample, one of each image and class, and the best- and worst-scored. The needed
    rows of a table are among those of its parts.
    """
    score, row = pl.col("score"), pl.int_range(pl.len())
    sampled = _best_of(detections.select("image_id", "score", row=row), image_ids)["row"]
    return detections.filter(
        row.is_in(sampled.implode())
        | pl.col("image_id").is_first_distinct()
        | pl.col("label").is_first_distinct()
        | (row == score.arg_min())
        | (row == score.arg_max())
    )


@dataclass(frozen=True)
class Sample:
    tables: Tables
    protocol: Protocol
    geometry: Geometry
    """The run's own, except in `bounds`."""
    images: pl.DataFrame
    """`image`, a number in the truth's order, `width`, `height`, and the columns of `count_by_image`."""
    objects: pl.DataFrame
    """`object` (the row's number), `position` in the table, `image`, `label`, `weight` and the shape."""
    detections: pl.DataFrame
    """`row`, `position`, `image`, `label`, `given_id`, `score`, `rank`, the image's `count` and the shape.
    The best come first."""
    on_empty_images: pl.Series
    """The best score of each sampled image that has no annotation."""

    @classmethod
    def of(cls, tables: Tables, protocol: Protocol, counts: pl.DataFrame) -> Sample:
        geometry = geometry_of(protocol)
        chosen = sampled_images(counts)
        images = chosen.filter(pl.col("objects") > 0).with_columns(image=pl.int_range(pl.len()))
        images = images.join(image_sizes(tables.images), on="image_id", how="left", maintain_order="left")
        numbers = images.select("image_id", "image")

        objects = _with_area(tables.annotations).select(
            "image_id", "label", "iscrowd", "ignore", "area", *geometry.columns_of("annotations")
        )
        objects = objects.with_row_index("position").join(numbers, on="image_id", maintain_order="left")
        objects = objects.filter(is_counted(protocol), geometry.are_sound(objects))
        objects = objects.with_columns(**rules_of(protocol).object_columns).with_row_index("object")
        objects = objects.with_columns(weight=place_weight(geometry))

        given_id = pl.col("category_id") if "category_id" in tables.detections.columns else pl.lit(None)
        found = tables.detections.select("image_id", "label", "score", given_id=given_id)
        found = _best_of(found.with_row_index("position"), chosen["image_id"])
        on_empty = found.filter(rank=0).join(numbers, on="image_id", how="anti")["score"]
        found = found.join(numbers, on="image_id", maintain_order="left")
        shapes = tables.detections.select("image_id", pl.col("^area$"), *geometry.columns)
        found = found.with_columns(_with_area(shapes[found["position"]]))
        if (finer := if_finer(geometry)) and finer.numbers_a_point:
            lengths = objects[finer.column].list.len().unique()
            found = found.filter(pl.col(finer.column).list.len().is_in(lengths.implode()))
        found = found.filter(geometry.are_sound(found)).with_row_index("row")
        found = found.with_columns(
            pl.col("given_id").cast(pl.Int64, strict=False), count=pl.len().over("image")
        )
        sample = cls(
            tables, protocol, geometry, images, objects.drop("image_id"), found.drop("image_id"), on_empty
        )
        try:
            sample.given_pairs  # noqa: B018
        except InputError:  # Scoring will say what the similarity lacks, such as sigmas.
            return replace(sample, detections=sample.detections.clear())
        return sample

    @cached_property
    def bounds(self) -> Sample:
        """The same rows, with any finer shapes compared by their bounds."""
        return replace(self, geometry=GEOMETRIES["box"]) if self.finer else self

    def of_class(self, label: str) -> Sample:
        """The same images, with the objects and the detections of one class."""
        objects = self.objects.filter(label=label).drop("object").with_row_index("object")
        detections = self.detections.filter(label=label).drop("row").with_row_index("row")
        return replace(self, objects=objects, detections=detections)

    @property
    def is_bounded(self) -> bool:
        return self.geometry.has_bounds

    @property
    def is_exhaustive(self) -> bool:
        """Whether a detection on no object is wrong. Benchmarks that mark rows label only some classes."""
        return rules_of(self.protocol).mark is None

    @cached_property
    def quota(self) -> int:
        """How many detections of each image are compared. It is the same for all, so that chance is fair."""
        most_objects = max(self.images["objects"], default=1)
        affordable = _MOST_PAIRS // max(self.objects.height, 1)
        return max(5, min(_BEST_SCORED // max(self.images.height, 1), most_objects, affordable))

    @cached_property
    def best_scored(self) -> pl.DataFrame:
        return self.detections.filter(pl.col("rank") < self.quota)

    @cached_property
    def given_pairs(self) -> pl.DataFrame:
        return self.pairs(self.best_scored, self.objects)

    @cached_property
    def given(self) -> pl.Series:
        """The `agreement` of the data as they were read."""
        return self.agreement(self.given_pairs)

    def is_on(self, images: list[int]) -> pl.Expr:
        """Whether a row of a table is on one of these images."""
        return pl.col("image_id").is_in(self.images["image_id"][images].implode())

    def pairs(self, detections: pl.DataFrame, objects: pl.DataFrame) -> pl.DataFrame:
        """`row`, `object` and `iou` of the shapes of one image that overlap, whatever their classes."""
        if self.geometry.encloses_others:
            boxes = detections.lazy().select("row", "image", *BOX)
            joined = boxes.join(objects.lazy().select("object", "image", *BOX), on="image", suffix="_other")
            pairs = joined.select("row", "object", iou=IOU).filter(pl.col("iou") >= MARGIN)
            return pairs.collect(engine="in-memory")
        if not self.geometry.columns or detections.is_empty() or objects.is_empty():
            return _NO_PAIRS
        cell = pl.col("image").alias("cell")
        # Beside the plain overlap, a boundary's is too strict to show a misreading, and a Gaussian's too lax.
        similarity = default_similarity(self.geometry) if self.finer else overlap_of(self.protocol)
        pairs = similarity.find_pairs(
            detections.with_columns(cell), objects.with_columns(cell), MARGIN, self.protocol
        ).lazy()
        return (
            pairs if has_degrees(self.protocol) else pairs.with_columns(iou=_HIT_WITH_NO_DEGREE)
        ).collect()

    def of_one_class(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """The pairs that could match."""
        if self.protocol.class_agnostic:
            return pairs
        return pairs.filter(self.detections["label"][pairs["row"]] == self.objects["label"][pairs["object"]])

    def agreement(self, pairs: pl.DataFrame) -> pl.Series:
        """Each object's best overlap."""
        best = pairs.group_by("object").agg(pl.col("iou").max())
        return pl.zeros(self.objects.height, eager=True).scatter(best["object"], best["iou"])

    def chance(self, detections: pl.DataFrame, objects: pl.DataFrame, own: pl.Series | None) -> pl.Series:
        """The `agreement` of each object with the detections of another image, half the sample away.

        A fixed camera shows the same objects in every image. So where an object's `own` agreement is close
        too, that is not put down to chance. A correction that was fitted to produce it gives no `own`.
        """
        count = self.images.height
        other = (detections["image"] + count // 2) % count
        moved = detections.with_columns(*self.images.select("width", "height")[other], image=other)
        if self.is_bounded and count > 1:
            across, down = (
                (moved[side] / self.images[side][detections["image"]]).fill_null(1.0)
                for side in ("width", "height")
            )
            moved = self.geometry.moved(moved, Move(scale=(pl.lit(across), pl.lit(down))))
        elif self.is_bounded:
            # With no other image, the detections are rolled around this one.
            right, below = ((at + (at.max() + 1) * _GOLDEN) % (at.max() + 1) - at for at in map(pl.col, "xy"))
            moved = self.geometry.moved(moved, Move(shift=(right, below)))
        elif count == 1:
            moved = moved.clear()
        agreement = self.agreement(self.pairs(moved, objects))
        return agreement if own is None else agreement.set((agreement >= CLOSE) & (own >= CLOSE), HIT)

    @cached_property
    def expected_hits(self) -> pl.DataFrame:
        """The best-scored detections, no more than their image has objects, with their best `iou`."""
        best = self.given_pairs.group_by("row").agg(pl.col("iou").max())
        rows = self.best_scored.filter(pl.col("rank") < self.images["objects"][self.best_scored["image"]])
        return rows.join(best, on="row", how="left", maintain_order="left").with_columns(
            pl.col("iou").fill_null(0.0)
        )

    @cached_property
    def agrees_plainly(self) -> bool:
        """Whether the most confident detections hit so well as to leave no room for a correction."""
        confident = self.expected_hits.head(max(self.expected_hits.height // 3, 20))
        iou = confident["iou"]
        if (iou >= HIT).sum() < 0.85 * len(iou) or (iou >= 0.7).sum() < 0.6 * len(iou):
            return False
        # Resizing spares the images that had that size, and they may be the most.
        long_side = self.images.select(pl.max_horizontal("width", "height")).to_series()[confident["image"]]
        of_other_sizes = iou.filter(long_side != long_side.mode().sort().head(1))
        hits = (of_other_sizes >= HIT).sum()
        return len(of_other_sizes) < _FEWEST_OF_OTHER_SIZES or hits >= 0.6 * len(of_other_sizes)

    @property
    def finer(self) -> Bounded | None:
        """The geometry, if its shapes are finer than their bounds."""
        return if_finer(self.geometry)

    @cached_property
    def confident_score(self) -> float | None:
        """The score that three in four of those hits reach; None with no hit."""
        return self.expected_hits.filter(pl.col("iou") >= HIT)["score"].quantile(0.25, "lower")


def _with_area(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if "area" in rows.columns else rows.with_columns(area=pl.lit(None, pl.Float64))


def place_weight(geometry: Geometry) -> pl.Expr:
    """An object that stays in place over many frames of a video is one piece of evidence."""
    if not geometry.has_bounds:
        return pl.lit(1.0)
    size = ((pl.col("w").abs() + pl.col("h").abs()).log() * 4).round()
    step = (size / 4).exp() / 8
    return 1 / pl.len().over(size.alias("size"), (pl.col("x") / step).round(), (pl.col("y") / step).round())
