"""KITTI's AP, as a function of how often each image counts.

The development kit matches once to choose up to 41 scores, and afresh at each of those. Its counts change
only at a detection's score, so the change that each detection makes is found once, and serves every cut.
"""

import numpy as np
import polars as pl

from polars_deteval.geometry.kernels.arrays import ranges
from polars_deteval.metrics.weighted import Counts, Values, Weights, first_reaching, indices, ratio, running
from polars_deteval.protocols.benchmarks.kitti import SLOTS

_TARGETS = np.append(0, np.full(SLOTS, 1 / SLOTS).cumsum())
"""The recalls, added up as the development kit does."""
_SLOT = np.arange(SLOTS + 1)


def exchanges(pairs: pl.DataFrame, preference: list[pl.Expr]) -> pl.DataFrame:
    """How the matching changes as the detections arrive, by falling score.

    In each `cell`, the objects choose in order, each the free detection (`row`) that comes first by
    `preference`. So an arrival goes to the first object that prefers it to what it holds, and what that one
    gives up is offered in turn. All cells take their turns together.

    The result has a pair for each time that it is made (`change` 1) or undone (-1), with the score of the
    arrival that caused it as `cut`.
    """
    pairs = (
        pairs.sort(*preference, "row")
        .with_row_index("choice")
        .sort("cell", -pl.col("score"), "row", "object")
        .with_columns(offer=pl.struct("cell", "row").rle_id(), chooser=pl.col("object").rank("dense") - 1)
    )
    offers = pairs.with_row_index("first").filter(pl.col("offer").is_first_distinct())
    offer, chooser, first = indices(pairs["offer"]), indices(pairs["chooser"]), indices(offers["first"])
    count, nothing = np.diff(first, append=pairs.height), pairs.height
    choice, held = np.append(indices(pairs["choice"]), nothing), np.full(pairs.height, nothing)
    made, undone, causes = ([np.empty(0, np.intp)] for _ in range(3))
    turns = offers.select("offer", turn=pl.int_range(pl.len()).over("cell")).group_by("turn").agg("offer")
    for arrivals in turns.sort("turn")["offer"]:
        offered = cause = indices(arrivals)
        while len(offered):
            candidates, cause = ranges(first[offered], count[offered]), np.repeat(cause, count[offered])
            is_wanted = choice[candidates] < choice[held[chooser[candidates]]]
            cause, earliest = np.unique(cause[is_wanted], return_index=True)
            taken = candidates[is_wanted][earliest]
            given_up, held[chooser[taken]] = held[chooser[taken]], taken
            made.append(taken)
            undone.append(given_up)
            causes.append(cause)
            offered, cause = offer[given_up[given_up != nothing]], cause[given_up != nothing]
    cuts = offers["score"].gather(np.concatenate(causes))
    changes = pl.concat(
        pl.DataFrame({"pair": np.concatenate(own), "cut": cuts}).with_columns(change=change)
        for own, change in ((made, 1), (undone, -1))
    ).filter(pl.col("pair") != nothing)
    return pairs[changes["pair"]].hstack(changes)


def _ordinals(objects: Values) -> Counts:
    """Which hit, from 1, the development kit would put in each slot, if there were always one."""
    count = np.maximum(objects, 1)[:, None]
    hit = np.floor(_TARGETS * count) - 2
    for _ in range(3):  # A hit is skipped if the next is nearer to the target.
        hit += (hit + 1) / count - _TARGETS < _TARGETS - hit / count
    return np.asarray(np.maximum.accumulate(hit.clip(min=1) - _SLOT, axis=1) + _SLOT, np.int64)


def area(found: Counts, precision: Values, objects: Values, interpolation: str, *, by_recall: bool) -> Values:
    """AP in each resample, from the hits that are `found` up to each hit and the precision at its score.

    With too few objects to fill the slots, `by_recall` reads them at true recalls instead.
    """
    if not found.shape[1]:
        return np.where(objects > 0, 0.0, np.nan)
    total, hit = found[:, -1:], _ordinals(objects)
    is_filled = np.c_[np.zeros_like(total), hit[:, :-1]] < total  # The last hit is never skipped.
    if by_recall:
        is_few = (objects <= SLOTS)[:, None]
        hit = np.where(is_few, np.ceil(_SLOT * objects[:, None] / SLOTS).clip(min=1).astype(np.int64), hit)
        is_filled = np.where(is_few, hit <= total, is_filled)
    slots = np.where(is_filled, np.take_along_axis(precision, first_reaching(found, hit), axis=1), 0.0)
    slots = np.where(np.isnan(slots), np.nan, np.fmax.accumulate(slots[:, ::-1], axis=1)[:, ::-1])
    read = slots[:, ::4] if interpolation == "11-point" else slots[:, 1:]
    return np.where(objects > 0, read.mean(axis=1), np.nan)


class Cuts:
    """One class's `hits` in the first matching, and its `changes` of `tp` and `fp`, by falling `cut`."""

    def __init__(self, hits: pl.DataFrame, changes: pl.DataFrame) -> None:
        self._hits, self._units = indices(hits["unit"]), indices(changes["unit"])
        self._tp, self._fp = changes["tp"].to_numpy(), changes["fp"].to_numpy()
        self._reached = np.searchsorted(-changes["cut"].to_numpy(), -hits["cut"].to_numpy(), side="right")

    def counts(self, weights: Weights) -> tuple[Counts, Values]:
        """The first two arguments of `area`."""
        times = weights.take(self._units, axis=1)
        tp, fp = (running(times * change)[:, self._reached] for change in (self._tp, self._fp))
        return weights.take(self._hits, axis=1).cumsum(axis=1), ratio(tp, tp + fp)
