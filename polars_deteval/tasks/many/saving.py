"""Saves or appends runs. Appenders take turns, and each replaces the file whole, so a kill loses nothing."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from polars_deteval import store
from polars_deteval.errors import InputError
from polars_deteval.run import Run, as_tags
from polars_deteval.tasks.many.truth import (
    on_one_truth,
    on_truth,
    require_detected,
    shared_truth,
    with_shared_names,
)
from polars_deteval.tasks.registry import run_in


def _named(runs: Sequence[Run], taken: Collection[str]) -> dict[str, Run]:
    """Each by its name. One without is called after its detections' file, or else by a free number."""
    named: dict[str, Run] = {}
    for run in runs:
        files = [one for one in run.inputs if one.role in ("detections", "predictions") and one.paths()[:1]]
        numbers = (f"run {number}" for number in count(len(taken) + len(named) + 1))
        choices = chain((Path(one.name).stem for one in files if Path(one.name).exists()), numbers)
        named[run.name or next(name for name in choices if name and name not in {*taken, *named})] = run
    return named


def _append(runs: Sequence[Run], path: str | os.PathLike[str], target: Path, force: bool) -> None:
    if not (target.exists() and target.stat().st_size):
        return store.save(on_one_truth(_named(runs, ())), path, force=True)
    file = store.SavedFile(path)
    # The file of a single run becomes one of many.
    earlier = {} if file.listed else _named([run_in(file)], [run.name for run in runs if run.name])
    names = list(file.listed or earlier)
    new = _named(runs, names)
    repeated = [name for name in new if name in names]
    if repeated and not force:
        raise InputError(
            f"{path} already has a run named {repeated[0]!r}",
            "give this one another `name=`, or pass `force=True` to replace it",
        )
    if file.listed and not repeated:
        first = run_in(file, names[0])
        both = with_shared_names({names[0]: first, **new})
        truth, new = shared_truth(both), {name: both[name] for name in new}
        if on_truth(first, truth) is first:  # The usual case, in which no earlier run has to be read.

            def every_run() -> Iterator[Run]:
                return chain(runs, (run_in(file, name) for name in names))

            require_detected(new, next(iter(truth.values())), every_run)
            return store.add({name: on_truth(run, truth) for name, run in new.items()}, file, target)
    earlier |= {name: run_in(file, name) for name in file.listed}
    return store.rewrite(on_one_truth(earlier | new), path, target)


def save_runs(
    saved: Run | Mapping[str, Run],
    path: str | os.PathLike[str],
    append: bool,
    tags: Mapping[str, object] | None,
    force: bool,
) -> None:
    """Save with further tags, or add to the runs at `path`. With `force`, one replaces a run of its name."""
    runs = [replace(run, tags={**run.tags, **as_tags(tags)}) for run in store.runs_of(saved)]
    if not append:
        store.save(
            runs[0] if isinstance(saved, Run) else dict(zip(saved, runs, strict=True)), path, force=force
        )
        return
    from filelock import FileLock

    if not runs[0].task.has_metrics:
        raise InputError("an audit has no metrics to keep a history of", "leave out `append=True`")
    target = store.target_for(runs, path, store.HISTORY, force=force)
    with FileLock(lock := target.with_name(f".{target.name}.lock")):
        try:
            _append(runs, path, target, force)
        finally:
            # A writer that waited on the removed file notices, and tries again. Windows won't remove it.
            with suppress(OSError):
                lock.unlink()
