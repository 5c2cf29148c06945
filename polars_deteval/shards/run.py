"""Decides whether a run needs shards, and takes it through its steps."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any, cast

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.protocols import Protocol
from polars_deteval.readers import ReadOptions
from polars_deteval.readers.base import as_path
from polars_deteval.shards.admission import admit
from polars_deteval.shards.budget import Budget, parse_limit
from polars_deteval.shards.checks import Checks
from polars_deteval.shards.disk import DiskExchange
from polars_deteval.shards.exchange import Exchange
from polars_deteval.shards.joining import DigestAssembly, join
from polars_deteval.shards.matcher import ShardedMatcher
from polars_deteval.shards.source import batches_of, row_bytes, scan, size_of
from polars_deteval.validation.suites import SuitePath

_TASK_LIMIT = "1GB"
"""The memory of one Spark task, where no limit is given."""


def budget_for(truth: object, detections: object, engine: str, limit: str | int | None) -> Budget | None:
    """The budget of a run that needs shards; None for one that is done in memory."""
    if engine == "spark":
        return Budget(parse_limit(limit or _TASK_LIMIT), 0)
    if limit is None:
        return None
    budget = Budget(parse_limit(limit), size_of(truth, "truth"))
    size = 0 if detections is None else size_of(detections, "detections")
    if budget.holds(size):
        return None
    budget.require_readable(
        budget.truth, as_path(truth) or "the truth", "the truth stays in memory, so raise it"
    )
    if scan(detections, "detections") is None:
        remedy = "only Parquet is read in parts, so save it as that"
        budget.require_readable(size, as_path(detections) or "the detections", remedy)
    if engine != "polars":
        raise InputError(f"the {engine} engine would need more than the memory limit; use the polars engine")
    return budget


def run_in_shards(
    truth: Any,
    detections: Any,
    protocol: Protocol,
    options: ReadOptions,
    budget: Budget,
    engine: str,
    *,
    allow: Iterable[str],
    suites: Iterable[SuitePath],
) -> tuple[ShardedMatcher, pl.DataFrame]:
    """The matching and the findings. A critical finding raises `ValidationError`."""
    if detections is None:
        raise InputError("a run in shards needs the detections apart; pass them as the second argument")
    if not protocol.iou_thresholds:
        raise InputError(
            f"{protocol.name} is evaluated in memory; use the polars engine, with no memory limit"
        )
    checks, spark = Checks.asked(allow, suites), None
    if engine == "spark":
        if find_spec("pyspark") is None:
            raise InputError("the spark engine needs PySpark; install polars-deteval[spark]")
        from polars_deteval.shards.spark import SparkExchange

        spark = SparkExchange(truth, detections)
        truth, options = (
            spark.local(truth),
            cast(ReadOptions, {k: spark.local(v) for k, v in options.items()}),
        )
    exchange: Exchange = spark or DiskExchange()

    assembly = DigestAssembly(protocol, options)
    truth_side = assembly.side("truth", truth)
    reading, name = assembly.reading("detections", detections), options.get("detections_format")
    reading.box_format = options.get("box_format")
    lazy = scan(detections, "detections")
    rows = budget.shard_rows(row_bytes(pl.DataFrame() if lazy is None or spark else lazy.head(100).collect()))
    batches = (spark and spark.batches(detections, reading, name, rows)) or batches_of(
        detections, reading, name, exchange, rows
    )
    tables, joined = join(assembly, truth_side, batches, reading, exchange)
    del truth_side, assembly
    return admit(tables, joined, batches.piles, protocol, checks, exchange, rows)
