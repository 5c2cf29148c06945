"""Makes an evaluation, from inputs or from a saved file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Unpack

from polars_deteval.core.settings import apply_protocol
from polars_deteval.engines import ENGINES
from polars_deteval.errors import InputError, require_choice
from polars_deteval.evaluation.base import log_findings
from polars_deteval.evaluation.detection import Evaluation
from polars_deteval.protocols import Protocol, resolve
from polars_deteval.readers import Source, read
from polars_deteval.validation import admit
from polars_deteval.validation.api import Options, split_options


def evaluate(
    truth: Source,
    detections: Source | None = None,
    *,
    protocol: str | Protocol = "coco",
    engine: str = "polars",
    allow: Iterable[str] = (),
    suites: Iterable[str | os.PathLike[str]] = (),
    **options: Unpack[Options],
) -> Evaluation:
    """Read the inputs, run the expectations on them, match, and score.

    `truth` and `detections` are paths, or Polars, Arrow, pandas or DuckDB tables. `options` are those of `read`
    (`images`, `metadata`, `box_format`, ...) and of `Protocol.named` (`iou_thresholds`, `max_detections`, ...).
    A critical finding raises `ValidationError`, unless `allow` names its rule. `suites` adds a team's own.

    >>> import polars as pl
    >>> truth = pl.DataFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 10, "h": 10})
    >>> evaluate(truth, truth.with_columns(x=2, score=0.9)).metrics["AP"]
    0.4
    """
    require_choice("engine", engine, ENGINES)
    reading, varying = split_options(options)
    protocol = resolve(protocol, **varying)
    tables = read(truth, detections, protocol=protocol, **reading)
    if not tables._provenance.has_detections:
        raise InputError("no detections were given; pass them as the second argument")
    tables, findings = admit(tables, protocol, allow=allow, suites=suites)
    log_findings(findings)
    held = apply_protocol(tables, protocol)
    frames = {
        "images": held.images,
        "categories": held.categories,
        "annotations": held.annotations,
        "detections": held.detections,
        "findings": findings,
    }
    lazy = {name: frame.lazy() for name, frame in frames.items()}
    evaluation = Evaluation(protocol, tables._provenance.inputs, lazy, engine)
    evaluation._table("summary")
    return evaluation


def load(path: str | os.PathLike[str]) -> Any:
    """The `Evaluation` or `SegmentationEvaluation` that was saved at `path`. Nothing is matched again."""
    from polars_deteval import store

    run = store.load(path)
    if run.task == "segmentation":
        from polars_deteval.evaluation.segmentation import SegmentationEvaluation
        from polars_deteval.segmentation import SegmentationProtocol

        return SegmentationEvaluation(SegmentationProtocol(**run.protocol), run.inputs, run.tables)
    return Evaluation(Protocol(**run.protocol), run.inputs, run.tables)
