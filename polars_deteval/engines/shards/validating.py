"""Shuffles the detections into shards of whole images, then validates and matches each shard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.engines.polars import PolarsMatcher
from polars_deteval.engines.shards.checks import failed, for_part, gather
from polars_deteval.engines.shards.exchange import Exchange, Frames, Partition, partitioned, pick
from polars_deteval.engines.shards.joining import Joined
from polars_deteval.engines.shards.matcher import ShardedMatcher, band_edges, rank_key
from polars_deteval.formats.reading import SOURCE
from polars_deteval.geometry import geometry_of
from polars_deteval.matching.marks import apply_protocol, detections_under
from polars_deteval.matching.ranking import number_classes
from polars_deteval.protocols import Protocol, marks_of
from polars_deteval.tables import Tables
from polars_deteval.validation import derived
from polars_deteval.validation.checks import Columns, Derived
from polars_deteval.validation.detection import TABLES, scorable_tables
from polars_deteval.validation.diagnosis.sample import count_by_image, needed_rows, sampled_images
from polars_deteval.validation.running.runner import Checklist
from polars_deteval.validation.running.tallies import Tally, findings_of

_SCORES_PER_BAND = 200
"""How many scores are sampled for each band, to cut bands of about equal size."""


def _shards(tables: Tables, joined: Joined, rows: int) -> pl.DataFrame:
    """Each `image_id` with its `shard`, and its number in the order of the ids, `image`.

    Shards follow the order in which images first appear, so detections that came grouped by image keep their
    order.
    """
    boxes = pl.concat(
        [
            joined.images.filter("listed").select("image_id", "len"),
            tables.annotations.group_by("image_id", maintain_order=True).agg(pl.len().cast(pl.Int64)),
        ]
    )
    return (
        boxes.group_by("image_id", maintain_order=True)
        .sum()
        .select(
            "image_id",
            shard=(pl.col("len").cum_sum() - pl.col("len")) // rows,
            image=pl.col("image_id").rank("dense").cast(pl.UInt32) - 1,
        )
    )


def _of_images(rows: pl.DataFrame, shards: pl.DataFrame, column: str) -> pl.Series:
    found = rows.select("image_id").join(shards, "image_id", "left", nulls_equal=True, maintain_order="left")
    return found[column]


def _shuffle(
    joined: Joined,
    image_ids: pl.Series,
    checks: Checklist,
    shards: pl.DataFrame,
    rows: int,
    number: int,
    frames: Frames,
) -> Iterator[Partition]:
    detections, notes = joined.conform(number, frames["rows"])
    yield from failed(number, checks.run({"notes": notes}))
    yield Partition("sample", 0, needed_rows(detections, image_ids))
    detections = detections.drop(SOURCE, strict=False)
    yield from partitioned("detections", detections, _of_images(detections, shards, "shard"))
    drawn = detections.filter(pl.col("detection_id").hash() % max(rows // _SCORES_PER_BAND, 1) == 0)
    yield Partition("scores", 0, drawn.select("score", image=_of_images(drawn, shards, "image")))
    if "source_id" in detections.columns and not joined.rising_ids:
        ids = detections.select("detection_id", "source_id")
        yield from partitioned("ids", ids, ids["source_id"].hash() % len(joined.starts))


def _sample(image_ids: pl.Series, rows: int, number: int, frames: Frames) -> Iterator[Partition]:
    yield Partition("sample", 0, needed_rows(frames["sample"].sort("detection_id"), image_ids))
    yield Partition("edges", 0, band_edges(frames["scores"], min(rows, _SCORES_PER_BAND)))


def _with_sample(tables: Tables, sample: pl.DataFrame) -> Tables:
    """The tables with these detections, whose files go where the checks look for them."""
    files = dict(tables._provenance.source_files)
    if SOURCE in sample.columns:
        files["detections"] = sample.select("detection_id", source=SOURCE)
    provenance = replace(tables._provenance, source_files=files)
    return replace(tables, detections=sample.drop(SOURCE, strict=False), _provenance=provenance)


def _check_ids(checks: Checklist, number: int, frames: Frames) -> list[Partition]:
    """The shipped suite skips what needs other columns. A team's suite wouldn't, and runs on the shards."""
    shipped = replace(checks, suites=[suite for suite in checks.suites if suite.built_in])
    return failed(number, shipped.run({"detections": frames["ids"]}))


@dataclass(frozen=True)
class _Matching:
    """The work on one shard, which is that of a small run."""

    protocol: Protocol
    checks: Checklist
    overall: Columns
    empty: Tables
    """The run's classes, and its other tables with no rows."""
    unique_ids: bool
    labels: pl.Series | None
    """The classes in the order of their numbers; None where nothing is to be matched."""
    edges: pl.Series

    def with_ids(self, detections: pl.DataFrame) -> pl.DataFrame:
        if not self.unique_ids:
            return detections
        return detections.with_columns(detection_id="source_id").drop("source_id")

    def __call__(self, shard: int, frames: Frames) -> Iterator[Partition]:
        images = frames.get("images", self.empty.images)
        detections = self.with_ids(frames.get("detections", self.empty.detections))
        checked = derived.detection_frame(detections, images, self.protocol, self.overall)
        # Repeated ids were looked for among all the shards.
        checked = checked.drop("source_id", strict=False)
        validation = for_part(self.checks, images["image_id"].drop_nulls()).run({"detections": checked})
        yield from failed(shard, validation)
        if self.labels is None or not validation.passed:
            return
        detections = detections_under(
            validation.scorable("detections", detections).lazy(), self.protocol
        ).collect()
        annotations = frames.get("annotations", self.empty.annotations)
        matcher = PolarsMatcher(Tables(images, self.empty.categories, annotations, detections), self.protocol)
        yield Partition("detections", shard, detections)
        yield Partition("ranking", shard, matcher.ranking())
        yield Partition("assignments", shard, matcher.assignments())
        outcomes = matcher.verdicts().with_columns(
            detections["score"],
            _of_images(detections, images, "image"),
            detections["label"].cast(pl.Enum(self.labels)).to_physical().cast(pl.UInt32).alias("class"),
            shard=pl.lit(shard, pl.UInt32),
            row=pl.int_range(pl.len(), dtype=pl.UInt32),
        )
        bands = self.edges.search_sorted(rank_key(outcomes))
        yield from partitioned("outcomes", outcomes, bands)
        yield Partition("bands", 0, bands.alias("band").value_counts(name="len"))


