"""`evaluate`: from inputs to an evaluation."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, cast

import polars as pl

from polars_deteval.engines import ENGINES
from polars_deteval.errors import InputError, ValidationError, require_choice
from polars_deteval.formats import ReadOptions, Source, read
from polars_deteval.formats.parsing.tabular import read_table
from polars_deteval.formats.reading import Reading
from polars_deteval.formats.shared import Shared
from polars_deteval.geometry import geometry_of
from polars_deteval.matching.marks import apply_protocol
from polars_deteval.matching.pairs import checked_pairs
from polars_deteval.protocols import Protocol, protocol_of, resolve
from polars_deteval.run import Run, require_name
from polars_deteval.support.forks import require_working_polars
from polars_deteval.support.options import takes
from polars_deteval.tables import NOTES, Tables
from polars_deteval.tasks.detection.coverage import with_covered_scores
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.task import Detection, matcher_of
from polars_deteval.tasks.result import log_findings
from polars_deteval.validation.api import Options, split_options
from polars_deteval.validation.detection import TABLES, validated
from polars_deteval.validation.running.runner import Judged
from polars_deteval.validation.running.suites import suite_inputs, suite_paths
from polars_deteval.validation.slices import check_slices

if TYPE_CHECKING:
    from polars_deteval.engines.shards.budget import Budget


@takes(Options)
def evaluate(
    truth: Source,
    detections: Source | None = None,
    *,
    pairs: Source | None = None,
    name: str | None = None,
    protocol: str | Protocol | None = None,
    engine: str = "polars",
    memory_limit: str | int | None = None,
    allow: Iterable[str] = (),
    suites: Iterable[str | os.PathLike[str]] = (),
    **options: Unpack[Options],
) -> Evaluation:
    """Read the inputs, run the expectations on them, match, and score.

    truth, detections: Paths, or Polars, Arrow, pandas or DuckDB tables.
    pairs: A table of your own overlaps: `detection_id`, `annotation_id` and `iou`. The other two tables then
        need ids, labels and scores, and no shape.
    name: What `compare` calls the run.
    protocol: The rules to score by. Default: those of the benchmark whose truth this is, or else `coco`.
    engine: `polars`, `duckdb` or `spark`.
    memory_limit: Such as `4GB`. Detections too many for it are evaluated in shards on disk.
    allow: Critical rules to make warnings. Any other critical finding raises `ValidationError`.
    suites: Great Expectations suites of your own, as paths.
    {options}

    >>> truth = pl.DataFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 10, "h": 10})
    >>> evaluate(truth, truth.with_columns(x=2, score=0.9)).metrics["AP"]
    0.4
    """
    require_working_polars()
    if name is not None:
        require_name(name)
    suites = suite_paths(suites)
    require_choice("engine", engine, ENGINES)
    reading, varying = split_options(options)
    if pairs is not None:
        varying["geometry"] = varying.get("geometry") or "pairs"
    protocol = resolve(protocol, **varying)
    if geometry_of(protocol).columns and pairs is not None:
        raise InputError("pairs take the place of a geometry", "leave out one of pairs and geometry")
    budget = budget_of(truth, [detections], engine, memory_limit)
    run = checked_run(truth, detections, pairs, protocol, reading, budget, engine, allow, suites)
    run = scored_run(replace(run, name=name))
    log_findings(run.frame("findings"))
    return Evaluation(run)


def budget_of(
    truth: object, sources: Sequence[object], engine: str, limit: str | int | None
) -> "Budget | None":
    """None unless these sources of detections need shards."""
    if engine != "spark" and limit is None:
        return None
    from polars_deteval.engines.shards.run import budget_for

    return budget_for(truth, sources, engine, limit)


def checked_run(
    truth: Source,
    detections: Source | None,
    pairs: Source | None,
    protocol: Protocol,
    reading: ReadOptions,
    budget: "Budget | None",
    engine: str,
    allow: Iterable[str],
    suites: Iterable[str | os.PathLike[str]],
) -> Run:
    """Read and validate."""
    if budget is not None:
        from polars_deteval.engines.shards.run import run_in_shards
        from polars_deteval.tasks.detection.sharded import ShardedDetection

        findings, _, shards = run_in_shards(
            truth, detections, protocol, reading, budget, engine=engine, allow=allow, suites=suites
        )
        if shards is None:
            raise ValidationError(findings)
        task = ShardedDetection(engine, shards=shards, memory_limit=budget.for_duckdb)
        tables = {table: rows for table, rows in _lazy(shards.tables).items() if table != "detections"}
        inputs = shards.tables._provenance.inputs + suite_inputs(suites)
        tables["findings"] = findings.lazy()
        return Run(task, protocol_of(shards.tables), inputs, tables)

    given = read(truth, detections, protocol=protocol, **reading)
    if not given._provenance.has_detections:
        raise InputError("no detections were given", "pass them as the second argument")
    protocol = protocol_of(given)
    check_slices(given, protocol)
    if pairs is not None:
        given = _with_pairs(
            given, pairs, lambda: read(truth, detections, protocol=protocol, **reading | {"images": None})
        )
    earlier = truth.cache.get("judged", Judged) if isinstance(truth, Shared) else None
    scorable, findings = validated(given, protocol, allow=allow, suites=suites, earlier=earlier)
    tables = _lazy(apply_protocol(scorable, protocol))
    if (overlaps := given._provenance.pairs) is not None:
        for table, key in (("detections", "detection_id"), ("annotations", "annotation_id")):
            overlaps = overlaps.join(tables[table].collect(), on=key, how="semi", maintain_order="left")
        tables["pairs"] = overlaps.lazy()
    inputs = given._provenance.inputs + suite_inputs(suites)
    return Run(Detection(engine), protocol, inputs, {**tables, "findings": findings.lazy()})


def scored_run(run: Run) -> Run:
    """Pair, match and summarize. The findings are completed last, since some of them quote a score."""
    if run.task.memory_limit is None:  # Shards were matched as they were validated.
        matcher = matcher_of(run)
        matcher.pair()
        matcher.match()
    run.summary()
    findings = with_covered_scores(run.frame("findings"), run)
    return replace(run, given={**run.given, "findings": findings.lazy()})


def _lazy(tables: Tables) -> dict[str, pl.LazyFrame]:
    return {name: getattr(tables, name).lazy() for name in TABLES}


def _with_pairs(given: Tables, pairs: Source, every_image: Callable[[], Tables]) -> Tables:
    """The tables with the caller's overlaps, which may name rows on the images that were left out."""
    source, provenance = Reading.of("pairs", pairs), given._provenance
    named = every_image() if "outside_image_list" in provenance.notes["rule"] else given
    overlaps = checked_pairs(read_table(pairs, source), named)
    return replace(
        given, _provenance=replace(provenance, pairs=overlaps, inputs=(*provenance.inputs, source.input))
    )


def evaluate_fixed_format(
    truth: Source,
    detections: Source | None,
    notes: pl.DataFrame | None = None,
    scored_anyway: tuple[str, ...] = (),
    *,
    protocol: str | Protocol | None = "coco",
    **options: Any,
) -> Evaluation:
    """`evaluate` for a caller whose format is fixed, so that findings from evidence only warn.

    So do those of the rules that are `scored_anyway`.
    """
    reading, varying = split_options(
        cast(Options, {k: options.pop(k) for k in Options.__annotations__ if k in options})
    )
    protocol = resolve(protocol, **varying)
    tables = read(truth, detections, protocol=protocol, **reading)
    all_notes = pl.concat([tables._provenance.notes, NOTES.to_frame() if notes is None else notes])
    scored_anyway = tables._provenance.scored_anyway + scored_anyway
    provenance = replace(tables._provenance, notes=all_notes, fixed_format=True, scored_anyway=scored_anyway)
    return evaluate(replace(tables, _provenance=provenance), protocol=protocol, **options)
