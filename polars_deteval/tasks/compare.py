"""Compares models on one truth."""

import os
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from string import ascii_lowercase
from typing import Any, Literal, Unpack

import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.question import USUAL_CI, By, Question, asked, without_intervals
from polars_deteval.errors import InputError, require_choice
from polars_deteval.formats import Source
from polars_deteval.formats.reading import ReadOptions
from polars_deteval.messages import Message, log
from polars_deteval.run import Run
from polars_deteval.support.options import takes
from polars_deteval.tasks.many.runs import Runs
from polars_deteval.tasks.many.shared_images import on_shared_images, with_empty_images
from polars_deteval.tasks.many.truth import require_same_protocol, with_shared_names
from polars_deteval.tasks.registry import open_runs
from polars_deteval.tasks.result import Result, Stored, notes_about

Compared = Result[Any] | Runs | str | os.PathLike[str]


def _runs_of(given: Compared) -> list[Run]:
    if not isinstance(given, Stored | Runs | str | os.PathLike):
        raise InputError(
            f"can't compare a {type(given).__name__}", "give an evaluation, or the path of a saved one"
        )
    opened = (
        given._run if isinstance(given, Stored) else given if isinstance(given, Runs) else open_runs(given)
    )
    runs = [opened] if isinstance(opened, Run) else list(opened._runs.values())
    if not runs[0].task.has_metrics:
        raise InputError(f"{given} is an audit, which has no metrics", "to compare exports, use deteval diff")
    return runs


def _names(given: Sequence[Compared], runs: Sequence[Run]) -> list[str]:
    """Each run's own name; or else its file's, with the folder if needed; or else a letter. All differ."""
    letters = [ascii_lowercase[n] if n < len(ascii_lowercase) else str(n + 1) for n in range(len(runs))]
    paths = [
        os.fspath(one) if isinstance(one, str | os.PathLike) else letter
        for one, letter in zip(given, letters, strict=True)
    ]
    stems = [Path(path).name.removesuffix(".duckdb") for path in paths]
    names = [
        run.name or (stem if stems.count(stem) == paths.count(path) else path)
        for run, stem, path in zip(runs, stems, paths, strict=True)
    ]
    for place in range(len(names)):
        while names[place] in names[:place]:
            names[place] += f" (run {place + 1})"
    return names


def named_runs(given: Sequence[Compared]) -> dict[str, Run]:
    """All the runs, in order. One that was picked as `FILE::NAME` isn't given again with its whole file."""
    sources: list[Compared] = []
    runs: list[Run] = []
    for one in given:
        for run in _runs_of(one):
            if f"{one}::{run.name}" not in map(str, sources):
                sources.append(one)
                runs.append(run)
    if len(runs) < 2:
        raise InputError("there is only one run", "give a baseline and at least one run to compare with it")
    return dict(zip(_names(sources, runs), runs, strict=True))


def comparable(
    runs: dict[str, Run], shared_images: bool, truth: Source | None, reading: ReadOptions
) -> tuple[dict[str, Run], list[Message]]:
    """The runs on one truth, in the way that was asked for, and a note on what that left out.

    `reading` says how to read the new `truth`.
    """
    if truth is None and reading:
        raise InputError(f"`{next(iter(reading))}=` says how to read a new truth", "give one with `truth=`")
    runs = with_shared_names(runs)
    if truth is None and not shared_images:
        are_flat = all(any(one.lists_no_images for one in run.inputs) for run in runs.values())
        return (with_empty_images(runs) if are_flat else runs), []
    require_same_protocol(runs)
    task = next(iter(runs.values())).task
    if truth is None:
        runs, note = on_shared_images(runs)
    elif task.rescoring is None:
        raise InputError(
            f"a {task.name} run can't be scored again", "evaluate again, or use `shared_images=True`"
        )
    else:
        runs, note = resolve_name(task.rescoring)(runs, truth, reading)
    return runs, [note]


def comparison_of(runs: dict[str, Run], question: Question) -> Comparison:
    """The runs are refused unless they share protocol and truth."""
    require_same_protocol(runs)
    return Comparison({name: run.metric for name, run in runs.items()}, asked(question))


@takes(Question, ci=USUAL_CI)
def compare(
    a: Compared,
    b: Compared | None = None,
    *more: Compared,
    by: By | None = None,
    table: Literal["metrics", "thresholds", "objects"] = "metrics",
    metrics: Sequence[str] | None = None,
    shared_images: bool = False,
    truth: Source | None = None,
    **question: Unpack[Question],
) -> pl.DataFrame:
    """Compare evaluations or saved runs of one truth and protocol. A `difference` is `b` less `a`.

    table: `"metrics"` has a row per `metric`, for the whole run or each slice of `by` (`"label"` for
        classes), with `a`, `b`, `difference`, `difference_low`, `difference_high`, `thin` and `verdict`. The
        verdict is `better` or `worse` where that is sure, allowing for the number of rows, and otherwise
        null. `"thresholds"` has AP at each `iou_threshold`, and the `winner`. `"objects"` lists the
        annotations that were `found_by` only one run.
    by, metrics: As in `summary`.
    shared_images: Whether to compare runs of different truths, on the images where those are the same.
    truth: A new truth, on which all the runs are scored again. Both log how much they leave out.
    {options}

    With `more` runs, each takes the place of `b` in turn, and is named in `run`. The metrics then have rows
    for the first run too, and are sorted by `rank`: the run's place by the first metric overall. `Runs`, or
    their file, stand for each of them in order.

    >>> loose = de.evaluate("examples/truth.json", "examples/detections_loose.json")
    >>> de.compare(ev, loose, metrics=["AP"])["verdict"].item()
    'worse'
    """
    require_choice("table", table, ("metrics", "thresholds", "objects"))
    question = asked(question)
    for name, value in {"by": by, "min_images": question["min_images"], "metrics": metrics}.items():
        if value is not None and table != "metrics":
            raise InputError(
                f"{name} shapes the metrics, not the {table}", f"leave out one of {name} and table"
            )
    if question["min_score"] is not None and table == "thresholds":
        raise InputError("AP at a threshold has no confidence cut-off", "leave out `min_score=`")
    given = [one for one in (a, b, *more) if one is not None]
    runs, left_out = comparable(named_runs(given), shared_images, truth, {})
    log(left_out)
    comparison = comparison_of(runs, without_intervals(question) if table == "objects" else question)
    if table != "objects" and by is None:
        log(sentence for changes, sentence in comparison.leads() if changes)
    log(comparison.notes())
    if table == "metrics":
        found = comparison.metrics(by, metrics)
        log(notes_about(by, found.notes))
        return comparison.ranked(found.table)
    rows = comparison.thresholds if table == "thresholds" else comparison.objects()
    if rows is None:
        name = next(iter(runs.values())).protocol.name
        raise InputError(f"these {name} runs have no {table} to compare", "leave out `table=`")
    return rows