def _is_critical(found: list[Tally]) -> bool:
    return any(tally.severity == "critical" for tally in found)


def _validate_truth(
    tables: Tables, protocol: Protocol, checks: Checklist, overall: Derived
) -> tuple[Tables, list[Tally]]:
    validation = checks.run(derived.truth_frames(tables, protocol, overall))
    return apply_protocol(scorable_tables(validation, tables), protocol), validation.tallies


def _labels(tables: Tables, joined: Joined, protocol: Protocol) -> pl.Series:
    """Every class of either side, in the order of their numbers."""
    detected = detections_under(joined.classes.lazy(), protocol).collect()
    columns = (rows["label"].drop_nulls() for rows in (tables.categories, tables.annotations, detected))
    return number_classes(*columns)[0]


def _for_shards(tables: Tables, protocol: Protocol, shards: pl.DataFrame) -> Tables:
    """The tables with only the columns that a shard needs, and with each image's number."""
    sizes = tables.images.select(pl.col("^(image_id|width|height)$"))
    images = sizes.join(shards.select("image_id", "image"), on="image_id", maintain_order="left")
    geometry = geometry_of(protocol)
    needed = {"annotation_id", "image_id", "label", "area", "iscrowd", "ignore"}
    needed.update(geometry.columns, geometry.truth_columns, marks_of(protocol))
    annotations = tables.annotations[[name for name in tables.annotations.columns if name in needed]]
    return replace(tables, images=images, annotations=annotations)


def _truth_partitions(tables: Tables, shards: pl.DataFrame) -> Iterator[Partition]:
    for name, rows in (("images", tables.images), ("annotations", tables.annotations)):
        yield from partitioned(name, rows, _of_images(rows, shards, "shard"))


class Validated(NamedTuple):
    findings: pl.DataFrame
    rows: dict[str, int]
    """How many rows of each table were checked."""
    matcher: ShardedMatcher | None
    """None after a critical finding, or where no matching was asked for."""


def validated(
    tables: Tables,
    joined: Joined,
    batches: dict[str, Any],
    protocol: Protocol,
    checks: Checklist,
    exchange: Exchange,
    *,
    rows: int,
    match: bool,
) -> Validated:
    """Validate and, if asked, `match`, in shards of about `rows` boxes.

    `batches` is emptied once its rows are shuffled, which frees their space.
    """
    checks = replace(checks, parameters=derived.parameters(tables, protocol), provenance=tables._provenance)
    by_part, shards = for_part(checks), _shards(tables, joined, rows)
    detected = joined.images.filter("listed")["image_id"]
    sampled_ids = sampled_images(count_by_image(tables, protocol, detected))["image_id"]
    shuffled = exchange.run(
        "Shuffling into shards", partial(_shuffle, joined, sampled_ids, by_part, shards, rows), batches
    )
    batches.clear()
    repeats = gather(
        exchange, exchange.run("Checking ids", partial(_check_ids, by_part), pick(shuffled, "ids"))
    )
    sampled = exchange.run(
        "Sampling", partial(_sample, sampled_ids, rows), pick(shuffled, "sample", "scores")
    )
    sample = dict(exchange.groups(sampled)).get(0, {})

    overall = derived.from_checks(_with_sample(tables, sample.get("sample", tables.detections)), protocol)
    checks = replace(checks, parameters=overall.parameters)
    held, found = _validate_truth(tables, protocol, checks, overall)
    found += gather(exchange, shuffled) + repeats
    labels, lean = _labels(held, joined, protocol), _for_shards(held, protocol, shards)
    truth = exchange.put(_truth_partitions(lean, shards))
    matching = _Matching(
        protocol=protocol,
        checks=for_part(checks),
        overall=overall.on("detections"),
        empty=Tables(lean.images.clear(), lean.categories, lean.annotations.clear(), tables.detections),
        unique_ids=joined.whole_ids and not repeats,
        labels=labels if match and not _is_critical(found) else None,
        edges=sample.get("edges", band_edges(None, 1)).to_series(),
    )
    matched = exchange.run("Checking shards", matching, {**truth, **pick(shuffled, "detections")})
    found += gather(exchange, matched)
    findings = findings_of(found, checks.parameters)
    counts = {name: getattr(tables, name).height for name in TABLES}
    counts["detections"] = int(joined.images.filter("listed")["len"].sum())
    if _is_critical(found) or not match:
        return Validated(findings, counts, None)
    held = replace(held, detections=matching.with_ids(held.detections))
    image_ids = shards["image_id"].drop_nulls().sort()
    matcher = ShardedMatcher(held, protocol, exchange, {**truth, **matched}, image_ids, labels, rows)
    return Validated(findings, counts, matcher)
