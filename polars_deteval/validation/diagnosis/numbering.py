"""Looks for one mapping of the detections' classes that explains why good boxes have the wrong class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import polars as pl

from polars_deteval.tables import Tables
from polars_deteval.validation.diagnosis.formats import HIT

_AS_GOOD = 0.05


class _Vote(NamedTuple):
    """A kind of pair: the detection's id and label, and the object's label."""

    given_id: int | None
    label: str
    truth: str


class _Standing(NamedTuple):
    """What the truth knows of the labels."""

    with_objects: set[str]
    declared: set[str]
    """Without the bare numbers that are classes only because a detection has them."""

    @classmethod
    def of(cls, tables: Tables) -> _Standing:
        with_objects = set(tables.annotations["label"].unique())
        named = {
            label for label in tables.categories["label"].drop_nulls() if not label.lstrip("-").isdigit()
        }
        return cls(with_objects, with_objects | named)


def _votes(pairs: pl.DataFrame) -> Counter[_Vote]:
    """One vote from each object, by its best-scored detection.

    A detection that fits several objects as well, such as a rider and a person,
    sides with one of its own class.
    """
    counts = (
        pairs.filter(pl.col("iou") >= HIT, pl.col("label").is_not_null())
        .filter(pl.col("iou") >= pl.col("iou").max().over("detection") - _AS_GOOD)
        .sort("detection", pl.col("label") != pl.col("label_truth"), -pl.col("iou"), "object")
        .filter(pl.col("detection").is_first_distinct())
        .filter(pl.col("object").is_first_distinct())
        .group_by("given_id", "label", "label_truth", maintain_order=True)
        .len()
    )
    return Counter({_Vote(*row[:3]): row[3] for row in counts.iter_rows()})


def better_labels(pairs: pl.DataFrame, tables: Tables) -> dict[str, pl.Expr]:
    """On evidence, a derived column that names the remedy on the detections that it would change."""
    votes = _votes(pairs)
    if all(vote.label == vote.truth for vote in votes):
        return {}
    standing = _Standing.of(tables)
    scored = [
        (gain, column, value, mapping)
        for column, value, mapping in _renumberings(votes, tables)
        if (gain := _gain(votes, mapping, standing))
    ]
    renamed, certain = _renaming(votes, standing)
    if scored:
        gain, column, value, mapping = max(scored, key=lambda candidate: candidate[0])
        # A permutation can look like a shift in part; it must not get a remedy that mends only that part.
        reached = set(mapping.values())
        if gain >= 0.8 * sum(
            n for v, n in votes.items() if v.truth in reached and renamed.get(v.label) == v.truth
        ):
            better = pl.col("category_id").replace_strict(mapping, default=None, return_dtype=pl.String)
            return {column: pl.when(better.ne_missing(pl.col("label"))).then(pl.lit(value))}
    if renamed:
        hints = {label: f"{label} lies on {truth}" for label, truth in renamed.items()}
        column = "_better_label" if certain else "_likely_label"
        return {column: pl.col("label").replace_strict(hints, default=None)}
    return {}


def _renumberings(votes: Counter[_Vote], tables: Tables) -> Iterator[tuple[str, int, dict[int, str]]]:
    """The simple mappings from given id to label, each with the derived column and value that describe it."""
    offset = tables._provenance.label_offset
    if offset is None:
        return
    if any(source.role == "label_map" for source in tables._provenance.inputs):
        # The map is in force, not the truth's ids, and the detections show what it says.
        ids = {vote.label: vote.given_id + offset for vote in votes if vote.given_id is not None}
        orders = []
    elif "category_id" in tables.categories.columns:
        ids = dict(tables.categories.select("label", "category_id").drop_nulls().iter_rows())
        orders = [sorted(ids, key=ids.__getitem__), list(ids)]
    else:
        return
    shifts: Counter[int] = Counter()
    for vote, count in votes.items():
        if vote.given_id is not None and vote.truth in ids and vote.label != vote.truth:
            shifts[ids[vote.truth] - vote.given_id] += count
    for shift, _ in shifts.most_common(1):
        yield (
            "_better_offset",
            shift,
            {n - shift: label for label, n in ids.items() if abs(n - shift) < 2**63},
        )
    for labels, first in product(orders, (0, 1)):
        yield "_first_position", first, dict(enumerate(labels, first))


def _gain(votes: Counter[_Vote], mapping: Mapping[int, str], standing: _Standing) -> int:
    """How many more pairs agree under `mapping`; 0 unless that is beyond chance and honest confusion.

    Only the pairs that it changes count: COCO's first eleven ids are right by position too.
    """
    gained: Counter[str] = Counter()
    lost = changed = 0
    for vote, count in votes.items():
        label = None if vote.given_id is None else mapping.get(vote.given_id)
        if label != vote.label:
            changed += count
            lost += count * (vote.label == vote.truth)
            if label == vote.truth:
                gained[vote.label] += count
    # A few pairs must be all but unanimous; of many, a clear majority will do.
    clear = min(5 * lost, 2 * lost + 30)
    if not gained.keys() <= standing.declared:
        needed = max(3, clear)  # it gives a class to ids that had none
    elif len(gained) > 2:
        needed = max(6, clear)
    elif len(gained) == 2 or not gained.keys() <= standing.with_objects:
        needed = max(8, clear)
    else:
        needed = max(20, 20 * lost)  # one class taken for its neighbour is an ordinary confusion
    return gained.total() - lost if gained.total() >= max(needed, 0.25 * changed) else 0


def _renaming(votes: Counter[_Vote], standing: _Standing) -> tuple[dict[str, str], bool]:
    """Detected labels that each pair off with another class of the truth, and whether beyond doubt."""
    pairs: Counter[tuple[str, str]] = Counter()
    detected: Counter[str] = Counter()
    true: Counter[str] = Counter()
    for vote, count in votes.items():
        pairs[vote.label, vote.truth] += count
        detected[vote.label] += count
        true[vote.truth] += count

    def moved(fewest: int, purity: float) -> dict[str, str]:
        return {
            label: truth
            for (label, truth), count in pairs.items()
            if label != truth and count >= max(fewest, purity * max(detected[label], true[truth]))
        }

    # Either most of all pairs follow the mapping, or a few classes follow it almost without exception.
    most = moved(1, 0.7)
    following = sum(pairs[pair] for pair in most.items())
    # Classes seen once each fit some mapping whatever they are, so pairs must recur too.
    is_consistent = following >= max(12, 0.6 * votes.total(), len(most) + 6)
    if is_consistent and (len(most) > 1 or most.keys() - standing.with_objects):
        return most, True
    few = moved(15, 0.9)
    return few, len(few) > 1
