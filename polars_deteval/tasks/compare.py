"""Compares models on one truth."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Literal

import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.errors import InputError, require_choice
from polars_deteval.support.cutoffs import MinScore
from polars_deteval.tasks.base import Result, log_notes
from polars_deteval.tasks.registry import load

Run = Result[Any] | str | os.PathLike[str]


def _result(run: Run) -> Result[Any]:
    if not isinstance(run, Result | str | os.PathLike):
        raise InputError(
            f"can't compare a {type(run).__name__}; give an evaluation, or the path of a saved one"
        )
    result = run if isinstance(run, Result) else load(run)
    if not isinstance(result, Result):
        raise InputError(f"{run} is an audit, which has no metrics; to compare exports, use deteval diff")
    return result


def _names(runs: Sequence[Run], results: Sequence[Result[Any]]) -> list[str]:
    """Each run's own name; or else its file's, with the folder if needed; or else a letter. All differ."""
    letters = [ascii_lowercase[n] if n < len(ascii_lowercase) else str(n + 1) for n in range(len(runs))]
    paths = [
        letter if isinstance(run, Result) else os.fspath(run)
        for run, letter in zip(runs, letters, strict=True)
    ]
    stems = [Path(path).name.removesuffix(".duckdb") for path in paths]
    names = [
        result.name or (stem if stems.count(stem) == paths.count(path) else path)
        for result, stem, path in zip(results, stems, paths, strict=True)
    ]
    for place in range(len(names)):
        while names[place] in names[:place]:
            names[place] += f" (run {place + 1})"
    return names


def _excluded(result: Result[Any]) -> list[int]:
    return result.categories.filter("excluded").collect()["category_id"].to_list()


def _require_same_protocol(two: dict[str, Result[Any]]) -> None:
    (a, first), (b, second) = two.items()
    own, other = asdict(first.protocol), asdict(second.protocol)
    differing = ["name"] if own["name"] != other["name"] else [key for key in own if own[key] != other[key]]
    if "exclude" in differing and _excluded(first) == _excluded(second):
        differing.remove("exclude")  # the same classes, by name in one and by value in the other
    if differing:
        named = ", ".join(f"{key} is {own[key]!r} in {a} and {other[key]!r} in {b}" for key in differing)
        raise InputError(f"the runs' protocols differ: {named}; evaluate all under the same protocol")


def comparison_of(runs: Sequence[Run], bootstrap: Bootstrap | None) -> tuple[Result[Any], Comparison]:
    """The first run, and the comparison of all. They are refused unless they share protocol and truth."""
    results = [_result(run) for run in runs]
    named = dict(zip(_names(runs, results), results, strict=True))
    first, *others = named
    for name in others:
        _require_same_protocol({first: results[0], name: named[name]})
    return results[0], Comparison({name: result._scorer for name, result in named.items()}, bootstrap)


def compare(
    a: Run,
    b: Run,
    *more: Run,
    by: By | None = None,
    table: Literal["metrics", "thresholds", "objects"] = "metrics",
    min_score: MinScore | None = None,
    ci: float | None = 0.95,
    cluster: str | None = None,
    resamples: int | None = None,
    seed: int = 0,
    common_classes: bool = False,
    min_images: int | None = None,
    metrics: Sequence[str] | None = None,
) -> pl.DataFrame:
    """Compare evaluations or saved runs of one truth and protocol. A `difference` is `b` less `a`.

    `table="metrics"` has a row per `metric`, for the whole run or each slice of `by` (`"label"` for classes),
    with `a`, `b`, `difference`, `difference_low`, `difference_high`, `thin` and `verdict`. The verdict is
    `better` or `worse` where that is sure, allowing for the number of rows, and otherwise null.
    `"thresholds"` has AP at each `iou_threshold`, and the `winner`. `"objects"` lists the annotations that
    were `found_by` only one run. The other options are those of `summary`.

    With `more` runs, each takes the place of `b` in turn, and is named in `run`. The metrics then have rows
    for the first run too, and are sorted by `rank`: the run's place by the first metric overall.
    """
    require_choice("table", table, ("metrics", "thresholds", "objects"))
    for name, value in {"by": by, "min_images": min_images, "metrics": metrics}.items():
        if value is not None and table != "metrics":
            raise InputError(f"{name} shapes the metrics, not the {table}; leave out one of {name} and table")
    if min_score is not None and table == "thresholds":
        raise InputError("AP at a threshold has no confidence cut-off; leave out min_score")
    bootstrap = Bootstrap.asked(ci, cluster, resamples, seed)
    first, comparison = comparison_of([a, b, *more], bootstrap)
    if table != "objects":
        if by is None:
            log_notes([sentence for changes, sentence in comparison.leads() if changes], None)
        if note := comparison.dependence_note():
            log_notes([note], None)
    if table == "metrics":
        found = comparison.metrics(
            by, min_score=min_score, common_classes=common_classes, min_images=min_images, metrics=metrics
        )
        log_notes(found.notes, by)
        return comparison.ranked(found.table, min_images)
    rows = comparison.thresholds if table == "thresholds" else comparison.objects(min_score)
    if rows is None:
        raise InputError(f"these {first.protocol.name} runs have no {table} to compare; leave out table")
    return rows
