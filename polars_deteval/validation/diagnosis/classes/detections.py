"""Looks for one renumbering of the detections' classes that explains why good shapes have the wrong class."""

import polars as pl

from polars_deteval.tables import Tables
from polars_deteval.validation.check import Derived, marked
from polars_deteval.validation.diagnosis.classes.renumbering import (
    LABEL,
    TRUTH,
    Renumbering,
    agrees_by_chance,
    best_renumbering,
    by_ids,
    needs_a_look,
    usual_orders,
    worth,
)
from polars_deteval.validation.diagnosis.sample import Sample
from polars_deteval.validation.diagnosis.significance import HIT

_AS_GOOD = 0.05
"""In IoU."""
_AS_SURE = 0.25
"""As a share of a score."""


def _votes(sample: Sample, pairs: pl.DataFrame) -> pl.DataFrame:
    """A row per object that is hit: its `truth`, and the `label` and `category_id` of its best-scored hit.

    A detection that fits several objects as well, such as a rider and a person, sides with its own class.
    So does an object that is detected about as surely in several classes, such as a class and its parent.
    Faint detections have no vote: where an object's own class was left out, they are of a neighbouring one.
    """
    hits, score = pairs.filter(pl.col("iou") >= HIT), pl.col("score")
    found, objects = sample.detections[hits["row"]], sample.objects[hits["object"]]
    return (
        hits.lazy()
        .with_columns(
            found["image"],
            found["label"],
            found["score"],
            category_id=found["given_id"],
            truth=objects["label"],
        )
        .filter(pl.col("iou") >= pl.col("iou").max().over("row") - _AS_GOOD)
        .filter((score >= _AS_SURE * score.max().over("label")) | (score.min() < 0))
        .drop_nulls(["label", "truth"])
        .sort(
            -(score + score.abs() * _AS_SURE * (LABEL == TRUTH)),
            "row",
            -pl.col("iou"),
            "object",
        )
        .filter(pl.col("row").is_first_distinct())
        .filter(pl.col("object").is_first_distinct())
        .collect(engine="in-memory")
    )


def diagnose_classes(sample: Sample, pairs: pl.DataFrame) -> Derived:
    """On evidence, a derived column on the detections that a renumbering would change."""
    if sample.protocol.class_agnostic or not needs_a_look(votes := _votes(sample, pairs)):
        return Derived()
    # A bare number is among the classes only because a detection has it.
    labels = sample.tables.categories["label"]
    declared = labels.filter(~labels.str.contains(r"^-?\d+$"))
    votes = votes.with_columns(worth=worth(sample.tables.annotations["label"].unique(), declared))
    candidates, classes = _numbering(votes, sample.tables)
    found = best_renumbering(votes, candidates, classes)
    if found is None:
        return marked("detections", "_random_labels") if agrees_by_chance(votes) else Derived()
    return marked("detections", found.column, found.label.ne_missing(LABEL), renumbering=found.words)


def _numbering(votes: pl.DataFrame, tables: Tables) -> tuple[list[Renumbering], list[str]]:
    """The simple mappings from a detection's id to a label, and the classes in the order of their ids."""
    offset, orders = tables._provenance.label_offset, {}
    if offset is None or "category_id" not in tables.detections.columns:
        return [], []
    if any(source.role == "label_map" for source in tables._provenance.inputs):
        # The map is in force, not the truth's ids, and the detections show what it says.
        numbered = votes.select("label", "category_id").drop_nulls()
        ids = {label: given + offset for label, given in numbered.iter_rows()}
    elif "category_id" in tables.categories.columns:
        ids = dict(tables.categories.select("label", "category_id").drop_nulls().iter_rows())
        orders = usual_orders(ids)
    else:
        return [], []
    return list(by_ids(votes, ids, orders)), sorted(ids, key=ids.__getitem__)
