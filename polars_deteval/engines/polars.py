"""The default engine: the lazy steps of `core`, collected where a result is used more than once."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import polars as pl

from polars_deteval.engines.base import Matcher
from polars_deteval.matching.greedy import candidate_pairs, claims
from polars_deteval.matching.lanes import Lanes, lanes_of
from polars_deteval.matching.ranking import cell, in_size, placed, ranked, under_cap
from polars_deteval.matching.records import assignments_of
from polars_deteval.metrics.accumulate import Curves, curve_metrics
from polars_deteval.protocols import Protocol, size_ranges
from polars_deteval.support.threads import both
from polars_deteval.tables import BOX, RANKING, Tables


def _run(plan: pl.LazyFrame) -> pl.DataFrame:
    """Collect a plan of sorts and scans, which the in-memory engine does much faster than streaming."""
    return plan.collect(engine="in-memory")


def number_images(*columns: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """The distinct ids in order, and each column as positions in them.

    Rows of one image nearly always come together, so only the first of each run is looked up.
    """
    firsts = [column.rle().struct.field("value") for column in columns]
    ids = pl.concat(firsts).unique().sort().alias("image_id")
    return ids, [
        ids.search_sorted(first).gather(c.rle_id()) for first, c in zip(firsts, columns, strict=True)
    ]


def number_classes(declared: pl.Series, *columns: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """The distinct labels, and each column as positions in them. Only undeclared ones cost a second pass."""
    labels = declared.unique(maintain_order=True)
    numbers = [column.cast(pl.Enum(labels), strict=False).to_physical() for column in columns]
    unknown = pl.concat(c.filter(number.is_null()) for c, number in zip(columns, numbers, strict=True))
    if unknown.is_empty():
        return labels, [number.cast(pl.UInt32) for number in numbers]
    return number_classes(pl.concat([labels, unknown]), *columns)


def _may_pass_cap(images: pl.Series, protocol: Protocol) -> bool:
    """Whether some image has more detections than the cap."""
    counts = images.rle().struct.unnest().group_by("value").sum()["len"]
    return protocol.max_detections is not None and bool((counts > min(protocol.max_detections, 2**31)).any())


class PolarsMatcher(Matcher):
    """Pairs are found when it is made; they are settled, and their curves summed, on demand."""

    def __init__(self, tables: Tables, protocol: Protocol) -> None:
        super().__init__(tables, protocol)
        sides = (
            tables.annotations.select("image_id", "label", *BOX, "area", "iscrowd", "ignore"),
            tables.detections.select("image_id", "label", *BOX, "score"),
        )
        by_image, by_class = both(
            lambda: number_images(*(side["image_id"] for side in sides)),
            lambda: number_classes(tables.categories["label"], *(side["label"] for side in sides)),
        )
        (self._image_ids, images), (self._labels, classes) = by_image, by_class
        objects, scored = (
            side.with_columns(image.alias("image"), label.alias("class")).with_columns(
                cell(len(self._labels))
            )
            for side, image, label in zip(sides, images, classes, strict=True)
        )
        self._objects = objects.with_row_index("object")

        def pairs_of(detections: pl.DataFrame) -> pl.DataFrame:
            return candidate_pairs(self._objects.lazy(), detections.lazy(), protocol, eager=True).collect()

        if _may_pass_cap(scored["image"], protocol):
            self._ranked = _run(ranked(scored.lazy()))
            under = self._detections.select(under_cap(protocol)).to_series()
            self._pairs = pairs_of(self._ranked.select("rank", "image", "cell", *BOX).filter(under))
        else:
            # Every detection is looked at, so pairs can be found during the sort, by row in place of rank.
            self._ranked, by_row = both(
                lambda: _run(ranked(scored.lazy())), lambda: pairs_of(scored.with_row_index("rank"))
            )
            self._pairs = by_row.with_columns(self._ranked["rank"].gather(by_row["rank"]))

    @cached_property
    def _detections(self) -> pl.DataFrame:
        """`in_<size>` says whether, left unmatched, a detection is a false positive in that range."""
        protocol = self.protocol
        flags = {
            f"in_{size}": under_cap(protocol) & in_size(protocol, size) for size in size_ranges(protocol)
        }
        return _run(placed(self._ranked.lazy()).select("image", "class", "by_rank", "rank", "place", **flags))

    @cached_property
    def _claims(self) -> list[tuple[Lanes, pl.DataFrame]]:
        return [
            (lanes, _run(claims(self._pairs.lazy(), self._objects.lazy(), lanes, self.protocol)))
            for lanes in lanes_of(self.protocol)
        ]

    def ranking(self) -> pl.DataFrame:
        ids = self.tables.detections["detection_id"]
        return self._detections.select(ids, "rank", counted="in_all").cast(RANKING)

    def assignments(self) -> pl.DataFrame:
        detections = self._detections.select(self.tables.detections["detection_id"], "rank").lazy()
        annotations = self.tables.annotations.lazy()
        parts = (
            assignments_of(claimed.lazy(), lanes, detections, annotations) for lanes, claimed in self._claims
        )
        return _run(pl.concat(parts).sort("detection_id", "iou_threshold"))

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> PolarsMatcher:
        flags, sliced = self._detections, copy(self)
        vars(sliced).pop("_claims", None)
        ignore = self._objects["ignore"] | ~objects
        sliced._objects = self._objects.with_columns(ignore=ignore)
        sliced.tables = replace(self.tables, annotations=self.tables.annotations.with_columns(ignore=ignore))
        if detections is not None:
            sliced._detections = flags.with_columns(pl.col("^in_.*$") & detections)
        return sliced

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        protocol = self.protocol
        curves = Curves.of(len(self._labels) if per_class else None, self._image_ids, image_slices)
        claimed, lineup = both(lambda: self._claims, lambda: curves.lined_up(self._detections, protocol))
        standings, objects = both(
            lambda: [(lanes, lineup.standing(rows)) for lanes, rows in claimed],
            lambda: curves.counted(self._objects, protocol),
        )
        return curve_metrics(standings, objects, protocol)

    def verdicts(self) -> pl.DataFrame:
        """All that scoring needs of each detection, in their order, whichever others it is ranked among.

        That is `place`, the flags `in_<size>` and, for the n-th set of lanes, `hit_<n>` and `absorbed_<n>`.
        """
        rows = self._detections.drop("image", "class", "by_rank")
        for n, (_, claimed) in enumerate(self._claims):
            # No lane is won twice by one detection, so a sum of lanes is their union.
            won = claimed.group_by("rank").agg(pl.col("hit", "absorbed").sum().name.suffix(f"_{n}"))
            rows = rows.join(won, on="rank", how="left", maintain_order="left")
        return rows.drop("rank").fill_null(0)
