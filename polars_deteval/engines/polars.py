"""The default engine: the lazy steps of `core`, collected where a result is used more than once."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import polars as pl

from polars_deteval.core.accumulate import averages, totals, with_standing
from polars_deteval.core.lanes import Lanes, lanes_of
from polars_deteval.core.matching import candidate_pairs, claims
from polars_deteval.core.ranking import cell_numbers, in_size, numbering, placed, ranked
from polars_deteval.core.records import assignments_of, numbered_tables, under_cap
from polars_deteval.core.settings import is_counted
from polars_deteval.engines.base import Matcher
from polars_deteval.protocols import Protocol, size_ranges
from polars_deteval.tables import RANKING, Tables


def _run(plan: pl.LazyFrame) -> pl.DataFrame:
    """Collect a plan of sorts and scans, which the in-memory engine does much faster than the streaming one."""
    return plan.collect(engine="in-memory")


class PolarsMatcher(Matcher):
    """Pairs are found when it is made; they are settled, and their curves summed, on demand."""

    def __init__(self, tables: Tables, protocol: Protocol) -> None:
        super().__init__(tables, protocol)
        annotations, detections = tables.annotations.lazy(), tables.detections.lazy()
        self.images, self.classes = pl.collect_all(
            [
                numbering("image_id", "image", annotations, detections),
                numbering("label", "class", annotations, detections),
            ]
        )
        self.objects, scored = pl.collect_all(
            numbered_tables(annotations, detections, self.images.lazy(), self.classes.lazy(), protocol)
        )
        in_order = _run(placed(ranked(scored.lazy())))
        looked_at = in_order.lazy().filter(under_cap(protocol))
        self.pairs = candidate_pairs(self.objects.lazy(), looked_at, protocol).collect()
        flags = {
            f"in_{size}": under_cap(protocol) & in_size(protocol, size) for size in size_ranges(protocol)
        }
        self.detections = in_order.select("rank", "row", "cell", "class", "place", **flags)
        """By rank. `in_<size>` says whether, left unmatched, it is a false positive in that range."""

    @cached_property
    def claims(self) -> list[tuple[Lanes, pl.DataFrame]]:
        """Each set of lanes with its `matching.claims`."""
        return [
            (lanes, _run(claims(self.pairs.lazy(), self.objects.lazy(), lanes, self.protocol)))
            for lanes in lanes_of(self.protocol)
        ]

    def _with_ids(self) -> pl.DataFrame:
        ids = self.tables.detections["detection_id"].gather(self.detections["row"])
        return self.detections.select("row", ids, "rank", counted="in_all")

    def ranking(self) -> pl.DataFrame:
        return self._with_ids().sort("row").drop("row").cast(RANKING)

    def assignments(self) -> pl.DataFrame:
        detections, annotations = self._with_ids().lazy(), self.tables.annotations.lazy()
        parts = (
            assignments_of(claimed.lazy(), lanes, detections, annotations) for lanes, claimed in self.claims
        )
        return _run(pl.concat(parts).sort("detection_id", "iou_threshold"))

    def within(self, objects: pl.Series, detections: pl.Series | None = None) -> PolarsMatcher:
        sliced = copy(self)
        vars(sliced).pop("claims", None)
        ignore = self.objects["ignore"] | ~objects
        sliced.objects = self.objects.with_columns(ignore=ignore)
        sliced.tables = replace(self.tables, annotations=self.tables.annotations.with_columns(ignore=ignore))
        if detections is not None:
            inside = detections.gather(self.detections["row"])
            sliced.detections = self.detections.with_columns(
                pl.selectors.starts_with("in_").as_expr() & inside
            )
        return sliced

    def metrics(self, *, per_class: bool, image_slices: pl.DataFrame | None = None) -> pl.DataFrame:
        sizes = tuple(size_ranges(self.protocol))
        keys = ["slice"] * (image_slices is not None) + ["class"] * per_class
        objects, detections = self.objects.lazy(), self.detections.lazy()
        if image_slices is not None:
            cells = cell_numbers(self.images.lazy(), self.classes.lazy())
            members = image_slices.lazy().join(cells, on="image_id").select("first_cell", "slice")
            objects = objects.join(members, on="first_cell")
            detections = detections.join(
                members,
                left_on=pl.col("cell") - pl.col("class"),
                right_on="first_cell",
                maintain_order="left",
            )
        # Only curves with a counted object have metrics, so the detections of all others are dropped here.
        curves = _run(
            objects.group_by(keys or pl.lit(0).alias("pooled"))
            .agg(is_counted(self.protocol, size).sum().alias(size) for size in sizes)
            .filter(pl.col("all") > 0)
            .sort(keys or "pooled")
            .with_row_index("curve")
        )
        numbers = curves.lazy().select("curve", *keys)
        detections = detections.join(
            numbers, on=keys or None, how="inner" if keys else "cross", maintain_order="left"
        )
        sums = []
        for lanes, claimed in self.claims:
            standing = _run(with_standing(claimed.lazy(), detections, sizes))
            sums += pl.collect_all(totals(standing, curves, lanes, self.protocol), engine="in-memory")
        means = averages(pl.concat(sums, how="diagonal").lazy(), curves.lazy(), self.protocol)
        result = _run(numbers.join(means, on="curve").sort("curve").drop("curve"))
        if per_class:
            return result.with_columns(self.classes["label"].gather(result["class"])).drop("class")
        return result
