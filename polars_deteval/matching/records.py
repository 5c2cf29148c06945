"""The `matches` table: from a user's own frames, or from the sparse tables that an evaluation keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.matching.greedy import candidate_pairs, claims
from polars_deteval.matching.lanes import Lanes, has_bit, lanes_of
from polars_deteval.matching.ranking import cell, in_size, placed, ranked, under_cap
from polars_deteval.matching.settings import annotations_under, detections_under, is_counted
from polars_deteval.protocols import Protocol, ProtocolOptions, resolve
from polars_deteval.support.expressions import refuse, require_columns
from polars_deteval.tables import ANNOTATIONS, ASSIGNMENTS, DETECTIONS, MATCHES


def assignments_of(
    claimed: pl.LazyFrame, lanes: Lanes, detections: pl.LazyFrame, annotations: pl.LazyFrame
) -> pl.LazyFrame:
    """`tables.ASSIGNMENTS` from claims, given `rank` beside `detection_id`, and the annotations in order."""
    return (
        claimed.join(detections.select("rank", "detection_id"), on="rank")
        .join(annotations.select("annotation_id").with_row_index("object"), on="object")
        .join(lanes.table("all").lazy(), how="cross")
        .filter(has_bit("hit") | has_bit("absorbed"))
        .with_columns(outcome=pl.when(has_bit("hit")).then(pl.lit("tp")).otherwise(pl.lit("ignored")))
        .select(ASSIGNMENTS.names())
    )


def expand(
    annotations: pl.LazyFrame,
    detections: pl.LazyFrame,
    ranking: pl.LazyFrame,
    assignments: pl.LazyFrame,
    protocol: Protocol,
) -> pl.LazyFrame:
    """`matches`, in no set order: every detection, and every missed object, at every threshold."""
    steps: Sequence[float | None] = protocol.iou_thresholds or [None]
    thresholds = pl.LazyFrame({"iou_threshold": steps}, schema={"iou_threshold": pl.Float64})
    unmatched = pl.when("counted").then(pl.lit("fp")).otherwise(pl.lit("ignored"))
    detected = (
        detections.select("image_id", "label", "detection_id", "score")
        .join(ranking, on="detection_id")
        .join(thresholds, how="cross")
        .join(assignments, on=["detection_id", "iou_threshold"], how="left", nulls_equal=True)
        .with_columns(outcome=pl.coalesce("outcome", unmatched))
    )
    hits = assignments.filter(pl.col("outcome") == "tp")
    missed = (
        annotations.filter(is_counted(protocol))
        .select("image_id", "label", "annotation_id", outcome=pl.lit("fn"))
        .join(thresholds, how="cross")
        .join(hits, on=["annotation_id", "iou_threshold"], how="anti", nulls_equal=True)
    )
    return pl.concat([detected.select(MATCHES), missed], how="diagonal")


def _conformed(
    frame: pl.LazyFrame, table: str, schema: pl.Schema, defaults: dict[str, pl.Expr]
) -> pl.LazyFrame:
    """A user's frame with the contract's columns, which raises on collection if a row can't be scored."""
    identifier, *columns = schema.names()
    defaults = {identifier: pl.int_range(1, pl.len() + 1), **defaults}
    present = require_columns(frame, table, "image_id", *(name for name in columns if name not in defaults))
    numbers = [name for name in columns if schema[name] == pl.Float64]
    broken = pl.any_horizontal(
        pl.col("image_id", *schema.names()).is_null(), ~pl.col(numbers).is_finite(), pl.col("w", "h") < 0
    )
    remedy = "de.validate names the rows"
    return (
        frame.with_columns(value.alias(name) for name, value in defaults.items() if name not in present)
        .select("image_id", identifier, "label", *(pl.col(name).cast(schema[name]) for name in columns[1:]))
        .filter(
            refuse(broken, f"{table} hold a null, a number that isn't finite, or a negative size; {remedy}"),
            refuse(
                pl.col(identifier).is_duplicated(), f"{identifier} repeats; drop it to number the rows afresh"
            ),
        )
    )


def match(
    annotations: pl.LazyFrame | pl.DataFrame,
    detections: pl.LazyFrame | pl.DataFrame,
    *,
    protocol: str | Protocol = "coco",
    **options: Unpack[ProtocolOptions],
) -> pl.LazyFrame:
    """The `matches` table of two frames. Nothing runs before `collect()`, and the rows come in no set order.

    Both frames have `image_id`, `label`, `x`, `y`, `w` and `h`, and detections have `score`. Ids, `area`,
    `iscrowd` and `ignore` are used where present. A row that can't be scored raises; for all the
    expectations, use `evaluate`.

    >>> truth = pl.LazyFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 10, "h": 10})
    >>> found = truth.with_columns(x=2, score=0.9)
    >>> match(truth, found, iou_thresholds=[0.5]).select("outcome", "iou").collect().rows()
    [('tp', 0.6666666666666666)]
    """
    protocol = resolve(protocol, **options)
    if not protocol.iou_thresholds:
        raise InputError(f"match pairs boxes; for {protocol.name}, use evaluate(...).matches")
    defaults = {
        "area": pl.col("w").cast(pl.Float64) * pl.col("h"),
        "iscrowd": pl.lit(False),
        "ignore": pl.lit(False),
    }
    truth = _conformed(annotations.lazy(), "annotations", ANNOTATIONS, defaults)
    found = _conformed(detections.lazy(), "detections", DETECTIONS, {})
    truth, found = _with_like_keys(truth, found)
    truth, found = annotations_under(truth, protocol).cache(), detections_under(found, protocol).cache()

    objects, scored = _numbered(truth, found)
    objects, in_order = objects.with_row_index("object").cache(), placed(ranked(scored)).cache()
    pairs = candidate_pairs(objects, in_order.filter(under_cap(protocol)), protocol).cache()
    ranking = in_order.select("detection_id", "rank", counted=under_cap(protocol) & in_size(protocol, "all"))
    assignments = pl.concat(
        assignments_of(claims(pairs, objects, lanes, protocol), lanes, ranking, truth)
        for lanes in lanes_of(protocol)
    )
    return expand(truth, found, ranking.cast({"rank": pl.Int64}), assignments.cache(), protocol)


def _with_like_keys(truth: pl.LazyFrame, found: pl.LazyFrame) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Both frames with text labels, and image ids of one type."""
    for key in ("image_id", "label"):
        left, right = truth.collect_schema()[key], found.collect_schema()[key]
        if left.is_integer() != right.is_integer() or left.is_float() or right.is_float():
            raise InputError(
                f"{key} is {left} in annotations and {right} in detections; make both integers or both text"
            )
    image_id = pl.Int64 if truth.collect_schema()["image_id"].is_integer() else pl.String
    keys = pl.col("image_id").cast(image_id), pl.col("label").cast(pl.String)
    return truth.with_columns(keys), found.with_columns(keys)


def _numbered(*frames: pl.LazyFrame) -> list[pl.LazyFrame]:
    """The frames with `image`, `class` and `cell`, in their own order."""

    def numbering(column: str, number: str) -> pl.LazyFrame:
        values = pl.concat(frame.select(column) for frame in frames)
        return values.unique().sort(column).with_row_index(number).cache()

    images = numbering("image_id", "image")
    classes = numbering("label", "class").with_columns(classes=pl.len())
    return [
        frame.join(images, on="image_id", maintain_order="left")
        .join(classes, on="label", maintain_order="left")
        .with_columns(cell(pl.col("classes")))
        for frame in frames
    ]
