"""The checks of every detection run. Adding one is adding a function, a suite, and an entry to `CHECKS`."""

from collections.abc import Iterator

import polars as pl

from polars_deteval.columns import TRACK_NAMES, simplify
from polars_deteval.columns.cells import as_text
from polars_deteval.geometry import geometry_of
from polars_deteval.matching.marks import is_region
from polars_deteval.protocols import Protocol, rules_of
from polars_deteval.support.resources import shipped
from polars_deteval.tables import Tables
from polars_deteval.validation import benchmarks
from polars_deteval.validation.check import Check, Columns, Derived, noted
from polars_deteval.validation.diagnosis import run as diagnosis
from polars_deteval.validation.diagnosis.sample import is_counted

__all__ = ["CHECKS", "Check", "Columns", "Derived"]

_ID, _LABEL = pl.col("image_id"), pl.col("label")
FOLDED_LABEL = _LABEL.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]|\.\s*$", "")
"""What the spellings of one name share."""


def _labels(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    """Classes that are nearly one, that have no counted object, or that should be ignore labels."""
    scored = ~is_region(protocol)
    on_objects: Columns = {
        "_scored_label": pl.when(scored).then(_LABEL) if protocol.ignore_labels else _LABEL
    }
    if rules_of(protocol).reference == "pycocotools" and not protocol.count_ignored:
        on_objects["_ignored_unlike_pycocotools"] = pl.col("ignore") & ~pl.col("iscrowd") & scored
    yield Derived({"annotations": on_objects, "categories": _on_classes(tables, protocol)})
    for label in protocol.ignore_labels:
        if label not in tables.categories["label"] and label not in tables.annotations["label"]:
            yield noted("unknown_ignore_label", "categories", label)


def _on_classes(tables: Tables, protocol: Protocol) -> Columns:
    if protocol.class_agnostic:
        return {}
    counts = (
        tables.annotations.group_by("label")
        .agg(counted=is_counted(protocol).sum())
        .filter(~is_region(protocol))
    )
    if scored := rules_of(protocol).class_thresholds:
        counts = counts.filter(_LABEL.is_in(list(scored)))
    per_class = tables.categories.select("label").join(counts, on="label", how="left", maintain_order="left")
    return {
        "_folded_label": FOLDED_LABEL,
        "_counted_objects": per_class["counted"],
        **_misspelled(tables, per_class["counted"] > 0),
    }


def _misspelled(tables: Tables, has_objects: pl.Series) -> Columns:
    """Classes that are detected only under another spelling. One with an id is meant as it is."""
    classes = tables.categories
    if not classes.select(FOLDED_LABEL.is_duplicated().any()).item():
        return {}
    is_detected = _LABEL.is_in(tables.detections["label"].unique().implode())
    is_typed = pl.col("category_id").is_null() if "category_id" in classes.columns else pl.lit(True)
    # A single character, as in OCR, may be a class in each letter case. Codes such as 1_11 and 11_1 differ.
    is_word = (FOLDED_LABEL.str.len_chars() > 1) & FOLDED_LABEL.str.contains(r"\D")
    has_detected_twin = is_detected.any().over(FOLDED_LABEL) & is_word
    return {"_misspelled": is_typed & has_objects & ~is_detected & has_detected_twin}


def _repeats(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    """One file under two ids, and the copies of rows that come with one id listed twice."""
    if "file_name" in tables.images.columns:
        is_named = _ID.is_first_distinct() & (pl.col("file_name") != "")
        yield Derived({"images": {"_file_name": pl.when(is_named).then("file_name")}})
    ids, geometry = tables.images["image_id"], geometry_of(protocol)
    # With no shape, two objects of one class can't be told from copies.
    if geometry.columns and ids.n_unique() < len(ids):
        repeated, times = ids.filter(ids.is_duplicated()).drop_nulls().value_counts()
        listings = _ID.replace_strict(repeated, times, default=1)

        def is_copy(*more: str) -> pl.Expr:
            """Of equal rows on an image that is listed n times, one in n is the image's own."""
            equal = ("image_id", "label", *geometry.columns, *more)
            return pl.int_range(pl.len()).over(equal) * listings >= pl.len().over(equal)

        yield Derived({"annotations": {"_copy": is_copy(*geometry.truth_columns, "iscrowd", "ignore")}})
        yield Derived({"detections": {"_copy": is_copy("score")}})


def _track_ids(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    """Track ids in a run that scores each frame alone."""
    for ids in tables.detections:
        # A detector writes -1 where a tracker has its id.
        if simplify(ids.name) in TRACK_NAMES and (as_text(ids).unique() != "-1").any():
            yield noted("track_ids", "detections", ids.name)


CHECKS = [
    Check(_labels),
    Check(_repeats),
    Check(_track_ids, (shipped("expectations") / "track_ids.json",)),
    Check(diagnosis.derive),
    Check(benchmarks.derive, tuple(sorted((shipped("expectations") / "benchmarks").glob("*.json")))),
]
