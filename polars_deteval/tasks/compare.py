"""Compares two models on one truth."""

import os
from dataclasses import asdict
from typing import Any, Literal

import polars as pl

from polars_deteval.analysis.comparison.pair import Pair, verdict
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.errors import InputError, require_choice
from polars_deteval.tasks.base import Result, log_notes
from polars_deteval.tasks.registry import load

Run = Result[Any] | str | os.PathLike[str]


def _result(run: Run) -> Result[Any]:
    if not isinstance(run, Result | str | os.PathLike):
        raise InputError(
            f"can't compare a {type(run).__name__}; give an evaluation, or the path of a saved one"
        )
    return run if isinstance(run, Result) else load(run)


def _excluded(result: Result[Any]) -> list[int]:
    return result.categories.filter("excluded").collect()["category_id"].to_list()


def paired(a: Run, b: Run) -> tuple[Any, Pair]:
    """The protocol and the scorers of two runs, which are refused unless they share protocol and truth."""
    first, second = _result(a), _result(b)
    own, other = asdict(first.protocol), asdict(second.protocol)
    differing = ["name"] if own["name"] != other["name"] else [key for key in own if own[key] != other[key]]
    if "exclude" in differing and _excluded(first) == _excluded(second):
        differing.remove("exclude")  # the same classes, by name in one and by value in the other
    if differing:
        named = ", ".join(f"{key} is {own[key]!r} in a and {other[key]!r} in b" for key in differing)
        raise InputError(f"the runs' protocols differ: {named}; evaluate both under the same protocol")
    return first.protocol, Pair(first._scorer, second._scorer)


def compare(
    a: Run,
    b: Run,
    *,
    by: By | None = None,
    table: Literal["metrics", "thresholds", "objects"] = "metrics",
    min_score: float | None = None,
    ci: float | None = 0.95,
    cluster: str | None = None,
    resamples: int = 1000,
    seed: int = 0,
    common_classes: bool = False,
) -> pl.DataFrame:
    """Compare two evaluations or saved runs of one truth and protocol. A `difference` is `b` less `a`.

    `table="metrics"` has a row per `metric`, for the whole run or each slice of `by` (`"label"` for classes),
    with `a`, `b`, `difference`, `difference_low`, `difference_high` and `thin`. `"thresholds"` has those for
    AP at each `iou_threshold`, and the `winner`. `"objects"` lists the annotations that were `found_by` only
    one run. The other options are those of `summary`. A winner that changes with the threshold is logged.
    """
    require_choice("table", table, ("metrics", "thresholds", "objects"))
    if by is not None and table != "metrics":
        raise InputError(f"by slices the metrics, not the {table}; leave out one of by and table")
    if min_score is not None and table == "thresholds":
        raise InputError("AP at a threshold has no confidence cut-off; leave out min_score")
    bootstrap = Bootstrap.asked(ci, cluster, resamples, seed)
    protocol, pair = paired(a, b)
    thresholds = pair.thresholds(bootstrap) if by is None and table != "objects" else None
    if thresholds is not None:
        changes, sentence = verdict(thresholds)
        if changes:
            log_notes([sentence], None)
    if table == "metrics":
        rows, notes = pair.metrics(by, bootstrap, min_score=min_score, common_classes=common_classes)
        log_notes(notes, by)
        return rows
    found = thresholds if table == "thresholds" else pair.objects(min_score)
    if found is None:
        raise InputError(f"these {protocol.name} runs have no {table} to compare; leave out table")
    return found
