"""Evaluates many runs of any task, given how to evaluate one."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import polars as pl

from polars_deteval.errors import InputError, ValidationError
from polars_deteval.formats.shared import Shared
from polars_deteval.run import Run, require_name, stacked
from polars_deteval.support.threads import in_threads
from polars_deteval.tables import Tables
from polars_deteval.tasks.many.truth import on_one_truth

RunBy = str | Sequence[str] | None
Outcome = Run | InputError | ValidationError


def columns_of(run_by: RunBy) -> tuple[str, ...]:
    """A text may list several, with commas."""
    names = run_by.split(",") if isinstance(run_by, str) else () if run_by is None else run_by
    if not isinstance(names, Sequence) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"run_by is {run_by!r}", "give the name of a column, as in `run_by='model'`")
    return tuple(dict.fromkeys(name.strip() for name in names))


def names_of_paths(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The shortest names that differ: each file's or table's own, or else its folder's, or else its path."""
    files = [Path(path).absolute() for path in paths]
    own = [file.name.partition("::")[2] or (file.name if file.is_dir() else file.stem) for file in files]
    folders = ([file.parents[up].name for file in files] for up in range(min(len(f.parents) for f in files)))
    for names in (own, *folders, list(map(str, paths))):
        if len(set(names)) == len(paths) and len(set(files)) == len(paths):
            return names
    raise InputError("one of the runs' files is given twice", "give each once")


def named_sources(given: Any, run_by: Sequence[str]) -> dict[str, Any]:
    """Each source by its name. A single table has none, since `run_by` names its runs."""
    is_table = isinstance(given, Mapping) and run_by and given.keys() & {*run_by, "annotations"}
    if isinstance(given, Mapping) and given and not is_table:
        sources = {str(name): source for name, source in given.items() if name is not None}
        if len(sources) < len(given):
            raise InputError(f"the runs' names are {list(given)}", "give each a name of its own")
        for name in sources:
            require_name(name)
        return sources
    if isinstance(given, list | tuple) and given and all(isinstance(one, str | os.PathLike) for one in given):
        return (
            {"": given[0]}
            if run_by and len(given) == 1
            else dict(zip(names_of_paths(given), given, strict=True))
        )
    if not run_by:
        raise InputError(
            "nothing tells the runs apart",
            "name a column with `run_by=`, or give a list of paths, or a mapping from names to detections",
        )
    return {"": given}


def _outcomes(
    attempt: Callable[[Any], Outcome], sources: Mapping[str, Any], run_by: tuple[str, ...], at_once: int
) -> Iterator[tuple[str, Any, Outcome]]:
    """Each run's given name, source and outcome. The first run of a table shows how many more it has."""
    for name, source in sources.items():
        first = Shared(source, run_by) if run_by else source
        yield name, first, attempt(first)
        if run_by:
            others = [replace(first, place=place) for place in range(1, len(first.runs))]
            yield from zip(repeat(name), others, in_threads(attempt, others, most=at_once))


def _described(name: str, source: Any) -> tuple[str, dict[str, str]]:
    """A run's name, and its values of `run_by` as tags."""
    if not (isinstance(source, Shared) and source.runs):
        return name, {}
    values = source.runs[source.place]
    return "/".join(filter(None, [name, *values])), dict(zip(source.run_by, values, strict=True))


def each_run(
    evaluate: Callable[[Any, Any], Run],
    truth: Any,
    sources: Mapping[str, Any],
    run_by: tuple[str, ...],
    at_once: int = 1,
) -> dict[str, Run]:
    """The runs by name, on one truth. If any fails validation, the error has the findings of them all."""
    truth = truth if isinstance(truth, Tables) else Shared(truth)

    def attempt(source: Any) -> Outcome:
        try:
            return evaluate(truth, source)
        except (InputError, ValidationError) as error:
            return error

    runs: dict[str, Run] = {}
    findings: dict[str, pl.DataFrame] = {}
    failure = None
    for given, source, run in _outcomes(attempt, sources, run_by, at_once):
        name, tags = _described(given, source)
        if isinstance(run, ValidationError):
            failure, findings[name] = run, run.findings
            continue
        if isinstance(run, InputError):
            if name and (findings or run._role == "detections"):  # Else it may be the truth's.
                raise InputError(f"{name}: {run.cause}", run.remedy) from None
            raise run
        if name in findings:
            raise InputError(f"two runs would be called {name!r}", "rename one")
        time = next(iter(runs.values()), run).time
        runs[name], findings[name] = replace(run, tags=tags, time=time), run.frame("findings")
    if failure is not None:
        raise ValidationError(stacked(findings), failure.protocol)
    return on_one_truth(runs)
