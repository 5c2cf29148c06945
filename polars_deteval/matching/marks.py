"""Which rows count under a protocol. Its settings are written into the tables, for later steps to read."""

from dataclasses import replace
from math import inf

import polars as pl

from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import ANY_CLASS, Protocol, rules_of, size_ranges
from polars_deteval.tables import Tables


def is_region(protocol: Protocol) -> pl.Expr:
    """Whether a row has an ignore label, which makes it a crowd for every class."""
    return pl.col("label").is_in(list(protocol.ignore_labels))


def _is_sized(protocol: Protocol, size: str) -> bool:
    return size_ranges(protocol)[size] != (-inf, inf)


def is_counted(protocol: Protocol, size: str = "all") -> pl.Expr:
    """Whether an annotation belongs in the recall denominator. One of unknown area is only in `all`."""
    ordinary = ~pl.col("iscrowd") & ~pl.col("ignore")
    if not _is_sized(protocol, size):
        return ordinary
    return ordinary & pl.col("area").is_between(*size_ranges(protocol)[size]).fill_null(size == "all")


def in_size(protocol: Protocol, size: str) -> pl.Expr:
    """Whether a detection is in a size range. One of unknown area is in them all."""
    area = geometry_of(protocol).detection_area(protocol)
    return area.is_between(*size_ranges(protocol)[size]).fill_null(True)


def is_left_out(protocol: Protocol) -> pl.Expr:
    """Whether `Rules.mark` took a detection out of the evaluation."""
    return pl.col("left_out") if rules_of(protocol).mark else pl.lit(False)


def is_forgiven(protocol: Protocol) -> pl.Expr:
    """Whether `Rules.mark` lets a detection go unmatched without being a false positive."""
    return pl.col("forgiven") if rules_of(protocol).mark else pl.lit(False)


def annotations_under(annotations: pl.LazyFrame, protocol: Protocol) -> pl.LazyFrame:
    """Annotations as the protocol sees them. A column that it overwrites is kept as `source_<name>`."""
    if len(size_ranges(protocol)) > 1 and "area" not in annotations.collect_schema():
        annotations = annotations.with_columns(area=pl.lit(None, pl.Float64))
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
    if mark := rules_of(protocol).mark:
        tables = mark(
            replace(tables, detections=tables.detections.with_columns(left_out=False, forgiven=False))
        )
    classes = tables.categories.filter(~is_region(protocol))
    return replace(
        tables,
        categories=pl.DataFrame({"label": [ANY_CLASS]}) if protocol.class_agnostic else classes,
        annotations=annotations_under(tables.annotations.lazy(), protocol).collect(),
        detections=detections_under(tables.detections.lazy(), protocol).collect(),
    )
