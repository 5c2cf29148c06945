"""`evaluate_runs`: many models' detections against one truth."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

from polars_deteval.engines import ENGINES
from polars_deteval.errors import require_choice
from polars_deteval.formats import Source
from polars_deteval.protocols import Protocol, resolve
from polars_deteval.run import Run
from polars_deteval.support.forks import require_working_polars
from polars_deteval.support.options import takes
from polars_deteval.support.threads import in_threads
from polars_deteval.tasks.detection.api import budget_of, checked_run, scored_run
from polars_deteval.tasks.detection.coverage import refuse_parts_of_one_run
from polars_deteval.tasks.many.evaluating import RunBy, columns_of, each_run, named_sources
from polars_deteval.tasks.many.runs import Runs
from polars_deteval.tasks.result import log_findings
from polars_deteval.validation.api import Options, split_options
from polars_deteval.validation.running.suites import suite_paths
from polars_deteval.views.leaderboard import findings_once


@takes(Options)
def evaluate_runs(
    truth: Source,
    detections: Source | Mapping[str, Source] | Sequence[str | os.PathLike[str]],
    *,
    run_by: RunBy = None,
    protocol: str | Protocol | None = None,
    engine: str = "polars",
    memory_limit: str | int | None = None,
    allow: Iterable[str] = (),
    suites: Iterable[str | os.PathLike[str]] = (),
    **options: Unpack[Options],
) -> Runs:
    """Evaluate many models on one truth, which is read once. Each run is validated and matched by itself.

    detections: One table of all the runs, a mapping from names to detections, or a list of paths.
    run_by: The column, or columns, whose values name the runs of a table. They become the runs' tags too.
    protocol, engine, memory_limit, allow, suites: As in `evaluate`. The limit is for all the runs together.
    {options}

    >>> runs = de.evaluate_runs("examples/truth.json", "examples/models.parquet", run_by="model")
    >>> {name: round(ev.metrics["AP"], 2) for name, ev in runs.items()}
    {'tight': 0.41, 'loose': 0.28, 'tuned': 0.54}
    """
    require_working_polars()
    require_choice("engine", engine, ENGINES)
    reading, varying = split_options(options)
    asked, columns = resolve(protocol, **varying), columns_of(run_by)
    allowed, paths = [allow] if isinstance(allow, str) else list(allow), suite_paths(suites)
    sources = named_sources(detections, columns)
    budget = budget_of(truth, list(sources.values()), engine, memory_limit)

    def check(shared_truth: Source, own: Source) -> Run:
        return checked_run(shared_truth, own, None, asked, reading, budget, engine, allowed, paths)

    # Most of a run's steps use one core, and each run takes memory.
    at_once = 2 if budget is None and memory_limit is None else 1
    checked = each_run(check, truth, sources, columns, at_once)
    if "uncovered_images" not in allowed:
        refuse_parts_of_one_run(checked)
    runs = Runs(dict(zip(checked, in_threads(scored_run, checked.values(), most=at_once), strict=True)))
    log_findings(findings_once(runs.findings.collect()))
    return runs
