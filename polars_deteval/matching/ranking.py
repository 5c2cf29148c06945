"""Numbers the detections, puts them in their one total order, and caps them.

Integers in place of image ids and labels make every later sort and join quicker.
"""

import polars as pl

from polars_deteval.protocols import Protocol, rules_of
from polars_deteval.support.windows import place_in_run, put, run_starts

_NUMBERS = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)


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


def rank_order(protocol: Protocol) -> pl.Expr:
    """The rows of numbered detections in the order of their ranks."""
    if rules_of(protocol).later_ranks_first:
        return pl.arg_sort_by("score", _NUMBERS, descending=True)
    # With the row's number in the key, the sort need not be stable, which makes it quicker.
    by_image = pl.col("image").cast(pl.UInt64) * 2**32 + _NUMBERS
    return pl.arg_sort_by("score", by_image, descending=[True, False])


def ranked(detections: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """Add each numbered detection's `rank`, from 1: by falling score, then image, then input order.

    The rows stay where they are. The column `by_rank` lists their numbers in rank order.
    """
    ordered = detections.with_columns(by_rank=rank_order(protocol))
    return ordered.with_columns(rank=put(_NUMBERS, at=pl.col("by_rank")))


def placed(detections: pl.LazyFrame) -> pl.LazyFrame:
    """Add each ranked detection's `place` in its cell, from 1."""
    # One packed integer sorts much faster than two columns.
    count, packed = pl.len().cast(pl.Int64), pl.col("by_cell")
    place = place_in_run(run_starts(packed // count))
    return (
        detections.with_columns(by_cell=(pl.col("cell") * count + pl.col("rank") - 1).sort())
        .with_columns(place=put(place, at=pl.col("by_rank").gather(packed % count)))
        .drop("by_cell")
    )


def needs_places(protocol: Protocol) -> bool:
    """Whether the cap or a metric reads `place`, which costs a sort."""
    rules = rules_of(protocol)
    is_capped_by_cell = protocol.max_detections is not None and rules.cap_per == "image and class"
    return is_capped_by_cell or any(metric.top for metric in rules.metrics)


def _cap(protocol: Protocol) -> int:
    """No count of rows is larger than this, which stands for no cap too."""
    return min(protocol.max_detections or 2**32, 2**32 - 1)


def may_pass_cap(detections: pl.DataFrame, protocol: Protocol) -> bool:
    """Whether some image has more detections than the cap; or some class, where the cap is by class."""
    groups = detections["class" if rules_of(protocol).cap_per == "class" else "image"]
    counts = groups.rle().struct.unnest().group_by("value").sum()["len"]
    return bool((counts > _cap(protocol)).any())


def under_cap(protocol: Protocol) -> pl.Expr:
    """Whether a placed detection is among those that the protocol looks at. Ties go by input order."""
    rules = rules_of(protocol)
    if rules.cap_per == "image and class" and not rules.cap_drops_ties:
        return pl.col("place") <= _cap(protocol)
    group = "cell" if rules.cap_per == "image and class" else rules.cap_per
    place = (-pl.col("score")).rank("max" if rules.cap_drops_ties else "ordinal")
    return place.over(group) <= _cap(protocol)
