"""Gives runs the very same tables of truth, so that a file can store those once.

Runs of one truth may still differ there. A truth that lists no images or classes gains those of each model's
detections, and one run may have been given more metadata.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import NoReturn

import polars as pl

from polars_deteval.analysis.comparison.truth import require_same_truth
from polars_deteval.errors import InputError
from polars_deteval.run import Run
from polars_deteval.support.cache import Cache

_REMEDY = "evaluate all on the same truth, or keep them in separate files"


def _excluded(run: Run) -> list[int]:
    return run.frame("categories").filter("excluded")["category_id"].to_list()


def require_same_protocol(runs: Mapping[str, Run]) -> None:
    (a, first), *others = runs.items()
    for b, second in others:
        own, other = asdict(first.protocol), asdict(second.protocol)
        differing = ["name"] if own["name"] != other["name"] else [k for k in own if own[k] != other[k]]
        if "exclude" in differing and _excluded(first) == _excluded(second):
            differing.remove("exclude")  # the same classes, by name in one and by value in the other
        if differing:
            named = ", ".join(f"{key} is {own[key]!r} in {a} and {other[key]!r} in {b}" for key in differing)
            raise InputError(f"the runs' protocols differ: {named}", "evaluate all under the same protocol")


def _merged(a: pl.DataFrame, b: pl.DataFrame, key: str) -> pl.DataFrame | None:
    """The rows and columns of both, by `key`. None where they contradict each other."""
    shared = [name for name in a.columns if name in b.columns]
    if any(a[name].dtype != b[name].dtype and a[name].count() and b[name].count() for name in shared):
        return None
    keys = pl.concat([a[key], b[key]]).unique(maintain_order=True).to_frame()
    a, b = (keys.join(rows, on=key, how="left", maintain_order="left") for rows in (a, b))
    merged = {column.name: column for column in a}
    for column in b:
        if column.name not in merged or not merged[column.name].count():
            merged[column.name] = column
        elif column.count():
            if (a[column.name] != column).any():
                return None
            merged[column.name] = a[column.name].zip_with(a[column.name].is_not_null(), column)
    return pl.DataFrame(merged)


def _with_further_columns(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame | None:
    """The objects of `a`, with the metadata of both. None unless `b` has the same, in any order."""
    shared = [name for name in a.columns if name in b.columns and name != "annotation_id"]
    if a.height == b.height and not a[shared].equals(b[shared]):
        own, other = (rows.select(pl.arg_sort_by(shared, maintain_order=True)).to_series() for rows in (a, b))
        b = b[other.gather(own.arg_sort())]
    return a.hstack(b.drop(a.columns, strict=False)) if a[shared].equals(b[shared]) else None


def _can_renumber(run: Run, known: pl.DataFrame, own: pl.DataFrame) -> bool:
    """Whether the run can take other ids for its objects. Shards and given pairs hold on to theirs."""
    if run.task.memory_limit is None and "pairs" not in run.task.sources(run.protocol):
        return True
    return known.equals(own.select(known.columns)) if set(known.columns) <= set(own.columns) else False


def _refuse(two: Mapping[str, Run], table: str) -> NoReturn:
    """With an example, where the difference is more than one of metadata."""
    try:
        require_same_truth({name: run.metric for name, run in two.items()})
    except InputError as error:
        raise InputError(error.cause, _REMEDY) from None
    raise InputError(f"the {table} of {' and '.join(two)} differ in their ids or metadata", _REMEDY)


def with_shared_names(runs: Mapping[str, Run]) -> dict[str, Run]:
    """A class that goes by its id in one run takes its name from another.

    A training loop may learn a class's name only from the first epoch that predicts it.
    """
    classes = [run.frame("categories") for run in runs.values()]
    can_rename = all(
        "detections" in run.table_names and run.task.memory_limit is None for run in runs.values()
    )
    if not can_rename or not all("category_id" in rows.columns for rows in classes):
        return dict(runs)
    digits = pl.col("category_id").cast(pl.String)
    named = pl.concat(rows.select("label", digits=digits) for rows in classes).unique()
    named = named.filter(pl.col("label") != pl.col("digits")).filter(pl.col("digits").is_unique())
    renamed = dict(runs)
    for (name, run), own in zip(runs.items(), classes, strict=True):
        unnamed = own.filter(pl.col("label") == digits)["label"]
        if (new := named.filter(pl.col("digits").is_in(unnamed.implode()))).height:
            label = pl.col("^label$").replace(new["digits"], new["label"])
            given = {table: run.table(table).with_columns(label) for table in run.task.sources(run.protocol)}
            renamed[name] = replace(run, given=given, cache=Cache())
    return renamed


def shared_truth(runs: Mapping[str, Run]) -> dict[str, pl.DataFrame]:
    """The tables of truth that serve all the runs. Runs of different truths or protocols are refused."""
    require_same_protocol(runs)
    (first_name, first), *others = runs.items()
    truth = {table: first.frame(table) for table in first.task.truth_tables(first)}
    keys = {first.metric.unit.table: first.metric.unit.key, "images": "image_id", "categories": "label"}
    for name, run in others:
        if truth.keys() <= keys.keys():  # The rest of this task's truth is inside its results.
            require_same_truth({first_name: first.metric, name: run.metric})
        for table, known in truth.items():
            own = run.frame(table)
            if own.equals(known):
                continue
            merged = _merged(known, own, keys[table]) if table in keys else _with_further_columns(known, own)
            if merged is None or (table not in keys and not _can_renumber(run, known, own)):
                _refuse({first_name: first, name: run}, table)
            truth[table] = first.task.in_order(merged) if table == "images" else merged
    return truth


def require_detected(
    runs: Mapping[str, Run], units: pl.DataFrame, every_run: Callable[[], Iterable[Run]]
) -> None:
    """Refuse images that a run lacks, unless they are there only for some model's detections."""
    table, key = next(iter(runs.values())).metric.unit
    for name, run in runs.items():
        lacking = units.select(key).join(run.frame(table), on=key, how="anti")
        for other in every_run() if lacking.height else ():
            if "detections" in other.table_names:
                seen = other.table("detections").select(key).unique().collect()
                lacking = lacking.join(seen, on=key, how="anti")
            if lacking.is_empty():
                break
        if lacking.height:
            raise InputError(
                f"{name!r} lacks {lacking.height:,} of the other runs' {table}, such as {lacking[key][0]!r}",
                _REMEDY,
            )


def on_truth(run: Run, truth: Mapping[str, pl.DataFrame]) -> Run:
    """The run with these tables in place of its own; itself, if they are the same."""
    if all(run.frame(table).equals(rows) for table, rows in truth.items()):
        return run
    given = {**run.given, **{table: rows.lazy() for table, rows in truth.items()}}
    stale = ["summary"]  # It counts the images, and has a row for each class.
    if "annotations" in truth and not run.frame("annotations").equals(truth["annotations"]):
        stale = list(run.task.derived(run.protocol))
    return replace(
        run, given={table: rows for table, rows in given.items() if table not in stale}, cache=Cache()
    )


def on_one_truth(runs: Mapping[str, Run]) -> dict[str, Run]:
    runs = with_shared_names(runs)
    truth = shared_truth(runs)
    require_detected(runs, next(iter(truth.values())), runs.values)
    return {name: replace(on_truth(run, truth), name=name) for name, run in runs.items()}
