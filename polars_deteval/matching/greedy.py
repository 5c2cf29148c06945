"""Exact greedy matching, without a loop over boxes. `sql/matching.sql` takes the same steps.

Detections choose in rank order, and one whose best object is taken falls back to its next best. A pair that
is both its detection's first choice and its object's best-ranked suitor is matched whatever happens to the
rest. So a round accepts all such pairs and drops the pairs that they rule out. The first round settles every
object whose suitors have no other choice, and the few choices that rounds leave are finished in order.
All lanes are settled together.
"""

from __future__ import annotations

from functools import partial

import polars as pl

from polars_deteval.geometry.tiles import overlapping
from polars_deteval.matching.lanes import Lanes, word
from polars_deteval.matching.settings import is_counted, is_region
from polars_deteval.protocols import Protocol, iou_cutoffs, is_voc
from polars_deteval.support.windows import bits_before
from polars_deteval.tables import BOX

_ROUNDS = 8
_FEWEST_FOR_A_ROUND = 5_000
"""After the first, a round costs more than going through this many choices one by one."""
_WON = pl.Schema({"rank": pl.UInt32(), "object": pl.UInt32(), "iou": pl.Float64(), "won": pl.UInt64()})


def candidate_pairs(
    objects: pl.LazyFrame, detections: pl.LazyFrame, protocol: Protocol, *, eager: bool = False
) -> pl.LazyFrame:
    """A row per detection (`rank`) and `object` that it may take, with their `iou`, its best first.

    `objects` are numbered annotations, each with its row's number as `object`; `detections` are ranked.
    """
    targets = objects.select("object", "iscrowd", "cell", *BOX)
    if protocol.ignore_labels:
        cells = detections.select("image", "cell").unique()
        regions = objects.filter(is_region(protocol)).drop("cell").join(cells, on="image")
        targets = pl.concat(
            part.select("object", "iscrowd", "cell", *BOX)
            for part in (objects.remove(is_region(protocol)), regions)
        )
    probes = detections.select("rank", "cell", *BOX)
    pairs = overlapping(
        probes.collect(), targets.collect(), iou_cutoffs(protocol)[0], inclusive=is_voc(protocol)
    )
    if not is_voc(protocol):
        return pairs.sort("rank", "iou", "object", descending=[False, True, True])
    # Only the best object is looked at. A crowd, which VOC doesn't know, takes what is left over.
    in_order = pairs.sort("rank", "iscrowd", "iou", "object", descending=[False, False, True, False])
    return in_order.filter(pl.col("iscrowd") | pl.col("rank").is_first_distinct())


def claims(pairs: pl.LazyFrame, objects: pl.LazyFrame, lanes: Lanes, protocol: Protocol) -> pl.LazyFrame:
    """The candidate pairs that are matched in some lane, by rank. Each detection's pairs must lie together.

    The result has `rank`, `object`, `iou`, `hit` (the lanes where the detection takes a counted object) and
    `absorbed` (where it takes an ignored one).
    """
    counted = objects.select("object", counted=lanes.where(partial(is_counted, protocol)))
    won, counts = pl.col("won"), pl.col("counted")
    return (
        _choices(pairs.join(counted, on="object", maintain_order="left"), lanes, protocol)
        .map_batches(
            _settle,
            schema={**_WON, "counted": pl.UInt64()},
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
        )
        .select("rank", "object", "iou", hit=won & counts, absorbed=won & ~counts)
    )


def _choices(pairs: pl.LazyFrame, lanes: Lanes, protocol: Protocol) -> pl.LazyFrame:
    """Each detection's choices in order, with the lanes in which each is `open`.

    Any counted object is preferred to any ignored one, and that differs by lane. So a detection with several
    candidates lists them twice: for the lanes where they count, then for the others.
    """
    rank, reached, counted = pl.col("rank"), pl.col("open"), pl.col("counted")
    pairs = pairs.with_columns(
        open=lanes.reached(pl.col("iou")),
        reusable=pl.col("iscrowd") | ((counted == 0) & is_voc(protocol)),
        several=rank.eq_missing(rank.shift(1)) | rank.eq_missing(rank.shift(-1)),
    )
    first = pairs.with_columns(open=pl.when("several").then(reached & counted).otherwise(reached))
    second = pairs.filter("several").with_columns(open=reached & ~counted)
    return pl.concat([first, second]).filter(reached != 0).sort("rank", maintain_order=True)


def _settle(choices: pl.DataFrame) -> pl.DataFrame:
    """The choices that win, with the lanes `won`."""
    remaining = choices.select("rank", "object", "reusable", "open").with_row_index("choice")
    wins: list[pl.DataFrame] = []
    while not wins or (remaining.height >= _FEWEST_FOR_A_ROUND and len(wins) < _ROUNDS):
        accepted, remaining = _round(remaining)
        wins.append(accepted)
    wins.append(_one_by_one(remaining))
    won = pl.zeros(choices.height, pl.UInt64, eager=True)
    for accepted in wins:
        won.scatter(accepted["choice"], won.gather(accepted["choice"]) | accepted["won"])
    return choices.select("rank", "object", "iou", won.alias("won"), "counted").filter(won != 0)


def _round(choices: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lanes that each choice wins now, and the choices that are still open after that."""
    open_lanes, won = pl.col("open"), pl.col("won")
    unless_reusable = pl.when("reusable").then(word(0)).otherwise

    first_choice = open_lanes & ~pl.lit(bits_before(choices, "open", "rank"))
    by_object = choices.with_columns(won=first_choice).sort("object", maintain_order=True)
    best_suitor = ~unless_reusable(pl.lit(bits_before(by_object, "open", "object")))
    # Within a detection or an object, no lane is won twice, so a sum of lanes is their union.
    settled = by_object.with_columns(won=won & best_suitor).with_columns(
        open=open_lanes & ~won & ~unless_reusable(won.sum().over("object"))
    )
    accepted = settled.filter(won != 0)
    undecided = settled.filter(open_lanes != 0).drop("won")
    served = accepted.join(undecided, on="rank", how="semi").group_by("rank").agg(won.sum())
    remaining = (
        undecided.join(served, on="rank", how="left")
        .with_columns(open=open_lanes & ~won.fill_null(0))
        .filter(open_lanes != 0)
        .drop("won")
        .sort("choice")
    )
    return accepted.select("choice", "won"), remaining


def _one_by_one(choices: pl.DataFrame) -> pl.DataFrame:
    """Finish in plain order what rounds are slow at: a pile or a chain of boxes needs a round per box."""
    taken: dict[int, int] = {}
    served: dict[int, int] = {}
    wins = []
    for choice, rank, obj, reusable, open_lanes in choices.iter_rows():
        if won := open_lanes & ~taken.get(obj, 0) & ~served.get(rank, 0):
            wins.append((choice, won))
            served[rank] = served.get(rank, 0) | won
            if not reusable:
                taken[obj] = taken.get(obj, 0) | won
    return pl.DataFrame(wins, schema={"choice": pl.UInt32, "won": pl.UInt64}, orient="row")
