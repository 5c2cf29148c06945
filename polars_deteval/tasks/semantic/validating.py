"""Turns scanned label maps into a run's tables, under the expectations."""

from collections.abc import Iterable

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.messages import some
from polars_deteval.tasks.label_maps.scan import Scan
from polars_deteval.tasks.label_maps.validating import scorable_frames, with_distinct_labels
from polars_deteval.tasks.semantic.gray_levels import gray_level_fault
from polars_deteval.tasks.semantic.protocol import SegmentationProtocol
from polars_deteval.validation.diagnosis.classes.label_maps import (
    are_surely_blended,
    renumbered_maps,
    stray_values,
)
from polars_deteval.validation.running.suites import SuitePath, shipped_suite

_PIXELS = ("image_id", "truth", "predicted", "pixels")
_VOID_16 = 2**16 - 1


def _is_class(side: str, protocol: SegmentationProtocol) -> pl.Expr:
    return (pl.col(side) >= 0) & pl.col(side).ne_missing(protocol.ignore_label)


def _pixels(
    counted: pl.DataFrame, protocol: SegmentationProtocol, declared: list[int] | None
) -> pl.DataFrame:
    """The `pixels` table, with the columns that its expectations need."""
    is_class = _is_class("predicted", protocol)

    def undeclared(side: str) -> pl.Expr:
        return pl.when(False if declared is None else ~pl.col(side).is_in(declared)).then(side)

    return (
        counted.lazy()
        .with_columns(
            predicted=pl.when(is_class).then("predicted"),
            _no_class=pl.when(~is_class).then("predicted"),
        )
        .group_by("image_id", "truth", "predicted")
        .agg(pl.col("pixels").sum(), pl.col("_no_class").min())
        .sort("image_id", "truth", "predicted")
        .with_columns(_undeclared_truth=undeclared("truth"), _undeclared_prediction=undeclared("predicted"))
        .collect()
    )


def _categories(pixels: pl.DataFrame, names: dict[int, str], protocol: SegmentationProtocol) -> pl.DataFrame:
    """The classes that are named or seen. One with no name is called by its value."""
    named = {value for value in names if value >= 0 and value != protocol.ignore_label}
    values = sorted(named.union(pixels["truth"].unique(), pixels["predicted"].drop_nulls().unique()))
    label, number = pl.col("label"), pl.col("category_id").cast(pl.String)
    table = pl.DataFrame(
        {"label": [names.get(value, str(value)) for value in values], "category_id": values},
        schema={"label": pl.String, "category_id": pl.Int64},
    ).pipe(with_distinct_labels)
    labels = table["label"].to_list()
    # Names are tried first. A value that never occurs is no mistake, unless the classes are declared.
    by_value = [name for name in protocol.exclude if name not in labels]
    for name in by_value:
        if not name.isdecimal() or (names and int(name) not in values):
            remedy = (
                f"the classes are: {some(labels)}" if names else "give its value, or names with `label_map=`"
            )
            raise InputError(f"no class {name!r} to exclude", remedy)
    return table.with_columns(
        excluded=label.is_in(list(protocol.exclude)) | number.is_in([str(int(name)) for name in by_value])
    )


def _diagnosed(
    pixels: pl.DataFrame, scan: Scan, declared: list[int], protocol: SegmentationProtocol
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The pixels with the columns that a diagnosis derives, and its parameters."""
    truth, predicted = pl.col("truth"), pl.col("predicted")
    if _VOID_16 in pixels["truth"] and _VOID_16 not in [*declared, *pixels["predicted"].unique()]:
        return pixels.with_columns(_void=pl.when(truth == _VOID_16).then(truth)), {}
    strays = {}
    for side, other in (("truth", "predicted"), ("predicted", "truth")):
        if values := stray_values(pixels, scan.images, side, other, declared):
            column = "_blended" if are_surely_blended(values, pixels, side) else f"_stray_{side}"
            strays[column] = pl.when(pl.col(side).is_in(values)).then(side)
    if strays:
        return pixels.with_columns(**strays), {}
    remap = dict(protocol.remap)
    stored = {value: remap.get(value, value) for value in scan.cells["truth"].unique()}
    if found := renumbered_maps(pixels, scan.images, stored, declared):
        return pixels.with_columns(pl.when(truth != predicted).then(True).alias(found.column)), {
            "renumbering": found.words
        }
    return pixels.with_columns(_no_objects=(truth == 0).all()), {}


def validated(
    scan: Scan,
    notes: pl.DataFrame,
    names: dict[int, str],
    protocol: SegmentationProtocol,
    *,
    allow: Iterable[str],
    suites: Iterable[SuitePath],
) -> dict[str, pl.DataFrame]:
    """`images`, `categories`, `pixels` and `findings`. A critical finding raises `ValidationError`."""
    cells = scan.cells.with_columns(pl.col("truth").replace(dict(protocol.remap)))
    counted = cells.filter(_is_class("truth", protocol))
    pixels, parameters = _pixels(counted, protocol, list(names) or None), dict[str, str]()
    fault = gray_level_fault(cells, counted, len(names.keys() - {protocol.ignore_label}))
    if fault is None:
        pixels, parameters = _diagnosed(pixels, scan, list(names), protocol)
    frames = {
        "notes": notes,
        "label_maps": scan.images.hstack(scan.faults).with_columns(
            _gray_levels=pl.lit(fault, pl.String), _all_ignored=counted.is_empty() and not cells.is_empty()
        ),
        "pixels": pixels,
    }
    tables = scorable_frames(
        list(map(shipped_suite, frames)),
        frames,
        scan.images,
        parameters=parameters,
        allow=allow,
        suites=suites,
    )
    kept = tables["pixels"].select(_PIXELS)
    return tables | {"categories": _categories(kept, names, protocol), "pixels": kept}
