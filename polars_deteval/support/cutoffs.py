"""Confidence cut-offs: one for all classes, or one for each."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.messages import Message, some

MinScore = float | Mapping[str, float | None] | pl.DataFrame | pl.LazyFrame
"""A number, a mapping from label to number, or a table with `label` and `min_score`."""

Cutoffs = float | dict[str, float]

_NAMED = 5


def _number(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise InputError(f"{what} is {value!r:.60}", "give a number, such as 0.4")
    return float(value)


def _by_label(entries: Iterable[tuple[Any, Any]]) -> dict[str, float | None]:
    found: dict[str, float | None] = {}
    for label, value in entries:
        cutoff = None if value is None else _number(value, f"the min_score of {label!r}")
        if found.setdefault(str(label), cutoff) != cutoff:
            raise InputError(f"min_score has two cut-offs for {label!r}", "give each class one")
    return found


def _given(min_score: MinScore) -> float | dict[str, float | None]:
    if isinstance(min_score, Mapping):
        return _by_label(min_score.items())
    if not isinstance(min_score, pl.DataFrame | pl.LazyFrame):
        return _number(min_score, "min_score")
    table = min_score.lazy().collect()
    if {"label", "min_score"} <= set(table.columns):
        return _by_label(table.select("label", "min_score").iter_rows())
    if "min_score" in table.columns and table.height == 1:
        return _number(table["min_score"].item(), "the table's min_score")
    raise InputError(
        f"the table of cut-offs has the columns {', '.join(table.columns)}",
        "it needs label and min_score, as operating_point(by='label') gives",
    )


def cutoffs_of(min_score: MinScore, labels: Iterable[str] | None = None) -> Cutoffs:
    """The number, or each class's. `labels` are the run's classes, where they are known.

    A class that is not named keeps all its detections. One whose cut-off is null, as where an operating point
    was not reached, keeps none. A label that the run lacks is refused.
    """
    given = _given(min_score)
    if isinstance(given, float):
        return given
    classes = list(given if labels is None else labels)
    if unknown := sorted(given.keys() - set(classes)):
        raise InputError(
            f"min_score names {some(map(repr, unknown), _NAMED)}, which the run has no class for",
            f"its classes are {some(map(repr, classes), _NAMED)}",
        )
    named = {label: math.inf if cutoff is None else cutoff for label, cutoff in given.items()}
    return dict.fromkeys(classes, -math.inf) | named


def cutoff_notes(min_score: MinScore | None, labels: Iterable[str]) -> list[Message]:
    """Notes on the classes that keep all their detections, or none, for want of a cut-off."""
    given = None if min_score is None else _given(min_score)
    notes = []
    if isinstance(given, dict):
        if absent := [label for label in labels if label not in given]:
            notes.append(
                Message(
                    f"min_score doesn't name {some(map(repr, absent), _NAMED)}, whose detections are all kept"
                )
            )
        if null := [label for label, cutoff in given.items() if cutoff is None]:
            notes.append(
                Message(
                    f"min_score is null for {some(map(repr, null), _NAMED)}, whose detections are all dropped"
                )
            )
    return notes


def reaches(cutoffs: Cutoffs) -> pl.Expr:
    """Whether a row's `score` is at or above the cut-off for its `label`."""
    if not isinstance(cutoffs, dict):
        return pl.col("score") >= cutoffs
    label = pl.col("label").cast(pl.String)
    return pl.col("score") >= label.replace_strict(cutoffs, default=-math.inf, return_dtype=pl.Float64)


def described(min_score: MinScore) -> str:
    """For a title, after "scores from"."""
    given = _given(min_score)
    return f"{given:.10g}" if isinstance(given, float) else "each class's cut-off"
