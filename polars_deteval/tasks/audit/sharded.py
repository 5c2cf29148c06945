"""Validates detections that are too many for the memory. The audit itself needs only the truth."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_deteval.analysis.audit.rules import audit_rules
from polars_deteval.engines.shards.budget import Budget
from polars_deteval.engines.shards.run import run_in_shards
from polars_deteval.errors import InputError
from polars_deteval.formats import ReadOptions, Source
from polars_deteval.protocols import Protocol
from polars_deteval.tasks.audit.api import audit
from polars_deteval.tasks.audit.requirements import requirements_of
from polars_deteval.validation.running.suites import SEVERITIES, SuitePath


def audit_in_shards(
    truth: Source,
    detections: Source | None,
    protocol: Protocol,
    reading: ReadOptions,
    budget: Budget,
    *,
    allow: Sequence[str],
    suites: Sequence[SuitePath],
    **auditing: Any,
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The findings, and how many rows of each table were checked. `auditing` has the options of `audit`."""
    requirements = requirements_of(auditing["require"])
    if any(requirement.table == "detections" for requirement in requirements):
        raise InputError("a requirement on the detections needs them all in memory", "raise `memory_limit=`")
    of_audit = [*audit_rules(), *(requirement.rule for requirement in requirements)]
    in_shards = [rule for rule in allow if rule not in of_audit]
    findings, rows, _ = run_in_shards(
        truth, detections, protocol, reading, budget, match=False, allow=in_shards, suites=suites
    )
    in_audit = [rule for rule in allow if rule in of_audit]
    audited = audit(truth, None, protocol, reading, allow=in_audit, **auditing).findings
    findings = pl.concat([findings, audited.filter(pl.col("rule").is_in(of_audit))])
    findings = findings.unique(["rule", "table_name", "message"], maintain_order=True)
    return findings.sort(pl.col("severity").cast(pl.Enum(SEVERITIES)), maintain_order=True), rows
