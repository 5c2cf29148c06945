"""Writes a protocol's class and ignore settings into the tables, so that later steps need not know them."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from polars_deteval.protocols import ANY_CLASS, Protocol, size_ranges
from polars_deteval.tables import Tables


def is_region(protocol: Protocol) -> pl.Expr:
    """Whether a row has an ignore label, which makes it a crowd for every class."""
    return pl.col("label").is_in(list(protocol.ignore_labels))


def is_counted(protocol: Protocol, size: str = "all") -> pl.Expr:
    """Whether an annotation belongs in the recall denominator."""
    ordinary = ~pl.col("iscrowd") & ~pl.col("ignore")
    if protocol.name != "coco":
        return ordinary
    return ordinary & pl.col("area").is_between(*size_ranges(protocol)[size])


def annotations_under(annotations: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """Annotations as the protocol sees them. A column that it overwrites is kept as `source_<name>`."""
    if protocol.ignore_labels:
        annotations = annotations.with_columns(iscrowd=pl.col("iscrowd") | is_region(protocol))
    if protocol.count_ignored:
        annotations = annotations.with_columns(source_ignore="ignore", ignore=False)
    if protocol.class_agnostic:
        label = pl.when(is_region(protocol)).then("label").otherwise(pl.lit(ANY_CLASS))
        annotations = annotations.with_columns(source_label="label", label=label)
    return annotations


def detections_under(detections: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """Detections as the protocol sees them."""
    if protocol.class_agnostic:
        return detections.with_columns(source_label="label", label=pl.lit(ANY_CLASS))
    return detections


def apply_protocol(tables: Tables, protocol: Protocol) -> Tables:
    """The tables that an evaluation holds."""
    classes = tables.categories.filter(~is_region(protocol))
    return replace(
        tables,
        categories=pl.DataFrame({"label": [ANY_CLASS]}) if protocol.class_agnostic else classes,
        annotations=annotations_under(tables.annotations.lazy(), protocol).collect(),
        detections=detections_under(tables.detections.lazy(), protocol).collect(),
    )
